// Keeps a disk with unsaved evidence as a snapshot, so that its VM can be deleted.
import { CloudError } from "../../cloud/http";
import { epochSeconds, isoTime } from "../../util/clock";
import { Deadline, pollUntil } from "../../util/waiting";
import type { Context } from "../context";
import { laneError } from "../errors";
import { attemptLabels, LABEL, regionOf, snapshotName, type LaneId } from "../names";
import { DEFAULT_KEEP_SECONDS } from "../settings/options";
import { snapshotExpiry } from "../state/kept-disk";
import { nodesOf } from "../state/nodes";
import type { Observation } from "../state/observe";

const SNAPSHOT_LIMIT_SECONDS = 1_200;

export interface SnapshotRequest {
  disk: { zone: string; name: string };
  name: string;
  lane: LaneId;
  attemptId: string;
  node?: number;
  keepSeconds: number;
}

/** Returns only once the snapshot is whole. If an interrupted command began that snapshot, it waits for the same one. */
export async function snapshotDisk(
  { cloud, warn, signal }: Context,
  { disk, name, lane, attemptId, node, keepSeconds }: SnapshotRequest,
): Promise<void> {
  let expires = Math.ceil(epochSeconds() + keepSeconds);
  try {
    const earlier = await cloud.compute.findSnapshot(name);
    // A snapshot that a failed rescue left may be about to expire. The disk is still there, so a new one is taken.
    if (earlier && (earlier.status === "FAILED" || expires - snapshotExpiry(earlier) > SNAPSHOT_LIMIT_SECONDS))
      await cloud.compute.deleteSnapshot(name);
    else if (earlier) expires = snapshotExpiry(earlier);
    await cloud.compute
      .createSnapshot(
        disk,
        name,
        { ...attemptLabels(lane, attemptId, node), [LABEL.expires]: String(expires) },
        regionOf(disk.zone),
      )
      .catch((error: unknown) => {
        if (!(error instanceof CloudError && error.status === 409)) throw error;
      });
    const made = await pollUntil({
      read: () => cloud.compute.findSnapshot(name),
      isDone: (snapshot) => !snapshot || ["READY", "FAILED"].includes(snapshot.status),
      deadline: new Deadline(SNAPSHOT_LIMIT_SECONDS),
      interval: () => 1,
      signal,
    });
    if (made?.status !== "READY") throw new CloudError(`its status is ${made?.status ?? "absent"}`);
  } catch (error) {
    if (!(error instanceof CloudError)) throw error;
    const advice = "Try again, or give the evidence up with --discard-evidence.";
    throw laneError(
      "unsaved_evidence",
      `The disk ${disk.name} is kept: it has unsaved evidence, and its snapshot failed (${error.message}). ${advice}`,
    );
  }
  warn(
    `The disk ${disk.name} had unsaved evidence. It is kept as the snapshot ${name} until ${isoTime(expires)}.`,
    "disk_kept",
  );
}

export function snapshotNode(context: Context, { instance, lane, attemptId, node, spec }: Observation): Promise<void> {
  const disk = { zone: String(instance?.zone), name: String(instance?.disks.find(({ boot }) => boot)?.source) };
  return snapshotDisk(context, {
    disk,
    name: snapshotName(attemptId, node),
    lane,
    attemptId,
    node,
    keepSeconds: spec?.keepDiskSeconds ?? DEFAULT_KEEP_SECONDS,
  });
}

export async function deleteSnapshots({ cloud }: Context, seen: Observation): Promise<void> {
  await Promise.all(nodesOf(seen).map(({ node }) => cloud.compute.deleteSnapshot(snapshotName(seen.attemptId, node))));
}
