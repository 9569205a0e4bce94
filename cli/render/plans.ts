// A plan's results as a person at a terminal sees them.
import prettyBytes from "pretty-bytes";
import { describeMachines } from "../../lanes/capacity/machines";
import { showSum } from "../../lanes/state/left-out";
import { showMetric } from "../../lanes/state/metrics";
import type { PlanDryRun } from "../../stacks/plan/dry-run";
import type { PlanFetch } from "../../stacks/plan/fetch";
import type { PlanResult } from "../../stacks/plan/report";
import type { Column, PlanResults } from "../../stacks/plan/results";
import { formatDuration } from "../../util/duration";
import { amount, cell, dollars, shortened, table } from "./parts";

export function planTable(result: PlanResult): Promise<string> {
  const rows = result.lanes.map((lane) => {
    const detail =
      lane.state === "waiting"
        ? `for ${lane.needs.join(", ").slice(0, 40)}`
        : (lane.gate ?? lane.reason ?? lane.progress ?? lane.current_phase);
    return [lane.name, lane.state, detail, lane.attempts.length, showSum(lane.cost_usd, lane.left_out, amount)];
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
  const warnings = result.warnings.map(({ note }) => `WARNING: ${note}`);
  return [await planTable(result), ...notes, ...warnings, `Plan: ${result.status}. ${cell(result.note)}`.trim()].join(
    "\n",
  );
}

export async function dryRun(result: PlanDryRun): Promise<string> {
  const price = (usd: number | null): string => showSum(usd, [], amount);
  const rows = result.lanes.map((lane) => {
    const { name, state, needs, would_run, machine_type, node_count, provisioning_model } = lane;
    if (!would_run) return [name, `no: ${state}`, "", "", "", ""];
    return [
      name,
      state === "waiting" ? `after ${shortened(needs.join(", "), 30)}` : "yes",
      `${describeMachines(machine_type, node_count)}, ${provisioning_model}`,
      price(lane.estimated_hourly_usd),
      formatDuration(Number(lane.max_run_seconds)),
      price(lane.worst_case_cost_usd),
    ];
  });
  const count = result.lanes.filter(({ would_run }) => would_run).length;
  const { worst_case_cost_usd: worst, max_cost_usd: cap } = result;
  const most =
    worst === null
      ? "an unknown price"
      : `${dollars(worst)} at most${worst === cap ? ", which is the plan's maxCost" : ""}`;
  const head = ["lane", "would run", "machine", "USD/h", "run limit", "worst case, USD"];
  return `${await table(head, rows)}\n${count} of ${rows.length} lanes would run, for ${most}. Nothing was created.`;
}

const CELL_WIDTH = 40;
/** Each column has a space on both sides, and a line. */
const COLUMN_MARGIN = 3;

/** Metrics that do not fit the terminal are named below the table. The one that it is sorted by always stays. */
export async function results({ lanes, sorted_by: sortedBy }: PlanResults): Promise<string> {
  const { columnsOf } = await import("../../library/presentation.js");
  const textsOf = ({ kind, key, valueOf }: Column): string[] =>
    lanes.map((lane) => {
      if (kind === "lane") return key === "usd" ? showSum(lane.usd, [], amount) : String(valueOf(lane));
      return shortened(showMetric(valueOf(lane)), CELL_WIDTH);
    });
  const all = columnsOf(lanes).map((column) => {
    const texts = textsOf(column);
    const width = COLUMN_MARGIN + Math.max(column.title.length, ...texts.map(({ length }) => length));
    return { ...column, texts, width, isNeeded: column.kind !== "metrics" || column.title === sortedBy };
  });
  let room = all.reduce(
    (left, { isNeeded, width }) => left - (isNeeded ? width : 0),
    (process.stdout.columns || Infinity) - 1,
  );
  const shown = all.filter(({ isNeeded, width }) => isNeeded || (room -= width) >= 0);
  const others = all.filter((column) => !shown.includes(column)).map(({ title }) => title);
  const drawn = await table(
    shown.map(({ title }) => title),
    lanes.map((_, row) => shown.map(({ texts }) => texts[row])),
  );
  return others.length > 0 ? `${drawn}\nThere is no room for ${others.join(", ")}. --csv and --json have them.` : drawn;
}

export const fetched = ({ lanes }: PlanFetch): Promise<string> =>
  table(
    ["lane", "state", "files", "size", "complete", "folder"],
    lanes.map(({ name, state, files, bytes, complete, to }) => [
      name,
      state,
      files,
      prettyBytes(bytes),
      complete ? "yes" : "no",
      to,
    ]),
  );
