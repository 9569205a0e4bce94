import { attemptOf, snapshotName, stackName, type LaneId } from "../../lanes/names";
import { snapshotAsKept, type KeptDisk } from "../../lanes/state/kept-disk";
import { summarize, type Summary } from "../../lanes/state/summary";
import { LaneError } from "../../util/errors";
import { checkLastSweep } from "../janitor/last-sweep";
import type { Session } from "../session";
import { exists } from "../target";
import { Scan, type LatestAttempts } from "./scan";

const LISTED_FIELDS = [
  ...(["lane", "issue", "lane_suffix", "attempt_id", "status", "current_phase", "phase", "progress"] as const),
  ...(["reason", "gate", "exit_code", "persist", "instance_name", "instance_status", "zone"] as const),
  ...(["machine_type", "owner", "deadline", "record_url", "kept_disk"] as const),
];

type ListedFields = { [Key in (typeof LISTED_FIELDS)[number]]: Summary[Key] | null };

/** A lane that could not be read has a `note`, and null for what is unknown. */
export type ListedLane = ListedFields & {
  torn_down?: boolean;
  note?: string;
  earlier_kept_disks: (KeptDisk & { attempt_id?: string })[];
};

export type ListResult = { ok: true; lanes: ListedLane[] } & Awaited<ReturnType<typeof checkLastSweep>>;

const listedFields = (known: Partial<Summary>): ListedFields =>
  Object.fromEntries(LISTED_FIELDS.map((key) => [key, known[key] ?? null])) as ListedFields;

/** As in poll, a lane that cannot be read has no verdict. */
function unreadable(lane: LaneId, { reason, message }: LaneError): ListedLane {
  const names = { lane: stackName(lane), issue: lane.issue, lane_suffix: lane.suffix };
  return { ...listedFields({ ...names, status: "stalled", reason }), note: message, earlier_kept_disks: [] };
}

function listedLanes(bucket: string, { lanes }: LatestAttempts, all: boolean): ListedLane[] {
  return lanes.flatMap(({ lane, latest: { found: seen, error }, snapshots }) => {
    if (error) return unreadable(lane, error);
    if (!exists(seen)) return [];
    const own = snapshots.find(({ name }) => name === snapshotName(seen.attemptId));
    const earlier = snapshots
      .filter((each) => each !== own)
      .map((each) => ({ ...snapshotAsKept(each), attempt_id: attemptOf(each)?.attemptId }));
    const summary = summarize(bucket, seen, own);
    if (seen.teardown && !summary.kept_disk && earlier.length === 0 && !all) return [];
    return { ...listedFields(summary), torn_down: seen.teardown !== undefined, earlier_kept_disks: earlier };
  });
}

/** Lanes that have not been torn down, or that have a kept disk. With `all`, every lane that has a record. */
export async function list(session: Session, filter: { issue?: number; all: boolean }): Promise<ListResult> {
  const [latest, sweep] = await Promise.all([new Scan(session).latestAttempts(filter), checkLastSweep(session)]);
  return { ok: true, lanes: listedLanes(session.site.bucket, latest, filter.all), ...sweep };
}
