// `launch --follow`: the output of setup and of the workload, beside the wait for the verdict.
import { withSignal } from "../../lanes/context";
import { laneWord } from "../../lanes/names";
import { waitForAny, withTimeLimit } from "../../util/waiting";
import type { Session } from "../session";
import type { Target } from "../target";
import { laneLogs } from "./detached-logs";
import type { PollResult } from "./poll";

/** For the rest of the log, once there is a verdict. */
const LAST_LINES_SECONDS = 120;

/** A log that cannot be read changes nothing about the verdict, so it only gives a warning. */
export function withOutput(
  session: Session,
  target: Target,
  waiting: (session: Session) => Promise<PollResult>,
): Promise<PollResult> {
  const { onOutput, signal } = session;
  if (!onOutput) return waiting(session);
  const warnOfGap = (why: string): void =>
    session.warn(
      `The output above is not whole, since ${why}. See \`lanes logs ${laneWord(target.lane)}\`.`,
      "log_not_followed",
    );
  return withTimeLimit(Infinity, signal, async (own) => {
    const options = { follow: true, setup: false, withSetup: true };
    const printing = laneLogs(withSignal(session, own.signal), target, options, onOutput).then(
      () => true,
      (error: unknown) => {
        if (!own.signal.aborted) warnOfGap(`it could not be read: ${(error as Error).message}`);
        return true;
      },
    );
    const result = await waiting({ ...session, progress: undefined });
    if (result.final && !(await waitForAny([printing], LAST_LINES_SECONDS, signal)))
      warnOfGap("its end did not arrive in time");
    return result;
  });
}
