// Ends one attempt: drain, keep what is unsaved, delete, confirm, free the lane. Every step can be repeated.
import { isStopped, type Instance } from "../../cloud/compute-resources";
import { CloudError } from "../../cloud/http";
import { METADATA_KEYS, type StopRequest } from "../../startup/contract/input";
import { epochSeconds } from "../../util/clock";
import { backoff, Deadline, pause, pollUntil } from "../../util/waiting";
import type { Context } from "../context";
import { laneError } from "../errors";
import { secretId, type LaneId } from "../names";
import { readLease } from "../record/lease";
import { RECORD } from "../record/objects";
import type { Teardown } from "../record/schemas";
import { machineOffAt } from "../state/cost";
import { observeOne, type Observation } from "../state/observe";
import { phaseName } from "../state/phase-name";
import { classify } from "../state/verdict";
import { hasOtherOwner, otherOwnerError, savingSeconds } from "./decision";
import { snapshotAttempt } from "./snapshot";

export interface ReleaseOptions {
  force: boolean;
  discardEvidence: boolean;
  /** @default "cancelled" */
  request?: StopRequest;
  /** Whether the janitor ends it, as opposed to a caller who knows of the attempt. */
  swept?: boolean;
}

const STOP_SECONDS = 180;
const DELETE_TRIES = 4;
const LEASE_TRIES = 5;

/** A VM that is stopping or deleting itself refuses calls with these statuses. The caller then looks at it again. */
function ignoreStateChange(error: unknown): false {
  if (error instanceof CloudError && [400, 404, 409, 412].includes(error.status ?? 0)) return false;
  throw error;
}

/** Asks a live guest to stop, and waits, within its save deadline, until it has saved. */
export function drain(
  context: Context,
  first: Observation,
  { force, request = "cancelled" }: ReleaseOptions,
): Promise<Observation> {
  const { cloud, signal } = context;
  // Nothing has run on a VM that is still on its way, and the old dispatcher's guest takes no requests.
  const hasWorkToSave = (seen: Observation): boolean =>
    seen.spec !== undefined && ["live", "saving"].includes(classify(seen).stage);
  let isFirst = true;
  let hasAsked = false;
  const read = async (): Promise<Observation> => {
    const seen = isFirst ? first : await observeOne(context, first.lane, first.attemptId);
    const { stage } = classify(seen);
    const needsAsking = !hasAsked && (stage === "live" || stage === "pending");
    if (needsAsking && !force && hasOtherOwner(seen, await cloud.credentials.principal())) throw otherOwnerError(seen);
    if (!hasWorkToSave(seen)) return seen;
    if (isFirst)
      context.say(`Waiting for ${seen.attemptId} to ${stage === "live" ? "stop and save" : "finish saving"}.`);
    isFirst = false;
    if (needsAsking && seen.instance)
      hasAsked = await cloud.compute
        .setMetadataValue(seen.instance, METADATA_KEYS.stop, request)
        .then(() => true, ignoreStateChange);
    return seen;
  };
  const deadline = new Deadline(savingSeconds(first));
  return pollUntil({ read, isDone: (seen) => !hasWorkToSave(seen), deadline, interval: backoff(0.2, 3), signal });
}

/** A VM is stopped before its snapshot, so that the snapshot misses no write, and the bill ends even if the snapshot fails. */
export async function stopVm(context: Context, { lane, attemptId }: Observation): Promise<Observation> {
  const isOff = ({ instance }: Observation): boolean => !instance || isStopped(instance.status);
  const read = async (): Promise<Observation> => {
    const seen = await observeOne(context, lane, attemptId);
    if (seen.instance && !isOff(seen) && seen.instance.status !== "STOPPING")
      await context.cloud.compute.stopInstance(seen.instance).catch(ignoreStateChange);
    return seen;
  };
  const deadline = new Deadline(STOP_SECONDS);
  const last = await pollUntil({ read, isDone: isOff, deadline, interval: backoff(0.1, 5), signal: context.signal });
  if (isOff(last)) return last;
  const problem = `${last.instance?.name} is still ${last.instance?.status}, and may be billing`;
  throw laneError("stop_unconfirmed", `${problem}. Run the command again, or pass --discard-evidence.`);
}

/** Deletion addresses a name, so the id is checked just before, and absence is confirmed after. */
export async function deleteVm({ cloud, signal }: Context, instance: Instance): Promise<void> {
  for (let tries = 0; (await cloud.compute.findInstance(instance))?.id === instance.id; tries++) {
    if (tries === DELETE_TRIES)
      throw laneError(
        "delete_unconfirmed",
        `${instance.name} still exists after ${tries} deletions, and may be billing. Run the command again.`,
      );
    await pause(tries / 2, signal);
    await cloud.compute.deleteInstance(instance).catch(ignoreStateChange);
  }
}

export async function removeSecrets({ cloud }: Context, { attemptId, spec }: Observation): Promise<void> {
  await Promise.all(
    Object.keys(spec?.guest.secrets ?? {}).map((name) =>
      cloud.secrets.delete(secretId(attemptId, encodeURIComponent(name))),
    ),
  );
}

async function freeLease({ cloud }: Context, lane: LaneId, attemptId: string, hadVm: boolean): Promise<void> {
  for (let tries = 0; tries < LEASE_TRIES; tries++) {
    const { lease, generation } = await readLease(cloud.bucket, lane);
    if (lease?.attemptId !== attemptId || !lease.held) return;
    const freed = { ...lease, held: false, launcher: null, attemptId: hadVm ? attemptId : lease.previousAttemptId };
    if (await RECORD.lease.write(cloud.bucket, lane, freed, generation)) return;
  }
  throw laneError("lane_contended", "The lane's lease keeps changing. Run the command again.");
}

/** Once the VM and its operations are gone, this is all that tells how an attempt without a result ended. */
function verdictToStore(seen: Observation): Teardown["verdict"] {
  const { stage, status, reason, note } = classify(seen);
  if (stage === "ended" && status !== "running" && status !== "stalled")
    return { status, currentPhase: phaseName(seen), reason: String(reason), note: String(note) };
  return {
    status: "dead",
    currentPhase: "terminal_terminated",
    reason: "cancelled",
    note: "It was ended on request before its guest had reported.",
  };
}

/** It touches only this attempt, so finding no VM, or only a later attempt's, is a success. */
export async function release(
  context: Context,
  lane: LaneId,
  attemptId: string,
  options: ReleaseOptions,
): Promise<Observation> {
  const { bucket } = context.cloud;
  const seen = await drain(context, await observeOne(context, lane, attemptId), options);
  const verdict = classify(seen);
  if (seen.instance) {
    if (verdict.unsaved && !options.discardEvidence) {
      const stopped = await stopVm(context, seen);
      if (stopped.instance && classify(stopped).unsaved) await snapshotAttempt(context, stopped);
    }
    await deleteVm(context, seen.instance);
  }
  await removeSecrets(context, seen);
  const hadVm = Boolean(seen.instance ?? seen.ack ?? seen.status ?? seen.result ?? seen.teardown);
  if (!hadVm) await RECORD.spec.delete(bucket, seen);
  else if (!seen.teardown) {
    const teardown = {
      at: epochSeconds(),
      swept: options.swept ?? false,
      machineOffAt: seen.instance ? machineOffAt(seen) : null,
      verdict: verdictToStore(seen),
      attributes: seen.attributes,
    };
    await RECORD.teardown.write(bucket, seen, teardown);
  }
  await freeLease(context, lane, attemptId, hadVm);
  return seen;
}
