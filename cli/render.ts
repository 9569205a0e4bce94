// Results as a person at a terminal sees them.
import { PARTS, type AttemptCost } from "../lanes/state/cost";
import type { CostResult } from "../stacks/fleet/cost";
import type { ListResult } from "../stacks/fleet/list";
import type { PollResult } from "../stacks/inspect/poll";
import type { AuditResult } from "../stacks/janitor/audit";
import type { DryRunResult } from "../stacks/launch/dry-run";
import type { LaunchResult } from "../stacks/launch/ladder-walk";
import type { PlanResult } from "../stacks/plan/report";
import type { DoctorResult } from "../stacks/project/doctor/doctor";
import type { RescueResult } from "../stacks/teardown/rescue";
import type { TeardownResult } from "../stacks/teardown/teardown";
import { formatDuration } from "../util/duration";

const cell = (value: unknown): string =>
  value === null || value === undefined ? "" : typeof value === "string" ? value : JSON.stringify(value);

async function table(head: string[], rows: unknown[][]): Promise<string> {
  const { default: Table } = await import("cli-table3");
  const drawn = new Table({ head, style: { head: [], border: [], compact: true } });
  drawn.push(...rows.map((row) => row.map(cell)));
  return drawn.toString();
}

const line = (name: string, text: string): string => `${name.replaceAll("_", " ").padEnd(20)}${text}`;

/** One line for each of these fields that has a value. */
export const fields = <Result>(result: Result, keys: (keyof Result & string)[]): string =>
  keys
    .filter((key) => cell(result[key]) !== "")
    .map((key) => line(key, cell(result[key])))
    .join("\n");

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
  const sentinels = (result.sentinels ?? []).map(({ name, note }) => line("sentinel", `${name} ${cell(note)}`));
  const missing = (result.missing ?? []).map(({ path, reason }) => line("missing", `${path}: ${reason}`));
  const tail =
    result.log_tail_excerpt && !("stack_removed" in result) ? ["", result.log_tail_excerpt.replaceAll("\r", "\n")] : [];
  return [facts, ...sentinels, ...missing, ...tail].join("\n");
}

export async function ladder(result: DryRunResult): Promise<string> {
  const rows = result.ladder.map((rung) => [
    rung.machine_type,
    rung.provisioning_model,
    rung.zone,
    rung.gpu_count,
    rung.hourly_usd,
    formatDuration(rung.max_run_seconds),
    rung.worst_case_cost_usd,
  ]);
  const head = ["machine", "model", "zone", "GPUs", "USD/h at most", "run limit", "worst case, USD"];
  return `${await table(head, rows)}\nNothing was created.`;
}

export const launched = (result: LaunchResult): string =>
  fields(result, ["lane", "outcome", "workload_dispatched", "attempt_id", "record_url", "handle_sidecar_path"]);

export function lanes(result: ListResult): string | Promise<string> {
  const rows = result.lanes.map((lane) => [
    lane.lane,
    lane.status,
    lane.gate ?? lane.reason ?? lane.progress ?? lane.current_phase,
    lane.instance_status ?? (lane.attempt_id ? "gone" : "unknown"),
    lane.machine_type,
    lane.attempt_id,
    [lane.kept_disk, ...lane.earlier_kept_disks].flatMap((disk) => disk?.expires_at ?? []).join("\n"),
  ]);
  return rows.length > 0
    ? table(["lane", "status", "detail", "VM", "machine", "attempt", "disk kept until"], rows)
    : "No lanes.";
}

export async function audit({ records, billing, hourly_usd }: AuditResult): Promise<string> {
  const rows = records.map((each) => [
    each.kind,
    each.name,
    each.status,
    formatDuration(each.age_seconds),
    each.classification,
    each.reason,
    each.action,
    each.hourly_usd,
  ]);
  const total =
    billing === 0 ? "Nothing is billing." : `Billing: ${billing}, at about $${hourly_usd.toFixed(2)} an hour.`;
  return rows.length > 0
    ? `${await table(["kind", "name", "status", "age", "class", "reason", "action", "USD/h"], rows)}\n${total}`
    : total;
}

export function planTable(result: PlanResult): Promise<string> {
  const rows = result.lanes.map((lane) => {
    const detail =
      lane.state === "waiting"
        ? `for ${lane.needs.join(", ").slice(0, 40)}`
        : (lane.gate ?? lane.reason ?? lane.progress ?? lane.current_phase);
    return [lane.name, lane.state, detail, lane.attempts.length, lane.cost_usd.toFixed(2)];
  });
  return table(["lane", "state", "detail", "tries", "USD"], rows);
}

export async function plan(result: PlanResult): Promise<string> {
  const notes = result.lanes.flatMap(({ name, state, note, sentinels }) => {
    const said = state === "gate" ? sentinels.filter((each) => each.blocks_pipeline).map((each) => each.note) : [note];
    return ["gate", "failed", "lost", "refused", "unsaved"].includes(state)
      ? said.map((text) => `${name}: ${cell(text)}`)
      : [];
  });
  return [await planTable(result), ...notes, `Plan: ${result.status}. ${cell(result.note)}`.trim()].join("\n");
}

export async function cost(result: CostResult): Promise<string> {
  const row = (name: string, { usd }: Pick<AttemptCost, "usd">): string[] => [
    name,
    ...[...PARTS, "total" as const].map((part) => usd?.[part].toFixed(2) ?? "?"),
  ];
  const rows = result.issues.flatMap((issue) => [
    row(`issue ${issue.issue}`, issue),
    ...issue.lanes.flatMap((lane) => [
      row(`  ${lane.lane}`, lane),
      ...lane.attempts.map((each) => row(`    ${each.attempt_id}`, each)),
    ]),
  ]);
  const drawn = await table(["USD", ...PARTS, "total"], [...rows, row("all", result)]);
  return `${drawn}\nEstimated from prices of ${result.prices_as_of}. Now spending $${result.hourly_usd_now.toFixed(2)} an hour.`;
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
