import { PRICES_AS_OF, roundUsd, type Prices } from "../../lanes/capacity/machines";
import { stackName } from "../../lanes/names";
import { costOf, sumCosts } from "../../lanes/state/cost";
import type { Observation } from "../../lanes/state/observe";
import { classify } from "../../lanes/state/verdict";
import { groupBy } from "../../util/group-by";
import type { Session } from "../session";
import { Scan, type AttemptFilter } from "./scan";

export type CostResult = ReturnType<typeof costReport>;

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
function costReport(attempts: Observation[], prices: Prices | undefined) {
  const all = attempts.map((seen) => ({ seen, ...costOf(seen, prices) }));
  const unpriced = [...new Set(all.filter(({ usd }) => !usd).map(({ seen }) => seen.spec?.machineType))];
  const issues = [...groupBy(all, ({ seen }) => seen.lane.issue)].map(([issue, ofIssue]) => ({
    issue,
    usd: sumCosts(ofIssue),
    lanes: [...groupBy(ofIssue, ({ seen }) => stackName(seen.lane))].map(([lane, ofLane]) => ({
      lane,
      usd: sumCosts(ofLane),
      attempts: ofLane.map((each) => ({
        attempt_id: each.seen.attemptId,
        status: classify(each.seen).status,
        machine_type: each.seen.spec?.machineType,
        provisioning_model: each.seen.spec?.provisioningModel,
        seconds: Object.fromEntries(each.spans.map(({ part, from, to }) => [part, Math.round(to - from)])),
        usd: each.usd && sumCosts([each]),
      })),
    })),
  }));
  return {
    ok: true,
    prices_as_of: PRICES_AS_OF,
    prices_overridden: Object.keys(prices ?? {}),
    unpriced,
    usd: sumCosts(all),
    hourly_usd_now: roundUsd(all.reduce((sum, { hourlyUsd }) => sum + (hourlyUsd ?? 0), 0)),
    issues,
  };
}

export async function cost(session: Session, filter: AttemptFilter): Promise<CostResult> {
  const report = costReport(await new Scan(session).allAttempts(filter), session.options.prices);
  if (report.unpriced.length > 0)
    session.warn(
      `The totals leave out ${report.unpriced.join(", ")}, for lack of a price. Add it to the setting prices.`,
    );
  return report;
}
