// `lanes plan run --detach`: checks and freezes every lane that may yet be launched, and leaves the rest to the runner.
import pLimit from "p-limit";
import { laneError } from "../../../lanes/errors";
import { decide } from "../../../lanes/lifecycle/decision";
import { laneWord } from "../../../lanes/names";
import { sharingPackedCode } from "../../../lanes/request/code-sharing";
import { resolveRequest, uploadRequest, type EarlierTry } from "../../../lanes/request/resolve";
import { workloadDigest } from "../../../lanes/request/workload";
import { observeLane } from "../../../lanes/state/observe";
import { waitsInQueue } from "../../../lanes/state/started";
import { LaneError } from "../../../util/errors";
import { withScratch } from "../../../util/scratch";
import { withWarnings } from "../../../util/warnings";
import { PARALLEL_LANES } from "../../fleet/scan";
import { compilePlan } from "../../plan/compile";
import type { Plan, PlanLane } from "../../plan/document";
import { planLease } from "../../plan/driver";
import { statusOf, type PlanResult } from "../../plan/report";
import { asksForRerun, checkRerunNames, chooseReruns, type Rerunning } from "../../plan/reruns";
import { marksOf, takeUpAgain } from "../../plan/run";
import { PlanReader, withReruns, type LaneState } from "../../plan/state";
import { storePlan } from "../../plan/stored";
import type { Session } from "../../session";
import { wake } from "../installation";
import { mayBeLaunched } from "../lane-marks";
import { submittedStatus } from "../submitted-plan";
import { describeWork, WorkStore, type Work } from "../work";
import { checkLaneIsFree, checkSettingsMatch, requireRunner } from "./checks";
import { draft, handOver, isSame } from "./hand-over";

export type DetachedPlan = PlanResult & {
  /** This command never starts a workload itself. */
  workload_dispatched: false;
  /** `unchanged` if the runner already had the same plan, or if there is nothing left to do. */
  outcome: "submitted" | "unchanged";
};

/** The outputs of its needs become inputs only once they exist. */
async function freezeLane(session: Session, { settings, needs, lane, place }: PlanLane): Promise<EarlierTry> {
  const own = { ...session, ...settings };
  const input = Object.fromEntries(Object.entries(own.options.input ?? {}).filter(([name]) => !needs.includes(name)));
  try {
    const request = await resolveRequest(own, lane, { ...own.options, input }, { origins: own.origins });
    await uploadRequest(own, request);
    return { code: request.code, pinnedInputs: request.pinnedInputs ?? {} };
  } catch (error) {
    throw error instanceof LaneError ? error.with({}, `${place}: ${error.message}`) : error;
  }
}

/** The lanes of a matrix differ only in their variables, so they share their code and inputs. */
async function freeze(session: Session, lanes: PlanLane[]): Promise<Record<string, EarlierTry>> {
  const byGroup = new Map<string, EarlierTry>();
  for (const lane of lanes)
    if (!byGroup.has(lane.group)) byGroup.set(lane.group, await withScratch(() => freezeLane(session, lane)));
  return Object.fromEntries(lanes.map(({ name, group }) => [name, byGroup.get(group) as EarlierTry]));
}

/** The runner would refuse the lane too, but only after this command has exited. A queued request is no obstacle, since
 * the runner withdraws it. */
async function refuseIfBusy(
  session: Session,
  { planned, settings: { options } }: LaneState,
  frozen: EarlierTry,
  owner: string,
): Promise<void> {
  const view = await observeLane(session, planned.lane);
  const { replace, force } = options;
  const decision = decide(view, { owner, digest: workloadDigest({ options, ...frozen }), replace, force });
  if (decision.action !== "refuse" || view.attempts.some(waitsInQueue)) return;
  const advice = `To end that attempt, run \`lanes cancel ${laneWord(planned.lane)}\`.`;
  throw decision.error.with({}, `${planned.place}: ${decision.error.message} ${advice}`);
}

async function checkPlanIsFree(session: Session, plan: Plan, earlier: Work | undefined, owner: string): Promise<void> {
  if (earlier?.isOpen && earlier.submission.owner !== owner) {
    const { submission } = earlier;
    const note = `Nothing was submitted: ${describeWork(submission)} belongs to ${submission.owner}. Give yours another name, or end theirs with \`lanes plan cancel --force\`.`;
    throw laneError("owned_by_another", note, { fields: { owner: submission.owner } });
  }
  const lease = planLease(session, plan);
  const isTaken = (await lease.peek()) === undefined;
  if (isTaken && lease.other?.isRunner === false)
    throw laneError(
      "plan_busy",
      `Nothing was submitted: \`lanes plan run\` on ${lease.other.host} has this plan. Stop it first.`,
    );
}

async function submit(session: Session, plan: Plan, asked: Rerunning): Promise<DetachedPlan> {
  checkRerunNames(session, plan, asked);
  const isRerun = asksForRerun(asked);
  const marks = await marksOf(session, plan);
  const installation = await requireRunner(session);
  for (const { settings } of plan.lanes) checkSettingsMatch(session, installation, settings.options);
  const store = new WorkStore(session, installation.home);
  const [owner, earlier] = await Promise.all([session.cloud.credentials.principal(), store.find(plan)]);
  await checkPlanIsFree(session, plan, earlier, owner);

  const read = await new PlanReader(session, plan).readWithCancellation();
  const reruns = chooseReruns(read.lanes, asked, true);
  const view = { lanes: withReruns(read.lanes, reruns), cancelled: read.cancelled && !isRerun };
  const due = view.cancelled ? [] : view.lanes.filter(mayBeLaunched).map(({ planned }) => planned);
  const limit = pLimit(PARALLEL_LANES);
  await Promise.all(due.map(({ lane }) => limit(checkLaneIsFree, session, store, plan, lane)));
  const frozen = await sharingPackedCode(() => freeze(session, due));
  const drafted = draft(session, plan, { kind: "plan", owner, frozen, marks, reruns, rerunNames: asked.rerun });

  const result = async (outcome: DetachedPlan["outcome"]): Promise<DetachedPlan> => ({
    ...(await submittedStatus(session, store, (await store.find(plan)) as Work)),
    workload_dispatched: false,
    outcome,
  });
  if (earlier?.isOpen && !isRerun && isSame(session, drafted, earlier.submission)) {
    await wake(session, installation);
    return result("unchanged");
  }
  if (!earlier?.isOpen && ["done", "failed", "cancelled"].includes(statusOf(view))) {
    await store.writeEnded(drafted.submission);
    return result("unchanged");
  }
  const ready = view.lanes.filter(({ state, planned }) => state === "ready" && planned.name in frozen);
  await Promise.all(
    ready.map((lane) => limit(refuseIfBusy, session, lane, frozen[lane.planned.name] as EarlierTry, owner)),
  );
  if (isRerun) await takeUpAgain(session, plan);
  await storePlan(session, plan);
  return result((await handOver(session, installation, drafted, earlier)) ? "submitted" : "unchanged");
}

export async function submitPlan(given: Session, path: string, asked: Rerunning): Promise<DetachedPlan> {
  const plan = compilePlan(given, path);
  const { result, warnings } = await withWarnings({ ...given, folder: plan.folder }, async (session) => ({
    result: await submit(session, plan, asked),
  }));
  const isNew = ({ note }: { note: string }): boolean => !warnings.some((each) => each.note === note);
  return { ...result, warnings: [...warnings, ...result.warnings.filter(isNew)] };
}
