// A lane that the runner has been given. Before its first attempt and between two, no attempt's verdict is the lane's.
import { laneWord, stackName, type LaneId } from "../names";
import { isRetried } from "../reasons";
import type { Detached, Lease } from "../record/schemas";
import type { LaneView } from "./observe";
import type { Summary } from "./summary";
import { classify, isFinal } from "./verdict";

export type DetachedView = Pick<LaneView, "lease" | "current" | "detached">;

/** What goes in `after`. A launch that gets no VM makes the attempt before it the latest again, so that one counts too. */
export const latestAttempts = (lease: Lease | undefined): string[] =>
  [lease?.attemptId, lease?.previousAttemptId].flatMap((attemptId) => attemptId ?? []);

/** Nothing when reports should simply show the lane's latest attempt. */
export function detachedState({ current, detached }: DetachedView): "waiting" | "retrying" | "ended" | undefined {
  const verdict = current && classify(current);
  if (!detached || (verdict && !isFinal(verdict))) return undefined;
  const hasOwnVerdict =
    current && verdict?.stage === "ended" && !verdict.incomplete && !detached.after.includes(current.attemptId);
  if (detached.ended) return hasOwnVerdict ? undefined : "ended";
  if (!hasOwnVerdict) return "waiting";
  return detached.retries > 0 && isRetried(verdict.reason) ? "retrying" : undefined;
}

/** Whether the lane's latest attempt was launched before the submission, so that its verdict is about another launch. */
export const showsEarlierAttempt = ({ current, detached }: DetachedView): boolean =>
  current !== undefined && detached?.after.includes(current.attemptId) === true;

export const waitsForRunner = (view: DetachedView): boolean =>
  ["waiting", "retrying"].includes(detachedState(view) ?? "");

/** Why the runner will not launch the lane, if that is the last that happened to it. */
export const refusalOf = (view: DetachedView): Detached["ended"] | undefined =>
  detachedState(view) === "ended" ? view.detached?.ended : undefined;

export function describeWait(lane: LaneId, view: DetachedView): string {
  const { plan, needs = [] } = view.detached ?? {};
  const ofPlan = plan ? ` as part of the plan "${plan}"` : "";
  const after =
    needs.length > 0 ? `, after ${needs.slice(0, 5).join(", ")}${needs.length > 5 ? " and others" : ""}` : "";
  const next =
    view.current && detachedState(view) === "retrying"
      ? `${view.current.attemptId} ended as ${classify(view.current).reason}, and the runner will retry it`
      : `The runner will launch it${ofPlan}${after}`;
  return `${next}. No workload is running. \`lanes cancel ${laneWord(lane)}\` ends it.`;
}

/** In the fields of an attempt's summary. Nothing for a lane that has no refusal. */
// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
export function summarizeRefused(lane: LaneId, view: DetachedView) {
  const refusal = refusalOf(view);
  if (!refusal) return undefined;
  const { owner, machineType } = view.detached as Detached;
  const summary = {
    ok: true,
    issue: lane.issue,
    lane_suffix: lane.suffix ?? null,
    lane: stackName(lane),
    status: "dead",
    final: true,
    reason: refusal.reason,
    note: refusal.note,
    phase: null,
    current_phase: "terminal_queue_vanish",
    machine_type: machineType,
    owner,
  } satisfies Partial<Summary>;
  return { ...summary, attempt_id: null };
}
