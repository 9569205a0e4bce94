import { CloudError } from "../cloud/http";
import { infraError, LaneError } from "../util/errors";

/** Nothing for an error that is a fault in Lanes itself. */
export function asLaneError(error: unknown): LaneError | undefined {
  if (error instanceof LaneError) return error;
  if (!(error instanceof CloudError)) return undefined;
  const advice = "It is safe to run the command again.";
  return infraError("lookup_failed", `${error.message.replace(/\.$/, "")}. ${advice}`, { fields: { retryable: true } });
}
