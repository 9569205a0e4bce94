import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { CloudError } from "../../cloud/http";
import type { Context } from "../../lanes/context";
import { stackName } from "../../lanes/names";
import { AttributesError } from "../../lanes/state/attributes";
import { findKeptDisk } from "../../lanes/state/kept-disk";
import { observeLane, type Observation } from "../../lanes/state/observe";
import { summarize, UNKNOWN_FIELDS, type Summary } from "../../lanes/state/summary";
import { classify } from "../../lanes/state/verdict";
import { serverNow } from "../../util/clock";
import { formatDuration } from "../../util/duration";
import { EXIT } from "../../util/errors";
import { lanesHome, pause } from "../../util/surroundings";
import { warningOnce, withWarnings } from "../../util/warnings";
import { exists, unknownTargetError, type Outcome, type Target } from "../session";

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

/** Compute Engine may stop a VM a little late, and its shutdown takes time. */
const AFTER_DEADLINE_MS = 300_000;
const WITHOUT_DEADLINE_MS = 3_600_000;

export async function summaryOf(context: Context, seen: Observation): Promise<Summary> {
  const verdict = classify(seen);
  return summarize(context.site.bucket, seen, verdict, await findKeptDisk(context, seen, verdict));
}

/** Whether the phase differs from the one that the last poll on this machine saw. */
function isNewMilestone(
  context: Context,
  { lane, attempt_id, current_phase, progress, status }: Summary,
): boolean | null {
  const path = join(lanesHome(context.env), "polls", lane);
  const milestone = [attempt_id, status === "running" ? current_phase : status, progress].join(" ");
  try {
    if (existsSync(path) && readFileSync(path, "utf8") === milestone) return false;
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, milestone);
    return true;
  } catch (error) {
    context.warn(`new_milestone is unknown: ${(error as Error).message}`, "milestone_unknown");
    return null;
  }
}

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

/** Without `timeoutSeconds` it waits until a little after the VM's own deadline. */
export async function wait(context: Context, target: Target, timeoutSeconds?: number): Promise<Outcome<PollResult>> {
  const started = Date.now();
  let limit = started + (timeoutSeconds === undefined ? WITHOUT_DEADLINE_MS : timeoutSeconds * 1000);
  let { attemptId } = target;
  let said = "";
  const polling = warningOnce(context);
  for (;;) {
    const result = await poll(polling, { ...target, attemptId });
    if (result.final)
      return {
        result,
        exitCode: result.status === "done" ? EXIT.ok : result.status === "gate" ? EXIT.gate : EXIT.dead,
      };
    // Once it has a VM, the wait is for this attempt, even if the lane is launched again meanwhile.
    if (result.instance_status === "RUNNING") attemptId ??= String(result.attempt_id);
    if (timeoutSeconds === undefined && typeof result.deadline === "string")
      limit = Math.max(Date.parse(result.deadline) - serverNow() + Date.now(), started) + AFTER_DEADLINE_MS;
    const news = `${stackName(target.lane)}: ${[result.current_phase, result.progress, result.status === "stalled" && result.reason].filter(Boolean).map(String).join(", ")}`;
    context.progress?.(
      [
        news,
        String(result.log_tail_excerpt)
          .split(/[\r\n]/)
          .at(-1),
      ].join("\n"),
    );
    if (news !== said) context.say((said = news));
    if (Date.now() >= limit) {
      const note = `There is no final verdict after ${formatDuration((Date.now() - started) / 1000)}. The lane was not touched; wait again. ${result.note ?? ""}`;
      return {
        result: { ...result, ok: false, timed_out: true, reason: "wait_timeout", note: note.trim() },
        exitCode: EXIT.tryAgain,
      };
    }
    await pause(context, Math.min(Math.max(500, (Date.now() - started) / 60), 15_000, limit - Date.now()));
  }
}
