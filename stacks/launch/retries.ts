// Relaunching after the cloud, and never the user's code, has ended an attempt.
import { randomUUID } from "node:crypto";
import { buildLadder } from "../../lanes/capacity/ladder";
import { attemptForRequest } from "../../lanes/lifecycle/request-id";
import type { LaneId } from "../../lanes/names";
import { isRetried } from "../../lanes/reasons";
import { withSampleZones } from "../../lanes/request/request";
import { resumeAfter } from "../../lanes/request/resume";
import type { Observation } from "../../lanes/state/observe";
import { LaneError } from "../../util/errors";
import { withWarnings } from "../../util/warnings";
import { wait, type PollResult } from "../inspect/poll";
import { withOptions, type Outcome, type Session } from "../session";
import type { LaunchResult } from "./ladder-walk";
import { launch } from "./launch";

const PASSING_WARNINGS = ["checkpoint_missing", "checkpoint_held_back", "checkpoint_not_copied"];

export const RUNNER_NOTICE =
  "Retries and plans advance only while this command runs. The VMs save and end by themselves either way.";

/** Each try has a request id of its own, so that a rerun of the command walks through the same attempts. */
export const tryId = (base: string, index: number): string => (index === 0 ? base : `${base}#${index}`);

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

type WaitedLaunch = Outcome<PollResult & { workload_dispatched: boolean; attempts: string[] }>;

/** `launch --wait`. Its warnings are those of all its tries. */
export async function launchAndWait(session: Session, lane: LaneId, limits: WaitLimits): Promise<WaitedLaunch> {
  const { result, exitCode, warnings } = await withWarnings(session, (own) => tryUntilVerdict(own, lane, limits));
  // What a guest warned of and then withdrew, such as a checkpoint that was late, is left out.
  const standing = warnings.filter(
    ({ code }) => !PASSING_WARNINGS.includes(code) || result.warnings.some((each) => each.code === code),
  );
  return { result: { ...result, warnings: standing }, exitCode };
}

async function tryUntilVerdict(
  session: Session,
  lane: LaneId,
  { timeout, launchTimeout }: WaitLimits,
): Promise<WaitedLaunch> {
  const { retries, requestId = randomUUID() } = session.options;
  if (retries > 0) session.say(RUNNER_NOTICE);
  const earlier: Observation[] = [];
  let waitUntil: number | undefined;
  let dispatched = false;
  for (let used = 0; ; used++) {
    const isLast = used >= retries;
    const launching =
      retries > 0
        ? launchTry(session, lane, requestId, earlier, {
            isLast,
            limitSeconds: launchTimeout,
            resumesInterrupted: true,
          })
        : launch(session, lane, launchTimeout);
    const launched = await launching.catch((error: unknown) => {
      if (!(error instanceof LaneError)) throw error;
      if (!isLast && isRetried(error.reason)) return undefined;
      throw error.with(
        dispatched ? { workload_dispatched: true, attempts: earlier.map(({ attemptId }) => attemptId) } : {},
      );
    });
    if (launched) {
      const attemptId = launched.attempt_id;
      dispatched ||= launched.workload_dispatched;
      if (timeout !== undefined) waitUntil ??= Date.now() + timeout * 1000;
      const { result, exitCode } = await wait(
        session,
        { lane, attemptId },
        waitUntil && Math.max(0, waitUntil - Date.now()) / 1000,
      );
      const attempts = [...earlier.map((seen) => seen.attemptId), attemptId];
      if (isLast || !isRetried(result.reason))
        return { result: { ...launched, ...result, workload_dispatched: dispatched, attempts }, exitCode };
      const seen = await attemptForRequest(session, lane, tryId(requestId, earlier.length));
      if (seen) earlier.push(seen);
    }
    session.warn(
      `${launched ? "The cloud ended the attempt" : "There was no capacity"}. Retry ${used + 1} of ${retries}.`,
      "retrying",
    );
  }
}
