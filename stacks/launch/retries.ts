// Relaunching after the cloud, and never the user's code, has ended an attempt.
import { randomUUID } from "node:crypto";
import { sampleLadder } from "../../lanes/capacity/ladder";
import { asLaneError, interruptedError } from "../../lanes/errors";
import type { Marks } from "../../lanes/lifecycle/cancellation";
import { attemptForRequest } from "../../lanes/lifecycle/request-id";
import type { LaneId } from "../../lanes/names";
import type { EarlierTry } from "../../lanes/request/resolve";
import { resumeAfter } from "../../lanes/request/resume";
import type { Observation } from "../../lanes/state/observe";
import { LaneError } from "../../util/errors";
import { Deadline } from "../../util/waiting";
import { warningOnce, type Warning } from "../../util/warnings";
import { withOutput } from "../inspect/follow";
import type { PollResult } from "../inspect/poll";
import { wait } from "../inspect/wait";
import { forOneTry, type Session } from "../session";
import type { LaunchResult } from "./ladder-walk";
import { launch, marksBeforeLaunch } from "./launch";
import { isLastRetry, shouldRetry, tryId } from "./retry-policy";

const TEMPORARY_WARNINGS = ["checkpoint_missing", "checkpoint_held_back", "checkpoint_not_copied"];

export const ATTACHED_NOTICE =
  "Retries and plans advance only while this command runs, unless you pass --detach. The VMs save and end by themselves either way.";

function onDemand(session: Session): Session {
  const standard = forOneTry(session, { provisioningModel: "STANDARD" });
  try {
    sampleLadder(standard.options);
    return standard;
  } catch (error) {
    if (!(error instanceof LaneError)) throw error;
    session.say("This machine is not sold on demand, so the last retry uses the same ladder.");
    return session;
  }
}

export interface TryOptions {
  /** The last retry is on demand. */
  isLast: boolean;
  /** With today's code, and without the earlier tries' outputs. */
  afresh?: boolean;
  limitSeconds?: number;
  /** A first try goes on from an attempt of the same workload that the cloud has ended. */
  resumesInterrupted?: boolean;
  marks?: Marks;
  frozen?: EarlierTry;
}

/** Launches the try after `earlier` (oldest first), with the last one's code and inputs, and resuming from it. */
export async function launchTry(
  session: Session,
  lane: LaneId,
  base: string,
  earlier: Observation[],
  { isLast, afresh, limitSeconds, resumesInterrupted, marks, frozen }: TryOptions,
): Promise<LaunchResult> {
  const previous = afresh ? undefined : earlier.at(-1)?.spec?.guest;
  const resuming = previous
    ? { resumeFrom: await resumeAfter(session, lane, previous, session.options), replace: false }
    : {};
  const next = forOneTry(session, { ...resuming, requestId: tryId(base, earlier.length) });
  return launch(isLast ? onDemand(next) : next, lane, limitSeconds, {
    earlier: previous,
    frozen,
    resumesInterrupted,
    marks,
  });
}

export interface WaitLimits {
  timeout?: number;
  launchTimeout?: number;
}

type Progress = { workload_dispatched: boolean; attempts: string[] };
export type WaitedLaunch = PollResult & Progress;

/** `launch --wait`. Its warnings are those of all its tries. */
export async function launchAndWait(session: Session, lane: LaneId, limits: WaitLimits): Promise<WaitedLaunch> {
  const all: Warning[] = [];
  const done: Progress = { workload_dispatched: false, attempts: [] };
  const result = await tryUntilVerdict(warningOnce(session, all), lane, limits, done).catch((error: unknown) => {
    const known = asLaneError(error) ?? (session.signal?.aborted ? interruptedError() : undefined);
    // However it ends, the result must not deny a workload that an earlier step has started.
    throw known?.with(done.workload_dispatched ? { ...done } : {}) ?? error;
  });
  // What a guest warned of and then withdrew, such as a checkpoint that was late, is left out.
  const stillHolds = ({ code }: Warning): boolean =>
    !TEMPORARY_WARNINGS.includes(code) || result.warnings.some((each) => each.code === code);
  return { ...result, warnings: all.filter(stillHolds) };
}

async function tryUntilVerdict(
  session: Session,
  lane: LaneId,
  { timeout, launchTimeout }: WaitLimits,
  done: Progress,
): Promise<WaitedLaunch> {
  const { retries, requestId = randomUUID() } = session.options;
  const marks = await marksBeforeLaunch(session, lane);
  if (retries > 0) session.say(ATTACHED_NOTICE);
  const earlier: Observation[] = [];
  let deadline: Deadline | undefined;
  for (let index = 0; ; index++) {
    const how = {
      isLast: isLastRetry(index, retries),
      limitSeconds: launchTimeout,
      resumesInterrupted: !session.rerunOf,
      marks,
    };
    const launching =
      retries > 0 ? launchTry(session, lane, requestId, earlier, how) : launch(session, lane, launchTimeout, { marks });
    const launched = await launching.catch((error: unknown) => {
      if (!(error instanceof LaneError && shouldRetry(error.reason, index, retries))) throw error;
    });
    if (launched) {
      const attemptId = launched.attempt_id;
      done.workload_dispatched ||= launched.workload_dispatched;
      done.attempts = [...earlier.map((each) => each.attemptId), attemptId];
      if (timeout !== undefined) deadline ??= new Deadline(timeout);
      const result = await withOutput(session, { lane, attemptId }, (own) =>
        wait(own, { lane, attemptId }, deadline?.left(), launched),
      );
      if (!shouldRetry(result.reason, index, retries)) return { ...launched, ...result, ...done };
      const seen = await attemptForRequest(session, lane, tryId(requestId, earlier.length));
      if (seen) earlier.push(seen);
    }
    session.warn(
      `${launched ? "The cloud ended the attempt" : "There was no capacity"}. Retry ${index + 1} of ${retries}.`,
      "retrying",
    );
  }
}
