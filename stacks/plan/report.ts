import { roundUsd } from "../../lanes/capacity/prices";
import { laneWord, stackName } from "../../lanes/names";
import { sumCosts } from "../../lanes/state/cost";
import type { LeftOut } from "../../lanes/state/left-out";
import { metricsOfTries, resumedTries } from "../../lanes/state/metrics";
import { latestStatus } from "../../lanes/state/observe";
import { phaseName } from "../../lanes/state/phase-name";
import { sentinelsOf } from "../../lanes/state/sentinels";
import { describeCode } from "../../lanes/state/summary";
import type { Code } from "../../startup/contract/input";
import { groupBy } from "../../util/group-by";
import type { Warning } from "../../util/warnings";
import { attemptSpending, leftOutAttempts } from "../fleet/spending";
import type { Plan } from "./document";
import { gateOf, SUCCEEDED, type LaneState } from "./state";

export interface Refusal {
  reason: string;
  message: string;
  /** Its cause, such as a failed lookup, may pass by itself. */
  isPassing: boolean;
}

export interface PlanView {
  lanes: LaneState[];
  cancelled: boolean;
  /** Launches that this run gave up on, by lane. They leave no record, so the next run tries them again. */
  refusals?: Map<string, Refusal>;
}

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
function describeLane({ planned, state, tries, verdict, decision, settings }: LaneState, { refusals }: PlanView) {
  const last = tries.at(-1);
  const status = last && latestStatus(last);
  const refusal = refusals?.get(planned.name);
  const rescue =
    state === "unsaved" ? `Its outputs are not all saved. Run \`lanes rescue ${laneWord(planned.lane)}\`.` : undefined;
  const spending = tries.map((seen) =>
    attemptSpending(planned.lane, { attemptId: seen.attemptId, reading: { found: seen } }, settings.options),
  );
  const leftOut = leftOutAttempts(spending);
  const { total } = sumCosts(spending.map(({ cost }) => cost));
  return {
    name: planned.name,
    lane: stackName(planned.lane),
    needs: planned.needs,
    matrix: planned.matrix ?? {},
    state: refusal ? "refused" : state,
    attempt_id: last?.attemptId ?? null,
    attempts: tries.map(({ attemptId }) => attemptId),
    current_phase: last ? phaseName(last) : null,
    progress: status?.progress ?? null,
    reason: refusal?.reason ?? verdict?.reason ?? null,
    note: refusal?.message ?? rescue ?? verdict?.note ?? null,
    metrics: metricsOfTries(tries),
    /** The attempts that `metrics` are from: the last, after those that it resumed. */
    metrics_from: resumedTries(tries).map(({ attemptId }) => attemptId),
    code: last?.spec?.guest.code ?? null,
    exit_code: verdict?.ending?.exitCode ?? null,
    gate: gateOf(planned, last, verdict) ?? null,
    sentinels: last ? sentinelsOf(last) : [],
    decision: decision ?? null,
    cost_usd: leftOut.length > 0 && total === 0 ? null : total,
    left_out: leftOut,
  };
}

export function statusOf({ lanes, cancelled, refusals }: PlanView): PlanResult["status"] {
  const has = (name: string): boolean => lanes.some(({ state }) => state === name);
  const canStart = lanes.some(({ state, planned }) => state === "ready" && !refusals?.has(planned.name));
  if (lanes.every(({ state }) => SUCCEEDED.includes(state))) return "done";
  if (cancelled) return "cancelled";
  if (canStart && lanes.every(({ tries }) => tries.length === 0)) return "not_started";
  if (canStart || has("running")) return "running";
  return has("gate") ? "gate" : "failed";
}

/** Sent files are the same code whatever commit they came from. */
const codeId = (code: Code): string => (code.kind === "archive" ? code.digest : code.kind === "git" ? code.commit : "");

/** Each lane takes the code as it is when the lane starts, so an edit during a sweep splits its points. */
export function mixedCodeWarnings(what: string, lanes: { name: string; code?: Code | null }[]): Warning[] {
  const launched = lanes.flatMap(({ name, code }) => (code ? { name, code } : []));
  const versions = [...groupBy(launched, ({ code }) => codeId(code)).values()].map(
    (same) => `${same.map(({ name }) => name).join(", ")} ran ${describeCode(same[0]?.code as Code)}`,
  );
  const note = `The lanes of ${what} ran different code, so their results may not compare: ${versions.join("; ")}.`;
  return versions.length > 1 ? [{ code: "code_differs", note }] : [];
}

function mixedMatrices(lanes: LaneState[]): Warning[] {
  const points = lanes.map(({ planned, tries }) => ({ ...planned, code: tries.at(-1)?.spec?.guest.code }));
  return [...groupBy(points, ({ group }) => group)].flatMap(([group, own]) => mixedCodeWarnings(group, own));
}

export type PlanResult = {
  ok: boolean;
  issue: number;
  plan: string;
  status: "done" | "gate" | "failed" | "cancelled" | "running" | "not_started";
  note: string | null;
  /** The lanes that wait for a decision. */
  gates: string[];
  cost_usd: number;
  /** What `cost_usd` does not include. */
  left_out: LeftOut[];
  warnings: Warning[];
  lanes: ReturnType<typeof describeLane>[];
  /** Whether this is the plan as it was submitted to the runner. */
  detached: boolean;
};

/** Whether `lanes plan run` has anything to start or to watch, without a person's decision. */
export const canAdvance = (status: PlanResult["status"]): boolean => status === "running" || status === "not_started";

export function reportPlan(plan: Plan, view: PlanView): PlanResult {
  const status = statusOf(view);
  const lanes = view.lanes.map((lane) => describeLane(lane, view));
  const gates = view.lanes.filter(({ state }) => state === "gate").map(({ planned }) => planned.name);
  const notes = {
    done: null,
    not_started:
      "No lane has started yet. The plan advances only while `lanes plan run` does, unless you pass --detach.",
    running:
      "Lanes are still running or ready. The plan advances only while `lanes plan run` does, unless you pass --detach.",
    gate: `Nothing is billing. Decide with \`lanes plan approve FILE ${gates[0]} --note …\`, or \`reject\`, and run the plan again.`,
    failed: "Not every lane succeeded. Mend what failed, and run the plan again with --rerun-failed.",
    cancelled: "The plan was cancelled. `lanes plan run --rerun-failed` takes it up again.",
  };
  const spent = roundUsd(lanes.reduce((sum, { cost_usd }) => sum + (cost_usd ?? 0), 0));
  const result = {
    ok: true,
    issue: plan.issue,
    plan: plan.name,
    status,
    note: notes[status],
    gates,
    cost_usd: spent,
    left_out: lanes.flatMap(({ left_out }) => left_out),
    warnings: [...(plan.warnings ?? []), ...mixedMatrices(view.lanes)],
    max_cost_usd: plan.maxCost ?? null,
    detached: false,
    lanes,
  };
  return result;
}
