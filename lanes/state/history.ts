// What a lane's earlier attempts say about where to launch next.
import { epochSeconds } from "../../util/clock";
import type { Rung } from "../capacity/ladder";
import type { Context } from "../context";
import { laneError } from "../errors";
import { attemptTime, stackName, type LaneId } from "../names";
import { listAttempts } from "../record/objects";
import type { Spec } from "../record/schemas";
import { despiteDamage, observeAttempt, type LaneView } from "./observe";
import { classify, diedInBoot, lostCapacity, type Verdict } from "./verdict";

export interface PastAttempt {
  spec: Spec;
  verdict: Verdict;
}

const DAY_SECONDS = 86_400;
const BOOT_DEATH_LIMIT = 2;

/** The last day's attempts, newest first. They only advise, so a damaged one does not block the lane for a day. */
export async function recentAttempts(context: Context, lane: LaneId, view: LaneView): Promise<PastAttempt[]> {
  if (!view.lease) return [];
  const ids = (await listAttempts(context.cloud.bucket, lane)).filter(
    (id) => attemptTime(id) > epochSeconds() - DAY_SECONDS,
  );
  const observed = await Promise.all(
    ids.map(
      async (id) =>
        view.attempts.find(({ attemptId }) => attemptId === id) ?? observeAttempt(despiteDamage(context), lane, id),
    ),
  );
  return observed
    .flatMap((seen) => (seen.spec ? [{ spec: seen.spec, verdict: classify(seen) }] : []))
    .sort((a, b) => b.spec.createdAt - a.spec.createdAt);
}

const isOn =
  ({ machine, model }: Rung) =>
  ({ spec, verdict }: PastAttempt) =>
    !verdict.incomplete && spec.machineType === machine.machineType && spec.provisioningModel === model;

/** How often in a row this workload died in boot. A workload that has been changed since starts from zero. */
export function bootDeaths(history: PastAttempt[], rung: Rung, workloadDigest: string): number {
  const own = history.filter(isOn(rung)).filter(({ spec }) => spec.workloadDigest === workloadDigest);
  const survivor = own.findIndex(({ verdict }) => !diedInBoot(verdict));
  return survivor < 0 ? own.length : survivor;
}

export const isBootLoop = (history: PastAttempt[], rung: Rung, workloadDigest: string): boolean =>
  bootDeaths(history, rung, workloadDigest) >= BOOT_DEATH_LIMIT;

/** A kind of machine whose last request was dropped from the queue goes to the back. */
export function reorder(ladder: Rung[], history: PastAttempt[]): Rung[] {
  const wasDropped = (rung: Rung): boolean =>
    history
      .filter(isOn(rung))
      .slice(0, 1)
      .some(({ verdict }) => lostCapacity(verdict));
  return [...ladder.filter((rung) => !wasDropped(rung)), ...ladder.filter(wasDropped)];
}

/** A brake on an orchestrator that relaunches in a loop. `sinceThen` counts the attempts made since `history` was read. */
export function checkDailyCap(lane: LaneId, history: PastAttempt[], cap: number, sinceThen = 0): void {
  const billed = history.filter(
    ({ verdict }) => verdict.incomplete ?? (verdict.stage !== "absent" && !lostCapacity(verdict)),
  );
  if (billed.length + sinceThen < cap) return;
  const note = `${stackName(lane)} has had ${cap} attempts with VMs in 24 hours. Find out why they ended, or raise --max-attempts-per-day.`;
  throw laneError("gcp_attempt_cap_exceeded", note);
}
