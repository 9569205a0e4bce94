// The most that `--smoke --intent` can cost: each of its lanes on its dearest rung, until its run limit.
import { buildLadder, type Rung } from "../../../lanes/capacity/ladder";
import { withSampleZones } from "../../../lanes/capacity/zones";
import { worstCaseUsd } from "../../../lanes/state/summary";
import type { Session } from "../../session";
import { smokeSessions } from "./smoke";
import { intentSessions } from "./smoke-intent";

export interface SmokePrice {
  machine_type: string;
  /** Null when the machine's price is not known. */
  worst_case_cost_usd: number | null;
  note: string;
}

const ladderOf = ({ options }: Session): [Rung, ...Rung[]] => buildLadder(withSampleZones(options));

export function priceSmoke(session: Session): SmokePrice {
  const onIntent = intentSessions(session);
  const [{ machine, maxRunSeconds }] = ladderOf(onIntent[0]);
  const costs = [...smokeSessions(session), ...onIntent].map((each) =>
    ladderOf(each).map((rung) => worstCaseUsd(rung.hourlyUsd, rung.maxRunSeconds)),
  );
  const total = costs.reduce((sum, rungs) => sum + Math.max(...rungs.map(Number)), 0);
  const usd = costs.flat().includes(null) ? null : Math.ceil(total * 100) / 100;
  const note =
    usd === null
      ? `The price of ${machine.machineType} is not known, so --smoke leaves that machine out.`
      : `--smoke costs at most $${usd.toFixed(2)}: two small lanes, and then two on ${machine.machineType} for up to ${maxRunSeconds / 60} minutes each.`;
  return { machine_type: machine.machineType, worst_case_cost_usd: usd, note };
}
