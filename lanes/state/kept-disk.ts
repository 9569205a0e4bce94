// Disks that hold evidence that is nowhere else.
import { setTimeout as sleep } from "node:timers/promises";
import { isStopped, type Snapshot } from "../../cloud/compute-resources";
import { CloudError } from "../../cloud/http";
import { epochSeconds, isoTime } from "../../util/clock";
import type { Context } from "../context";
import { laneError } from "../errors";
import { attemptLabels, LABEL, snapshotName, type LaneId } from "../names";
import { DEFAULT_KEEP_SECONDS } from "../settings/options";
import type { Observation } from "./observe";
import type { Verdict } from "./verdict";

const SNAPSHOT_LIMIT_SECONDS = 1_200;

export interface KeptDisk {
  kind: "disk" | "snapshot";
  name: string;
  /** From then on `lanes audit --delete` may remove it. */
  expires_at: string;
}

export const snapshotExpiry = (snapshot: Snapshot): number =>
  Number(snapshot.labels[LABEL.expires]) || Date.parse(snapshot.creationTimestamp) / 1000 + DEFAULT_KEEP_SECONDS;

export function diskExpiry({ instance, spec, now }: Observation): number {
  const stoppedAt =
    instance && isStopped(instance.status)
      ? Date.parse(instance.lastStopTimestamp ?? instance.creationTimestamp) / 1000
      : now;
  return stoppedAt + (spec?.keepDiskSeconds ?? DEFAULT_KEEP_SECONDS);
}

export async function findKeptDisk({ cloud }: Context, seen: Observation, verdict: Verdict): Promise<KeptDisk | null> {
  if (verdict.stage !== "ended" || !verdict.unsaved) return null;
  if (seen.instance) return { kind: "disk", name: seen.instance.name, expires_at: isoTime(diskExpiry(seen)) };
  const snapshot = await cloud.compute.findSnapshot(snapshotName(seen.attemptId));
  return snapshot ? { kind: "snapshot", name: snapshot.name, expires_at: isoTime(snapshotExpiry(snapshot)) } : null;
}

export interface SnapshotPlan {
  disk: { zone: string; name: string };
  name: string;
  lane: LaneId;
  attemptId: string;
  keepSeconds: number;
}

/** Returns only once the snapshot is whole. It takes up one that an interrupted command began. */
export async function snapshotDisk(
  { cloud, warn }: Context,
  { disk, name, lane, attemptId, keepSeconds }: SnapshotPlan,
): Promise<void> {
  let expires = Math.ceil(epochSeconds() + keepSeconds);
  try {
    const earlier = await cloud.compute.findSnapshot(name);
    // One from a failed rescue may be about to expire. The disk is still there, so it is taken afresh.
    if (earlier && (earlier.status === "FAILED" || expires - snapshotExpiry(earlier) > SNAPSHOT_LIMIT_SECONDS))
      await cloud.compute.deleteSnapshot(name);
    else if (earlier) expires = snapshotExpiry(earlier);
    await cloud.compute
      .createSnapshot(disk, name, { ...attemptLabels(lane, attemptId), [LABEL.expires]: String(expires) })
      .catch((error: unknown) => {
        if (!(error instanceof CloudError && error.status === 409)) throw error;
      });
    const limit = epochSeconds() + SNAPSHOT_LIMIT_SECONDS;
    for (let status; (status = (await cloud.compute.findSnapshot(name))?.status) !== "READY"; await sleep(1_000)) {
      if (!status || status === "FAILED" || epochSeconds() > limit)
        throw new CloudError(`its status is ${status ?? "absent"}`);
    }
  } catch (error) {
    if (!(error instanceof CloudError)) throw error;
    const advice = "Try again, or give the evidence up with --discard-evidence (LANES_DISCARD_EVIDENCE=1).";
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

export function snapshotAttempt(context: Context, { instance, lane, attemptId, spec }: Observation): Promise<void> {
  const disk = { zone: String(instance?.zone), name: String(instance?.disks.find(({ boot }) => boot)?.source) };
  return snapshotDisk(context, {
    disk,
    name: snapshotName(attemptId),
    lane,
    attemptId,
    keepSeconds: spec?.keepDiskSeconds ?? DEFAULT_KEEP_SECONDS,
  });
}
