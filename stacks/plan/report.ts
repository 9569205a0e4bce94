import { roundUsd } from "../../lanes/capacity/machines";
import { laneFlags, stackName } from "../../lanes/names";
import { latestStatus } from "../../lanes/state/observe";
import { phaseName } from "../../lanes/state/phase-name";
import type { Plan } from "./document";
import { gateOf, SUCCEEDED, type LaneState } from "./state";

export interface PlanView {
  lanes: LaneState[];
  cancelled: boolean;
  /** Launches that this runner gave up on, by lane. They leave no record, so the next run tries them again. */
  refusals?: Map<string, { reason: string; message: string }>;
}

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
function describeLane({ planned, state, tries, verdict, decision, spentUsd }: LaneState, { refusals }: PlanView) {
  const last = tries.at(-1);
  const status = last && latestStatus(last);
  const refusal = refusals?.get(planned.name);
  const rescue =
    state === "unsaved" ? `Its outputs are not all saved. Run \`lanes rescue ${laneFlags(planned.lane)}\`.` : undefined;
  return {
    name: planned.name,
    lane: stackName(planned.lane),
    needs: planned.needs,
    state: refusal ? "refused" : state,
    attempt_id: last?.attemptId ?? null,
    attempts: tries.map(({ attemptId }) => attemptId),
    current_phase: last ? phaseName(last) : null,
    progress: status?.progress ?? null,
    reason: refusal?.reason ?? verdict?.reason ?? null,
    note: refusal?.message ?? rescue ?? verdict?.note ?? null,
    exit_code: verdict?.ending?.exitCode ?? null,
    gate: gateOf(last, verdict) ?? null,
    sentinels: status?.sentinels ?? [],
    decision: decision ?? null,
    cost_usd: roundUsd(spentUsd),
  };
}

function statusOf({ lanes, cancelled, refusals }: PlanView): PlanResult["status"] {
  const has = (name: string): boolean => lanes.some(({ state }) => state === name);
  const canStart = lanes.some(({ state, planned }) => state === "ready" && !refusals?.has(planned.name));
  if (lanes.every(({ state }) => SUCCEEDED.includes(state))) return "done";
  if (cancelled) return "cancelled";
  if (canStart || has("running")) return "running";
  return has("gate") ? "gate" : "failed";
}

export type PlanResult = {
  status: "done" | "gate" | "failed" | "cancelled" | "running";
  note: string | null;
  /** The lanes that wait for a decision. */
  gates: string[];
  cost_usd: number;
  lanes: ReturnType<typeof describeLane>[];
};

export function reportPlan(plan: Plan, view: PlanView): PlanResult {
  const status = statusOf(view);
  const lanes = view.lanes.map((lane) => describeLane(lane, view));
  const gates = view.lanes.filter(({ state }) => state === "gate").map(({ planned }) => planned.name);
  const notes = {
    done: null,
    running: "Lanes are still running or ready. The plan advances only while `lanes plan run` does.",
    gate: `Nothing is billing. Decide with \`lanes plan approve FILE ${gates[0]} --note …\`, or \`reject\`, and run the plan again.`,
    failed: "Not every lane succeeded. Mend what failed, and run the plan again with --rerun-failed.",
    cancelled: "The plan was cancelled. `lanes plan run --rerun-failed` takes it up again.",
  };
  const spent = roundUsd(view.lanes.reduce((sum, { spentUsd }) => sum + spentUsd, 0));
  const result = {
    ok: true,
    issue: plan.issue,
    plan: plan.name,
    status,
    note: notes[status],
    gates,
    cost_usd: spent,
    max_cost_usd: plan.maxCost ?? null,
    lanes,
  };
  return result;
}
