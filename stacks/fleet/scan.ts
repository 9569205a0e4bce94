// What the commands that report on a whole project have in common.
import pLimit, { type Limit } from "p-limit";
import type { Instance } from "../../cloud/compute-resources";
import { attemptOf, LABEL, stackName, tryParseStackName, type LaneId } from "../../lanes/names";

/** For work that lists or changes VMs for each lane, since Compute Engine's rate limits on those are low. */
export const PARALLEL_LANES = 16;

/** For reading records. At three small reads a lane, it stays near the 5,000 a second that a new bucket takes. */
export const readingInTurn = (): Limit => pLimit(96);

/** A rescue's VM has the labels of the attempt that it saves, and is not that attempt's VM. */
export const attemptRunBy = (vm: Instance): ReturnType<typeof attemptOf> =>
  vm.labels[LABEL.rescue] ? undefined : attemptOf(vm);

/** The lanes that have one of the bucket's folders or one of the VMs, in order. */
export function lanesIn(folders: string[], vms: Instance[], issue?: number): LaneId[] {
  const found = [
    ...folders.flatMap((folder) => tryParseStackName(folder.slice(0, -1)) ?? []),
    ...vms.flatMap((vm) => attemptRunBy(vm)?.lane ?? []),
  ].filter((lane) => (issue ?? lane.issue) === lane.issue);
  const lanes = [...new Map(found.map((lane) => [stackName(lane), lane])).values()];
  return lanes.sort((a, b) => a.issue - b.issue || stackName(a).localeCompare(stackName(b)));
}
