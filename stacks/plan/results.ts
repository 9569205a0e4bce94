// `lanes plan results`: one table of a plan's matrix values, states, metrics and costs.
import { laneError } from "../../lanes/errors";
import { resultsFirst } from "../../lanes/state/metrics";
import type { Code } from "../../startup/contract/input";
import type { Metrics } from "../../startup/contract/reports";
import type { Warning } from "../../util/warnings";
import { canAdvance, mixedCodeWarnings, type PlanResult } from "./report";

export interface LaneResult {
  name: string;
  lane: string;
  matrix: Record<string, string>;
  state: string;
  attempt_id: string | null;
  metrics: Metrics;
  code: Code | null;
  /** Of all its tries. Null where the price is not known. */
  usd: number | null;
}

export interface PlanResults extends Pick<PlanResult, "ok" | "issue" | "plan" | "status"> {
  lanes: LaneResult[];
  /** The title of the column that they are sorted by. */
  sorted_by: string | null;
  /** Whether the lanes ran different code. A warning says which ran what. */
  code_differs: boolean;
  warnings: Warning[];
}

export interface Sorting {
  /** A metric, a variable of the matrix, `name`, `state` or `usd`. By default the order is the plan's. */
  sort?: string;
  desc?: boolean;
}

type Value = Metrics[string] | undefined;

export interface Column {
  /** The key alone, or with `matrix.` or `metrics.` before it if an earlier column has that title. */
  title: string;
  kind: "lane" | "matrix" | "metrics";
  key: string;
  valueOf: (lane: LaneResult) => Value;
}

export function columnsOf(lanes: LaneResult[]): Column[] {
  const taken = new Set(["name", "state", "usd", "code"]);
  const own = (key: "name" | "state" | "usd"): Column => ({
    title: key,
    kind: "lane",
    key,
    valueOf: (lane) => lane[key],
  });
  const keysOf = (kind: "matrix" | "metrics"): Column[] =>
    resultsFirst([...new Set(lanes.flatMap((lane) => Object.keys(lane[kind])))]).map((key) => {
      const title = taken.has(key) ? `${kind}.${key}` : key;
      taken.add(title);
      return { title, kind, key, valueOf: (lane) => (Object.hasOwn(lane[kind], key) ? lane[kind][key] : undefined) };
    });
  return [own("name"), ...keysOf("matrix"), own("state"), ...keysOf("metrics"), own("usd")];
}

/** A matrix's values are text, such as `1e-4`. */
export const NUMBER = /^[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?)$/i;
const numberIn = (value: Value): number => (NUMBER.test(String(value)) ? Number(value) : NaN);
const byText = new Intl.Collator("en", { numeric: true }).compare;

/** Numbers come first, then text, then what has diverged or is missing. So a lane that diverged never looks best. */
function rankOf(value: Value): number {
  if (value === undefined || value === null) return 3;
  if (/^(NaN|-?Infinity)$/.test(String(value))) return 2;
  return Number.isNaN(numberIn(value)) ? 1 : 0;
}

function sorted(lanes: LaneResult[], { valueOf }: Column, desc: boolean): LaneResult[] {
  return lanes.toSorted((one, other) => {
    const [a, b] = [valueOf(one), valueOf(other)];
    const order = rankOf(a) === 0 ? numberIn(a) - numberIn(b) : byText(String(a), String(b));
    return rankOf(a) - rankOf(b) || (desc ? -order : order);
  });
}

export function resultsOf(result: PlanResult, { sort, desc = false }: Sorting): PlanResults {
  const { ok, issue, plan, status } = result;
  const lanes = result.lanes.map(({ name, lane, matrix, state, attempt_id, metrics, code, cost_usd: usd }) => {
    return { name, lane, matrix, state, attempt_id, metrics, code, usd };
  });
  const mixed = mixedCodeWarnings(plan, lanes);
  const columns = columnsOf(lanes);
  const column =
    columns.find(({ title }) => title === sort) ?? columns.find(({ kind, key }) => `${kind}.${key}` === sort);
  const warnings = [...mixed];
  if (sort !== undefined && !column) {
    const note = `No lane has ${JSON.stringify(sort)} to sort by. The columns are ${columns.map(({ title }) => title).join(", ")}.`;
    // A lane that still runs may yet write that metric.
    if (!canAdvance(status)) throw laneError("usage", note);
    warnings.push({ code: "not_sorted", note });
  }
  const ordered = column ? sorted(lanes, column, desc) : desc ? lanes.toReversed() : lanes;
  return {
    ok,
    issue,
    plan,
    status,
    lanes: ordered,
    sorted_by: column?.title ?? null,
    code_differs: mixed.length > 0,
    warnings,
  };
}
