// Gathers what the cloud knows of a lane. Any failed lookup throws: unknown is not absent.
import type { z } from "zod";
import { isStopped, type Instance, type Operation } from "../../cloud/compute-resources";
import type { CloudError } from "../../cloud/http";
import { DamagedError } from "../../cloud/storage";
import { OBJECT_NAMES } from "../../startup/contract/constants";
import { resultSchema, type Status } from "../../startup/contract/reports";
import { epochSeconds, parseTime } from "../../util/clock";
import { hostId, isEarlierExecution, isProcessAlive } from "../../util/process";
import type { Context } from "../context";
import { laneError } from "../errors";
import { attemptOf, instanceName, stackName, type LaneId } from "../names";
import { readLease, type Leased } from "../record/lease";
import { listAttempts, RECORD, type AttemptKey } from "../record/objects";
import { ackSchema, type Detached, type Lease, type Spec, type Teardown } from "../record/schemas";
import { readAttributes } from "./attributes";
import { RecordFiles, withCancelAdvice } from "./record-files";

/** What is known of one VM, from Compute Engine and from its guest. */
export interface VmFacts {
  instance?: Instance;
  attributes: Record<string, string>;
  status?: Status;
  result?: z.infer<typeof resultSchema>;
  /** What was done to the VM. They are read only when the guest has not said how it ended. */
  operations: Operation[];
}

/** What is known of an attempt as a whole, from the commands that started and ended it. */
export interface AttemptFacts extends AttemptKey {
  now: number;
  spec?: Spec;
  ack?: z.infer<typeof ackSchema>;
  teardown?: Teardown;
  /** Whether a launcher is still at work on it. */
  launching: boolean;
  /** The files of its record that are there, and could not be understood. */
  damaged?: string[];
}

/** One VM within its attempt, as seen at one moment. */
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

async function operationsOf(
  { cloud }: Context,
  { spec, instance, ack }: Omit<Observation, "operations">,
): Promise<Operation[]> {
  const place = instance ?? (spec && { zone: spec.zone, name: spec.instanceName });
  const all = place ? await cloud.compute.operationsOn(place) : [];
  const since = (spec?.createdAt ?? Infinity) - CLOCK_SKEW_SECONDS;
  const inserts = all.filter((each) => each.operationType === "insert" && parseTime(each.insertTime) >= since);
  // Within the clocks' skew, an insert may be the previous attempt's. So one that is surely after our spec is preferred.
  const insert = inserts.find((each) => parseTime(each.insertTime) >= since + CLOCK_SKEW_SECONDS) ?? inserts.at(-1);
  const id = instance?.id ?? ack?.instanceId ?? insert?.targetId;
  return all.filter((each) => id !== undefined && each.targetId === id);
}

export interface Known {
  /** The attempt's VM, if a listing made just before had it. */
  listed?: Instance;
  lease?: Lease;
  /** Read only what the verdict needs, which leaves `ack` unknown. For reports on many lanes, never for acting on one. */
  verdictOnly?: boolean;
}

export async function observeAttempt(
  context: Context,
  lane: LaneId,
  attemptId: string,
  { listed, lease, verdictOnly }: Known = {},
): Promise<Observation> {
  const { bucket, compute } = context.cloud;
  const record = new RecordFiles(bucket, { lane, attemptId });
  const needsOnlyVerdict = verdictOnly && (listed !== undefined || (lease?.held && lease.attemptId === attemptId));
  const files = await (needsOnlyVerdict ? record.readForVerdict(listed !== undefined) : record.readAll());
  const { spec, ack, status, teardown, result: firstResult } = files;
  const launching = !ack && isLaunching(lease, attemptId);
  let [instance, result] = [listed, firstResult];
  // The reads above were not one instant: since then a VM may have appeared, or saved and gone.
  if ((!result || acceptsDamage(context)) && !instance && spec && !teardown) {
    const found = await compute.findInstance({ zone: spec.zone, name: spec.instanceName });
    if (found && attemptOf(found)?.attemptId === attemptId) instance = found;
  }
  const heartbeatDue = (status?.heartbeatAt ?? 0) + (spec?.guest.seconds.heartbeat ?? 0) + HEARTBEAT_SLACK_SECONDS;
  const recordIsCurrent = result !== undefined || (instance?.status === "RUNNING" && epochSeconds() < heartbeatDue);
  const attributes = instance && !recordIsCurrent ? await readAttributes(context, instance) : {};
  if (!recordIsCurrent) result = await record.read("result");
  if (!acceptsDamage(context)) record.checkEnough({ instance, result, teardown });
  const damaged = [...record.damaged.keys()];
  const seen = { lane, attemptId, now: epochSeconds(), instance, spec, ack, status, result, teardown, launching };
  const known = { ...seen, damaged, attributes: { ...teardown?.attributes, ...attributes } };
  const needsCause = !result && !teardown && (!instance || isStopped(instance.status));
  return { ...known, operations: needsCause ? await operationsOf(context, known) : [] };
}

export interface LaneChoice {
  /** An earlier attempt. */
  attemptId?: string;
  /** An attempt that the caller knows, and that is left out. */
  except?: string;
  /** Also find out whether the runner has work for the lane. */
  withDetached?: boolean;
  /** For a report on many lanes: the project's VMs by name, and the lane's lease. Only what the verdicts need is then read. */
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
    const listing = await context.cloud.compute.reachableInstances(name);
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
  const owned = new Map<string, Instance>();
  for (const vm of vms) {
    const found = attemptOf(vm);
    if (found && stackName(found.lane) === stackName(lane)) owned.set(found.attemptId, vm);
  }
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
  const foreign = vms.filter((vm) => ![...owned.values()].includes(vm));
  return { lease, leaseGeneration: generation, current, attempts, foreign, damagedLease, detached };
}

export async function observeOne(context: Context, lane: LaneId, attemptId: string): Promise<Observation> {
  return (await observeLane(context, lane, { attemptId })).current as Observation;
}
