// Results as a person at a terminal sees them.
import prettyBytes from "pretty-bytes";
import { describeMachines } from "../lanes/capacity/machines";
import { PARTS, type AttemptCost } from "../lanes/state/cost";
import { describeLeftOut, showSum } from "../lanes/state/left-out";
import type { Summary } from "../lanes/state/summary";
import type { CostResult } from "../stacks/fleet/cost";
import type { ListResult } from "../stacks/fleet/list";
import type { PollResult } from "../stacks/inspect/poll";
import type { AuditResult } from "../stacks/janitor/audit";
import type { DryRunResult } from "../stacks/launch/dry-run";
import type { LaunchResult } from "../stacks/launch/ladder-walk";
import type { DoctorResult } from "../stacks/project/doctor/doctor";
import type { GpusResult } from "../stacks/project/gpus";
import type { RunnerStatus } from "../stacks/runner/status";
import type { DetachedLaunch } from "../stacks/runner/submit/launch";
import type { RescueResult } from "../stacks/teardown/rescue";
import type { TeardownResult } from "../stacks/teardown/teardown";
import { formatDuration } from "../util/duration";
import { plainText } from "../util/terminal-text";
import { amount, cell, dollars, fields, line, metricLines, table } from "./render/parts";

export { fields };

const withDamage = (text: string | null, damaged: string[]): string =>
  [...(text ? [text] : []), ...damaged.map((name) => `damaged: ${name}`)].join("\n");

function inputProgress(input: Summary["inputs"][number]): string {
  const bytes = `${prettyBytes(input.bytes_done)} of ${prettyBytes(input.bytes)}`;
  const sizeOnly = input.size_only_files > 0 ? `, ${input.size_only_files} checked by size only` : "";
  return `${input.name} ${input.state}: ${bytes}, ${input.files_done} of ${input.files} files${sizeOnly}`;
}

export function verdict(result: PollResult | TeardownResult | RescueResult): string {
  const facts = fields(result, [
    "lane",
    "attempt_id",
    "status",
    "current_phase",
    "progress",
    "reason",
    "exit_code",
    "gate",
    "persist",
    "gpu_util",
    "instance_status",
    "record_url",
    "note",
  ]);
  const inputs = (result.inputs ?? []).map((input) => line("input", inputProgress(input)));
  const sentinels = (result.sentinels ?? []).map(({ name, note }) => line("sentinel", `${name} ${cell(note)}`));
  const count = result.sentinel_count ?? 0;
  if (count > sentinels.length) sentinels.push(line("sentinels", `${count} in all`));
  const missing = (result.missing ?? []).map(({ path, reason }) => line("missing", `${path}: ${reason}`));
  const tail = result.log_tail_excerpt && !("stack_removed" in result) ? ["", plainText(result.log_tail_excerpt)] : [];
  const nodes = (result.nodes ?? []).map(({ node, status, phase, reason, failed_first }) =>
    line(`node ${node}`, [status, reason ?? phase, failed_first && "the first to fail"].filter(Boolean).join(", ")),
  );
  const metrics = metricLines(result.metrics ?? {}).join("\n");
  return [
    facts,
    ...(metrics ? [line("metrics", metrics)] : []),
    ...(nodes.length > 1 ? nodes : []),
    ...inputs,
    ...sentinels,
    ...missing,
    ...tail,
  ].join("\n");
}

export async function ladder(result: DryRunResult): Promise<string> {
  const rows = result.ladder.map((rung) => [
    rung.machine_type,
    rung.reservation ? `reservation ${rung.reservation}` : rung.provisioning_model,
    rung.zone,
    rung.gpu_count,
    rung.estimated_hourly_usd ?? "unknown",
    rung.hourly_usd ?? "unknown",
    formatDuration(rung.max_run_seconds),
    rung.worst_case_cost_usd ?? "unknown",
  ]);
  const head = ["machine", "model", "zone", "GPUs", "USD/h", "USD/h at most", "run limit", "worst case, USD"];
  const short = (source: string): string => source.replace(`${process.cwd()}/`, "");
  const given = result.sources
    .filter(({ source }) => source !== "default")
    .map(({ option, value, source, overrides }) => [option, value, short(source), overrides.map(short).join("\n")]);
  const sources = await table(["option", "value", "from", "in place of"], given);
  const nodes =
    result.node_count > 1 ? `The GPUs are for each node, and the prices for all ${result.node_count}. ` : "";
  return `${sources}\n${await table(head, rows)}\n${nodes}Nothing was created.`;
}

export async function gpus(result: GpusResult): Promise<string> {
  const price = (usd: number | null): string => (usd === null ? "unknown" : amount(usd));
  const rows = result.gpus.flatMap(({ gpu, gpu_mem_gb, machines }) =>
    machines.map(({ count, machine_type, zones, on_demand, hourly_usd: usd }) => [
      `${gpu}:${count}`,
      gpu_mem_gb,
      machine_type,
      zones.map((zone) => zone.at(-1)).join(" "),
      on_demand ? price(usd.on_demand) : "not sold",
      price(usd.spot),
      price(usd.flex_start),
    ]),
  );
  const head = ["--gpu", "GB each", "machine", "zones", "on demand", "Spot", "flex-start"];
  const basis = `The zones are those of ${result.prices_region}. Prices are in USD an hour there, without the disk, as of ${result.prices_as_of}.`;
  return `${await table(head, rows)}\n${basis}`;
}

export const launched = (result: LaunchResult | DetachedLaunch): string =>
  "detached" in result
    ? fields(result, ["lane", "outcome", "detached", "workload_dispatched", "attempt_id", "note"])
    : fields(result, ["lane", "outcome", "workload_dispatched", "attempt_id", "record_url", "handle_sidecar_path"]);

export function lanes(result: ListResult): string | Promise<string> {
  const rows = result.lanes.map((lane) => [
    lane.lane,
    lane.phase === "queued" && lane.status === "running" ? "queued" : lane.status,
    withDamage(lane.gate ?? lane.reason ?? lane.progress ?? lane.current_phase, lane.damaged),
    lane.instance_status ?? (lane.status === "running" || lane.note ? "none" : "gone"),
    describeMachines(lane.machine_type, lane.node_count),
    lane.hourly_usd ?? "unknown",
    lane.attempt_id,
    [lane.kept_disk, ...lane.earlier_kept_disks].flatMap((disk) => disk?.expires_at ?? []).join("\n"),
  ]);
  return rows.length > 0
    ? table(["lane", "status", "detail", "VM", "machine", "USD/h", "attempt", "disk kept until"], rows)
    : "No lanes.";
}

export async function audit({ records, billing, hourly_usd, left_out }: AuditResult): Promise<string> {
  const rows = records.map((each) => [
    each.kind,
    each.name,
    each.status,
    formatDuration(each.age_seconds),
    each.classification,
    withDamage(each.reason ?? (each.phase === "queued" ? "queued" : null), each.damaged),
    each.action,
    each.hourly_usd ?? "unknown",
  ]);
  const rate = hourly_usd === 0 && left_out.length > 0 ? "an unknown price" : `about ${dollars(hourly_usd)} an hour`;
  const sum = billing === 0 ? "Nothing is billing." : `Billing: ${billing}, at ${rate}.`;
  const total = [sum, ...describeLeftOut("That", left_out)].join(" ");
  return rows.length > 0
    ? `${await table(["kind", "name", "status", "age", "class", "reason", "action", "USD/h"], rows)}\n${total}`
    : total;
}

export async function cost(result: CostResult): Promise<string> {
  type Sums = Pick<AttemptCost, "usd"> & { left_out?: unknown[] };
  const row = (name: string, state: string, { usd, left_out = [] }: Sums): string[] => {
    const total = showSum(usd?.total ?? null, left_out, amount);
    return [name, state, ...PARTS.map((part) => (usd && total !== "unknown" ? amount(usd[part]) : "")), total];
  };
  const stateOf = ({ status, phase, note }: Record<"status" | "phase" | "note", string | null>): string =>
    note ? `${status}, unreadable` : cell(phase === "queued" ? phase : status);
  const groups = result.groups?.map((group) => row(cell(group.key ?? "unknown"), String(group.attempts), group));
  const rows =
    groups ??
    result.issues.flatMap((issue) => [
      row(`issue ${issue.issue}`, "", issue),
      ...issue.lanes.flatMap((lane) => [
        row(`  ${lane.lane}`, stateOf(lane), lane),
        ...lane.attempts.map((each) => row(`    ${each.attempt_id}`, withDamage(stateOf(each), each.damaged), each)),
      ]),
    ]);
  const { usd, usd_in_period, estimated_hourly_usd_now, left_out, left_out_now } = result;
  const unpricedNow = left_out_now.filter(({ lane }) => lane !== null);
  return [
    await table(
      [...(result.by ? [`USD by ${result.by}`, "attempts"] : ["USD", "status"]), ...PARTS, "total"],
      [...rows, row("all", "", result)],
    ),
    ...(amount(usd_in_period) === amount(usd.total)
      ? []
      : [`Of the total, ${dollars(usd_in_period)} falls within the period.`]),
    ...describeLeftOut("The total", left_out),
    `Estimated from prices of ${result.prices_as_of}. Now spending ${showSum(estimated_hourly_usd_now, unpricedNow, dollars).replace("unknown", "an unknown amount")} an hour.`,
    ...describeLeftOut("That", left_out_now),
  ].join("\n");
}

export function runner(result: RunnerStatus): string {
  const { last_execution: last, running, work } = result;
  return [
    fields(result, ["status", "job", "version", "build", "schedule", "note"]),
    ...(last ? [line("last execution", `${last.name} ${last.status} at ${last.ended_at}`)] : []),
    ...running.map(({ name, started_at }) => line("running", `${name} since ${started_at}`)),
    ...work.map(({ kind, name, issue, owner }) => line(kind, `${name}, of issue ${issue}, from ${owner}`)),
  ].join("\n");
}

const DETAIL_WIDTH = 80;

/** The table would cut a long path short, so lines are broken here, and only at spaces. */
const wrap = (text: string): string =>
  text.replace(new RegExp(`(.{1,${DETAIL_WIDTH}}|\\S+)(?: +|$)`, "g"), "$1\n").trimEnd();

/** The advice stands below the table, where its commands can be copied. */
export async function checks(result: DoctorResult): Promise<string> {
  const rows = result.checks.map(({ name, status, detail }) => [name, status, wrap(detail)]);
  const advice = result.checks.flatMap(({ name, mend }) => (mend ? `${name}: ${mend}` : []));
  return [await table(["check", "status", "detail"], rows), ...advice].join("\n\n");
}
