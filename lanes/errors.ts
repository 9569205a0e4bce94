import { CloudError } from "../cloud/http";
import { LaneError, type ErrorDetails } from "../util/errors";
import { REASONS, type Reason } from "./reasons";

/** A refusal or failure. Its exit status and class come from the table of reasons, unless `details` has others. */
export function laneError(reason: Reason, note: string, details: ErrorDetails = {}): LaneError {
  const { exitCode, fault } = REASONS[reason];
  return new LaneError(reason, note, { exitCode, failureClass: fault === "user" ? "code" : "infra", ...details });
}

/** Nothing for an error that is a fault in Lanes itself. */
export function asLaneError(error: unknown): LaneError | undefined {
  if (error instanceof LaneError) return error;
  if (!(error instanceof CloudError)) return undefined;
  const advice = "It is safe to run the command again.";
  return laneError("lookup_failed", `${error.message.replace(/\.$/, "")}. ${advice}`, { fields: { retryable: true } });
}
