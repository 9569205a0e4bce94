import { CloudError, LoginError } from "../../cloud/http";
import { DamagedError } from "../../cloud/storage";
import { roundUsd, type Rate } from "../../lanes/capacity/prices";
import { stackName } from "../../lanes/names";
import { AttributesError } from "../../lanes/state/attributes";
import { costOf } from "../../lanes/state/cost";
import { showsEarlierAttempt, summarizeRefused } from "../../lanes/state/detached";
import { observeLane } from "../../lanes/state/observe";
import { queuedLaunchOf, summarizeQueued } from "../../lanes/state/queue";
import { summaryOf, type Summary } from "../../lanes/state/summary";
import { classify, isFinal } from "../../lanes/state/verdict";
import { withWarnings } from "../../util/warnings";
import { isNewMilestone, UNKNOWN_FIELDS } from "../compat/fields";
import { holdsUpWork, runnerProblem, stalledBy } from "../runner/health";
import type { Session } from "../session";
import { exists, unknownTargetError, type Target } from "../target";

/** Without a verdict, `ok` is false and the attempt's own fields are absent or null. */
export type PollResult = Pick<
  Summary,
  | "ok"
  | "issue"
  | "lane"
  | "status"
  | "final"
  | "reason"
  | "note"
  | "current_phase"
  | "exit_code"
  | "gate"
  | "sentinels"
  | "sentinel_count"
  | "persist"
  | "warnings"
> & { [Key in keyof Summary]?: Summary[Key] | null } & {
  new_milestone: boolean | null;
  /** What it is costing now: at the cautious rate, and at the price of its provisioning model. */
  hourly_usd?: number | null;
  estimated_hourly_usd?: number | null;
  /** Set while a launch waits, for capacity or for the runner. */
  queued_since?: string;
  waits_for?: "capacity" | "runner";
  /** Set while a submitted launch has no final verdict. That verdict may come from a later attempt than this one. */
  detached?: boolean;
  /** The object of the record that keeps the lane from having a verdict. */
  damaged_object?: string;
  retryable?: boolean;
  timed_out?: boolean;
  failure_class?: "infra";
};

export interface PollTarget extends Target {
  /** Lists only that many of the newest sentinels. */
  maxSentinels?: number;
}

export const poll = (context: Session, target: PollTarget): Promise<PollResult> =>
  withWarnings(context, (own) => pollOnce(own, target));

async function pollOnce(context: Session, target: PollTarget): Promise<PollResult> {
  const { lane } = target;
  const names = { ...UNKNOWN_FIELDS, issue: lane.issue, lane_suffix: lane.suffix ?? null, lane: stackName(lane) };
  try {
    const view = await observeLane(context, lane, { ...target, withDetached: !target.attemptId });
    const { current, detached } = view;
    const queued = target.attemptId ? undefined : queuedLaunchOf(view);
    const isOpen = Boolean(queued ?? (current && !isFinal(classify(current))));
    const isDetached = isOpen && (detached?.ended === null || showsEarlierAttempt(view));
    const problem = isDetached ? await runnerProblem(context) : undefined;
    if (problem) context.warn(problem.note, problem.code);
    const base = { ...names, ...(isDetached && { detached: true }) };
    const withoutAttempt = queued ? summarizeQueued(lane, queued, view) : summarizeRefused(lane, view);
    if (withoutAttempt) {
      const summary = { ...withoutAttempt, ...(holdsUpWork(problem) && stalledBy(problem)) };
      return {
        ...base,
        ...summary,
        hourly_usd: 0,
        estimated_hourly_usd: 0,
        new_milestone: isNewMilestone(context, summary),
      };
    }
    if (exists(current)) {
      const summary = await summaryOf(context, current, target.maxSentinels);
      for (const { note, code } of summary.warnings) context.warn(note, code);
      const hourlyAt = (rate: Rate): number | null => {
        const { hourlyUsd } = costOf(current, context.options.prices, context.options.intents, rate);
        return hourlyUsd && roundUsd(hourlyUsd);
      };
      const rates = { hourly_usd: hourlyAt("cautious"), estimated_hourly_usd: hourlyAt("estimated") };
      return { ...base, ...summary, ...rates, new_milestone: isNewMilestone(context, summary) };
    }
    const { reason, message: note } = unknownTargetError(context, target);
    return {
      ...base,
      ok: false,
      status: "dead",
      final: true,
      current_phase: "missing-sidecar",
      failure_class: "infra",
      reason,
      note,
    };
  } catch (error) {
    if (!(error instanceof CloudError)) throw error;
    const phase = error instanceof AttributesError ? "guest_attr_probe_failed" : "describe_failed";
    const note = `This is no verdict on the lane, which may be healthy. A lookup failed: ${error.message}`;
    return {
      ...names,
      ok: false,
      retryable: true,
      status: "stalled",
      final: false,
      current_phase: phase,
      stall_reason: phase,
      reason: error instanceof LoginError ? "login_expired" : "lookup_failed",
      ...(error instanceof DamagedError && { damaged_object: error.object.name }),
      note,
    };
  }
}
