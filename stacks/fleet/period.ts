// Which attempts belong to a period. An attempt does if it began, spent money, ended or waited at a gate within it.
import type { Context } from "../../lanes/context";
import { attemptTime, type LaneId } from "../../lanes/names";
import { RECORD } from "../../lanes/record/objects";
import { machineOffAt } from "../../lanes/state/cost";
import type { Observation } from "../../lanes/state/observe";
import { classify, isFinal } from "../../lanes/state/verdict";
import { parseTime } from "../../util/clock";
import { isReported } from "./lane-status";
import { orError, type OrError } from "./or-error";

export interface ScannedAttempt {
  attemptId: string;
  reading: OrError<Observation>;
}

/** For a lane of a plan, it gives the test of whether an attempt ended at a gate. A plan also holds lanes that are done. */
export type PlannedGates = (lane: LaneId) => Promise<((seen: Observation) => boolean) | undefined>;

export interface LaneAttempts {
  lane: LaneId;
  /** Newest first. */
  ids: string[];
  /** Those that have a VM, a disk or a snapshot now. */
  billing: Set<string | undefined>;
  plannedGates?: PlannedGates;
  observe: (attemptId: string) => Promise<OrError<Observation>>;
}

export function lastActivity(seen: Observation): number {
  const { teardown, operations } = seen;
  const diskGoneAt = teardown?.machineOffAt ? teardown.at : 0;
  return Math.max(machineOffAt(seen), diskGoneAt, ...operations.map(({ insertTime }) => parseTime(insertTime)));
}

/** `atGate` is whether it ended at a gate, and was its lane's latest attempt at `since`. A later launch closes a gate. */
async function lastedUntil({ cloud }: Context, seen: Observation, since: number, atGate: boolean): Promise<boolean> {
  const verdict = classify(seen);
  if (!isFinal(verdict) || !seen.spec || lastActivity(seen) >= since) return true;
  if (!atGate) return false;
  // A decision that cannot be read may not have closed the gate.
  const { found: decision } = await orError(RECORD.decision.read(cloud.bucket, seen));
  return !decision || decision.at >= since;
}

/**
 * Oldest first. A lane runs one attempt at a time, so the search goes back only until it meets one that was over
 * before the period. For an attempt that was torn down, a single object tells that.
 */
export async function attemptsSince(
  context: Context,
  { lane, ids, billing, plannedGates, observe }: LaneAttempts,
  since: number,
): Promise<ScannedAttempt[]> {
  const earlier = ids.filter((id) => attemptTime(id) < since);
  const chosen = ids.filter((id) => billing.has(id) || !earlier.includes(id));
  const readings = new Map(await Promise.all(chosen.map(async (id) => [id, await observe(id)] as const)));
  const inPlan = earlier.length > 0 ? await plannedGates?.(lane) : undefined;
  const isAtGate = inPlan ?? ((seen: Observation): boolean => classify(seen).status === "gate");
  let wasLatest = true;
  for (const attemptId of earlier) {
    if (!billing.has(attemptId)) {
      const { found: teardown } = await orError(RECORD.teardown.read(context.cloud.bucket, { lane, attemptId }));
      if (teardown && teardown.at < since && teardown.verdict.status !== "gate" && !inPlan) break;
      const reading = await observe(attemptId);
      if (!isReported(reading)) continue;
      if (reading.found && !(await lastedUntil(context, reading.found, since, wasLatest && isAtGate(reading.found))))
        break;
      readings.set(attemptId, reading);
    }
    wasLatest = false;
  }
  return ids.toReversed().flatMap((attemptId) => {
    const reading = readings.get(attemptId);
    return reading && isReported(reading) ? { attemptId, reading } : [];
  });
}
