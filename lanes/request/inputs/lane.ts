// An input from another lane: the outputs of one of its attempts.
import type { Context } from "../../context";
import { laneError } from "../../errors";
import { parseStackName, stackName, type LaneId } from "../../names";
import { listAttempts } from "../../record/objects";
import { hasEnded, MOST_CANDIDATES, nothingSaved, partialError, readSaved } from "../saved";
import type { Found } from "./listing";

/** The newest attempt that saved outputs or a checkpoint, or should have. */
async function lastAttempt(context: Context, lane: LaneId): Promise<string> {
  const attempts = (await listAttempts(context.cloud.bucket, lane)).slice(0, MOST_CANDIDATES);
  for (const attemptId of attempts) {
    const { hasOutputs, hasCheckpoint, hasManifest, isPartial } = await readSaved(context, lane, attemptId);
    const lostOutputs = isPartial && (hasManifest || (await hasEnded(context, lane, attemptId)));
    if (!hasOutputs && !hasCheckpoint && !lostOutputs) continue;
    if (attemptId !== attempts[0]) {
      const note = `${stackName(lane)}/last is ${attemptId}, since the newer ${attempts[0]} has saved no outputs.`;
      context.warn(note, "input_from_earlier_attempt");
    }
    return attemptId;
  }
  const problem = attempts.length > 0 ? "has no attempt that saved outputs" : "has never been launched";
  throw laneError("input_not_found", `${stackName(lane)} ${problem}.`);
}

export async function findInLane(
  context: Context,
  stack: string,
  attempt: string,
  allowPartial: boolean,
): Promise<Found> {
  const lane = parseStackName(stack);
  const attemptId = attempt === "last" ? await lastAttempt(context, lane) : attempt;
  const location = `${stack}/${attemptId}`;
  const { hasManifest, hasOutputs, hasCheckpoint, isPartial, files, bytes } = await readSaved(context, lane, attemptId);
  const isLive = !hasManifest && !(await hasEnded(context, lane, attemptId));
  if (isPartial && !isLive && !allowPartial) throw partialError(`${attemptId} has unsaved files`, lane, attemptId);
  if (!hasManifest && !hasOutputs && !hasCheckpoint) throw nothingSaved(lane, attemptId);
  if (isLive) context.warn(`${location} has not ended, so the input may be only its checkpoint.`, "partial_input");
  else if (isPartial) context.warn(`${location} has unsaved files, which the input lacks.`, "partial_input");
  return { pinned: { kind: "lane", location, commit: null, listing: null, files, bytes, crc32cOnly: 0 } };
}
