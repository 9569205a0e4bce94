// What `finalize` checks before it deletes anything.
import type { StoredObject } from "../../cloud/storage";
import { laneError } from "../../lanes/errors";
import { laneWord, stackName } from "../../lanes/names";
import type { Reason } from "../../lanes/reasons";
import { nodeFolder, RECORD, recordPath } from "../../lanes/record/objects";
import { nodesOf } from "../../lanes/state/nodes";
import type { Observation } from "../../lanes/state/observe";
import { classify, classifyNodes, isFinal } from "../../lanes/state/verdict";
import type { StoredFile } from "../../startup/contract/reports";
import { LaneError } from "../../util/errors";
import type { Session } from "../session";

export function unverified(reason: Reason, problem: string, seen?: Observation): LaneError {
  const fields = { phase: "confirm_artifacts", attempt_id: seen?.attemptId ?? null };
  return laneError(reason, `Nothing was deleted: ${problem}`, { fields });
}

/** An object that was composed from parts has no MD5. */
function isIntact(file: StoredFile, object: StoredObject | undefined): boolean {
  if (file.objectMd5) return object?.md5Hash === file.objectMd5;
  return file.objectCrc32c !== undefined && object?.crc32c === file.objectCrc32c && object.size === file.size;
}

/** The first file of the node's manifest that the bucket lacks, by its path in a fetch of all nodes. */
async function findDamaged({ cloud }: Session, node: Observation): Promise<string | undefined> {
  const record = recordPath(node);
  const { files = [] } = (await RECORD.manifest.read(cloud.bucket, node)) ?? {};
  const listings = await Promise.all(
    [...new Set(files.map((file) => file.record ?? record))].map((each) => cloud.bucket.listWithChecksums(each)),
  );
  const objects = new Map(listings.flat().map((object) => [object.name, object]));
  const damaged = files.find((file) => !isIntact(file, objects.get((file.record ?? record) + file.object)));
  return damaged && nodeFolder(node.node) + damaged.path;
}

export async function verify(session: Session, seen: Observation): Promise<void> {
  const { options } = session;
  const { lane } = seen;
  const verdict = classify(seen);
  const word = laneWord(lane);
  if (!isFinal(verdict))
    throw unverified(
      "confirm_artifacts_failed",
      `${stackName(lane)} has not ended. Run \`lanes wait ${word}\`, or \`lanes cancel\`.`,
      seen,
    );
  const hasUnsavedDisk = classifyNodes(seen).some((node) => node.verdict.unsaved && node.seen.instance);
  if (hasUnsavedDisk && !options.discardEvidence) {
    const ways =
      "Or pass --skip-confirm-artifacts to keep the disk as a snapshot, or --discard-evidence to give it up.";
    throw unverified(
      "upload_verification_failed",
      `the disk holds evidence that is not saved. Run \`lanes rescue ${word}\`. ${ways}`,
      seen,
    );
  }
  const [absent] =
    verdict.status === "done" || verdict.reason === "missing_outputs" ? (verdict.ending?.unmatchedOutputs ?? []) : [];
  if (absent)
    throw unverified(
      "confirm_artifacts_failed",
      `nothing matched --output ${absent}. Pass --skip-confirm-artifacts to go on.`,
      seen,
    );
  const damaged = (await Promise.all(nodesOf(seen).map((node) => findDamaged(session, node)))).find(Boolean);
  if (damaged)
    throw unverified(
      "upload_verification_failed",
      `${damaged} is missing from the record, or has changed. Pass --skip-confirm-artifacts to go on.`,
      seen,
    );
}
