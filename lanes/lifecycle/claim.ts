// The start of an attempt: take the lane, clear away what came before, and lay out what the guest needs.
import { z } from "zod";
import { NO_GENERATION } from "../../cloud/storage";
import { epochSeconds } from "../../util/clock";
import { allDespiteFailure, LaneError } from "../../util/errors";
import { hostId } from "../../util/process";
import type { Context } from "../context";
import { laneError } from "../errors";
import {
  attemptLabels,
  leftoverSnapshotName,
  nodeName,
  placementPolicyName,
  regionOf,
  secretId,
  stackName,
  type LaneId,
} from "../names";
import { readLease } from "../record/lease";
import { RECORD } from "../record/objects";
import {
  launcherSchema,
  nodeCountOf,
  queuedSchema,
  specSchema,
  type Lease,
  type QueuedLaunch,
  type Spec,
} from "../record/schemas";
import type { LaunchRequest } from "../request/request";
import { readSecrets } from "../request/secrets";
import { observeLane, type LaneView } from "../state/observe";
import { classify, wasNeverLaunched } from "../state/verdict";
import { cancelledError, isCancelled, marksSchema, refuseIfCancelled, type Marks } from "./cancellation";
import { savingSeconds } from "./decision";
import { release, type ReleaseOptions } from "./release";
import { rememberRequest } from "./request-id";
import { snapshotDisk } from "./snapshot";

export const claimSchema = z.object({
  spec: specSchema,
  /** The lease as the decision saw it. If it has changed since, the decision is void. */
  leaseGeneration: z.string(),
  previousAttemptId: z.string().nullable(),
  /** The attempts that the decision chose to end. */
  predecessors: z.array(z.string()),
  /** Those of them that may still be live, because of --replace. */
  cancels: z.array(z.string()),
  launcher: launcherSchema,
  launchSeconds: z.number(),
  requestId: z.string().optional(),
  marks: marksSchema.optional(),
  queued: queuedSchema.optional(),
});
export type Claim = z.infer<typeof claimSchema>;

/** How long other launchers wait for this one. By then its insert shows as an operation, which they can follow instead. */
export const LAUNCH_SECONDS = 120;
const SNAPSHOT_SECONDS = 600;
const SECRET_MARGIN_SECONDS = 86_400;

const contended = (lane: LaneId): LaneError =>
  laneError("lane_contended", `Another launch took ${stackName(lane)} at the same moment. Run the command again.`);

export async function storeSecrets(context: Context, lane: LaneId, spec: Spec): Promise<void> {
  const { attemptId, secrets, seconds } = spec.guest;
  const lifetime = spec.holdSeconds + seconds.maxRun + spec.keepDiskSeconds + SECRET_MARGIN_SECONDS;
  const values = Object.entries(readSecrets(Object.keys(secrets), context));
  await Promise.all(
    values.map(([name, value]) =>
      context.cloud.secrets.put(
        secretId(attemptId, name),
        value,
        attemptLabels(lane, attemptId),
        lifetime,
        regionOf(spec.zone),
      ),
    ),
  );
}

/** Compute Engine would boot from a disk that has the VM's name, instead of making a new one. */
async function clearLeftoverDisk(
  context: Context,
  lane: LaneId,
  spec: Spec,
  node: number,
  { discardEvidence }: ReleaseOptions,
): Promise<void> {
  const disk = await context.cloud.compute.findDisk({ zone: spec.zone, name: nodeName(spec.instanceName, lane, node) });
  if (!disk) return;
  if (disk.users.length > 0)
    throw laneError("name_taken", `A disk named ${disk.name} is in use in ${disk.zone}. Use --lane-suffix.`);
  const snapshot = {
    disk,
    name: leftoverSnapshotName(disk.id),
    lane,
    attemptId: spec.guest.attemptId,
    keepSeconds: spec.keepDiskSeconds,
  };
  if (!discardEvidence) await snapshotDisk(context, snapshot);
  await context.cloud.compute.deleteDisk(disk);
}

/** The lease makes it, and not Google's provider, because it can be deleted only after the VMs, which the lease deletes. */
async function addPlacement({ cloud }: Context, { hasPlacement, zone, guest }: Spec): Promise<void> {
  if (hasPlacement) await cloud.compute.createPlacementPolicy(regionOf(zone), placementPolicyName(guest.attemptId));
}

async function takeLease(
  { cloud, site }: Context,
  lane: LaneId,
  spec: Spec,
  generation: string,
  rest: Pick<Lease, "launcher" | "previousAttemptId" | "queued">,
): Promise<void> {
  const { attemptId } = spec.guest;
  const lease = {
    attemptId,
    project: site.project,
    instanceName: spec.instanceName,
    held: true,
    ...rest,
  };
  if (await RECORD.lease.write(cloud.bucket, lane, lease, generation)) return;
  // If the write landed and its reply was lost, the retry fails the precondition, though the lease is ours.
  if ((await readLease(cloud.bucket, lane)).lease?.attemptId !== attemptId) throw contended(lane);
}

export async function claim(context: Context, lane: LaneId, wanted: Claim, options: ReleaseOptions): Promise<void> {
  const { spec, predecessors, previousAttemptId, marks = {}, queued = null } = wanted;
  const { attemptId } = spec.guest;
  const launcher = { ...wanted.launcher, since: epochSeconds(), until: epochSeconds() + wanted.launchSeconds };
  await takeLease(context, lane, spec, wanted.leaseGeneration, { launcher, previousAttemptId, queued });
  try {
    // An abandoned launch's VM may have appeared since the decision. From here on, one that boots finds the lease taken.
    const [{ attempts: others }] = await Promise.all([
      observeLane(context, lane, { except: attemptId }),
      refuseIfCancelled(context, lane, marks),
    ]);
    await RECORD.spec.write(context.cloud.bucket, { lane, attemptId }, spec, NO_GENERATION);
    if (wanted.requestId) await rememberRequest(context, lane, wanted.requestId, attemptId);
    if (others.some((seen) => classify(seen).stage !== "ended" && !wanted.cancels.includes(seen.attemptId)))
      throw contended(lane);
    for (const id of new Set([...predecessors, ...others.map((seen) => seen.attemptId)]))
      await release(context, lane, id, options);
    await allDespiteFailure([
      ...Array.from({ length: nodeCountOf(spec) }, (_, node) => clearLeftoverDisk(context, lane, spec, node, options)),
      storeSecrets(context, lane, spec),
      addPlacement(context, spec),
    ]);
    // Ending a predecessor, or a snapshot, can take far longer than a cancel waits for a launcher.
    await refuseIfCancelled(context, lane, marks);
  } catch (error) {
    await release(context, lane, attemptId, options).catch((undoing: Error) =>
      context.warn(`The claim could not be undone: ${undoing.message}`, "claim_not_undone"),
    );
    throw error;
  }
}

/** Takes the lease for an attempt that already runs, on a reconnect from a stack that does not know it. */
export async function adopt(context: Context, lane: LaneId, spec: Spec, leaseGeneration?: string): Promise<void> {
  const { lease, generation } = await readLease(context.cloud.bucket, lane);
  if (lease?.attemptId === spec.guest.attemptId && lease.held) return;
  // Since the decision, a cancel may have ended the attempt, and a later launch may have taken the lane.
  await takeLease(context, lane, spec, leaseGeneration ?? generation, {
    launcher: null,
    previousAttemptId: null,
    queued: null,
  });
}

/** `marks` are those of the launch that made the attempt. */
export async function acknowledge(
  context: Context,
  lane: LaneId,
  attemptId: string,
  instanceId: string | null,
  marks: Marks = {},
): Promise<void> {
  const { cloud } = context;
  const [{ lease }, wasCancelled] = await Promise.all([readLease(cloud.bucket, lane), isCancelled(context, marks)]);
  if (wasCancelled) {
    // The cancel may have stopped waiting for this launcher, and under plain Pulumi nobody else would delete the VM.
    await release(context, lane, attemptId, { force: false, discardEvidence: false });
    throw cancelledError(lane);
  }
  // The guest makes the same check, and then runs nothing. A launch must not report it as started.
  if (lease?.attemptId !== attemptId || !lease.held) throw contended(lane);
  await RECORD.ack.write(cloud.bucket, { lane, attemptId }, { at: epochSeconds(), instanceId }, NO_GENERATION);
}

/** What the claim hook needs of a request, and of the lane as the decision saw it. */
export function claimFor({ options, marks }: LaunchRequest, view: LaneView, spec: Spec, queued?: QueuedLaunch): Claim {
  const { replace, requestId } = options;
  const ending = view.attempts.filter((seen) => seen.instance !== undefined || !seen.teardown);
  const draining = ending.filter(({ instance }) => instance).map((seen) => savingSeconds(seen) + SNAPSHOT_SECONDS);
  const hadVm = view.current && !wasNeverLaunched(classify(view.current));
  return {
    spec,
    leaseGeneration: view.leaseGeneration,
    previousAttemptId: (hadVm ? view.current?.attemptId : view.lease?.previousAttemptId) ?? null,
    predecessors: ending.map(({ attemptId }) => attemptId),
    cancels: replace ? ending.filter(({ instance }) => instance).map(({ attemptId }) => attemptId) : [],
    launcher: { host: hostId(), pid: process.pid },
    requestId,
    marks,
    queued,
    launchSeconds: LAUNCH_SECONDS + Math.max(0, ...draining),
  };
}
