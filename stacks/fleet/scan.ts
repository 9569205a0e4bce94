// One scan of a project. List, cost, audit and the dashboard are pure views of what it reads. Each asks only for the
// parts that it needs, and parts that are asked for together share their listings.
import pLimit from "p-limit";
import type { Disk, Instance, Snapshot } from "../../cloud/compute-resources";
import { CloudError } from "../../cloud/http";
import type { Secret } from "../../cloud/secret-manager";
import { asLaneError } from "../../lanes/errors";
import {
  attemptOf,
  attemptRunBy,
  attemptTime,
  instanceName,
  LABEL,
  stackName,
  tryParseStackName,
  type LaneId,
} from "../../lanes/names";
import { provesTeardown, readLease } from "../../lanes/record/lease";
import { listAttempts } from "../../lanes/record/objects";
import { observeAttempt, observeLane, observeOne, type LaneView, type Observation } from "../../lanes/state/observe";
import { classify } from "../../lanes/state/verdict";
import { epochSeconds } from "../../util/clock";
import { LaneError } from "../../util/errors";
import { groupBy } from "../../util/group-by";
import { isDead } from "../engine/locks";
import { listState, type StateListing } from "../engine/state-listing";
import type { Session } from "../session";

/** For work that lists or changes VMs for each lane, since Compute Engine's rate limits on those are low. */
export const PARALLEL_LANES = 16;

/** For reading records. At three small reads a lane, it stays near the 5,000 a second that a new bucket takes. */
const PARALLEL_READS = 96;

/** The lanes that have one of the bucket's folders or one of the VMs, in order. */
function lanesIn(folders: string[], vms: Instance[], issue?: number): LaneId[] {
  const found = [
    ...folders.flatMap((folder) => tryParseStackName(folder.slice(0, -1)) ?? []),
    ...vms.flatMap((vm) => attemptRunBy(vm)?.lane ?? []),
  ].filter((lane) => (issue ?? lane.issue) === lane.issue);
  const lanes = [...new Map(found.map((lane) => [stackName(lane), lane])).values()];
  return lanes.sort((a, b) => a.issue - b.issue || stackName(a).localeCompare(stackName(b)));
}

/** A project that has never enabled Secret Manager has no secrets. */
function listSecrets({ cloud }: Session): Promise<Secret[]> {
  return cloud.secrets.list().catch((error: unknown) => {
    if (error instanceof CloudError && error.status === 403 && /has not been used|is disabled/.test(error.message))
      return [];
    throw error;
  });
}

/** One record that cannot be read must not hide all the others. */
export type OrError<T> = { found: T; error?: undefined } | { found?: undefined; error: LaneError };

export async function orError<T>(reading: Promise<T>): Promise<OrError<T>> {
  try {
    return { found: await reading };
  } catch (cause) {
    const error = asLaneError(cause);
    if (!error) throw cause;
    return { error };
  }
}

export interface LatestAttempts {
  lanes: { lane: LaneId; latest: OrError<Observation | undefined>; snapshots: Snapshot[] }[];
}

export interface AttemptFilter {
  issue?: number;
  /** In epoch seconds. An older attempt is still included while it has a VM. */
  since?: number;
}

export interface Resources {
  now: number;
  /** `attempt` is absent for a VM that is not a lane's own: a foreign one, or a rescue's. */
  vms: { vm: Instance; attempt?: OrError<Observation> }[];
  disks: Disk[];
  snapshots: Snapshot[];
  /** Lanes' own. `attempt` is read only if it has no VM. */
  secrets: { secret: Secret; attempt?: OrError<Observation> }[];
  /** Absent when no backend is known. */
  state?: StateListing;
  /** The stacks that no engine holds, and whose lanes have no VM of the usual name. */
  quietStacks: { lane: LaneId; view: OrError<LaneView> }[];
}

export class Scan {
  private readonly limitReads = pLimit(PARALLEL_READS);
  private readonly limitLookups = pLimit(PARALLEL_LANES);
  private readonly attemptsWithVm = new Map<string, Promise<Observation>>();
  private vms?: Promise<Instance[]>;

  constructor(private readonly session: Session) {}

  private listVms(): Promise<Instance[]> {
    return (this.vms ??= this.session.cloud.compute.listInstances());
  }

  private attemptOn(vm: Instance): Promise<Observation> | undefined {
    const owner = attemptRunBy(vm);
    if (owner && !this.attemptsWithVm.has(vm.id))
      this.attemptsWithVm.set(
        vm.id,
        this.limitReads(() =>
          observeAttempt(this.session, owner.lane, owner.attemptId, { listed: vm, verdictOnly: true }),
        ),
      );
    return this.attemptsWithVm.get(vm.id);
  }

  /** Without `all`, a lane that was torn down and left nothing behind is not read further than its lease. */
  async latestAttempts({ issue, all }: { issue?: number; all: boolean }): Promise<LatestAttempts> {
    const { session } = this;
    const { compute, bucket } = session.cloud;
    const [everyVm, everySnapshot, folders] = await Promise.all([
      this.listVms(),
      compute.listSnapshots(),
      bucket.listFolders(""),
    ]);
    const vms = groupBy(everyVm, ({ name }) => name);
    const snapshotsOf = groupBy(everySnapshot, (snapshot) => {
      const owner = attemptOf(snapshot);
      return owner && stackName(owner.lane);
    });
    const readLatest = async (lane: LaneId): Promise<Observation | undefined> => {
      const leased = await readLease(bucket, lane);
      const hasVm = vms.has(instanceName(session.namePrefix, lane)) || vms.has(leased.lease?.instanceName ?? "");
      if (!all && !hasVm && !snapshotsOf.has(stackName(lane)) && provesTeardown(leased.lease)) return undefined;
      return (await observeLane(session, lane, { scanned: { vms, leased } })).current;
    };
    const lanes = lanesIn(folders, everyVm, issue).map(async (lane) => ({
      lane,
      latest: await orError(this.limitReads(readLatest, lane)),
      snapshots: snapshotsOf.get(stackName(lane)) ?? [],
    }));
    return { lanes: await Promise.all(lanes) };
  }

  /** Every attempt in the bucket, by lane and then by time. `cache` keeps those that can no longer change. */
  async allAttempts(
    { issue, since = 0 }: AttemptFilter,
    cache = new Map<string, Observation>(),
  ): Promise<Observation[]> {
    const { session } = this;
    const { bucket } = session.cloud;
    const [vms, folders] = await Promise.all([this.listVms(), bucket.listFolders("")]);
    const vmOf = new Map(vms.map((vm) => [attemptRunBy(vm)?.attemptId, vm]));
    const ofLane = async (lane: LaneId): Promise<Observation[]> => {
      const [ids, { lease }] = await this.limitLookups(() =>
        Promise.all([listAttempts(bucket, lane), readLease(bucket, lane)]),
      );
      const observe = async (id: string): Promise<Observation> => {
        const vm = vmOf.get(id);
        const seen = await (cache.get(id) ??
          (vm && this.attemptOn(vm)) ??
          this.limitLookups(() => observeAttempt(session, lane, id, { lease })));
        if (seen.teardown && !seen.instance && !classify(seen).unsaved) cache.set(id, seen);
        return seen;
      };
      return Promise.all(
        ids
          .filter((id) => vmOf.has(id) || attemptTime(id) >= since)
          .reverse()
          .map(observe),
      );
    };
    return (await Promise.all(lanesIn(folders, [], issue).map(ofLane))).flat().filter(({ spec }) => spec);
  }

  /** All that bills or may be left over, each with the attempt that it belongs to. */
  async resources(): Promise<Resources> {
    const { session } = this;
    const { compute, bucket } = session.cloud;
    const [everyVm, disks, snapshots, everySecret, state] = await Promise.all([
      this.listVms(),
      compute.listDisks(),
      compute.listSnapshots(),
      listSecrets(session),
      listState(session),
    ]);
    const now = epochSeconds();
    const vmsByName = groupBy(everyVm, ({ name }) => name);
    const withVm = new Set(everyVm.map(({ labels }) => labels[LABEL.attempt]));
    const locked = new Set(state?.locks.filter((lock) => !isDead(lock)).map(({ stack }) => stack));
    const ofVm = async (vm: Instance): Promise<Resources["vms"][number]> => {
      const attempt = this.attemptOn(vm);
      return { vm, attempt: attempt && (await orError(attempt)) };
    };
    const ofSecret = async (secret: Secret): Promise<Resources["secrets"]> => {
      const owner = attemptOf(secret);
      if (!owner) return [];
      if (withVm.has(owner.attemptId)) return [{ secret }];
      return [{ secret, attempt: await orError(this.limitLookups(observeOne, session, owner.lane, owner.attemptId)) }];
    };
    const ofStack = async (name: string): Promise<Resources["quietStacks"]> => {
      const lane = tryParseStackName(name);
      if (!lane || locked.has(name)) return [];
      const read = async (): Promise<LaneView | undefined> => {
        if (vmsByName.get(instanceName(session.namePrefix, lane))?.some(attemptRunBy)) return undefined;
        return observeLane(session, lane, { scanned: { vms: vmsByName, leased: await readLease(bucket, lane) } });
      };
      const { found, error } = await orError(this.limitReads(read));
      return error ? [{ lane, view: { error } }] : found ? [{ lane, view: { found } }] : [];
    };
    const [vms, secrets, quietStacks] = await Promise.all([
      Promise.all(everyVm.map(ofVm)),
      Promise.all(everySecret.map(ofSecret)),
      Promise.all([...new Set(state?.stacks)].map(ofStack)),
    ]);
    return { now, vms, disks, snapshots, secrets: secrets.flat(), state, quietStacks: quietStacks.flat() };
  }
}
