import { z } from "zod";
import { pinnedInputSchema } from "./inputs";

export { METADATA_KEYS, type StopRequest } from "./constants";

export const codeSchema = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("empty") }),
  z.object({ kind: z.literal("git"), repo: z.string(), branch: z.string(), commit: z.string() }),
  z.object({
    kind: z.literal("archive"),
    /** Of the files' names, modes and contents, so that it is the same on every machine. */
    digest: z.string(),
    /** The archive's name in the bucket. */
    object: z.string(),
    /** The name in the bucket of the data for its .git, by a digest of its own: other commits can have the same files. */
    gitObject: z.string().optional(),
    branch: z.string().nullable(),
    commit: z.string().nullable(),
    localChanges: z.boolean(),
    /** The first few of those changes, as `git status --short` lists them, and how many there are. */
    changedFiles: z.array(z.string()).optional(),
    changedFileCount: z.number().optional(),
  }),
]);
export type Code = z.infer<typeof codeSchema>;

/** All that the guest is told. `guest/contract/input.py` mirrors it. It never holds a secret's value. Defaults are for format 1. */
export const guestInputSchema = z.object({
  toolVersion: z.string(),
  issue: z.number(),
  lane: z.string(),
  attemptId: z.string(),
  project: z.string(),
  bucket: z.string(),
  code: codeSchema,
  command: z.string(),
  setupCommand: z.string().nullable(),
  /** A path within the code. */
  requirements: z.string().nullable().default(null),
  /** How many GPUs the machine must have working. */
  gpus: z.number().default(0),
  /** The names of the attempt's VMs, by node. It is empty if there is only one. */
  nodeNames: z.array(z.string()).default([]),
  /** Which of them this guest is. The spec has 0. */
  nodeRank: z.number().default(0),
  doneWhen: z.enum(["all", "leader"]).default("all"),
  env: z.record(z.string(), z.string()),
  /** From a variable's name to the id of its secret in Secret Manager. */
  secrets: z.record(z.string(), z.string()),
  outputs: z.array(z.string()),
  excludes: z.array(z.string()),
  checkpointDir: z.string().nullable(),
  hubRepo: z.string().nullable(),
  proxy: z.string().nullable(),
  container: z.string().nullable(),
  /** From a folder's name to the `lane/attempt` whose outputs fill it. */
  inputs: z.record(z.string(), z.string()),
  /** Every input, those too, by its folder's name. */
  pinnedInputs: z.record(z.string(), pinnedInputSchema).default({}),
  /** This lane's attempts. The outputs of the first that saved any are restored. */
  resumeFrom: z.array(z.string()),
  /** Whether an attempt with unsaved files may be an input, or be resumed from. */
  allowPartial: z.boolean().default(false),
  /** A URL, or the name of the secret that holds one. */
  notify: z.string().nullable(),
  /** The Cloud Run job that the guest starts when it ends, as `projects/P/locations/R/jobs/J`. */
  runnerJob: z.string().nullable().default(null),
  /** Set on the small VM that finishes another VM's save. */
  rescue: z.boolean(),
  seconds: z.object({
    maxRun: z.number(),
    saveAfterFailure: z.number(),
    saveAfterSuccess: z.number(),
    setup: z.number(),
    linger: z.number(),
    heartbeat: z.number(),
    checkpointInterval: z.number(),
    /** Zero turns the limit off. */
    idleGpu: z.number(),
  }),
  /** Whether GPUs that were never used count as idle, whatever the log does. */
  idleGpuStrict: z.boolean(),
});
export type GuestInput = z.infer<typeof guestInputSchema>;
