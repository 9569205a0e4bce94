// Ends one attempt: drain, keep what is unsaved, delete, confirm, tidy, free the lane. Every step can be repeated.
import { isStopped, type Instance } from "../../cloud/compute-resources";
import { CloudError } from "../../cloud/http";
import { DamagedError, NO_GENERATION, type Bucket } from "../../cloud/storage";
import { METADATA_KEYS, type StopRequest } from "../../startup/contract/input";
import { epochSeconds } from "../../util/clock";
import { allDespiteFailure } from "../../util/errors";
import { backoff, Deadline, pause, pollUntil } from "../../util/waiting";
import type { Context } from "../context";
import { laneError } from "../errors";
import { placementPolicyName, regionOf, secretId, type LaneId } from "../names";
import { changeLease } from "../record/lease";
import { RECORD, type AttemptKey } from "../record/objects";
import type { Teardown } from "../record/schemas";
import { machineOffAt } from "../state/cost";
import { nodesOf } from "../state/nodes";
import { observeOne, type Observation } from "../state/observe";
import { phaseName } from "../state/phase-name";
import { waitsInQueue } from "../state/started";
import { awaitsPark, classify, classifyNodes, isFinal, type ClassifiedNode, type Verdict } from "../state/verdict";
import { hasOtherOwner, otherOwnerError, savingSeconds } from "./decision";
import { clearParts } from "./parts";
import { snapshotNode } from "./snapshot";

export interface ReleaseOptions {
  force: boolean;
  discardEvidence: boolean;
  /** @default "cancelled" */
  request?: StopRequest;
  /** Whether the janitor ends it, as opposed to a caller who knows of the attempt. */
  swept?: boolean;
  /** For a launch that gives up one rung, and goes on to the next. */
  staysQueued?: boolean;
}

const STOP_SECONDS = 180;
const DELETE_TRIES = 4;

/** A VM that is stopping or deleting itself refuses calls with these statuses. The caller then looks at it again. */
function ignoreStateChange(error: unknown): false {
  if (error instanceof CloudError && [400, 404, 409, 412].includes(error.status ?? 0)) return false;
  throw error;
}

/** Asks each live guest to stop, and waits, within its save deadline, until it has saved. */
export function drain(
  context: Context,
  first: Observation,
  { force, request = "cancelled" }: ReleaseOptions,
): Promise<Observation> {
  const { cloud, signal } = context;
  const nodesAt = (seen: Observation, stages: Verdict["stage"][]): Observation[] =>
    classifyNodes(seen).flatMap((node) => (stages.includes(node.verdict.stage) ? node.seen : []));
  // Nothing has run on a VM that is still on its way, and the old dispatcher's guest takes no requests.
  const hasWorkToSave = (seen: Observation): boolean =>
    seen.spec !== undefined && nodesAt(seen, ["live", "saving"]).length > 0;
  let isFirst = true;
  const asked = new Set<number | undefined>();
  const ask = async ({ instance, node }: Observation): Promise<void> => {
    const asking = instance && cloud.compute.setMetadataValue(instance, METADATA_KEYS.stop, request);
    if (await asking?.then(() => true, ignoreStateChange)) asked.add(node);
  };
  const read = async (): Promise<Observation> => {
    const seen = isFirst ? first : await observeOne(context, first.lane, first.attemptId);
    const toAsk = nodesAt(seen, ["live", "pending"]).filter(({ node }) => !asked.has(node));
    if (toAsk.length > 0 && !force && hasOtherOwner(seen, await cloud.credentials.principal()))
      throw otherOwnerError(seen.lane, seen.spec?.owner);
    if (!hasWorkToSave(seen)) return seen;
    if (isFirst)
      context.say(`Waiting for ${seen.attemptId} to ${toAsk.length > 0 ? "stop and save" : "finish saving"}.`);
    isFirst = false;
    await allDespiteFailure(toAsk.map(ask));
    return seen;
  };
  const deadline = new Deadline(savingSeconds(first));
  return pollUntil({ read, isDone: (seen) => !hasWorkToSave(seen), deadline, interval: backoff(0.2, 3), signal });
}

/** It asks only Compute Engine, so it works whatever has become of the record. */
export async function stopInstance({ cloud, signal }: Context, instance: Instance): Promise<void> {
  const isOff = (vm: Instance | undefined): boolean => vm?.id !== instance.id || isStopped(vm.status);
  const read = async (): Promise<Instance | undefined> => {
    const vm = await cloud.compute.findInstance(instance);
    if (vm && !isOff(vm) && vm.status !== "STOPPING") await cloud.compute.stopInstance(vm).catch(ignoreStateChange);
    return vm;
  };
  const deadline = new Deadline(STOP_SECONDS);
  const last = await pollUntil({ read, isDone: isOff, deadline, interval: backoff(0.1, 5), signal });
  if (isOff(last)) return;
  const problem = `${instance.name} is still ${last?.status}, and may be billing`;
  throw laneError("stop_unconfirmed", `${problem}. Run the command again, or pass --discard-evidence.`);
}

/** A VM is stopped before its snapshot, so that the snapshot misses no write, and the bill ends even if the snapshot fails. */
export async function stopVm(
  context: Context,
  { lane, attemptId, instance, node = 0 }: Observation,
): Promise<Observation> {
  if (instance) await stopInstance(context, instance);
  const nodes = nodesOf(await observeOne(context, lane, attemptId));
  return nodes[node] ?? nodes[0];
}

/** Deletion addresses a name, so the id is checked just before, and absence is confirmed after. */
export async function deleteVm({ cloud, signal }: Context, instance: Instance): Promise<void> {
  const notReady = new Deadline(STOP_SECONDS);
  for (let tries = 0; ; tries++) {
    const vm = await cloud.compute.findInstance(instance);
    if (vm?.id !== instance.id) return;
    // A VM that is still being created may refuse for as long as that takes.
    const isBeingCreated = ["PROVISIONING", "STAGING"].includes(vm.status) && !notReady.passed();
    if (tries >= DELETE_TRIES && !isBeingCreated)
      throw laneError(
        "delete_unconfirmed",
        `${instance.name} still exists after ${tries} deletions, and may be billing. Run the command again.`,
      );
    await pause(Math.min(tries, DELETE_TRIES) / 2, signal);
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

function freeLease({ cloud }: Context, seen: Observation, isLatest: boolean, staysQueued = false): Promise<void> {
  return changeLease(cloud.bucket, seen.lane, (lease) =>
    lease.attemptId === seen.attemptId && lease.held
      ? {
          held: false,
          launcher: null,
          attemptId: isLatest ? seen.attemptId : lease.previousAttemptId,
          queued: staysQueued ? lease.queued : null,
        }
      : undefined,
  );
}

/** It costs nothing, so a failure to delete it must not keep the lane held. */
async function removePlacement({ cloud, warn }: Context, { attemptId, spec }: Observation): Promise<void> {
  if (!spec?.hasPlacement) return;
  const [region, name] = [regionOf(spec.zone), placementPolicyName(attemptId)];
  await cloud.compute.deletePlacementPolicy(region, name).catch((error: unknown) => {
    if (!(error instanceof CloudError)) throw error;
    const mend = `gcloud compute resource-policies delete ${name} --region ${region}`;
    warn(`The placement policy is left, which costs nothing: ${error.message}. Run \`${mend}\`.`, "placement_left");
  });
}

const teardownObject = ({ nodes }: Pick<Teardown, "nodes">): typeof RECORD.teardown =>
  nodes ? RECORD.nodesTeardown : RECORD.teardown;

/** The janitor's teardown leaves a gate open, and a caller's closes it. */
export async function closeSweptGate({ cloud }: Context, seen: Observation): Promise<void> {
  const { teardown } = seen;
  if (teardown && awaitsPark(seen))
    await teardownObject(teardown).write(cloud.bucket, seen, { ...teardown, swept: false });
}

/** A release writes it only once, unless it is damaged. */
async function storeTeardown(bucket: Bucket, attempt: AttemptKey, teardown: Omit<Teardown, "format">): Promise<void> {
  const object = teardownObject(teardown);
  if (await object.write(bucket, attempt, teardown, NO_GENERATION)) return;
  await object.read(bucket, attempt).catch((error: unknown) => {
    if (!(error instanceof DamagedError)) throw error;
    return object.replaceDamaged(bucket, attempt, teardown, error);
  });
}

/** Once the VM and its operations are gone, this is all that tells how an attempt without a result ended. */
function verdictToStore({ seen, verdict }: ClassifiedNode): Teardown["verdict"] {
  const { status, reason, note } = verdict;
  if (
    isFinal(verdict) &&
    status !== "running" &&
    status !== "stalled" &&
    (verdict.stage === "ended" || seen.node !== undefined)
  )
    return { status, currentPhase: phaseName(seen, verdict), reason: String(reason), note: String(note) };
  return {
    status: "dead",
    currentPhase: "terminal_terminated",
    reason: "cancelled",
    note: "It was ended on request before its guest had reported.",
  };
}

function teardownOf(seen: Observation, swept = false): Omit<Teardown, "format"> {
  const endOf = (judged: ClassifiedNode): NonNullable<Teardown["nodes"]>[number] => ({
    machineOffAt: judged.seen.instance ? machineOffAt(judged.seen) : null,
    verdict: verdictToStore(judged),
    attributes: judged.seen.attributes,
  });
  const verdict = classify(seen);
  const ofNodes = seen.nodes && { nodes: classifyNodes(seen).map(endOf), incomplete: verdict.incomplete ?? false };
  return { at: epochSeconds(), swept, ...endOf({ seen, verdict }), ...ofNodes };
}

/** Deletes one node's VM. If its disk has unsaved evidence, a snapshot is taken first. */
export async function removeVm(
  context: Context,
  { seen, verdict }: ClassifiedNode,
  discardEvidence: boolean,
): Promise<void> {
  if (!seen.instance) return;
  if (verdict.unsaved && !discardEvidence) {
    const stopped = await stopVm(context, seen);
    if (stopped.instance && classify(stopped).unsaved) await snapshotNode(context, stopped);
  }
  await deleteVm(context, seen.instance);
}

/** It touches only this attempt, so finding no VM, or only a later attempt's, is a success. */
export async function release(
  context: Context,
  lane: LaneId,
  attemptId: string,
  options: ReleaseOptions,
): Promise<Observation> {
  const { bucket } = context.cloud;
  const first = await observeOne(context, lane, attemptId);
  // Its launcher's process may linger for a moment, but a node that has not been asked for by now never will be.
  let seen = await drain(context, first.nodes ? { ...first, launching: false } : first, options);
  await allDespiteFailure(classifyNodes(seen).map((node) => removeVm(context, node, options.discardEvidence)));
  // A request that is withdrawn from the queue never was a VM, unless its guest has reported in the meantime.
  if (waitsInQueue(seen)) seen = await observeOne(context, lane, attemptId);
  const hadVm = nodesOf(seen).some(
    ({ instance, ack, status, result, teardown, damaged }) =>
      instance ?? ack ?? status ?? result ?? teardown ?? damaged?.[0],
  );
  const clearing = hadVm ? clearParts(context, seen) : undefined;
  await Promise.all([removeSecrets(context, seen), removePlacement(context, seen)]);
  if (!hadVm) await RECORD.spec.delete(bucket, seen);
  else if (!seen.teardown) await storeTeardown(bucket, seen, teardownOf(seen, options.swept));
  // An attempt that got only some of its nodes keeps its record, since those have billed.
  await freeLease(context, seen, hadVm && !classify(seen).incomplete, options.staysQueued);
  await clearing;
  return seen;
}
