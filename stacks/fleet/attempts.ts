import pLimit from "p-limit";
import type { Context } from "../../lanes/context";
import { attemptTime, type LaneId } from "../../lanes/names";
import { readLease } from "../../lanes/record/schemas";
import { listAttempts } from "../../lanes/request/resume";
import { observeAttempt, type Observation } from "../../lanes/state/observe";
import { classify } from "../../lanes/state/verdict";
import { attemptRunBy, lanesIn, PARALLEL_LANES } from "./scan";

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
