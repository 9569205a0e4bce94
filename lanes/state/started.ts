// When an attempt's VM started. Its run limit and its cost count from then, and not from the request.
import { parseTime } from "../../util/clock";
import { latestStatus, type Observation } from "./observe";

/** Whether Compute Engine holds the attempt's request in its queue, as a launch with --queue-timeout asks it to. */
export const waitsInQueue = ({ spec, instance }: Observation): boolean =>
  Boolean(spec?.holdSeconds) && instance?.status === "PENDING";

/** In epoch seconds. Nothing for a request that was queued, and is not known to have become a VM. */
export function startedAt(seen: Observation): number | undefined {
  const { spec, instance } = seen;
  if (!spec?.holdSeconds) return spec?.createdAt;
  const lastStart = instance?.lastStartTimestamp;
  return latestStatus(seen)?.bootedAt ?? (lastStart === undefined ? undefined : parseTime(lastStart));
}
