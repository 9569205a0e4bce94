// An attempt's sentinels. When there are many, its status has only the newest, those that block and those that are not
// stored yet, so that a verdict costs the same however many there are. The rest are in sentinels.json.
import { DamagedError } from "../../cloud/storage";
import { OBJECT_NAMES, SENTINELS_IN_STATUS } from "../../startup/contract/constants";
import type { ReportedSentinel, Sentinel, Status } from "../../startup/contract/reports";
import { groupBy } from "../../util/group-by";
import type { Context } from "../context";
import { nodeFolder, RECORD } from "../record/objects";
import { nodesOf } from "./nodes";
import { latestStatus, type Observation } from "./observe";

/** By code point, as the guest sorts them. */
const byName = (a: Sentinel, b: Sentinel): number => Buffer.compare(Buffer.from(a.name), Buffer.from(b.name));

/** Nodes that run the same code write the same names. The first node's then stands for all, unless only a later one blocks. */
function reportedIn(seen: Observation): (ReportedSentinel & Sentinel)[] {
  if (!seen.nodes) return latestStatus(seen)?.sentinels ?? [];
  const all = nodesOf(seen).flatMap((node, number) =>
    reportedIn(node).map((sentinel) => (number > 0 ? { ...sentinel, node: number } : sentinel)),
  );
  return [...groupBy(all, ({ name }) => name).values()]
    .flatMap((same) => same.find(({ blocks_pipeline }) => blocks_pipeline) ?? same.slice(0, 1))
    .sort(byName);
}

/** Those that are not valid. */
export function sentinelErrorsOf(seen: Observation): Status["sentinelErrors"] {
  const all = nodesOf(seen).flatMap((node) => latestStatus(node)?.sentinelErrors ?? []);
  return [...groupBy(all, ({ name }) => name).values()].flatMap((same) => same.slice(0, 1));
}

/**
 * Those that the observation has, in the order of their names. Format 1 does not say which are the newest, so there the
 * last names count as such.
 */
export function sentinelsOf(seen: Observation, newest = Infinity): Sentinel[] {
  const all = reportedIn(seen);
  const byAge = all.toSorted((a, b) => a.sequence - b.sequence);
  const chosen = new Set(byAge.slice(Math.max(0, all.length - newest)));
  // eslint-disable-next-line @typescript-eslint/no-unused-vars -- it is named only to leave it out
  return all.filter((each) => chosen.has(each)).map(({ sequence: _sequence, ...sentinel }) => sentinel);
}

export function sentinelCount(seen: Observation): number {
  return reportedIn(seen).length + Math.max(...nodesOf(seen).map((node) => latestStatus(node)?.sentinelsLeftOut ?? 0));
}

async function readList({ cloud }: Context, seen: Observation): Promise<ReportedSentinel[]> {
  try {
    return (await RECORD.sentinelList.read(cloud.bucket, seen))?.sentinels ?? [];
  } catch (error) {
    if (!(error instanceof DamagedError)) throw error;
    return [];
  }
}

/** The observation with all its sentinels, or at least the `newest`. If the list lacks any, it is named in `damaged`. */
export async function withSentinels(context: Context, seen: Observation, newest = Infinity): Promise<Observation> {
  if (seen.nodes) {
    const nodes = await Promise.all(nodesOf(seen).map((node) => withSentinels(context, node, newest)));
    const damaged = nodes.flatMap(({ damaged: own = [] }, node) => own.map((name) => nodeFolder(node) + name));
    return {
      ...seen,
      damaged,
      nodes: seen.nodes.map((facts, at) => ({ ...facts, status: nodes[at]?.status, result: nodes[at]?.result })),
    };
  }
  const status = latestStatus(seen);
  if (!status?.sentinelsLeftOut || newest <= SENTINELS_IN_STATUS) return seen;
  const merged = new Map([...(await readList(context, seen)), ...status.sentinels].map((each) => [each.name, each]));
  const sentinelsLeftOut = Math.max(0, sentinelCount(seen) - merged.size);
  const whole = { ...status, sentinels: [...merged.values()].sort(byName), sentinelsLeftOut };
  const damaged = sentinelsLeftOut > 0 ? [...(seen.damaged ?? []), OBJECT_NAMES.sentinelList] : seen.damaged;
  return { ...seen, damaged, ...(seen.result ? { result: { ...seen.result, status: whole } } : { status: whole }) };
}
