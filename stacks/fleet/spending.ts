// The money of a scan, for `lanes cost` and the dashboard.
import { roundUsd } from "../../lanes/capacity/prices";
import { stackName, type LaneId } from "../../lanes/names";
import { costOf, spentSince, UNKNOWN_COST, type AttemptCost } from "../../lanes/state/cost";
import type { LeftOut } from "../../lanes/state/left-out";
import type { Observation } from "../../lanes/state/observe";
import { queuedLaunchOf } from "../../lanes/state/queue";
import type { Pricing } from "../../lanes/state/rates";
import { groupBy } from "../../util/group-by";
import { billsOf, hourlyUsdOf, type Bill } from "./bills";
import { attemptStatus, laneStatus, type ShownStatus } from "./lane-status";
import type { ScannedAttempt } from "./period";
import type { AllAttempts } from "./scan";

export interface AttemptSpending {
  lane: LaneId;
  attemptId: string;
  /** Absent when its record cannot be read. */
  seen?: Observation;
  shown: ShownStatus;
  cost: AttemptCost;
}

export interface LaneSpending {
  lane: LaneId;
  /** Absent when all that is left of the lane is something that bills. */
  shown?: ShownStatus;
  machineType?: string;
  nodeCount?: number;
  /** Oldest first. */
  attempts: AttemptSpending[];
  hourlyUsd: number | null;
  estimatedHourlyUsd: number | null;
  /** What the sum of its attempts lacks. */
  leftOut: LeftOut[];
}

export interface Spending {
  lanes: LaneSpending[];
  /** The attempts' cost, less what they had spent before the period. */
  usdInPeriod: number;
  leftOut: LeftOut[];
  hourlyUsd: number;
  estimatedHourlyUsd: number;
  leftOutNow: LeftOut[];
}

export function attemptSpending(
  lane: LaneId,
  { attemptId, reading }: ScannedAttempt,
  pricing: Pricing,
): AttemptSpending {
  const { found: seen } = reading;
  const cost = seen ? costOf(seen, pricing.prices, pricing.intents) : UNKNOWN_COST;
  return { lane, attemptId, seen, shown: attemptStatus(reading), cost };
}

export function leftOutAttempts(attempts: AttemptSpending[]): LeftOut[] {
  return attempts
    .filter(({ cost }) => !cost.usd)
    .map(({ lane, attemptId, seen, shown }) => {
      const reason = seen?.spec ? "unpriced" : !seen || shown.damaged.length > 0 ? "unreadable" : "unrecorded";
      return { kind: "attempt", name: attemptId, lane: stackName(lane), reason };
    });
}

const leftOutBill = ({ kind, resource, lane }: Bill, reason: LeftOut["reason"]): LeftOut => ({
  kind,
  name: resource.name,
  lane,
  reason,
});

function laneSpending(
  { lane, latest, attempts: scanned }: AllAttempts["lanes"][number],
  bills: Bill[],
  estimates: Bill[],
  pricing: Pricing,
): LaneSpending {
  const attempts = scanned.map((attempt) => attemptSpending(lane, attempt, pricing));
  const name = stackName(lane);
  const queued = latest.found && queuedLaunchOf(latest.found);
  const vm = bills.find(({ isAttempt }) => isAttempt)?.resource;
  const leftOut: LeftOut[] = [
    ...(latest.error && attempts.length === 0
      ? [{ kind: "lane", name, lane: name, reason: "unreadable" } as const]
      : []),
    ...leftOutAttempts(attempts),
    ...bills.filter(({ isAttempt }) => !isAttempt).map((bill) => leftOutBill(bill, "unrecorded")),
  ];
  const machineType =
    queued?.machineType ?? (vm && "machineType" in vm ? vm.machineType : attempts.at(-1)?.seen?.spec?.machineType);
  const nodeCount = queued ? undefined : attempts.at(-1)?.seen?.nodes?.length;
  const rates = { hourlyUsd: hourlyUsdOf(bills), estimatedHourlyUsd: hourlyUsdOf(estimates) };
  return { lane, shown: laneStatus(latest), machineType, nodeCount, attempts, ...rates, leftOut };
}

export function spendingOf({ lanes: scanned, billing }: AllAttempts, pricing: Pricing, since = 0): Spending {
  const [bills, estimates] = [billsOf(billing, pricing), billsOf(billing, pricing, "estimated")];
  const [billsByLane, estimatesByLane] = [groupBy(bills, ({ lane }) => lane), groupBy(estimates, ({ lane }) => lane)];
  const ofOurs = (all: Bill[]): number =>
    roundUsd(all.reduce((sum, { lane, hourlyUsd }) => sum + (lane === null ? 0 : (hourlyUsd ?? 0)), 0));
  const lanes = scanned
    .map((each) => {
      const name = stackName(each.lane);
      return laneSpending(each, billsByLane.get(name) ?? [], estimatesByLane.get(name) ?? [], pricing);
    })
    .filter(({ shown, attempts, leftOut }) => shown ?? attempts.length + leftOut.length > 0);
  const ours = bills.filter(({ lane }) => lane !== null);
  return {
    lanes,
    usdInPeriod: spentSince(
      lanes.flatMap(({ attempts }) => attempts.map(({ cost }) => cost)),
      since,
    ),
    leftOut: lanes.flatMap(({ leftOut }) => leftOut),
    hourlyUsd: ofOurs(bills),
    estimatedHourlyUsd: ofOurs(estimates),
    leftOutNow: [
      ...ours.filter(({ hourlyUsd }) => hourlyUsd === null).map((bill) => leftOutBill(bill, "unpriced")),
      ...(billsByLane.get(null) ?? []).map((bill) => leftOutBill(bill, "unmanaged")),
    ],
  };
}
