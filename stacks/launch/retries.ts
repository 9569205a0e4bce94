// Relaunching after the cloud, and never the user's code, has ended an attempt.
import { randomUUID } from "node:crypto";
import { buildLadder } from "../../lanes/capacity/ladder";
import { withSampleZones } from "../../lanes/capacity/zones";
import { attemptForRequest } from "../../lanes/lifecycle/request-id";
import type { LaneId } from "../../lanes/names";
import { resumeAfter } from "../../lanes/request/resume";
import type { Observation } from "../../lanes/state/observe";
import { LaneError } from "../../util/errors";
import { Deadline } from "../../util/waiting";
import { warningOnce, type Warning } from "../../util/warnings";
import type { PollResult } from "../inspect/poll";
import { wait } from "../inspect/wait";
import { withOptions, type Session } from "../session";
import type { LaunchResult } from "./ladder-walk";
import { launch } from "./launch";
import { isLastRetry, shouldRetry, tryId } from "./retry-policy";

const TEMPORARY_WARNINGS = ["checkpoint_missing", "checkpoint_held_back", "checkpoint_not_copied"];

export const RUNNER_NOTICE =
  "Retries and plans advance only while this command runs. The VMs save and end by themselves either way.";

function onDemand(session: Session): Session {
  const standard = withOptions(session, { provisioningModel: "STANDARD" });
  try {
    buildLadder(withSampleZones(standard.options));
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
}

/** Launches the try after `earlier` (oldest first), with the last one's code, and resuming from it. */
export async function launchTry(
  session: Session,
  lane: LaneId,
  base: string,
  earlier: Observation[],
  { isLast, afresh, limitSeconds, resumesInterrupted }: TryOptions,
): Promise<LaunchResult> {
  const previous = afresh ? undefined : earlier.at(-1)?.spec?.guest;
  const resuming = previous
    ? { resumeFrom: await resumeAfter(session, lane, previous, session.options), replace: false }
    : {};
  const next = withOptions(session, { ...resuming, requestId: tryId(base, earlier.length) });
  return launch(isLast ? onDemand(next) : next, lane, limitSeconds, { code: previous?.code, resumesInterrupted });
}

export interface WaitLimits {
  timeout?: number;
  launchTimeout?: number;
}

export type WaitedLaunch = PollResult & { workload_dispatched: boolean; attempts: string[] };

/** `launch --wait`. Its warnings are those of all its tries. */
export async function launchAndWait(session: Session, lane: LaneId, limits: WaitLimits): Promise<WaitedLaunch> {
  const all: Warning[] = [];
  const result = await tryUntilVerdict(warningOnce(session, all), lane, limits);
  // What a guest warned of and then withdrew, such as a checkpoint that was late, is left out.
  const stillHolds = ({ code }: Warning): boolean =>
    !TEMPORARY_WARNINGS.includes(code) || result.warnings.some((each) => each.code === code);
  return { ...result, warnings: all.filter(stillHolds) };
}

async function tryUntilVerdict(
  session: Session,
  lane: LaneId,
  { timeout, launchTimeout }: WaitLimits,
): Promise<WaitedLaunch> {
  const { retries, requestId = randomUUID() } = session.options;
  if (retries > 0) session.say(RUNNER_NOTICE);
  const earlier: Observation[] = [];
  let deadline: Deadline | undefined;
  let dispatched = false;
  for (let index = 0; ; index++) {
    const how = { isLast: isLastRetry(index, retries), limitSeconds: launchTimeout, resumesInterrupted: true };
    const launching =
      retries > 0 ? launchTry(session, lane, requestId, earlier, how) : launch(session, lane, launchTimeout);
    const earlierIds = earlier.map(({ attemptId }) => attemptId);
    const launched = await launching.catch((error: unknown) => {
      if (!(error instanceof LaneError)) throw error;
      if (shouldRetry(error.reason, index, retries)) return undefined;
      throw error.with(dispatched ? { workload_dispatched: true, attempts: earlierIds } : {});
    });
    if (launched) {
      const attemptId = launched.attempt_id;
      dispatched ||= launched.workload_dispatched;
      if (timeout !== undefined) deadline ??= new Deadline(timeout);
      const result = await wait(session, { lane, attemptId }, deadline?.left());
      if (!shouldRetry(result.reason, index, retries))
        return { ...launched, ...result, workload_dispatched: dispatched, attempts: [...earlierIds, attemptId] };
      const seen = await attemptForRequest(session, lane, tryId(requestId, earlier.length));
      if (seen) earlier.push(seen);
    }
    session.warn(
      `${launched ? "The cloud ended the attempt" : "There was no capacity"}. Retry ${index + 1} of ${retries}.`,
      "retrying",
    );
  }
}
