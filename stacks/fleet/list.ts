import type { Snapshot } from "../../cloud/compute-resources";
import type { Context } from "../../lanes/context";
import { asLaneError } from "../../lanes/errors";
import { attemptOf, instanceName, snapshotName, stackName, type LaneId } from "../../lanes/names";
import { provesTeardown, readLease } from "../../lanes/record/schemas";
import { snapshotExpiry, type KeptDisk } from "../../lanes/state/kept-disk";
import { observeLane } from "../../lanes/state/observe";
import type { Summary } from "../../lanes/state/summary";
import { isoTime } from "../../util/clock";
import { groupBy } from "../../util/group-by";
import { summaryOf } from "../inspect/poll";
import { checkLastSweep } from "../janitor/last-sweep";
import { exists } from "../session";
import { lanesIn, readingInTurn } from "./scan";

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

/** As in poll, a lane that cannot be read has no verdict. The others are still listed. */
function unreadable(lane: LaneId, error: unknown): ListedLane {
  const known = asLaneError(error);
  if (!known) throw error;
  const names = { lane: stackName(lane), issue: lane.issue, lane_suffix: lane.suffix };
  const fields = listedFields({ ...names, status: "stalled", reason: known.reason });
  return { ...fields, note: known.message, earlier_kept_disks: [] };
}

const asKeptDisk = (snapshot: Snapshot): KeptDisk & { attempt_id?: string } => ({
  kind: "snapshot",
  name: snapshot.name,
  expires_at: isoTime(snapshotExpiry(snapshot)),
  attempt_id: attemptOf(snapshot)?.attemptId,
});

/** Lanes that have not been torn down, or that have a kept disk. With `all`, every lane that has a record. */
export async function list(context: Context, { issue, all }: { issue?: number; all: boolean }): Promise<ListResult> {
  const { compute, bucket } = context.cloud;
  const [everyVm, everySnapshot, folders, sweep] = await Promise.all([
    compute.listInstances(),
    compute.listSnapshots(),
    bucket.listFolders(""),
    checkLastSweep(context),
  ]);
  const vms = groupBy(everyVm, ({ name }) => name);
  const snapshotsOf = groupBy(everySnapshot, (snapshot) => {
    const owner = attemptOf(snapshot);
    return owner && stackName(owner.lane);
  });
  const describe = async (lane: LaneId): Promise<ListedLane[]> => {
    const leased = await readLease(bucket, lane);
    const snapshots = snapshotsOf.get(stackName(lane)) ?? [];
    const hasVm = vms.has(instanceName(context.namePrefix, lane)) || vms.has(leased.lease?.instanceName ?? "");
    // Most lanes of an old bucket end here, after one read.
    if (!all && !hasVm && snapshots.length === 0 && provesTeardown(leased.lease)) return [];
    const { current } = await observeLane(context, lane, { survey: { vms, leased } });
    if (!exists(current)) return [];
    const earlier = snapshots.filter(({ name }) => name !== snapshotName(current.attemptId)).map(asKeptDisk);
    const summary = await summaryOf(context, current);
    if (current.teardown && !summary.kept_disk && earlier.length === 0 && !all) return [];
    return [{ ...listedFields(summary), torn_down: current.teardown !== undefined, earlier_kept_disks: earlier }];
  };
  const inTurn = readingInTurn();
  const described = await Promise.all(
    lanesIn(folders, everyVm, issue).map((lane) =>
      inTurn(() => describe(lane).catch((error: unknown) => [unreadable(lane, error)])),
    ),
  );
  return { ok: true, lanes: described.flat(), ...sweep };
}
