// --request-id: the bucket remembers which attempt each id led to.
import { z } from "zod";
import { formatVersion } from "../../startup/contract/reports";
import type { Context } from "../context";
import { laneError } from "../errors";
import { ATTEMPT_ID, shortDigest, stackName, type LaneId } from "../names";
import { workloadDigest, type Request } from "../request/request";
import { observeOne, type Observation } from "../state/observe";
import { classify, isFinal, lostCapacity } from "../state/verdict";

const entrySchema = z.object({ format: formatVersion, attemptId: z.string().regex(ATTEMPT_ID) });
const entryPath = (lane: LaneId, requestId: string): string =>
  `${stackName(lane)}/requests/${shortDigest(requestId)}.json`;

export async function rememberRequest(
  { cloud }: Context,
  lane: LaneId,
  requestId: string,
  attemptId: string,
): Promise<void> {
  await cloud.bucket.writeJson(entryPath(lane, requestId), { format: 1, attemptId });
}

/** The attempt that answered this request, unless its launch failed. */
export async function attemptForRequest(
  context: Context,
  lane: LaneId,
  requestId: string,
): Promise<Observation | undefined> {
  const entry = await context.cloud.bucket.readJson(entryPath(lane, requestId), entrySchema);
  const seen = entry && (await observeOne(context, lane, entry.attemptId));
  if (!seen?.spec) return undefined;
  const verdict = classify(seen);
  const neverRan = !seen.ack && isFinal(verdict) && verdict.phase === null;
  return neverRan || verdict.reason === "superseded" ? undefined : seen;
}

/** The same, for a launch, which must ask for the same thing. Only its code may have moved on. */
export async function findAnswer(
  context: Context,
  { lane, options }: Request,
  requestId: string,
): Promise<Observation | undefined> {
  const seen = await attemptForRequest(context, lane, requestId);
  // A request that was dropped from the queue has had no answer.
  if (!seen?.spec || lostCapacity(classify(seen))) return undefined;
  if (workloadDigest({ options, code: seen.spec.guest.code }) === seen.spec.workloadDigest) return seen;
  const note = `This --request-id already launched another command, setup or environment, as ${seen.attemptId}. Use a new id for a new launch.`;
  throw laneError("request_id_reused", note, { fields: { attempt_id: seen.attemptId } });
}
