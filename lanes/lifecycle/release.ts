// Ends one attempt: drain, keep what is unsaved, delete, confirm, free the lane. Every step can be repeated.
import { setTimeout as sleep } from "node:timers/promises";
import { isStopped, type Instance } from "../../cloud/compute-resources";
import { CloudError } from "../../cloud/http";
import { METADATA_KEYS, type StopRequest } from "../../startup/contract/input";
import { epochSeconds } from "../../util/clock";
import { pause } from "../../util/surroundings";
import type { Context } from "../context";
import { laneError } from "../errors";
import { secretId, type LaneId } from "../names";
import { leasePath, readLease, recordPath, type Teardown } from "../record/schemas";
import { machineOffAt } from "../state/cost";
import { snapshotAttempt } from "../state/kept-disk";
import { observeOne, type Observation } from "../state/observe";
import { phaseName } from "../state/phase-name";
import { classify } from "../state/verdict";
import { isAnothers, othersLaneError, savingSeconds } from "./decision";

export interface ReleaseOptions {
  force: boolean;
  discardEvidence: boolean;
  /** @default "cancelled" */
  request?: StopRequest;
  /** By the janitor, and not by anyone who knows of the attempt. */
  swept?: boolean;
}

const STOP_SECONDS = 180;
const DELETE_TRIES = 4;
const LEASE_TRIES = 5;

/** For a call on a VM that is changing state by itself. The caller looks again. */
function unlessOvertaken(error: unknown): false {
  if (error instanceof CloudError && [400, 404, 409, 412].includes(error.status ?? 0)) return false;
  throw error;
}

/** Asks a live guest to stop, and waits, within its save deadline, until it has saved. */
export async function drain(
  context: Context,
  first: Observation,
  { force, request = "cancelled" }: ReleaseOptions,
): Promise<Observation> {
  const limit = epochSeconds() + savingSeconds(first);
  let asked = false;
  for (
    let seen = first, pauseMs = 200;
    ;
    seen = await observeOne(context, seen.lane, seen.attemptId), pauseMs = Math.min(pauseMs * 1.2, 3_000)
  ) {
    const { stage } = classify(seen);
    if (stage === "ended" || stage === "absent") return seen;
    if (stage !== "saving" && !asked && !force && isAnothers(seen, await context.cloud.credentials.principal()))
      throw othersLaneError(seen);
    // Nothing has run on a VM that is still on its way, and the old dispatcher's guest takes no requests.
    if (stage === "pending" || !seen.spec || epochSeconds() > limit) return seen;
    if (seen === first)
      context.say(`Waiting for ${seen.attemptId} to ${stage === "live" ? "stop and save" : "finish saving"}.`);
    if (stage === "live" && seen.instance && !asked) {
      asked = await context.cloud.compute
        .setMetadataValue(seen.instance, METADATA_KEYS.stop, request)
        .then(() => true, unlessOvertaken);
    }
    await pause(context, pauseMs);
  }
}

/** Before a snapshot: so that it misses no write, and so that the bill ends even if it fails. */
export async function stopVm(context: Context, { lane, attemptId }: Observation): Promise<Observation> {
  const limit = epochSeconds() + STOP_SECONDS;
  for (let tries = 0; ; await sleep(Math.min(tries++ * 500, 5_000))) {
    const seen = await observeOne(context, lane, attemptId);
    if (!seen.instance || isStopped(seen.instance.status)) return seen;
    if (epochSeconds() > limit)
      throw laneError(
        "stop_unconfirmed",
        `${seen.instance.name} is still ${seen.instance.status}, and may be billing. Run the command again, or pass --discard-evidence.`,
      );
    if (seen.instance.status !== "STOPPING")
      await context.cloud.compute.stopInstance(seen.instance).catch(unlessOvertaken);
  }
}

/** Deletion addresses a name, so the id is checked just before, and absence is confirmed after. */
export async function deleteVm({ cloud }: Context, instance: Instance): Promise<void> {
  for (let tries = 0; (await cloud.compute.findInstance(instance))?.id === instance.id; tries++) {
    if (tries === DELETE_TRIES)
      throw laneError(
        "delete_unconfirmed",
        `${instance.name} still exists after ${tries} deletions, and may be billing. Run the command again.`,
      );
    await sleep(tries * 500);
    await cloud.compute.deleteInstance(instance).catch(unlessOvertaken);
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
    if (await cloud.bucket.writeJson(leasePath(lane), freed, generation)) return;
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

/** Bound to one attempt: finding no VM, or only a later attempt's, is success. */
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
  if (!hadVm) await bucket.delete(recordPath(lane, attemptId, "spec.json"));
  else if (!seen.teardown) {
    const teardown: Teardown = {
      format: 1,
      at: epochSeconds(),
      swept: options.swept ?? false,
      machineOffAt: seen.instance ? machineOffAt(seen) : null,
      verdict: verdictToStore(seen),
      attributes: seen.attributes,
    };
    await bucket.writeJson(recordPath(lane, attemptId, "teardown.json"), teardown);
  }
  await freeLease(context, lane, attemptId, hadVm);
  return seen;
}
