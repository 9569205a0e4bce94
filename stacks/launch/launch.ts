import { despiteInterruption } from "../../lanes/context";
import { laneError } from "../../lanes/errors";
import { readMarks, type Marks } from "../../lanes/lifecycle/cancellation";
import { awaitDecision, savingSeconds } from "../../lanes/lifecycle/decision";
import { rememberRequest } from "../../lanes/lifecycle/request-id";
import { laneWord, stackName, type LaneId } from "../../lanes/names";
import { RECORD } from "../../lanes/record/objects";
import { warnOfIgnored, warnOfUnapplied } from "../../lanes/request/ignored";
import { checkOptions, resolveRequest, uploadRequest, type EarlierTry } from "../../lanes/request/resolve";
import { infoOf, OPTION_KEYS } from "../../lanes/settings/options";
import { waitsForRunner, type DetachedView } from "../../lanes/state/detached";
import { checkDailyCap, recentAttempts } from "../../lanes/state/history";
import { waitsInQueue } from "../../lanes/state/started";
import { withScratch } from "../../util/scratch";
import { Deadline } from "../../util/waiting";
import { withWarnings } from "../../util/warnings";
import { Stack } from "../engine/stack";
import { enginesOf } from "../engine/start-limit";
import { forOneTry, type Session } from "../session";
import { awaitQueue } from "./flex-queue";
import { afterInterruption } from "./interrupted";
import { LadderWalk, type LaunchResult } from "./ladder-walk";
import { reportLaunch } from "./result";

const DEFAULT_LAUNCH_SECONDS = 300;

export interface TryContext {
  /** For a retry, which runs what the first try ran, on the same data. */
  earlier?: EarlierTry;
  /** For submitted work: the code and the inputs as they were then. */
  frozen?: EarlierTry;
  resumesInterrupted?: boolean;
  /** As they were when the first try was asked for. */
  marks?: Marks;
}

/** They are read before the code is packed, which may take long, and after the checks that need no network. */
export function marksBeforeLaunch(session: Session, lane: LaneId): Promise<Marks> {
  checkOptions(session, lane, session.options);
  return readMarks(session, lane);
}

/** Otherwise whoever waits for the submitted workload would be given this one's verdict. */
function refuseIfSubmitted(lane: LaneId, view: DetachedView): void {
  if (!waitsForRunner(view)) return;
  const note = `Nothing was started: ${stackName(lane)} has been submitted to the runner. Use --lane-suffix to run beside it, or run \`lanes cancel ${laneWord(lane)}\` first.`;
  throw laneError("lane_busy", note, { fields: { owner: view.detached?.owner } });
}

export function launch(
  session: Session,
  lane: LaneId,
  limitSeconds = DEFAULT_LAUNCH_SECONDS,
  asTry: TryContext = {},
): Promise<LaunchResult> {
  return withWarnings(session, (own) => withScratch(() => launchOrReconnect(own, lane, limitSeconds, asTry)));
}

async function launchOrReconnect(
  session: Session,
  lane: LaneId,
  limitSeconds: number,
  asTry: TryContext,
): Promise<Omit<LaunchResult, "warnings">> {
  const { frozen, resumesInterrupted = false, marks = await marksBeforeLaunch(session, lane) } = asTry;
  const earlier = asTry.earlier ?? session.rerunOf;
  const asked = {
    ...(await resolveRequest(session, lane, session.options, {
      origins: session.origins,
      asked: session.asked,
      earlier,
      frozen,
    })),
    runnerJob: session.runner?.job,
    marks,
  };
  warnOfIgnored(session, session);
  // The Pulumi program makes this decision again. Making it here first keeps a refusal quick, and leaves no stack behind.
  const [{ view, decision, acknowledgedBefore }, detached] = await Promise.all([
    awaitDecision(session, asked),
    session.runner ? undefined : RECORD.detached.read(session.cloud.bucket, lane),
  ]);
  if (decision.action === "create") refuseIfSubmitted(lane, { ...view, detached });
  if (decision.action !== "create" && decision.attempt.spec) warnOfUnapplied(session, asked, decision.attempt.spec);
  if (decision.action === "replay") return reportLaunch(session, decision.attempt, "replayed");
  const { queueTimeout } = asked.options;
  if (decision.action === "reconnect" && queueTimeout && waitsInQueue(decision.attempt)) {
    // An earlier run of this launch has left its request in the queue, and that keeps its place.
    session.say("The same workload waits in Compute Engine's queue, which costs nothing.");
    const deadline = new Deadline(queueTimeout);
    const hasStarted = await awaitQueue(session, asked, decision.attempt.attemptId, deadline);
    session.signal?.throwIfAborted();
    if (!hasStarted) {
      const rest = forOneTry(session, { queueTimeout: `${Math.max(1, Math.ceil(deadline.left()))}s` });
      return launchOrReconnect(rest, lane, limitSeconds, { ...asTry, marks, earlier: decision.attempt.spec?.guest });
    }
  }
  const creating = decision.action === "create";
  const request = creating ? await afterInterruption(session, asked, view, resumesInterrupted) : asked;
  const history = creating ? await recentAttempts(session, lane, view) : [];
  checkDailyCap(lane, history, request.options.maxAttemptsPerDay);
  const lasting = Object.entries(session.given).filter(
    ([key]) => !OPTION_KEYS.some((each) => each === key && infoOf(each).once),
  );
  const stack = await Stack.open(session, lane);
  stack.mayHavePendingOperations = creating || !decision.attempt.ack;
  // A lane that is held most likely has its stack. If not, the update finds that out, and makes it.
  await Promise.all([
    !view.lease?.held && enginesOf(session).run(session.signal, () => stack.createIfNew()),
    creating && uploadRequest(session, request),
  ]);
  stack.configure(Object.fromEntries(lasting));
  const draining = creating ? view.attempts.filter(({ instance }) => instance).map(savingSeconds) : [];
  const vms = request.options.nodes > 1 ? "VMs" : "VM";
  session.say(
    creating ? `${draining.length > 0 ? "Replacing the lane's" : "Creating the"} ${vms}.` : "Found the same workload.",
  );
  const seconds = limitSeconds + Math.max(0, ...draining);
  const pending = { ...request, acknowledgedBefore, ...(creating && { uploads: undefined, listings: undefined }) };
  const hasVm = !creating || draining.length > 0;
  const result = await new LadderWalk(session, pending, stack, history, seconds, hasVm).walk();
  // A new attempt's claim has stored the request id. After a reconnect there was no claim, so it is stored here.
  const { requestId } = request.options;
  if (requestId && result.reason === "reconnected")
    await rememberRequest(despiteInterruption(session), lane, requestId, result.attempt_id);
  return result;
}
