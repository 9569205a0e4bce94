// From a result to the command's exit status. A failure that is thrown carries its own.
import { aboutReason, REASONS } from "../lanes/reasons";
import type { PollResult } from "../stacks/inspect/poll";
import type { AuditResult } from "../stacks/janitor/audit";
import type { PlanResult } from "../stacks/plan/report";
import { EXIT } from "../util/errors";

export function exitCodeOfWait({ status, timed_out }: PollResult): number {
  if (timed_out) return REASONS.wait_timeout.exitCode;
  return status === "done" ? EXIT.ok : status === "gate" ? EXIT.gate : EXIT.dead;
}

/** For a result that has a reason only when it is not ok. */
export const exitCodeOfReason = ({ reason }: { reason?: string | null }): number =>
  aboutReason(reason).exitCode ?? EXIT.ok;

/** A record that could not be read leaves the audit incomplete, as a failed listing does. */
export const exitCodeOfAudit = ({ reason }: AuditResult): number =>
  exitCodeOfReason({ reason: reason === "lookup_failed" ? "listing_failed" : reason });

/** A submission has succeeded unless there was nothing that the runner could have started. */
export const exitCodeOfSubmission = ({ status }: PlanResult): number =>
  status === "failed" || status === "cancelled" ? EXIT.dead : EXIT.ok;

export const exitCodeOfPlan = ({ status }: PlanResult): number =>
  ({
    done: EXIT.ok,
    gate: EXIT.gate,
    failed: EXIT.dead,
    cancelled: EXIT.dead,
    running: EXIT.tryAgain,
    not_started: EXIT.tryAgain,
  })[status];
