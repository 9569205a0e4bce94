// `lanes plan run --dry-run`: which lanes would run, on what, and at what price.
import { buildLadder } from "../../lanes/capacity/ladder";
import { roundUsd } from "../../lanes/capacity/prices";
import { stackName } from "../../lanes/names";
import { withPlaces } from "../../lanes/request/resolve";
import { sumOfKnown } from "../../lanes/state/rates";
import { worstCaseUsd } from "../../lanes/state/summary";
import { mapAhead } from "../../util/map-ahead";
import { withWarnings, type Warning } from "../../util/warnings";
import { PARALLEL_LANES } from "../fleet/scan";
import type { Session } from "../session";
import { compilePlan } from "./compile";
import { asksForRerun, checkRerunNames, chooseReruns, type Rerunning } from "./reruns";
import { checkLanes } from "./run";
import { PlanReader, withReruns, type LaneState } from "./state";

export interface PlanDryRun {
  ok: true;
  dry_run: true;
  workload_dispatched: false;
  issue: number;
  plan: string;
  lanes: Awaited<ReturnType<typeof priceLane>>[];
  /** If each lane that would run took all its retries, and each try its whole run limit. It is at most the plan's `maxCost`. */
  worst_case_cost_usd: number | null;
  max_cost_usd: number | null;
  warnings: Warning[];
}

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
async function priceLane(session: Session, { planned, state, settings: { options } }: LaneState, isCancelled: boolean) {
  const wouldRun = !isCancelled && ["ready", "waiting"].includes(state);
  const ladder = wouldRun ? buildLadder(await withPlaces(session, options)) : [];
  const [first] = ladder;
  const costs = ladder.map(({ hourlyUsd, maxRunSeconds }) => worstCaseUsd(hourlyUsd, maxRunSeconds));
  return {
    name: planned.name,
    lane: stackName(planned.lane),
    matrix: planned.matrix ?? {},
    needs: planned.needs,
    state,
    /** A lane that is `waiting` would run once its needs have succeeded. */
    would_run: wouldRun,
    /** These are of the ladder's first rung. */
    machine_type: first?.machine.machineType ?? null,
    node_count: options.nodes,
    provisioning_model: first?.model ?? null,
    estimated_hourly_usd: first?.estimatedHourlyUsd ?? null,
    max_run_seconds: first?.maxRunSeconds ?? null,
    worst_case_cost_usd: costs.includes(null)
      ? null
      : roundUsd(Math.max(0, ...costs.map(Number)) * (options.retries + 1)),
  };
}

export const dryRunPlan = (outer: Session, path: string, asked: Rerunning): Promise<PlanDryRun> =>
  withWarnings(outer, async (given) => {
    const plan = compilePlan(given, path);
    const session = { ...given, folder: plan.folder };
    checkRerunNames(session, plan, asked);
    await checkLanes(session, plan);
    const read = await new PlanReader(session, plan).readWithCancellation();
    const isCancelled = read.cancelled && !asksForRerun(asked);
    const states = withReruns(read.lanes, chooseReruns(read.lanes, asked, true));
    const lanes: PlanDryRun["lanes"] = [];
    for await (const lane of mapAhead(states, PARALLEL_LANES, (each) => priceLane(session, each, isCancelled)))
      lanes.push(lane);
    const sum = sumOfKnown(lanes.map(({ worst_case_cost_usd }) => worst_case_cost_usd));
    const { issue, name, maxCost } = plan;
    return {
      ok: true,
      dry_run: true,
      workload_dispatched: false,
      issue,
      plan: name,
      lanes,
      worst_case_cost_usd: maxCost === undefined ? sum : Math.min(maxCost, sum ?? maxCost),
      max_cost_usd: maxCost ?? null,
    } as const;
  });
