import { buildLadder } from "../../lanes/capacity/ladder";
import { withZones } from "../../lanes/capacity/zones";
import { instanceName, stackName, type LaneId } from "../../lanes/names";
import { checkRequirementsAhead } from "../../lanes/request/code";
import { checkOptions } from "../../lanes/request/resolve";
import { worstCaseUsd } from "../../lanes/state/summary";
import type { Session } from "../session";

export type DryRunResult = Awaited<ReturnType<typeof dryRun>>;

/** What a launch would try, and at what price. It creates nothing. */
// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
export async function dryRun(session: Session, lane: LaneId) {
  checkOptions(session, lane, session.options);
  await checkRequirementsAhead(session, session.options);
  const ladder = buildLadder(await withZones(session, session.options)).map((rung) => ({
    machine_type: rung.machine.machineType,
    provisioning_model: rung.model,
    zone: rung.zone,
    gpu_count: rung.machine.gpus,
    hourly_usd: rung.hourlyUsd,
    max_run_seconds: rung.maxRunSeconds,
    worst_case_cost_usd: worstCaseUsd(rung.hourlyUsd, rung.maxRunSeconds),
  }));
  const costs = ladder.map((rung) => rung.worst_case_cost_usd);
  return {
    ok: true,
    dry_run: true,
    workload_dispatched: false,
    issue: lane.issue,
    lane: stackName(lane),
    instance_name: instanceName(session.namePrefix, lane),
    ladder,
    worst_case_cost_usd: costs.includes(null) ? null : Math.max(...costs.map(Number)),
  };
}
