// When to launch again, for `launch --retries` and for plans alike. Tries are counted from 0, and one that found no
// capacity counts too.
import { isRetried } from "../../lanes/reasons";
import { EXIT, LaneError } from "../../util/errors";

/** Each try has a request id of its own, so that a rerun of the command walks through the same attempts. */
export const tryId = (base: string, index: number): string => (index === 0 ? base : `${base}#${index}`);

/** Whether another try follows one that ended, or failed to launch, for that reason. */
export const shouldRetry = (reason: string | null | undefined, index: number, retries: number): boolean =>
  isRetried(reason) && index < retries;

/** The last retry is on demand, so that no preemption can end it. */
export const isLastRetry = (index: number, retries: number): boolean => retries > 0 && index >= retries;

/** A launch that only asks to be run again uses no retry, and gets this many more chances. */
const MOST_RERUNS = 3;

export const isPassing = ({ reason, details }: LaneError): boolean =>
  details.exitCode === EXIT.tryAgain || ["lookup_failed", "launch_unconfirmed"].includes(reason);

export const shouldRerun = (error: LaneError, earlierFailures: number): boolean =>
  isPassing(error) && earlierFailures < MOST_RERUNS;
