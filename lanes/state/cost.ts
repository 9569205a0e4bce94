// What an attempt has cost, and on what. It is an estimate: Google's bill is the truth.
import { isStopped } from "../../cloud/compute-resources";
import { parseTime } from "../../util/clock";
import { roundUsd, type Prices, type Rate } from "../capacity/prices";
import { nodesOf } from "./nodes";
import { latestStatus, type Observation } from "./observe";
import { ratesOf, rateWhile, sumOfKnown, type Pricing } from "./rates";
import { startedAt } from "./started";
import { classifyNodes, heartbeatAt, lostCapacity, type ClassifiedNode } from "./verdict";

export const PARTS = ["boot", "work", "saving", "idle"] as const;
export type Part = (typeof PARTS)[number];

export interface AttemptCost {
  /** In epoch seconds, in order and without gaps, while the machine was on. Of several nodes, the one that was on longest. */
  spans: { part: Part; from: number; to: number }[];
  /** Null when the machine's price is not known. Idle includes the disk of a stopped VM. */
  usd: Record<Part | "total", number> | null;
  /** The same money, by when it was spent. */
  charges: Charge[];
  /** What its VMs and boot disks cost now. */
  hourlyUsd: number | null;
}

interface Charge {
  from: number;
  to: number;
  hourlyUsd: number;
}

export const UNKNOWN_COST: AttemptCost = { spans: [], usd: null, charges: [], hourlyUsd: null };

const epoch = (time: string | undefined): number | undefined => (time ? parseTime(time) : undefined);

/** When its last machine went off; now, if that has not. */
export function machineOffAt(seen: Observation): number {
  if (seen.nodes) return Math.max(...nodesOf(seen).map(machineOffAt));
  const { instance, teardown, result, status, ack, spec, now } = seen;
  if (instance) return isStopped(instance.status) ? (epoch(instance.lastStopTimestamp) ?? now) : now;
  // A VM that deleted itself left no time of its end. It went just after its last write or its acknowledgement.
  const lastActivity = [result?.status.heartbeatAt, status?.heartbeatAt, ack?.at, spec?.createdAt];
  return teardown?.machineOffAt ?? Math.max(...lastActivity.map((time) => time ?? 0));
}

function costOfVm({ seen, verdict }: ClassifiedNode, pricing: Pricing, rate: Rate): AttemptCost {
  const { spec, instance, teardown } = seen;
  if (!spec) return UNKNOWN_COST;
  const { disk, whole } = ratesOf(spec, pricing, rate);
  const hourlyUsd = instance ? rateWhile(instance.status, { disk, whole }) : 0;
  if (["absent", "pending"].includes(verdict.stage) || lostCapacity(verdict))
    return { spans: [], usd: { boot: 0, work: 0, saving: 0, idle: 0, total: 0 }, charges: [], hourlyUsd };
  const status = latestStatus(seen);
  const off = machineOffAt(seen);
  const endedAt =
    verdict.ending?.endedAt ?? status?.endedAt ?? (verdict.stage === "ended" ? (status?.heartbeatAt ?? off) : off);
  const savedAt = verdict.stage === "ended" ? (heartbeatAt(seen) ?? off) : off;
  let from = startedAt(seen) ?? off;
  const spans = [status?.workloadStartedAt ?? endedAt, endedAt, savedAt, off].map((end, index) => {
    const span = { part: PARTS[index] as Part, from, to: Math.max(from, Math.min(end, off)) };
    from = span.to;
    return span;
  });
  if (whole === null) return { ...UNKNOWN_COST, spans, hourlyUsd };
  const diskGoneAt = instance ? seen.now : teardown?.machineOffAt ? teardown.at : off;
  const charges = [
    ...spans.map((span) => ({ ...span, hourlyUsd: whole })),
    { from: off, to: diskGoneAt, hourlyUsd: disk },
  ];
  const [boot = 0, work = 0, saving = 0, on = 0, stopped = 0] = charges.map((charge) => usdOf(charge));
  const idle = on + stopped;
  return { spans, usd: { boot, work, saving, idle, total: boot + work + saving + idle }, charges, hourlyUsd };
}

export function costOf(
  seen: Observation,
  prices?: Prices,
  intents?: Pricing["intents"],
  rate: Rate = "estimated",
): AttemptCost {
  const costs = classifyNodes(seen).map((node) => costOfVm(node, { prices, intents }, rate));
  if (costs.length === 1) return costs[0] as AttemptCost;
  const [spans = []] = costs.map((cost) => cost.spans).sort((a, b) => (b.at(-1)?.to ?? 0) - (a.at(-1)?.to ?? 0));
  return {
    spans,
    usd: costs.every(({ usd }) => usd) ? sumCosts(costs) : null,
    charges: costs.flatMap(({ charges }) => charges),
    hourlyUsd: sumOfKnown(costs.map(({ hourlyUsd }) => hourlyUsd)),
  };
}

const usdOf = ({ from, to, hourlyUsd }: Charge, since = 0): number =>
  (hourlyUsd * Math.max(0, to - Math.max(from, since))) / 3_600;

/** The part of these costs that arose from `since` on. Like `sumCosts`, it leaves out those that are not known. */
export const spentSince = (costs: AttemptCost[], since: number): number =>
  roundUsd(costs.flatMap(({ charges }) => charges).reduce((sum, charge) => sum + usdOf(charge, since), 0));

export function sumCosts(costs: AttemptCost[]): Record<Part | "total", number> {
  const sum = (key: Part | "total"): number => roundUsd(costs.reduce((total, { usd }) => total + (usd?.[key] ?? 0), 0));
  return { boot: sum("boot"), work: sum("work"), saving: sum("saving"), idle: sum("idle"), total: sum("total") };
}
