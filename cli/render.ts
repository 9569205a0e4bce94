// Results as a person at a terminal sees them.
import { PARTS } from "../lanes/state/cost";
import type { AuditRecord } from "../stacks/janitor/findings";
import type { Sentinel } from "../startup/contract/reports";
import { formatDuration } from "../util/duration";
import type { Render } from "./output";

type Row = Record<string, unknown>;

const cell = (value: unknown): string =>
  value === null || value === undefined ? "" : typeof value === "string" ? value : JSON.stringify(value);

async function table(head: string[], rows: unknown[][]): Promise<string> {
  const { default: Table } = await import("cli-table3");
  const drawn = new Table({ head, style: { head: [], border: [], compact: true } });
  drawn.push(...rows.map((row) => row.map(cell)));
  return drawn.toString();
}

const pairs = (result: Row, keys: string[]): string[] =>
  keys
    .filter((key) => cell(result[key]) !== "")
    .map((key) => `${key.replaceAll("_", " ").padEnd(20)}${cell(result[key])}`);

export const fields =
  (...keys: string[]): Render =>
  (result) =>
    pairs(result, keys).join("\n");

export const verdict: Render = (result) => {
  const keys = [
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
  ];
  const sentinels = ((result.sentinels ?? []) as Sentinel[]).map(
    ({ name, note }) => `${"sentinel".padEnd(20)}${name} ${cell(note)}`,
  );
  const missing = ((result.missing ?? []) as Row[]).map(
    ({ path, reason }) => `${"missing".padEnd(20)}${cell(path)}: ${cell(reason)}`,
  );
  const tail =
    result.log_tail_excerpt && result.phase !== "teardown"
      ? ["", cell(result.log_tail_excerpt).replaceAll("\r", "\n")]
      : [];
  return [...pairs(result, keys), ...sentinels, ...missing, ...tail].join("\n");
};

async function ladder(result: Row): Promise<string> {
  const rows = (result.ladder as Row[]).map((rung) => [
    rung.machine_type,
    rung.provisioning_model,
    rung.zone,
    rung.gpu_count,
    rung.hourly_usd,
    formatDuration(Number(rung.max_run_seconds)),
    rung.worst_case_cost_usd,
  ]);
  const drawn = await table(
    ["machine", "model", "zone", "GPUs", "USD/h at most", "run limit", "worst case, USD"],
    rows,
  );
  return `${drawn}\nNothing was created.`;
}

export const launched: Render = (result) => {
  if (result.dry_run) return ladder(result);
  if ("status" in result) return verdict(result);
  return pairs(result, [
    "lane",
    "outcome",
    "workload_dispatched",
    "attempt_id",
    "record_url",
    "handle_sidecar_path",
  ]).join("\n");
};

export const lanes: Render = (result) => {
  const rows = (result.lanes as Row[]).map((lane) => {
    const kept = [lane.kept_disk, ...(lane.earlier_kept_disks as unknown[])]
      .filter(Boolean)
      .map((disk) => (disk as Row).expires_at);
    return [
      lane.lane,
      lane.status,
      lane.gate ?? lane.reason ?? lane.progress ?? lane.current_phase,
      lane.instance_status ?? (lane.attempt_id ? "gone" : "unknown"),
      lane.machine_type,
      lane.attempt_id,
      kept.join("\n"),
    ];
  });
  return rows.length > 0
    ? table(["lane", "status", "detail", "VM", "machine", "attempt", "disk kept until"], rows)
    : "No lanes.";
};

export const audit: Render = async (result) => {
  const records = result.records as AuditRecord[];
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
    result.billing === 0
      ? "Nothing is billing."
      : `Billing: ${cell(result.billing)}, at about $${Number(result.hourly_usd).toFixed(2)} an hour.`;
  return rows.length > 0
    ? `${await table(["kind", "name", "status", "age", "class", "reason", "action", "USD/h"], rows)}\n${total}`
    : total;
};

export function planTable(result: Row): Promise<string> {
  const rows = (result.lanes as Row[]).map((lane) => {
    const detail =
      lane.state === "waiting"
        ? `for ${(lane.needs as string[]).join(", ").slice(0, 40)}`
        : (lane.gate ?? lane.reason ?? lane.progress ?? lane.current_phase);
    return [lane.name, lane.state, detail, (lane.attempts as string[]).length, Number(lane.cost_usd).toFixed(2)];
  });
  return table(["lane", "state", "detail", "tries", "USD"], rows);
}

export const plan: Render = async (result) => {
  const notes = (result.lanes as Row[]).flatMap(({ name, state, note, sentinels }) => {
    const said =
      state === "gate"
        ? (sentinels as Sentinel[]).filter((each) => each.blocks_pipeline).map((each) => each.note)
        : [note];
    return ["gate", "failed", "lost", "refused", "unsaved"].includes(cell(state))
      ? said.map((text) => `${cell(name)}: ${cell(text)}`)
      : [];
  });
  return [await planTable(result), ...notes, `Plan: ${cell(result.status)}. ${cell(result.note)}`.trim()].join("\n");
};

export const cost: Render = async (result) => {
  const line = (name: string, { usd }: Row): unknown[] => [
    name,
    ...[...PARTS, "total"].map((part) => (usd ? Number((usd as Row)[part]).toFixed(2) : "?")),
  ];
  const rows = (result.issues as Row[]).flatMap((issue) => [
    line(`issue ${cell(issue.issue)}`, issue),
    ...(issue.lanes as Row[]).flatMap((lane) => [
      line(`  ${cell(lane.lane)}`, lane),
      ...(lane.attempts as Row[]).map((each) => line(`    ${cell(each.attempt_id)}`, each)),
    ]),
  ]);
  const drawn = await table(["USD", ...PARTS, "total"], [...rows, line("all", result)]);
  return `${drawn}\nEstimated from prices of ${cell(result.prices_as_of)}. Now spending $${Number(result.hourly_usd_now).toFixed(2)} an hour.`;
};
