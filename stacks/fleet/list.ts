import type { Snapshot } from "../../cloud/compute-resources";
import { attemptOf, nodeNumberOf, snapshotName, stackName, type LaneId } from "../../lanes/names";
import { refusalOf, summarizeRefused } from "../../lanes/state/detached";
import { snapshotAsKept, type KeptDisk } from "../../lanes/state/kept-disk";
import { queuedLaunchOf, summarizeQueued } from "../../lanes/state/queue";
import { summarize, type Summary } from "../../lanes/state/summary";
import { groupBy } from "../../util/group-by";
import type { Warning } from "../../util/warnings";
import { checkLastSweep } from "../janitor/last-sweep";
import { holdsUpWork, stalledBy, type RunnerProblem } from "../runner/health";
import type { Session } from "../session";
import { exists } from "../target";
import { billsOf, hourlyUsdOf, type Bill } from "./bills";
import { laneStatus, runnerProblemFor, type LatestView } from "./lane-status";
import { Scan, type LatestAttempts } from "./scan";

const LISTED_FIELDS = [
  ...(["lane", "issue", "lane_suffix", "attempt_id", "status", "current_phase", "phase", "progress"] as const),
  ...(["reason", "gate", "exit_code", "persist", "instance_name", "instance_status", "zone"] as const),
  ...(["machine_type", "owner", "deadline", "record_url", "kept_disk", "node_count", "failed_node"] as const),
];

type ListedFields = { [Key in (typeof LISTED_FIELDS)[number]]: Summary[Key] | null };

/** A lane that could not be read has a `note`, and null for what is unknown. */
export type ListedLane = ListedFields & {
  torn_down?: boolean;
  note?: string;
  earlier_kept_disks: (KeptDisk & { attempt_id?: string })[];
  /** What its VM, kept disks and snapshots cost now. Null where the price is not known. */
  hourly_usd: number | null;
  /** When a launch began to wait, for capacity or for the runner. */
  queued_since: string | null;
  /** Set while the runner has the lane. */
  detached?: boolean;
  /** The objects of its record that cannot be read, and that its status does not depend on. */
  damaged: string[];
};

export type ListResult = { ok: true; lanes: ListedLane[]; warnings?: Warning[] } & Awaited<
  ReturnType<typeof checkLastSweep>
>;

type Known = Partial<ListedFields & Pick<ListedLane, "queued_since">>;

const listedFields = (known: Known): ListedFields =>
  Object.fromEntries(LISTED_FIELDS.map((key) => [key, known[key] ?? null])) as ListedFields;

/** What Compute Engine alone tells of a lane. */
function withoutRecord(lane: LaneId, bills: Bill[]): Known {
  const names = { lane: stackName(lane), issue: lane.issue, lane_suffix: lane.suffix };
  const vm = bills.find(({ isAttempt }) => isAttempt)?.resource;
  if (!vm || !("machineType" in vm)) return names;
  const { name: instance_name, status: instance_status, zone, machineType: machine_type } = vm;
  return { ...names, attempt_id: attemptOf(vm)?.attemptId, instance_name, instance_status, zone, machine_type };
}

function fromRecord(bucket: string, lane: LaneId, view: LatestView, snapshots: Snapshot[]): Known {
  const { current } = view;
  const queued = queuedLaunchOf(view);
  const withoutAttempt = queued ? summarizeQueued(lane, queued, view) : summarizeRefused(lane, view);
  if (withoutAttempt) return withoutAttempt;
  return exists(current) ? summarize(bucket, current, snapshots) : {};
}

function listedLanes(
  { site, options }: Session,
  { lanes, billing }: LatestAttempts,
  all: boolean,
  problem: RunnerProblem | undefined,
): ListedLane[] {
  const billsByLane = groupBy(billsOf(billing, options), ({ lane }) => lane);
  return lanes.flatMap(({ lane, latest }) => {
    const shown = laneStatus(latest);
    const bills = billsByLane.get(stackName(lane)) ?? [];
    if (!shown && bills.length === 0) return [];
    const isDetached = latest.found?.detached?.ended === null;
    const stalled = isDetached && shown?.waitsFor && holdsUpWork(problem) && stalledBy(problem);
    const { status, phase, reason, unreadable, damaged = [] } = { ...shown, ...stalled };
    const refusal = latest.found && refusalOf(latest.found);
    const isTornDown = phase !== "queued" && (refusal?.tornDown ?? latest.found?.current?.teardown !== undefined);
    if (isTornDown && bills.length === 0 && !all) return [];
    const snapshots = bills.filter(({ kind }) => kind === "snapshot").map(({ resource }) => resource as Snapshot);
    const known = {
      ...withoutRecord(lane, bills),
      ...(latest.found && fromRecord(site.bucket, lane, latest.found, snapshots)),
    };
    return {
      ...listedFields({ ...known, status, phase, reason }),
      ...(unreadable ? { note: unreadable } : { torn_down: isTornDown }),
      earlier_kept_disks: snapshots
        .filter((each) => !latest.found || each.name !== snapshotName(known.attempt_id ?? "", nodeNumberOf(each)))
        .map((each) => ({ ...snapshotAsKept(each), attempt_id: attemptOf(each)?.attemptId })),
      hourly_usd: hourlyUsdOf(bills),
      queued_since: known.queued_since ?? null,
      ...(isDetached && { detached: true }),
      damaged,
    };
  });
}

/** Lanes that have not been torn down, or that have something that bills. With `all`, every lane that has a record. */
export async function list(session: Session, filter: { issue?: number; all: boolean }): Promise<ListResult> {
  const [latest, sweep] = await Promise.all([new Scan(session).latestAttempts(filter), checkLastSweep(session)]);
  const problem = await runnerProblemFor(session, latest.lanes);
  if (problem) session.warn(problem.note, problem.code);
  const lanes = listedLanes(session, latest, filter.all, problem);
  return { ok: true, lanes, ...sweep, ...(problem && { warnings: [problem] }) };
}
