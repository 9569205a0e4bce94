// Disks that hold evidence that is nowhere else.
import { isStopped, type Snapshot } from "../../cloud/compute-resources";
import { isoTime, parseTime } from "../../util/clock";
import { LABEL } from "../names";
import { DEFAULT_KEEP_SECONDS } from "../settings/options";
import type { Observation } from "./observe";
import { hasUnsavedEvidence, type Verdict } from "./verdict";

export interface KeptDisk {
  kind: "disk" | "snapshot";
  name: string;
  /** From then on `lanes audit --delete` may remove it. */
  expires_at: string;
}

export const snapshotExpiry = (snapshot: Snapshot): number =>
  Number(snapshot.labels[LABEL.expires]) || parseTime(snapshot.creationTimestamp) + DEFAULT_KEEP_SECONDS;

export function diskExpiry({ instance, spec, now }: Observation): number {
  const stoppedAt =
    instance && isStopped(instance.status) ? parseTime(instance.lastStopTimestamp ?? instance.creationTimestamp) : now;
  return stoppedAt + (spec?.keepDiskSeconds ?? DEFAULT_KEEP_SECONDS);
}

export const snapshotAsKept = (snapshot: Snapshot): KeptDisk => ({
  kind: "snapshot",
  name: snapshot.name,
  expires_at: isoTime(snapshotExpiry(snapshot)),
});

/** `snapshot` is the attempt's own, if it has one. */
export function keptDiskOf(seen: Observation, verdict: Verdict, snapshot: Snapshot | undefined): KeptDisk | null {
  if (!hasUnsavedEvidence(verdict)) return null;
  if (seen.instance) return { kind: "disk", name: seen.instance.name, expires_at: isoTime(diskExpiry(seen)) };
  return snapshot ? snapshotAsKept(snapshot) : null;
}
