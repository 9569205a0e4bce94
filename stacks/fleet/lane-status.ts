// The state that list, audit, cost and the dashboard give a lane or an attempt.
import type { Context } from "../../lanes/context";
import { refusalOf } from "../../lanes/state/detached";
import type { LaneView, Observation } from "../../lanes/state/observe";
import { queuedLaunchOf, waitsFor } from "../../lanes/state/queue";
import { classify, type Verdict } from "../../lanes/state/verdict";
import type { LaneError } from "../../util/errors";
import { runnerProblem, type RunnerProblem } from "../runner/health";
import { exists } from "../target";
import type { OrError } from "./or-error";

export interface ShownStatus extends Pick<Verdict, "status" | "phase" | "reason"> {
  /** Why its record cannot be read, if it cannot. */
  unreadable: string | null;
  /** The objects of its record that cannot be read, and that its status does not depend on. */
  damaged: string[];
  /** Set for a lane that is queued. */
  waitsFor?: "capacity" | "runner";
}

export type LatestView = Pick<LaneView, "lease" | "current" | "detached">;

const QUEUED: ShownStatus = { status: "running", phase: "queued", reason: null, unreadable: null, damaged: [] };

/** As in poll, what cannot be read has no verdict. */
const unreadable = ({ reason, message }: LaneError): ShownStatus => ({
  status: "stalled",
  phase: null,
  reason,
  unreadable: message,
  damaged: [],
});

export function attemptStatus({ found: seen, error }: OrError<Observation>): ShownStatus {
  if (error) return unreadable(error);
  const { stage, status, phase, reason } = classify(seen);
  const isQueued = stage === "pending" && seen.instance?.status === "PENDING";
  return { ...(isQueued ? QUEUED : { status, phase, reason, unreadable: null }), damaged: seen.damaged ?? [] };
}

/** Whether there is an attempt to report. One whose launch got no VM leaves nothing. */
export const isReported = ({ found, error }: OrError<Observation | undefined>): boolean =>
  error !== undefined || exists(found);

/** Nothing for a name that has no attempt, and no launch that waits. */
export function laneStatus({ found: view, error }: OrError<LatestView>): ShownStatus | undefined {
  if (error) return unreadable(error);
  if (queuedLaunchOf(view)) return { ...QUEUED, waitsFor: waitsFor(view) };
  const refusal = refusalOf(view);
  if (refusal) return { status: "dead", phase: null, reason: refusal.reason, unreadable: null, damaged: [] };
  return exists(view.current) ? attemptStatus({ found: view.current }) : undefined;
}

/** The runner is looked up only if one of these lanes depends on it. */
export async function runnerProblemFor(
  context: Context,
  lanes: { latest: OrError<LatestView> }[],
): Promise<RunnerProblem | undefined> {
  return lanes.some(({ latest }) => latest.found?.detached?.ended === null) ? runnerProblem(context) : undefined;
}
