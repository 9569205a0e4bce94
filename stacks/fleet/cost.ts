import { PRICES_AS_OF, type Prices } from "../../lanes/capacity/prices";
import { stackName } from "../../lanes/names";
import { sumCosts } from "../../lanes/state/cost";
import { describeLeftOut, type LeftOut } from "../../lanes/state/left-out";
import { nodesOf } from "../../lanes/state/nodes";
import { groupBy } from "../../util/group-by";
import type { Session } from "../session";
import { Scan, type AttemptFilter } from "./scan";
import { leftOutAttempts, spendingOf, type AttemptSpending, type LaneSpending, type Spending } from "./spending";

export const COST_KEYS = ["owner", "issue", "intent"] as const;
export type CostKey = (typeof COST_KEYS)[number];

export interface CostGroup {
  /** Null for what no readable record says. */
  key: string | number | null;
  attempts: number;
  usd: ReturnType<typeof sumCosts>;
  left_out: LeftOut[];
}

export type CostResult = ReturnType<typeof costReport> & { by?: CostKey; groups?: CostGroup[] };

/** The dearest first. */
function groupsOf({ lanes }: Spending, by: CostKey): CostGroup[] {
  const keyOf = ({ lane, seen }: AttemptSpending): CostGroup["key"] =>
    by === "issue" ? lane.issue : (seen?.spec?.[by] ?? null);
  return [
    ...groupBy(
      lanes.flatMap(({ attempts }) => attempts),
      keyOf,
    ),
  ]
    .map(([key, attempts]) => ({
      key,
      attempts: attempts.length,
      usd: sumCosts(attempts.map(({ cost }) => cost)),
      left_out: leftOutAttempts(attempts),
    }))
    .sort((a, b) => b.usd.total - a.usd.total);
}

const totalOf = (lanes: LaneSpending[]): { usd: ReturnType<typeof sumCosts>; left_out: LeftOut[] } => ({
  usd: sumCosts(lanes.flatMap(({ attempts }) => attempts.map(({ cost }) => cost))),
  left_out: lanes.flatMap(({ leftOut }) => leftOut),
});

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
function laneReport(spending: LaneSpending) {
  const { lane, shown, hourlyUsd, estimatedHourlyUsd, attempts } = spending;
  return {
    lane: stackName(lane),
    status: shown?.status ?? null,
    phase: shown?.phase ?? null,
    reason: shown?.reason ?? null,
    note: shown?.unreadable ?? null,
    ...totalOf([spending]),
    hourly_usd_now: hourlyUsd,
    estimated_hourly_usd_now: estimatedHourlyUsd,
    attempts: attempts.map(({ attemptId, seen, shown: own, cost }) => ({
      attempt_id: attemptId,
      status: own.status,
      phase: own.phase,
      reason: own.reason,
      note: own.unreadable,
      damaged: own.damaged,
      machine_type: seen?.spec?.machineType ?? seen?.instance?.machineType ?? null,
      node_count: seen ? nodesOf(seen).length : null,
      provisioning_model: seen?.spec?.provisioningModel ?? null,
      seconds: Object.fromEntries(cost.spans.map(({ part, from, to }) => [part, Math.round(to - from)])),
      usd: cost.usd && sumCosts([cost]),
    })),
  };
}

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
function costReport(spending: Spending, prices: Prices | undefined) {
  const { lanes, usdInPeriod, hourlyUsd, estimatedHourlyUsd, leftOutNow } = spending;
  const unpriced = lanes
    .flatMap(({ attempts }) => attempts)
    .flatMap(({ seen, cost }) => (seen?.spec && !cost.usd ? seen.spec.machineType : []));
  return {
    ok: true,
    prices_as_of: PRICES_AS_OF,
    prices_overridden: Object.keys(prices ?? {}),
    unpriced: [...new Set(unpriced)],
    ...totalOf(lanes),
    usd_in_period: usdInPeriod,
    hourly_usd_now: hourlyUsd,
    estimated_hourly_usd_now: estimatedHourlyUsd,
    left_out_now: leftOutNow,
    issues: [...groupBy(lanes, ({ lane }) => lane.issue)].map(([issue, ofIssue]) => ({
      issue,
      ...totalOf(ofIssue),
      lanes: ofIssue.map(laneReport),
    })),
  };
}

export async function cost(session: Session, filter: AttemptFilter, by?: CostKey): Promise<CostResult> {
  const { options } = session;
  const spending = spendingOf(await new Scan(session).allAttempts(filter), options, filter.since);
  const report = costReport(spending, options.prices);
  if (report.unpriced.length > 0)
    session.warn(
      `The totals leave out ${report.unpriced.join(", ")}, for lack of a price. Add it to the setting prices.`,
    );
  const unreadable = report.left_out.filter(({ reason }) => reason === "unreadable");
  for (const note of describeLeftOut("The total", unreadable)) session.warn(note);
  return by ? { ...report, by, groups: groupsOf(spending, by) } : report;
}
