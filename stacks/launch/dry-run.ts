import { buildLadder, diskGb } from "../../lanes/capacity/ladder";
import { instanceName, stackName, type LaneId } from "../../lanes/names";
import { checkRequirementsAhead } from "../../lanes/request/code";
import { warnOfIgnored } from "../../lanes/request/ignored";
import { withDiskFor } from "../../lanes/request/inputs/disk";
import { pinInputs } from "../../lanes/request/inputs/pin";
import { checkOptions, withPlaces } from "../../lanes/request/resolve";
import { OPTION_KEYS } from "../../lanes/settings/options";
import type { Origin } from "../../lanes/settings/sources";
import { worstCaseUsd } from "../../lanes/state/summary";
import { withScratch } from "../../util/scratch";
import { withWarnings, type Warning } from "../../util/warnings";
import type { Session } from "../session";
import { describeInputs } from "./inputs";

export type DryRunResult = Awaited<ReturnType<typeof describeLaunch>> & { warnings: Warning[] };

export interface OptionSource extends Origin {
  /** A key of a map has a row of its own, such as `env.SEED`. */
  option: string;
  /** Durations are in seconds. */
  value: unknown;
}

/** Every option that has a value, in the order of the reference. */
function sourcesOf({ options, origins }: Session): OptionSource[] {
  return OPTION_KEYS.flatMap((key) => {
    const value = options[key];
    const inner = Object.keys(origins).filter((name) => name.startsWith(`${key}.`));
    const rows: [string, unknown][] =
      inner.length > 0
        ? inner.map((name) => [name, (value as Record<string, unknown>)[name.slice(key.length + 1)]])
        : [[key, value]];
    return rows
      .filter(([, each]) => each !== undefined)
      .map(([option, each]) => ({ option, value: each, ...(origins[option] ?? { source: "default", overrides: [] }) }));
  });
}

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
async function describeLaunch(session: Session, lane: LaneId) {
  checkOptions(session, lane, session.options);
  warnOfIgnored(session, session);
  const { rerunOf } = session;
  if (!rerunOf?.code) await checkRequirementsAhead(session, session.options);
  const { pinnedInputs } = await withScratch(() => pinInputs(session, session.options, rerunOf?.pinnedInputs));
  const options = withDiskFor(session, session.options, pinnedInputs, "bootDiskGb" in session.origins);
  const ladder = buildLadder(await withPlaces(session, options)).map((rung) => ({
    machine_type: rung.machine.machineType,
    provisioning_model: rung.model,
    zone: rung.zone,
    gpu_count: rung.machine.gpus,
    reservation: rung.reserved?.name ?? null,
    hourly_usd: rung.hourlyUsd,
    estimated_hourly_usd: rung.estimatedHourlyUsd,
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
    node_count: options.nodes,
    ladder,
    pinned_inputs: describeInputs(session.site.bucket, pinnedInputs),
    boot_disk_gb: diskGb(options),
    worst_case_cost_usd: costs.includes(null) ? null : Math.max(...costs.map(Number)),
    sources: sourcesOf(session),
  };
}

/** What a launch would try, at what price, and where each option came from. It creates nothing. */
export const dryRun = (session: Session, lane: LaneId): Promise<DryRunResult> =>
  withWarnings(session, (own) => describeLaunch(own, lane));
