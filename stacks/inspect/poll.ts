import { CloudError } from "../../cloud/http";
import type { Context } from "../../lanes/context";
import { stackName } from "../../lanes/names";
import { AttributesError } from "../../lanes/state/attributes";
import { observeLane } from "../../lanes/state/observe";
import { summaryOf, type Summary } from "../../lanes/state/summary";
import { withWarnings } from "../../util/warnings";
import { isNewMilestone, UNKNOWN_FIELDS } from "../compat/fields";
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
  | "persist"
  | "warnings"
> & { [Key in keyof Summary]?: Summary[Key] | null } & {
  new_milestone: boolean | null;
  retryable?: boolean;
  timed_out?: boolean;
  failure_class?: "infra";
};

export const poll = (context: Context, target: Target): Promise<PollResult> =>
  withWarnings(context, (own) => pollOnce(own, target));

async function pollOnce(context: Context, target: Target): Promise<PollResult> {
  const { lane } = target;
  const base = { ...UNKNOWN_FIELDS, issue: lane.issue, lane_suffix: lane.suffix ?? null, lane: stackName(lane) };
  try {
    const { current } = await observeLane(context, lane, target);
    if (exists(current)) {
      const summary = await summaryOf(context, current);
      for (const { note, code } of summary.warnings) context.warn(note, code);
      return { ...base, ...summary, new_milestone: isNewMilestone(context, summary) };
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
      ...base,
      ok: false,
      retryable: true,
      status: "stalled",
      final: false,
      current_phase: phase,
      stall_reason: phase,
      reason: "lookup_failed",
      note,
    };
  }
}
