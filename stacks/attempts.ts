import pLimit from "p-limit";
import { attemptTime, type LaneId } from "../lanes/names";
import { observeAttempt, type Observation } from "../lanes/observe";
import { readLease } from "../lanes/record";
import { listAttempts } from "../lanes/resume";
import type { Context } from "../lanes/surroundings";
import { classify } from "../lanes/verdict";
import { attemptRunBy, lanesIn, PARALLEL_LANES } from "./survey";

export interface AttemptFilter {
  issue?: number;
  /** In epoch seconds. An older attempt is still included while it has a VM. */
  since?: number;
}

/** Every attempt in the bucket, by lane and then by time. `settled` keeps those that can no longer change. */
export async function observeAttempts(
  context: Context,
  { issue, since = 0 }: AttemptFilter,
  settled = new Map<string, Observation>(),
): Promise<Observation[]> {
  const { compute, bucket } = context.cloud;
  const [vms, folders] = await Promise.all([compute.listInstances(), bucket.listFolders("")]);
  const vmOf = new Map(vms.map((vm) => [attemptRunBy(vm)?.attemptId, vm]));
  const lanes = lanesIn(folders, [], issue);
  const inTurn = pLimit(PARALLEL_LANES);
  const ofLane = async (lane: LaneId): Promise<Observation[]> => {
    const [ids, { lease }] = await inTurn(() => Promise.all([listAttempts(context, lane), readLease(bucket, lane)]));
    const observe = async (id: string): Promise<Observation> => {
      const seen =
        settled.get(id) ?? (await inTurn(() => observeAttempt(context, lane, id, { listed: vmOf.get(id), lease })));
      if (seen.teardown && !seen.instance && !classify(seen).unsaved) settled.set(id, seen);
      return seen;
    };
    return Promise.all(
      ids
        .filter((id) => vmOf.has(id) || attemptTime(id) >= since)
        .reverse()
        .map(observe),
    );
  };
  return (await Promise.all(lanes.map(ofLane))).flat().filter(({ spec }) => spec);
}
