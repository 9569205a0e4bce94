// Gathers what the cloud knows of a lane. Any failed lookup throws: unknown is not absent.
import type { z } from "zod";
import { isStopped, type Instance, type Operation } from "../../cloud/compute-resources";
import type { CloudError } from "../../cloud/http";
import { DamagedError } from "../../cloud/storage";
import { OBJECT_NAMES } from "../../startup/contract/constants";
import { resultSchema, type Status } from "../../startup/contract/reports";
import { epochSeconds, parseTime } from "../../util/clock";
import { groupBy } from "../../util/group-by";
import { hostId, isEarlierExecution, isProcessAlive } from "../../util/process";
import type { Context } from "../context";
import { laneError } from "../errors";
import { attemptOf, instanceName, nodeName, nodeNamePattern, nodeNumberOf, stackName, type LaneId } from "../names";
import { readLease, type Leased } from "../record/lease";
import { listAttempts, nodeFolder, RECORD, type AttemptKey } from "../record/objects";
import { ackSchema, nodeCountOf, type Detached, type Lease, type Spec, type Teardown } from "../record/schemas";
import { readAttributes } from "./attributes";
import { RecordFiles, withCancelAdvice, type Files } from "./record-files";

/** What is known of one VM, from Compute Engine and from its guest. */
export interface VmFacts {
  instance?: Instance;
  attributes: Record<string, string>;
  status?: Status;
  result?: z.infer<typeof resultSchema>;
  /** What was done to the VM. They are read only when the guest has not said how it ended. */
  operations: Operation[];
  /** The files of its record that are there, and could not be understood. */
  damaged?: string[];
}

/** What is known of an attempt as a whole, from the commands that started and ended it. */
export interface AttemptFacts extends AttemptKey {
  now: number;
  spec?: Spec;
  ack?: z.infer<typeof ackSchema>;
  teardown?: Teardown;
  /** Whether a launcher is still at work on it. */
  launching: boolean;
  /** Set if it has several. `nodesOf` makes an observation of each. */
  nodes?: VmFacts[];
}

/**
 * An attempt, or one of its nodes, as seen at one moment. For an attempt of several nodes, the facts of the VM are those
 * of node 0, except that `instance` is any that still exists, and `damaged` covers them all.
 */
export type Observation = AttemptFacts & VmFacts;

/** The last status that the guest reported. */
export const latestStatus = ({ result, status }: Observation): Status | undefined => result?.status ?? status;

export interface LaneView {
  lease?: Lease;
  leaseGeneration: string;
  /** The attempt that the lane's name means. */
  current?: Observation;
  /** That one, and any other that still has a VM. */
  attempts: Observation[];
  /** VMs with the lane's name that Lanes did not make. */
  foreign: Instance[];
  /** Set only in a context that goes on despite damage. `lease` is then absent. */
  damagedLease?: DamagedError;
  /** Read only when it is asked for. */
  detached?: Detached;
}

/**
 * For ending a lane, which nothing may prevent. Observations then take a damaged object for absent, and do without the
 * zones that do not answer, as long as the attempt's own does.
 */
export const despiteDamage = <Own extends Context>(context: Own): Own => ({ ...context, acceptsDamage: true });

const acceptsDamage = (context: Context): boolean => "acceptsDamage" in context;

/** How far our clock may be ahead of Google's. */
const CLOCK_SKEW_SECONDS = 2;
const HEARTBEAT_SLACK_SECONDS = 5;

/** Only a process on this machine can be seen to have died. Any other counts as alive until its time is up. */
export function isAtWork(launcher: { host: string; pid: number; until: number } | null): boolean {
  if (!launcher || epochSeconds() > launcher.until || isEarlierExecution(launcher.host)) return false;
  return launcher.host !== hostId() || isProcessAlive(launcher.pid);
}

const isLaunching = (lease: Lease | undefined, attemptId: string): boolean =>
  lease?.attemptId === attemptId && lease.held && isAtWork(lease.launcher);

/** Where the VM is, or would be. */
export const placeOf = ({
  lane,
  spec,
  node = 0,
}: AttemptKey & { spec?: Spec }): { zone: string; name: string } | undefined =>
  spec && { zone: spec.zone, name: nodeName(spec.instanceName, lane, node) };

async function operationsOf(
  { cloud }: Context,
  seen: AttemptKey & Pick<Observation, "spec" | "instance" | "ack">,
): Promise<Operation[]> {
  const { spec, instance, ack, node } = seen;
  const place = instance ?? placeOf(seen);
  const all = place ? await cloud.compute.operationsOn(place) : [];
  const since = (spec?.createdAt ?? Infinity) - CLOCK_SKEW_SECONDS;
  const inserts = all.filter((each) => each.operationType === "insert" && parseTime(each.insertTime) >= since);
  // Within the clocks' skew, an insert may be the previous attempt's. So one that is surely after our spec is preferred.
  const insert = inserts.find((each) => parseTime(each.insertTime) >= since + CLOCK_SKEW_SECONDS) ?? inserts.at(-1);
  const id = instance?.id ?? (node ? undefined : ack?.instanceId) ?? insert?.targetId;
  return all.filter((each) => id !== undefined && each.targetId === id);
}

export interface Known {
  /** Those of the attempt's VMs that a listing made just before had. */
  listed?: Instance[];
  lease?: Lease;
  /** Read only what the verdict needs, which leaves `ack` unknown. For reports on many lanes, never for acting on one. */
  verdictOnly?: boolean;
}

/** `attempt` has the node's own status and result, as `record` has read them. */
async function observeVm(
  context: Context,
  attempt: AttemptKey & Files,
  record: RecordFiles,
  listed: Instance | undefined,
): Promise<VmFacts> {
  const { attemptId, spec, status, teardown, node = 0 } = attempt;
  let [instance, result] = [listed, attempt.result];
  // The reads so far were not one instant: since then a VM may have appeared, or saved and gone.
  const place = placeOf(attempt);
  if ((!result || acceptsDamage(context)) && !instance && place && !teardown) {
    const found = await context.cloud.compute.findInstance(place);
    if (found && attemptOf(found)?.attemptId === attemptId) instance = found;
  }
  const heartbeatDue = (status?.heartbeatAt ?? 0) + (spec?.guest.seconds.heartbeat ?? 0) + HEARTBEAT_SLACK_SECONDS;
  const recordIsCurrent = result !== undefined || (instance?.status === "RUNNING" && epochSeconds() < heartbeatDue);
  const fresh = instance && !recordIsCurrent ? await readAttributes(context, instance) : {};
  if (!recordIsCurrent) result = await record.read("result");
  if (!acceptsDamage(context)) record.checkEnough({ instance, result, teardown });
  const attributes = { ...(teardown?.nodes?.[node] ?? teardown)?.attributes, ...fresh };
  const needsCause = !result && !teardown && (!instance || isStopped(instance.status));
  const operations = needsCause ? await operationsOf(context, { ...attempt, instance }) : [];
  return { instance, status, result, attributes, operations, damaged: [...record.damaged.keys()] };
}

async function observeFurtherNode(context: Context, node: AttemptKey & Files, listed?: Instance): Promise<VmFacts> {
  const record = new RecordFiles(context.cloud.bucket, node);
  const [status, result] = await Promise.all([record.read("status"), record.read("result")]);
  return observeVm(context, { ...node, status, result }, record, listed);
}

export async function observeAttempt(
  context: Context,
  lane: LaneId,
  attemptId: string,
  { listed = [], lease, verdictOnly }: Known = {},
): Promise<Observation> {
  const key = { lane, attemptId };
  const record = new RecordFiles(context.cloud.bucket, key);
  const needsOnlyVerdict = verdictOnly && (listed.length > 0 || (lease?.held && lease.attemptId === attemptId));
  let files = await (needsOnlyVerdict ? record.readForVerdict(listed.length > 0) : record.readAll());
  // If the spec is damaged, the VMs' labels still show the nodes that must be ended.
  const count = Math.max(nodeCountOf(files.spec), ...listed.map((vm) => nodeNumberOf(vm) + 1));
  // Only the acknowledgement tells a node that has gone from one that was never made.
  if (count > 1 && !("ack" in files)) files = await record.readAll();
  const { spec, ack, teardown } = files;
  const launching = !ack && isLaunching(lease, attemptId);
  const nodes = await Promise.all(
    Array.from({ length: count }, (_, node) => {
      const vm = listed.find((each) => nodeNumberOf(each) === node);
      if (node === 0) return observeVm(context, { ...key, ...files }, record, vm);
      return observeFurtherNode(context, { ...key, ...files, node }, vm);
    }),
  );
  const seen = { ...key, now: epochSeconds(), spec, ack, teardown, launching, ...(nodes[0] as VmFacts) };
  if (count === 1) return seen;
  const vms = nodes.flatMap(({ instance }) => instance ?? []);
  return {
    ...seen,
    nodes,
    instance: vms.find(({ status }) => !isStopped(status)) ?? vms[0],
    damaged: nodes.flatMap(({ damaged = [] }, node) => damaged.map((name) => nodeFolder(node) + name)),
  };
}

export interface LaneChoice {
  /** An earlier attempt. */
  attemptId?: string;
  /** An attempt that the caller knows, and that is left out. */
  except?: string;
  /** Also find out whether the runner has work for the lane. */
  withDetached?: boolean;
  /** For a report on many lanes: the project's VMs by the name of their node 0, and the lane's lease. Only what the verdicts need is then read. */
  scanned?: { vms: Map<string, Instance[]>; leased: Leased };
}

async function leaseOf(context: Context, lane: LaneId): Promise<Leased & Pick<LaneView, "damagedLease">> {
  try {
    return await readLease(context.cloud.bucket, lane);
  } catch (error) {
    if (!(error instanceof DamagedError)) throw error;
    if (!acceptsDamage(context)) throw withCancelAdvice(error);
    return { generation: error.object.generation, damagedLease: error };
  }
}

function detachedOf(context: Context, lane: LaneId): Promise<Detached | undefined> {
  return RECORD.detached.read(context.cloud.bucket, lane).catch((error: unknown) => {
    if (!(error instanceof DamagedError && acceptsDamage(context))) throw error;
    return undefined;
  });
}

export async function observeLane(context: Context, lane: LaneId, choice: LaneChoice = {}): Promise<LaneView> {
  const { scanned } = choice;
  let partial: CloudError | undefined;
  const named = async (name: string): Promise<Instance[]> => {
    if (scanned) return [...(scanned.vms.get(name) ?? [])];
    const listing = await context.cloud.compute.reachableInstances(nodeNamePattern(name, lane));
    if (listing.partial && !acceptsDamage(context)) throw listing.partial;
    partial ??= listing.partial;
    return listing.vms;
  };
  const usualName = instanceName(context.namePrefix, lane);
  const leasing: ReturnType<typeof leaseOf> = scanned ? Promise.resolve(scanned.leased) : leaseOf(context, lane);
  const [{ lease, generation, damagedLease }, vms, detached] = await Promise.all([
    leasing,
    named(usualName),
    choice.withDetached ? detachedOf(context, lane) : undefined,
  ]);
  if (lease?.held && lease.project !== context.site.project) {
    throw laneError(
      "wrong_project",
      `${stackName(lane)} in this bucket belongs to the project ${lease.project}. Pass --project ${lease.project}.`,
    );
  }
  if (lease && lease.instanceName !== usualName) vms.push(...(await named(lease.instanceName)));
  const isOwn = (vm: Instance): boolean => {
    const found = attemptOf(vm);
    return found !== undefined && stackName(found.lane) === stackName(lane);
  };
  const owned = groupBy(vms.filter(isOwn), (vm) => String(attemptOf(vm)?.attemptId));
  const latestId = damagedLease ? (await listAttempts(context.cloud.bucket, lane))[0] : lease?.attemptId;
  const currentId = choice.attemptId ?? (lease?.held ? latestId : ([...owned.keys()][0] ?? latestId));
  const ids = new Set([...(currentId ? [currentId] : []), ...owned.keys()]);
  ids.delete(choice.except ?? "");
  const attempts = await Promise.all(
    [...ids].map((id) =>
      observeAttempt(context, lane, id, { listed: owned.get(id), lease, verdictOnly: Boolean(scanned) }),
    ),
  );
  const [current] = attempts;
  // Without a lease, or a spec that names its zone, a VM that was not found may be in the zone that did not answer.
  const mayBeAnywhere = !current?.instance && (!lease || current?.damaged?.includes(OBJECT_NAMES.spec));
  if (partial && mayBeAnywhere) throw partial;
  const foreign = vms.filter((vm) => !isOwn(vm));
  return { lease, leaseGeneration: generation, current, attempts, foreign, damagedLease, detached };
}

export async function observeOne(context: Context, lane: LaneId, attemptId: string): Promise<Observation> {
  return (await observeLane(context, lane, { attemptId })).current as Observation;
}
