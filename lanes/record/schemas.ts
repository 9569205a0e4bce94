// The files that Lanes itself keeps in the bucket. The guest's are in startup/contract/reports.ts.
import { z } from "zod";
import { guestInputSchema } from "../../startup/contract/input";
import { formatOneOrTwo, formatVersion } from "../../startup/contract/reports";
import { ATTEMPT_ID } from "../names";
import { PROVISIONING_MODELS } from "../settings/options";

const attemptId = z.string().regex(ATTEMPT_ID);
const resourceName = z.string().regex(/^[a-z][-a-z0-9]*$/);

/** `spec.json`: what was asked for and where it runs. A reconnect never changes it. Times are in epoch seconds. */
export const specSchema = z.object({
  format: formatOneOrTwo,
  createdAt: z.number(),
  instanceName: resourceName,
  owner: z.string(),
  workloadDigest: z.string(),
  intent: z.string(),
  zone: resourceName,
  machineType: z.string(),
  provisioningModel: z.enum(PROVISIONING_MODELS),
  /** The warning that a Spot VM gets before its 30 s of shutdown begin. */
  preemptionNoticeSeconds: z.number().default(0),
  /** Of each node. */
  gpuCount: z.number(),
  bootDiskGb: z.number(),
  /** The price of all its machines on demand, and of their disks. */
  hourlyUsd: z.number().nullable(),
  /** The same at the price of its provisioning model. Format 1 does not have it. */
  estimatedHourlyUsd: z.number().nullable().default(null),
  reservation: z.string().nullable().default(null),
  /** Whether the attempt has a placement policy of its own. */
  hasPlacement: z.boolean().default(false),
  keepDiskSeconds: z.number(),
  /** How long its VM may wait in Compute Engine's queue. */
  queueSeconds: z.number(),
  /** How long Compute Engine was asked to hold the request until it has capacity. Zero for an ordinary insert. */
  holdSeconds: z.number().default(0),
  /** How many attempts just before it died in boot on the same kind of machine. */
  earlierBootDeaths: z.number(),
  /** Flags that the handle file repeats. */
  asked: z.object({
    gpus: z.number().nullable(),
    timeBudgetHours: z.number().nullable(),
    minRamGb: z.number().nullable(),
    hydra: z.array(z.string()),
  }),
  /** The options that differ from their defaults, in the form of lanes.yaml, for a rerun. Format 1 does not have them. */
  settings: z.record(z.string(), z.unknown()).nullable().default(null),
  requestId: z.string().nullable().default(null),
  guest: guestInputSchema,
});
export type Spec = z.infer<typeof specSchema>;

export const nodeCountOf = (spec: Pick<Spec, "guest"> | undefined): number => spec?.guest.nodeNames.length || 1;

/** `ack.json`: a launcher has seen this attempt's VM, or all of its VMs. The id is that of node 0. */
export const ackSchema = z.object({ format: formatVersion, at: z.number(), instanceId: z.string().nullable() });

const vmEndSchema = z.object({
  /** Null when the VM had already gone. */
  machineOffAt: z.number().nullable(),
  /** What was known of the ending, for attempts whose guest could not write a result. */
  verdict: z.object({
    status: z.enum(["gate", "done", "dead"]),
    currentPhase: z.string(),
    reason: z.string(),
    note: z.string(),
  }),
  /** The guest attributes, which go with the VM. */
  attributes: z.record(z.string(), z.string()),
});

/** `teardown.json`: Lanes has removed this attempt's VMs. Only an attempt of several nodes has format 2. */
export const teardownSchema = vmEndSchema.extend({
  format: formatOneOrTwo,
  at: z.number(),
  /** Whether the janitor did it. If so, a launch that was killed before it returned may still reconnect to the attempt. */
  swept: z.boolean(),
  nodes: z.array(vmEndSchema).optional(),
  /** Whether its launch got only some of its nodes. */
  incomplete: z.boolean().optional(),
});
export type Teardown = z.infer<typeof teardownSchema>;

export const launcherSchema = z.object({ host: z.string(), pid: z.number() });

/** A launch that will try another rung, or the ladder again, if it gets no VM. Each try renews `until`. */
export const queuedSchema = launcherSchema.extend({
  since: z.number(),
  until: z.number(),
  owner: z.string(),
  /** Of the ladder's first rung. */
  machineType: z.string(),
  /** How many rungs have had no capacity so far. */
  failures: z.number(),
});
export type QueuedLaunch = z.infer<typeof queuedSchema>;

/** `lease.json`, one for each lane: its latest attempt. It is only ever written conditionally. */
export const leaseSchema = z.object({
  format: formatOneOrTwo,
  attemptId: attemptId.nullable(),
  /** Becomes the latest again if this attempt never gets a VM. */
  previousAttemptId: attemptId.nullable(),
  project: z.string(),
  instanceName: resourceName,
  held: z.boolean(),
  /** The process that is creating the VM. Another host cannot see whether it lives, and so waits for it until `until`. */
  launcher: launcherSchema.extend({ since: z.number(), until: z.number() }).nullable(),
  queued: queuedSchema.nullable().default(null),
});
export type Lease = z.infer<typeof leaseSchema>;

/** `decision.json`, in the record of the attempt that raised the gate. It is written once. */
export const decisionSchema = z.object({
  format: formatVersion,
  decision: z.enum(["approved", "rejected"]),
  gate: z.string(),
  note: z.string(),
  by: z.string(),
  at: z.number(),
});

export type GateDecision = z.infer<typeof decisionSchema>;

/** The attempt that a request id led to. */
export const requestEntrySchema = z.object({ format: formatVersion, attemptId });

/** That something happened, and when: a sweep, or the cancellation of a plan. */
export const markSchema = z.object({ format: formatVersion, at: z.number() });

/** `cancelled.json`, one for each lane: its last cancel, and the attempt that was the latest then. */
export const cancellationSchema = markSchema.extend({ by: z.string(), attemptId: attemptId.nullable() });

/** `detached/<lane>.json`: the runner has yet to launch this lane, or may launch it again. */
export const detachedSchema = z.object({
  format: formatVersion,
  /** Null for a single launch. */
  plan: z.string().nullable(),
  /** Of the submission. */
  revision: z.string(),
  owner: z.string(),
  since: z.number(),
  /** Of the ladder's first rung. */
  machineType: z.string(),
  retries: z.number(),
  needs: z.array(z.string()),
  /** The lane's latest attempts when this was written. Their verdicts are about earlier launches. */
  after: z.array(attemptId),
  /** Why no further attempt will come, if no attempt's verdict says so. */
  ended: z.object({ reason: z.string(), note: z.string(), at: z.number(), tornDown: z.boolean() }).nullable(),
});
export type Detached = z.infer<typeof detachedSchema>;

/** `runner.json`: the runner that serves this bucket. It stays after the runner is removed. */
export const runnerSchema = z.object({
  format: formatVersion,
  /** The Cloud Run job, as `projects/P/locations/R/jobs/J`. */
  job: z.string(),
  /** The `gs://` folder with its bundle and its work. */
  home: z.string(),
  stateBackend: z.string(),
  /** The account that it may give its VMs, or null for any. */
  vmAccount: z.string().nullable(),
  namePrefix: z.string(),
  /** False if an administrator gives its account the roles. */
  grants: z.boolean(),
  schedule: z.string(),
  version: z.string(),
  /** Tells builds of one version apart. */
  build: z.string(),
  /** The SHA-256 of each archive of its bundle. */
  bundle: z.record(z.string(), z.string()),
  removed: z.boolean(),
});
export type Installation = Omit<z.infer<typeof runnerSchema>, "format">;
