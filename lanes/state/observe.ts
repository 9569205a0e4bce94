// Gathers what the cloud knows of a lane. Any failed lookup throws: unknown is not absent.
import { hostname } from "node:os";
import type { z } from "zod";
import { isStopped, type Instance, type Operation } from "../../cloud/compute-resources";
import type { Bucket } from "../../cloud/storage";
import { resultSchema, type Sentinel, type Status } from "../../startup/contract/reports";
import { epochSeconds, parseTime } from "../../util/clock";
import { isProcessAlive } from "../../util/process";
import type { Context } from "../context";
import { laneError } from "../errors";
import { attemptOf, instanceName, stackName, type LaneId } from "../names";
import { readLease, type Leased } from "../record/lease";
import { RECORD, type AttemptKey } from "../record/objects";
import { ackSchema, type Lease, type Spec, type Teardown } from "../record/schemas";
import { readAttributes } from "./attributes";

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
}

/** One VM within its attempt, as seen at one moment. */
export type Observation = AttemptFacts & VmFacts;

/** The last status that the guest reported. */
export const latestStatus = ({ result, status }: Observation): Status | undefined => result?.status ?? status;

export const sentinelsOf = (seen: Observation): Sentinel[] => latestStatus(seen)?.sentinels ?? [];

export interface LaneView {
  lease?: Lease;
  leaseGeneration: string;
  /** The attempt that the lane's name means. */
  current?: Observation;
  /** That one, and any other that still has a VM. */
  attempts: Observation[];
  /** VMs with the lane's name that Lanes did not make. */
  foreign: Instance[];
}

/** How far our clock may be ahead of Google's. */
const CLOCK_SKEW_SECONDS = 2;
const HEARTBEAT_SLACK_SECONDS = 5;

function isLaunching(lease: Lease | undefined, attemptId: string): boolean {
  const launcher = lease?.attemptId === attemptId && lease.held ? lease.launcher : null;
  if (!launcher || epochSeconds() > launcher.until) return false;
  return launcher.host !== hostname() || isProcessAlive(launcher.pid);
}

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

type RecordFiles = Pick<Observation, "spec" | "ack" | "status" | "teardown" | "result">;

async function readRecord(bucket: Bucket, attempt: AttemptKey): Promise<RecordFiles> {
  const [spec, ack, status, teardown, result] = await Promise.all([
    RECORD.spec.read(bucket, attempt),
    RECORD.ack.read(bucket, attempt),
    RECORD.status.read(bucket, attempt),
    RECORD.teardown.read(bucket, attempt),
    RECORD.result.read(bucket, attempt),
  ]);
  return { spec, ack, status, teardown, result };
}

/** Reads fewer files, for an attempt that was not torn down. While it has a VM or a result, its verdict needs no others. */
async function readForVerdict(bucket: Bucket, attempt: AttemptKey, hasVm: boolean): Promise<RecordFiles> {
  const [spec, result, status] = await Promise.all([
    RECORD.spec.read(bucket, attempt),
    RECORD.result.read(bucket, attempt),
    hasVm ? RECORD.status.read(bucket, attempt) : undefined,
  ]);
  return hasVm || result ? { spec, result, status } : readRecord(bucket, attempt);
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
  const attempt = { lane, attemptId };
  const needsOnlyVerdict = verdictOnly && (listed !== undefined || (lease?.held && lease.attemptId === attemptId));
  const files = await (needsOnlyVerdict
    ? readForVerdict(bucket, attempt, listed !== undefined)
    : readRecord(bucket, attempt));
  const { spec, ack, status, teardown, result: firstResult } = files;
  const launching = !ack && isLaunching(lease, attemptId);
  let [instance, result] = [listed, firstResult];
  // The reads above were not one instant: since then a VM may have appeared, or saved and gone.
  if (!result && !instance && spec && !teardown) {
    const found = await compute.findInstance({ zone: spec.zone, name: spec.instanceName });
    if (found && attemptOf(found)?.attemptId === attemptId) instance = found;
  }
  const heartbeatDue = (status?.heartbeatAt ?? 0) + (spec?.guest.seconds.heartbeat ?? 0) + HEARTBEAT_SLACK_SECONDS;
  const recordIsCurrent = result !== undefined || (instance?.status === "RUNNING" && epochSeconds() < heartbeatDue);
  const attributes = instance && !recordIsCurrent ? await readAttributes(context, instance) : {};
  if (!recordIsCurrent) result = await RECORD.result.read(bucket, attempt);
  const seen = { lane, attemptId, now: epochSeconds(), instance, spec, ack, status, result, teardown, launching };
  const known = { ...seen, attributes: { ...teardown?.attributes, ...attributes } };
  const needsCause = !result && !teardown && (!instance || isStopped(instance.status));
  return { ...known, operations: needsCause ? await operationsOf(context, known) : [] };
}

export interface LaneChoice {
  /** An earlier attempt. */
  attemptId?: string;
  /** An attempt that the caller knows, and that is left out. */
  except?: string;
  /** For a report on many lanes: the project's VMs by name, and the lane's lease. Only what the verdicts need is then read. */
  scanned?: { vms: Map<string, Instance[]>; leased: Leased };
}

export async function observeLane(context: Context, lane: LaneId, choice: LaneChoice = {}): Promise<LaneView> {
  const { scanned } = choice;
  const named = async (name: string): Promise<Instance[]> =>
    (scanned ? (scanned.vms.get(name) ?? []) : await context.cloud.compute.listInstances(`name = "${name}"`)).filter(
      (vm) => vm.name === name,
    );
  const usualName = instanceName(context.namePrefix, lane);
  const [{ lease, generation }, vms] = await Promise.all([
    scanned?.leased ?? readLease(context.cloud.bucket, lane),
    named(usualName),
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
  const currentId = choice.attemptId ?? (lease?.held ? lease.attemptId : ([...owned.keys()][0] ?? lease?.attemptId));
  const ids = new Set([...(currentId ? [currentId] : []), ...owned.keys()]);
  ids.delete(choice.except ?? "");
  const attempts = await Promise.all(
    [...ids].map((id) =>
      observeAttempt(context, lane, id, { listed: owned.get(id), lease, verdictOnly: Boolean(scanned) }),
    ),
  );
  const foreign = vms.filter((vm) => ![...owned.values()].includes(vm));
  return { lease, leaseGeneration: generation, current: attempts[0], attempts, foreign };
}

export async function observeOne(context: Context, lane: LaneId, attemptId: string): Promise<Observation> {
  return (await observeLane(context, lane, { attemptId })).current as Observation;
}
