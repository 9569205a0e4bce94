// `lanes launch --detach`: makes every check of a launch, sends the code and the inputs, and leaves the rest to the runner.
import { randomUUID } from "node:crypto";
import { asLaneError, interruptedError, laneError } from "../../../lanes/errors";
import { awaitDecision, otherOwnerError, type Decided } from "../../../lanes/lifecycle/decision";
import { rememberRequest } from "../../../lanes/lifecycle/request-id";
import { laneWord, stackName, type LaneId } from "../../../lanes/names";
import { warnOfIgnored, warnOfUnapplied } from "../../../lanes/request/ignored";
import type { LaunchRequest } from "../../../lanes/request/request";
import { resolveRequest, uploadRequest } from "../../../lanes/request/resolve";
import { workloadDigest } from "../../../lanes/request/workload";
import { checkDailyCap, recentAttempts } from "../../../lanes/state/history";
import { observeLane } from "../../../lanes/state/observe";
import { queuedLaunchOf } from "../../../lanes/state/queue";
import { classify, isFinal } from "../../../lanes/state/verdict";
import type { Code } from "../../../startup/contract/input";
import { withScratch } from "../../../util/scratch";
import { withWarnings, type Warning } from "../../../util/warnings";
import { withOutput } from "../../inspect/follow";
import type { PollResult } from "../../inspect/poll";
import { wait } from "../../inspect/wait";
import { describeInputs, type InputResult } from "../../launch/inputs";
import { afterInterruption } from "../../launch/interrupted";
import { marksBeforeLaunch } from "../../launch/launch";
import type { Plan } from "../../plan/document";
import { withOptions, type Session } from "../../session";
import { wake } from "../installation";
import { launchId, planOf, WorkStore, type Work } from "../work";
import { checkLaneIsFree, checkSettingsMatch, requireRunner } from "./checks";
import { draft, handOver } from "./hand-over";

export interface DetachedLaunch {
  ok: true;
  issue: number;
  lane_suffix: string | null;
  lane: string;
  detached: true;
  /** This command never starts a workload itself. */
  workload_dispatched: false;
  /** `reconnected` if the same workload was already submitted or launched. */
  outcome: "submitted" | "reconnected";
  /** Of the attempt that was reconnected to, if there is one yet. */
  attempt_id: string | null;
  code: Code;
  pinned_inputs: InputResult[];
  note: string;
  warnings: Warning[];
}

function report(
  session: Session,
  { lane, code, pinnedInputs = {} }: LaunchRequest,
  outcome: DetachedLaunch["outcome"],
  attemptId: string | null = null,
): Omit<DetachedLaunch, "warnings"> {
  const what =
    outcome === "submitted"
      ? "NO WORKLOAD HAS STARTED YET. The runner will launch it."
      : "NOTHING NEW WAS SUBMITTED: the lane already has the same workload.";
  const note = `${what} Follow it with \`lanes wait ${laneWord(lane)}\`, from any machine.`;
  if (outcome === "reconnected") session.warn(note, "reconnected");
  return {
    ok: true,
    issue: lane.issue,
    lane_suffix: lane.suffix ?? null,
    lane: stackName(lane),
    detached: true,
    workload_dispatched: false,
    outcome,
    attempt_id: attemptId,
    code,
    pinned_inputs: describeInputs(session.site.bucket, pinnedInputs),
    note,
  };
}

/** As a live VM does, work that the runner has not finished keeps its lane from another workload. */
function isSubmitted({ submission }: Work, request: LaunchRequest): boolean {
  const { lane, owner, options } = request;
  const [planned] = planOf(submission).lanes;
  const frozen = planned && submission.frozen[planned.name];
  const isSameWorkload =
    frozen !== undefined &&
    submission.owner === owner &&
    workloadDigest({ ...frozen, options: planned?.settings.options ?? options }) === workloadDigest(request);
  const isSameRequest = options.requestId !== undefined && options.requestId === planned?.requestId;
  if (isSameWorkload && (isSameRequest || !options.replace)) return true;
  if (!options.replace) {
    const note = `Nothing was submitted: the runner has a different workload for ${stackName(lane)}, of ${submission.owner}. Use --lane-suffix to run beside it, or --replace to cancel it first.`;
    throw laneError("lane_busy", note, { fields: { owner: submission.owner } });
  }
  if (submission.owner !== owner && !options.force) throw otherOwnerError(lane, submission.owner);
  return false;
}

/** What the runner is to launch, once the lane's present state has been taken into account. */
async function prepare(session: Session, asked: LaunchRequest, { view, decision }: Decided): Promise<LaunchRequest> {
  if (decision.action !== "create") {
    const { spec } = decision.attempt;
    if (spec) warnOfUnapplied(session, asked, spec);
    return { ...asked, code: spec?.guest.code ?? asked.code, pinnedInputs: spec?.guest.pinnedInputs };
  }
  const request = await afterInterruption(session, asked, view, asked.options.retries > 0 && !session.rerunOf);
  checkDailyCap(asked.lane, await recentAttempts(session, asked.lane, view), request.options.maxAttemptsPerDay);
  await uploadRequest(session, request);
  return request;
}

function planFor(session: Session, { lane, options }: LaunchRequest, requestId: string): Plan {
  const name = stackName(lane);
  const settings = withOptions(session, { resumeFrom: options.resumeFrom });
  const planned = { name, group: name, lane, needs: [], settings, place: name, requestId };
  return { folder: session.folder, ...launchId(lane), maxParallel: 1, lanes: [planned] };
}

async function submit(session: Session, lane: LaneId): Promise<Omit<DetachedLaunch, "warnings">> {
  const marks = await marksBeforeLaunch(session, lane);
  const installation = await requireRunner(session);
  checkSettingsMatch(session, installation, session.options);
  const store = new WorkStore(session, installation.home);
  await checkLaneIsFree(session, store, launchId(lane), lane);
  const resolving = { origins: session.origins, earlier: session.rerunOf };
  const asked = { ...(await resolveRequest(session, lane, session.options, resolving)), marks };
  warnOfIgnored(session, session);

  const earlier = await store.readOpen(launchId(lane));
  const view = earlier && (await observeLane(session, lane, { withDetached: true }));
  const live = view?.current && !isFinal(classify(view.current)) ? view.current : undefined;
  if (earlier && view && (live ?? queuedLaunchOf(view)) && isSubmitted(earlier, asked)) {
    await wake(session, installation);
    return report(session, asked, "reconnected", live?.ack && live.attemptId);
  }

  const decided = await awaitDecision(session, asked);
  const { decision } = decided;
  const request = await prepare(session, asked, decided);
  const { requestId = randomUUID() } = request.options;
  // The runner finds the lane's tries by this id, and so takes the live attempt for the first.
  if (decision.action === "reconnect") await rememberRequest(session, lane, requestId, decision.attempt.attemptId);
  const name = stackName(lane);
  const drafted = draft(session, planFor(session, request, requestId), {
    kind: "launch",
    owner: request.owner,
    frozen: { [name]: { code: request.code, pinnedInputs: request.pinnedInputs ?? {} } },
    marks: new Map([[name, marks]]),
    reruns: [],
  });
  const isNew = await handOver(session, installation, drafted, earlier);
  if (decision.action !== "create") return report(session, request, "reconnected", decision.attempt.attemptId);
  return report(session, request, isNew ? "submitted" : "reconnected");
}

export const submitLaunch = (session: Session, lane: LaneId): Promise<DetachedLaunch> =>
  withWarnings(session, (own) => withScratch(() => submit(own, lane)));

export type WaitedSubmission = PollResult & { detached: true; workload_dispatched: boolean };

/** `launch --detach --wait`. The work goes on however this command ends. */
export async function submitAndWait(session: Session, lane: LaneId, timeout?: number): Promise<WaitedSubmission> {
  const submitted = await submitLaunch(session, lane);
  const result = await withOutput(session, { lane }, (own) => wait(own, { lane }, timeout)).catch((error: unknown) => {
    const known = asLaneError(error) ?? (session.signal?.aborted ? interruptedError() : undefined);
    throw known?.with({ detached: true, workload_dispatched: null }) ?? error;
  });
  const hasAttempt = result.attempt_id !== null && result.phase !== "queued";
  const warnings = [...submitted.warnings, ...result.warnings];
  return { ...result, detached: true, workload_dispatched: submitted.outcome === "submitted" && hasAttempt, warnings };
}
