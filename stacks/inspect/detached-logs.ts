// `lanes logs` for a lane that the runner has: it may have no attempt yet, and may get several.
import { CloudError } from "../../cloud/http";
import { DamagedError } from "../../cloud/storage";
import type { Context } from "../../lanes/context";
import type { LaneId } from "../../lanes/names";
import { RECORD } from "../../lanes/record/objects";
import { describeWait, detachedState, refusalOf } from "../../lanes/state/detached";
import { observeLane, type LaneView } from "../../lanes/state/observe";
import { queuedLaunchOf } from "../../lanes/state/queue";
import { classify, isFinal, wasNeverLaunched } from "../../lanes/state/verdict";
import { backoff, Deadline, pollUntil } from "../../util/waiting";
import { warningOnce } from "../../util/warnings";
import { runnerProblem } from "../runner/health";
import { exists, type Target } from "../target";
import type { Sink } from "./log-reader";
import { logs, type LogOptions } from "./logs";

const OUTAGE_SECONDS = 300;

/** The attempt that the runner launched for the submission, unless its log has been printed, or it has no VM yet. */
function nextAttempt(view: LaneView, printed: string[]): string | undefined {
  const { current } = view;
  if (!exists(current) || printed.includes(current.attemptId)) return undefined;
  const verdict = classify(current);
  const hasVm = verdict.stage !== "pending" && !wasNeverLaunched(verdict);
  return hasVm && !["waiting", "ended"].includes(detachedState(view) ?? "") ? current.attemptId : undefined;
}

/** The wait has no limit of its own, since a lane of a plan may wait for days at a gate. */
async function awaitAttempt(context: Context, lane: LaneId, printed: string[], follow: boolean): Promise<LaneView> {
  const outage = new Deadline(OUTAGE_SECONDS);
  let hasSaid = false;
  const read = async (): Promise<LaneView | undefined> => {
    const view = await observeLane(context, lane, { withDetached: true });
    outage.reset(OUTAGE_SECONDS);
    // An attempt's whole log is saved a moment before its verdict, on which a retry depends.
    const isEnding = view.detached !== undefined && view.current !== undefined && !isFinal(classify(view.current));
    if (nextAttempt(view, printed) || !(queuedLaunchOf(view) ?? isEnding)) return view;
    if (queuedLaunchOf(view)) {
      const problem = await runnerProblem(context);
      if (problem) context.warn(problem.note, problem.code);
      if (!hasSaid) context.say(describeWait(lane, view));
      hasSaid = true;
    }
    return follow ? undefined : view;
  };
  const despiteOutage = (): Promise<LaneView | undefined> =>
    read().catch((error: unknown) => {
      if (!follow || !(error instanceof CloudError) || error instanceof DamagedError || outage.passed()) throw error;
      context.say(`Still following, though a lookup failed: ${error.message}`);
      return undefined;
    });
  const polling = { deadline: new Deadline(Infinity), interval: backoff(1, 15, 1 / 60), signal: context.signal };
  return (await pollUntil({ read: despiteOutage, isDone: Boolean, ...polling })) as LaneView;
}

/** With `follow`, the log of a detached lane goes on with that of each retry. */
export async function laneLogs(given: Context, target: Target, options: LogOptions, sink: Sink): Promise<void> {
  const { lane } = target;
  if (target.attemptId || !(await given.cloud.bucket.stat(RECORD.detached.path(lane))))
    return logs(given, target, options, sink);
  const context = warningOnce(given);
  const printed: string[] = [];
  do {
    const view = await awaitAttempt(context, lane, printed, options.follow);
    const attemptId = nextAttempt(view, printed);
    const refusal = refusalOf(view);
    if (refusal) context.warn(refusal.note);
    if (!attemptId) return;
    if (printed.length > 0) context.say(`The retry ${attemptId} has begun.`);
    await logs(context, { ...target, attemptId }, printed.length > 0 ? { ...options, tail: undefined } : options, sink);
    printed.push(attemptId);
  } while (options.follow);
}
