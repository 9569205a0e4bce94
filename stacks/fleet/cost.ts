import { PRICES_AS_OF, roundUsd } from "../../lanes/capacity/machines";
import { stackName } from "../../lanes/names";
import { costOf, sumCosts } from "../../lanes/state/cost";
import { classify } from "../../lanes/state/verdict";
import { groupBy } from "../../util/group-by";
import type { Session } from "../session";
import { observeAttempts, type AttemptFilter } from "./attempts";

export type CostResult = Awaited<ReturnType<typeof cost>>;

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
export async function cost(session: Session, filter: AttemptFilter) {
  const { prices } = session.options;
  const all = (await observeAttempts(session, filter)).map((seen) => ({ seen, ...costOf(seen, prices) }));
  const unpriced = [...new Set(all.filter(({ usd }) => !usd).map(({ seen }) => seen.spec?.machineType))];
  if (unpriced.length > 0)
    session.warn(`The totals leave out ${unpriced.join(", ")}, for lack of a price. Add it to the setting prices.`);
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
