// What an attempt has cost, and on what. It is an estimate: Google's bill is the truth.
import { isStopped } from "../../cloud/compute-resources";
import { parseTime } from "../../util/clock";
import {
  describeMachine,
  DISK_TYPE,
  machineHourlyUsd,
  roundUsd,
  storageHourlyUsd,
  type Prices,
} from "../capacity/machines";
import type { Spec } from "../record/schemas";
import { latestStatus, type Observation } from "./observe";
import { classify, heartbeatAt, lostCapacity } from "./verdict";

export const PARTS = ["boot", "work", "saving", "idle"] as const;
export type Part = (typeof PARTS)[number];

export interface AttemptCost {
  /** In epoch seconds, in order and without gaps, while the machine was on. */
  spans: { part: Part; from: number; to: number }[];
  /** Null when the machine's price is not known. Idle includes the disk of a stopped VM. */
  usd: Record<Part | "total", number> | null;
  /** What it is costing now. */
  hourlyUsd: number | null;
}

const epoch = (time: string | undefined): number | undefined => (time ? parseTime(time) : undefined);

/** When its machine went off; now, if it has not. */
export function machineOffAt({ instance, teardown, result, status, ack, spec, now }: Observation): number {
  if (instance) return isStopped(instance.status) ? (epoch(instance.lastStopTimestamp) ?? now) : now;
  // A VM that deleted itself left no time of its end. It went just after its last write or its acknowledgement.
  const lastActivity = [result?.status.heartbeatAt, status?.heartbeatAt, ack?.at, spec?.createdAt];
  return teardown?.machineOffAt ?? Math.max(...lastActivity.map((time) => time ?? 0));
}

function ratesOf(spec: Spec, prices: Prices): { disk: number; whole: number | null } {
  const disk = storageHourlyUsd(DISK_TYPE, spec.bootDiskGb, prices);
  // The price at launch covers machines that only a user's intent describes.
  const atLaunch = spec.hourlyUsd && spec.hourlyUsd - storageHourlyUsd(DISK_TYPE, spec.bootDiskGb);
  const machine = machineHourlyUsd(
    { ...describeMachine(spec.machineType), hourlyUsd: atLaunch },
    spec.provisioningModel,
    prices,
  );
  return { disk, whole: machine && machine + disk };
}

export function costOf(seen: Observation, prices: Prices = {}): AttemptCost {
  const { spec, instance, teardown } = seen;
  const verdict = classify(seen);
  if (!spec || ["absent", "pending"].includes(verdict.stage) || lostCapacity(verdict)) {
    return {
      spans: [],
      usd: spec ? { boot: 0, work: 0, saving: 0, idle: 0, total: 0 } : null,
      hourlyUsd: spec ? 0 : null,
    };
  }
  const status = latestStatus(seen);
  const off = machineOffAt(seen);
  const endedAt =
    verdict.ending?.endedAt ?? status?.endedAt ?? (verdict.stage === "ended" ? (status?.heartbeatAt ?? off) : off);
  const savedAt = verdict.stage === "ended" ? (heartbeatAt(seen) ?? off) : off;
  let from = spec.createdAt;
  const spans = [status?.workloadStartedAt ?? endedAt, endedAt, savedAt, off].map((end, index) => {
    const span = { part: PARTS[index] as Part, from, to: Math.max(from, Math.min(end, off)) };
    from = span.to;
    return span;
  });
  const { disk, whole } = ratesOf(spec, prices);
  const hourlyUsd = !instance ? 0 : isStopped(instance.status) ? disk : whole;
  if (whole === null) return { spans, usd: null, hourlyUsd };
  const diskGoneAt = instance ? seen.now : teardown?.machineOffAt ? teardown.at : off;
  const [boot = 0, work = 0, saving = 0, on = 0] = spans.map((span) => (whole * (span.to - span.from)) / 3_600);
  const idle = on + (disk * Math.max(0, diskGoneAt - off)) / 3_600;
  return { spans, usd: { boot, work, saving, idle, total: boot + work + saving + idle }, hourlyUsd };
}

export function sumCosts(costs: AttemptCost[]): Record<Part | "total", number> {
  const sum = (key: Part | "total"): number => roundUsd(costs.reduce((total, { usd }) => total + (usd?.[key] ?? 0), 0));
  return { boot: sum("boot"), work: sum("work"), saving: sum("saving"), idle: sum("idle"), total: sum("total") };
}
