// One scan of a project. List, cost, audit and the dashboard are pure views of what it reads. Each asks only for the
// parts that it needs, and parts that are asked for together share their listings.
import pLimit from "p-limit";
import type { Disk, Instance, Snapshot } from "../../cloud/compute-resources";
import { CloudError } from "../../cloud/http";
import type { Secret } from "../../cloud/secret-manager";
import {
  attemptOf,
  attemptRunBy,
  attemptTime,
  LABEL,
  leaderNameOf,
  stackName,
  tryParseStackName,
  type LaneId,
} from "../../lanes/names";
import { provesTeardown, readLease, type Leased } from "../../lanes/record/lease";
import { listAttempts, listDetached, type AttemptKey } from "../../lanes/record/objects";
import { vmsOf } from "../../lanes/state/nodes";
import { observeAttempt, observeLane, observeOne, type LaneView, type Observation } from "../../lanes/state/observe";
import { awaitsPark, classify } from "../../lanes/state/verdict";
import { epochSeconds } from "../../util/clock";
import { groupBy } from "../../util/group-by";
import { isDead } from "../engine/locks";
import { listState, type StateListing } from "../engine/state-listing";
import type { Session } from "../session";
import type { Billing } from "./bills";
import type { LatestView } from "./lane-status";
import { orError, type OrError } from "./or-error";
import { attemptsSince, type PlannedGates, type ScannedAttempt } from "./period";

/** For work that lists or changes VMs for each lane, since Compute Engine's rate limits on those are low. */
export const PARALLEL_LANES = 16;

/** For reading records. At three small reads a lane, it stays near the 5,000 a second that a new bucket takes. */
const PARALLEL_READS = 96;

/** The lanes that have one of the bucket's folders or one of the `names`, in order. */
function lanesIn(folders: string[], names: string[], issue?: number): LaneId[] {
  const lanes = [...new Set([...folders.map((folder) => folder.slice(0, -1)), ...names])]
    .flatMap((name) => tryParseStackName(name) ?? [])
    .filter((lane) => (issue ?? lane.issue) === lane.issue);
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

export interface LatestAttempts {
  billing: Billing;
  lanes: { lane: LaneId; latest: OrError<LatestView> }[];
}

export interface AttemptFilter {
  issue?: number;
  /** Only this lane of the issue. */
  lane?: LaneId;
  /** In epoch seconds. period.ts says which older attempts are still included. */
  since?: number;
  plannedGates?: PlannedGates;
}

export interface ScannedLane {
  lane: LaneId;
  latest: OrError<LatestView>;
  /** Oldest first. */
  attempts: ScannedAttempt[];
}

export interface AllAttempts {
  billing: Billing;
  lanes: ScannedLane[];
}

export interface LaneReading {
  /** Absent for a lane that has nothing in the period. */
  scanned?: ScannedLane;
  leaseGeneration?: string;
}

/** For a caller that scans again and again. */
export interface ScanMemory {
  /** Attempts that can no longer change, by id. The scan adds to it. */
  attempts: Map<string, Observation>;
  /** Gives a lane's reading, and calls `read` only if it has none that still holds. */
  lane: (lane: LaneId, read: () => Promise<LaneReading>) => Promise<LaneReading>;
}

export interface Resources extends Billing {
  now: number;
  /** The lanes that have a VM, by name. */
  views: Map<string, OrError<LaneView>>;
  /** Lanes' own. `attempt` is read only if it has no VM. */
  secrets: { secret: Secret; attempt?: OrError<Observation> }[];
  /** Absent when no backend is known. */
  state?: StateListing;
  /** The stacks that no engine holds, and whose lanes have no VM. */
  quietStacks: { lane: LaneId; view: OrError<LaneView> }[];
}

type Observer = (lane: LaneId, attemptId: string, leased?: Leased) => Promise<OrError<Observation>>;

interface Listings extends Omit<Billing, "vms"> {
  vms: Instance[];
  /** By the name of their node 0. */
  vmsByName: Map<string, Instance[]>;
  /** By lane, the attempts that have a VM, a disk or a snapshot. */
  owners: Map<string, AttemptKey[]>;
  /** The lanes that the runner has, or has given up on. */
  detached: Set<string>;
}

function remembered<Value>(known: Map<string, Value>, key: string, make: () => Value): Value {
  if (!known.has(key)) known.set(key, make());
  return known.get(key) as Value;
}

export class Scan {
  private readonly limitReads = pLimit(PARALLEL_READS);
  private readonly limitLookups = pLimit(PARALLEL_LANES);
  /** For work on one lane that itself waits for one of the limits above. */
  private readonly limitLanes = pLimit(PARALLEL_READS);
  private readonly views = new Map<string, Promise<OrError<LaneView>>>();
  private readonly attemptsWithVm = new Map<string, Promise<OrError<Observation>>>();
  private listings?: Promise<Listings>;
  private state?: Promise<StateListing | undefined>;

  constructor(private readonly session: Session) {}

  private list(): Promise<Listings> {
    const { compute, bucket } = this.session.cloud;
    const read = async (): Promise<Listings> => {
      const [vms, disks, snapshots, marked] = await Promise.all([
        compute.listInstances(),
        compute.listDisks(),
        compute.listSnapshots(),
        // What bills is still reported if the bucket fails. The reads of each lane then say so.
        orError(listDetached(bucket)),
      ]);
      const unused = disks.filter(({ users }) => users.length === 0);
      const attempts = [...vms, ...unused, ...snapshots].flatMap((resource) => attemptOf(resource) ?? []);
      const owners = groupBy(attempts, ({ lane }) => stackName(lane));
      return {
        vms,
        disks,
        snapshots,
        vmsByName: groupBy(vms, leaderNameOf),
        owners,
        detached: new Set(marked.found?.map(stackName)),
      };
    };
    return (this.listings ??= read());
  }

  private listState(): Promise<StateListing | undefined> {
    return (this.state ??= listState(this.session));
  }

  /** What the listings alone say of each lane. A launch, a teardown and a rescue each change that. */
  async summaries(): Promise<(lane: LaneId) => { text: string; isActive: boolean }> {
    const [{ vms, owners, detached }, { found: state }] = await Promise.all([this.list(), orError(this.listState())]);
    const withVm = vms.flatMap((vm) => attemptOf(vm) ?? []).map(({ lane }) => stackName(lane));
    const locked = (state?.locks ?? []).filter((lock) => !isDead(lock)).map(({ stack }) => stack);
    const [active, stacks] = [new Set([...withVm, ...detached, ...locked]), new Set(state?.stacks)];
    return (lane) => {
      const name = stackName(lane);
      return { text: JSON.stringify([stacks.has(name), owners.get(name)]), isActive: active.has(name) };
    };
  }

  private async observe(lane: LaneId, known?: Leased): Promise<LaneView> {
    const leased = known ?? (await readLease(this.session.cloud.bucket, lane));
    const { vmsByName: vms, detached } = await this.list();
    return observeLane(this.session, lane, { scanned: { vms, leased }, withDetached: detached.has(stackName(lane)) });
  }

  private viewOf(lane: LaneId, leased?: Leased): Promise<OrError<LaneView>> {
    return remembered(this.views, stackName(lane), () => orError(this.limitReads(() => this.observe(lane, leased))));
  }

  /** It is read by itself if its lane cannot be read, or if the lane's name does not lead to this VM. */
  private attemptOn(vm: Instance, { lane, attemptId }: AttemptKey, leased?: Leased): Promise<OrError<Observation>> {
    return remembered(this.attemptsWithVm, vm.id, async () => {
      const found = (await this.viewOf(lane, leased)).found?.attempts.find((seen) =>
        vmsOf(seen).some(({ id }) => id === vm.id),
      );
      const known = { listed: [vm], verdictOnly: true };
      return found ? { found } : orError(this.limitReads(observeAttempt, this.session, lane, attemptId, known));
    });
  }

  /** With `issue`, only what belongs to that issue's lanes, and with `lanes`, only to those. */
  async billing(issue?: number, lanes?: LaneId[]): Promise<Billing> {
    const { vms, disks, snapshots } = await this.list();
    const names = lanes && new Set(lanes.map(stackName));
    const isWanted = (resource: Instance | Disk | Snapshot): boolean => {
      const lane = attemptOf(resource)?.lane;
      return names ? lane !== undefined && names.has(stackName(lane)) : issue === undefined || lane?.issue === issue;
    };
    const ofVm = async (vm: Instance): Promise<Billing["vms"][number]> => {
      const owner = attemptRunBy(vm);
      return { vm, attempt: owner && (await this.attemptOn(vm, owner)) };
    };
    return {
      vms: await Promise.all(vms.filter(isWanted).map(ofVm)),
      // A disk that was attached by hand has no labels.
      disks: disks.filter((disk) => disk.users.length > 0 || isWanted(disk)),
      snapshots: snapshots.filter(isWanted),
    };
  }

  private async lanes(issue?: number): Promise<Listings & { lanes: LaneId[] }> {
    const [listings, folders] = await Promise.all([this.list(), this.session.cloud.bucket.listFolders("")]);
    return { ...listings, lanes: lanesIn(folders, [...listings.owners.keys(), ...listings.detached], issue) };
  }

  /** Without `all`, a lane that was torn down and left nothing behind is not read further than its lease. */
  async latestAttempts({ issue, all }: { issue?: number; all: boolean }): Promise<LatestAttempts> {
    const { lanes, owners, detached } = await this.lanes(issue);
    const unlessTornDown = async (lane: LaneId): Promise<LatestView> => {
      const leased = await readLease(this.session.cloud.bucket, lane);
      return provesTeardown(leased.lease) ? {} : this.observe(lane, leased);
    };
    const ofLane = async (lane: LaneId): Promise<LatestAttempts["lanes"][number]> => ({
      lane,
      latest: await (all || owners.has(stackName(lane)) || detached.has(stackName(lane))
        ? this.viewOf(lane)
        : orError(this.limitReads(unlessTornDown, lane))),
    });
    const [billing, latest] = await Promise.all([this.billing(issue), Promise.all(lanes.map(ofLane))]);
    return { billing, lanes: latest };
  }

  private async readLane(
    lane: LaneId,
    { since = 0, plannedGates }: AttemptFilter,
    observe: Observer,
  ): Promise<LaneReading> {
    const { session } = this;
    const { bucket } = session.cloud;
    const { owners, detached } = await this.list();
    const billed = new Set(owners.get(stackName(lane))?.map(({ attemptId }) => attemptId));
    const { found: leased, error } = await orError(this.limitReads(readLease, bucket, lane));
    const lease = leased?.lease;
    const lastId = (billed.size === 0 && lease?.attemptId) || undefined;
    const listed: OrError<string[]> =
      lastId && provesTeardown(lease) && attemptTime(lastId) < since
        ? { found: [lastId] }
        : await orError(this.limitReads(listAttempts, bucket, lane));
    const ids = [...new Set([...(listed.found ?? []), ...billed])].sort().reverse();
    const attempts = await attemptsSince(
      session,
      { lane, ids, billing: billed, plannedGates, observe: (id) => observe(lane, id, leased) },
      since,
    );
    const latestOf = async (): Promise<ScannedLane["latest"] | undefined> => {
      const failure = error ?? listed.error;
      if (failure) return { error: failure };
      if (detached.has(stackName(lane))) return this.viewOf(lane, leased);
      if (attempts.length === 0 && billed.size === 0 && !lease?.queued) return undefined;
      const current = attempts.find(({ attemptId }) => attemptId === lastId)?.reading.found;
      const isElsewhere = lease?.held && lease.project !== session.site.project;
      return current && !isElsewhere ? { found: { lease, current } } : this.viewOf(lane, leased);
    };
    const latest = await latestOf();
    return { scanned: latest && { lane, latest, attempts }, leaseGeneration: leased?.generation };
  }

  /** Every attempt in the period, by lane and then by time. */
  async allAttempts(filter: AttemptFilter, memory?: ScanMemory): Promise<AllAttempts> {
    const { issue, lane: only } = filter;
    const { lanes, owners, vms } = await this.lanes(issue);
    const vmsByAttempt = groupBy(vms, (vm) => attemptRunBy(vm)?.attemptId);
    const observe: Observer = async (lane, attemptId, leased) => {
      const [vm] = vmsByAttempt.get(attemptId) ?? [];
      if (vm) return this.attemptOn(vm, { lane, attemptId }, leased);
      const remembered = memory?.attempts.get(attemptId);
      if (remembered) return { found: remembered };
      const known = { lease: leased?.lease };
      const reading = await orError(this.limitLookups(observeAttempt, this.session, lane, attemptId, known));
      const { found } = reading;
      if (found?.teardown && !awaitsPark(found) && !classify(found).unsaved && !found.damaged?.length)
        memory?.attempts.set(attemptId, found);
      return reading;
    };
    const ofLane = (lane: LaneId): Promise<LaneReading> => {
      const read = (): Promise<LaneReading> => this.limitLanes(() => this.readLane(lane, filter, observe));
      return memory ? memory.lane(lane, read) : read();
    };
    const wanted = lanes.filter((lane) => !only || stackName(lane) === stackName(only));
    // Those that bill go first, and then the newest issues, for a caller that shows lanes as they arrive.
    const bills = (lane: LaneId): number => Number(owners.has(stackName(lane)));
    const inTurn = wanted.toReversed().sort((a, b) => bills(b) - bills(a));
    const readings = new Map(await Promise.all(inTurn.map(async (lane) => [lane, await ofLane(lane)] as const)));
    return {
      billing: await this.billing(issue, only && [only]),
      lanes: wanted.flatMap((lane) => readings.get(lane)?.scanned ?? []),
    };
  }

  /** All that bills or may be left over, each with the attempt that it belongs to. A stack bills nothing. */
  async resources({ withStacks = true } = {}): Promise<Resources> {
    const { session } = this;
    const [{ vms }, everySecret, state] = await Promise.all([this.list(), listSecrets(session), this.listState()]);
    const now = epochSeconds();
    const withVm = new Set(vms.map(({ labels }) => labels[LABEL.attempt]));
    const running = new Map(vms.flatMap((vm) => attemptRunBy(vm) ?? []).map(({ lane }) => [stackName(lane), lane]));
    const locked = new Set(state?.locks.filter((lock) => !isDead(lock)).map(({ stack }) => stack));
    const ofSecret = async (secret: Secret): Promise<Resources["secrets"]> => {
      const owner = attemptOf(secret);
      if (!owner) return [];
      if (withVm.has(owner.attemptId)) return [{ secret }];
      return [{ secret, attempt: await orError(this.limitLookups(observeOne, session, owner.lane, owner.attemptId)) }];
    };
    const ofStack = async (name: string): Promise<Resources["quietStacks"]> => {
      const lane = tryParseStackName(name);
      return !lane || locked.has(name) || running.has(name) ? [] : [{ lane, view: await this.viewOf(lane) }];
    };
    const [billing, views, secrets, quietStacks] = await Promise.all([
      this.billing(),
      Promise.all([...running].map(async ([name, lane]) => [name, await this.viewOf(lane)] as const)),
      Promise.all(everySecret.map(ofSecret)),
      Promise.all([...new Set(withStacks ? state?.stacks : [])].map(ofStack)),
    ]);
    return { ...billing, now, views: new Map(views), secrets: secrets.flat(), state, quietStacks: quietStacks.flat() };
  }
}
