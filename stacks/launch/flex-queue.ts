// Waits for a flex-start request that Compute Engine holds in its own queue.
import { CloudError } from "../../cloud/http";
import { despiteInterruption } from "../../lanes/context";
import { interruptedError } from "../../lanes/errors";
import { isCancelled } from "../../lanes/lifecycle/cancellation";
import { release } from "../../lanes/lifecycle/release";
import type { LaunchRequest } from "../../lanes/request/request";
import { observeOne, type Observation } from "../../lanes/state/observe";
import { classify } from "../../lanes/state/verdict";
import { backoff, Deadline, ignoreAbort, pollUntil } from "../../util/waiting";
import type { Session } from "../session";

/** What Compute Engine accepts for `requestValidForDuration`. */
const HOLD_SECONDS = { least: 90, most: 7_200 };

/** How long to ask Compute Engine to hold a request. One that would outlast the deadline is withdrawn by Lanes. */
export const holdSecondsWithin = (deadline: Deadline): number =>
  Math.min(Math.max(Math.ceil(deadline.left()), HOLD_SECONDS.least), HOLD_SECONDS.most);

/** Whether the request has left the queue with a machine. */
function gotMachine(seen: Observation): boolean {
  const { stage, phase } = classify(seen);
  return phase !== null || (seen.instance !== undefined && seen.instance.status !== "PENDING" && stage !== "absent");
}

/**
 * True once the request has become a VM. Otherwise it has expired, the deadline has passed or the lane was cancelled, and
 * the request is gone and has left no attempt.
 */
export async function awaitQueue(
  session: Session,
  { lane, options, marks = {} }: LaunchRequest,
  attemptId: string,
  deadline: Deadline,
): Promise<boolean> {
  const { signal } = session;
  // The update that made the request is over, whatever the lease says of its process.
  const look = async (own: Session): Promise<Observation> => ({
    ...(await observeOne(own, lane, attemptId)),
    launching: false,
  });
  const isOver = async (): Promise<boolean> => {
    try {
      return (await isCancelled(session, marks)) || classify(await look(session)).stage !== "pending";
    } catch (error) {
      if (!(error instanceof CloudError)) throw error;
      session.say(`The request stays queued, though a lookup failed: ${error.message}`);
      return false;
    }
  };
  const interval = backoff(0.5, 10, 1 / 30);
  await pollUntil({ read: isOver, isDone: Boolean, deadline, interval, signal }).catch(ignoreAbort(signal));
  if (signal?.aborted && session.runner?.isTakenOver?.())
    throw interruptedError("Its request keeps its place in the queue.");

  const afterwards = despiteInterruption(session);
  if (gotMachine(await look(afterwards))) return true;
  const withdrawn = await release(afterwards, lane, attemptId, { ...options, staysQueued: true });
  return gotMachine(withdrawn);
}
