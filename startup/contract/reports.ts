// What the guest publishes. The workload can write to the same places, so all of it is parsed before use.
import { z } from "zod";
import { TERMINAL_PHASES } from "./constants";

export { ATTRIBUTE_NAMESPACE, TERMINAL_PHASES, type TerminalPhase } from "./constants";

const TOO_NEW = "written by a newer version of Lanes; upgrade this one";
export const formatVersion = z.literal(1, TOO_NEW);
/** For the files that changed in format 2. Their new fields have defaults, so one schema reads both. */
export const formatOneOrTwo = z.literal([1, 2], TOO_NEW);

const warningSchema = z.object({ code: z.string(), note: z.string() });

const sentinelSchema = z.object({
  name: z.string(),
  sentinel_fp: z.string(),
  kind: z.string(),
  version: z.unknown(),
  gate: z.string().nullable(),
  blocks_pipeline: z.boolean(),
  note: z.unknown(),
  /** A long note is cut here. The stored file has all of it. */
  note_truncated: z.boolean(),
  task_id: z.unknown(),
  by: z.unknown(),
  ts: z.unknown(),
  stored: z.boolean(),
});
/** The client adds `node` to a sentinel that another node than the first has written. */
export type Sentinel = z.infer<typeof sentinelSchema> & { node?: number };

const inputStatusSchema = z.object({
  name: z.string(),
  /** It is `stopped` if the attempt ended for another reason first. */
  state: z.enum(["downloading", "done", "failed", "stopped"]),
  bytes: z.number(),
  bytesDone: z.number(),
  files: z.number(),
  filesDone: z.number(),
  /** Files that have only a CRC32C, which the VM could not compute quickly. Their generation and size were checked. */
  sizeOnlyFiles: z.number(),
});

/** The sentinel that was written last has the highest `sequence`. */
const reportedSentinelSchema = sentinelSchema.extend({ sequence: z.number().default(0) });
export type ReportedSentinel = z.infer<typeof reportedSentinelSchema>;

/** `sentinels.json`: the sentinels that a status leaves out, and others. It is written only when there are many. */
export const sentinelListSchema = z.object({ format: formatVersion, sentinels: z.array(reportedSentinelSchema) });

/** What one of several nodes has written to the checkpoint folder. A resume tells from these which saves are whole. */
const checkpointWritesSchema = z.object({
  /** By series, such as `step-#`: when it wrote its last file, and the steps in its snapshot. */
  series: z.record(
    z.string(),
    z.object({
      /** A node that has written nothing to the series by then has no part in it. */
      othersDueAt: z.number().nullable(),
      lastAt: z.number(),
      stored: z.array(z.number()),
    }),
  ),
  /** Until then its workload is known to have written to no other series. Null once that has ended in good order. */
  watchedUntil: z.number().nullable(),
});

/** The latest value of each key. A number that is not finite is the text `NaN`, `Infinity` or `-Infinity`. */
const metricsSchema = z.record(z.string(), z.union([z.number(), z.string(), z.boolean(), z.null()]));
export type Metrics = z.infer<typeof metricsSchema>;

/** `curves.json`: a few hundred points for each plot, however long the run is. */
export const curvesSchema = z.object({
  format: formatVersion,
  /** By key, pairs of a step and a value, in order. The value is null where it was not finite. */
  metrics: z.record(z.string(), z.array(z.array(z.number().nullable()))),
  /** Each row has a time, and then the percent of each GPU. */
  gpuUtil: z.array(z.array(z.number())),
});
export type Curves = z.infer<typeof curvesSchema>;

/** `status.json`, rewritten at each heartbeat. Times are in epoch seconds. */
export const statusSchema = z.object({
  format: formatOneOrTwo,
  phase: z.string(),
  heartbeatAt: z.number(),
  bootedAt: z.number(),
  workloadStartedAt: z.number().nullable(),
  /** When saving began. */
  endedAt: z.number().nullable(),
  resumedFrom: z.string().nullable(),
  workloadAlive: z.boolean(),
  /** The latest `[phase=name]` line. */
  progress: z.string().nullable(),
  logModifiedAt: z.number().nullable(),
  logTail: z.string(),
  /** Where the last chunk that has been pushed begins in the log. Later ones may have arrived since. */
  lastLogChunk: z.number().default(0),
  /** Percent, for each GPU. */
  gpuUtil: z.array(z.number()).nullable(),
  gpuIdleSeconds: z.number().nullable(),
  checkpointAt: z.number().nullable(),
  /** A file that is always open or changing, so that a save is not taken for finished. */
  checkpointHeldBy: z.string().nullable(),
  checkpointWrites: checkpointWritesSchema.nullable().default(null),
  /** By name. It always has the newest, those that block, and those that are not stored. */
  sentinels: z.array(reportedSentinelSchema),
  /** How many more there are in `sentinels.json`. */
  sentinelsLeftOut: z.number().default(0),
  sentinelErrors: z.array(z.object({ name: z.string(), problem: z.string() })),
  warnings: z.array(warningSchema).default([]),
  inputs: z.array(inputStatusSchema).default([]),
  metrics: metricsSchema.default({}),
});
export type Status = z.infer<typeof statusSchema>;

const missingSchema = z.object({
  /** A folder that stands for many files ends with a slash. */
  path: z.string(),
  reason: z.string(),
  /** How many files such a folder stands for. Files that another entry names are not among them. */
  count: z.number().optional(),
  /** The folder could not be listed to its end, so there may be more files than `count`. */
  uncounted: z.boolean().optional(),
});
export type Missing = z.infer<typeof missingSchema>;

const endingSchema = z.object({
  phase: z.enum(TERMINAL_PHASES),
  reason: z.string(),
  note: z.string(),
  exitCode: z.number().nullable(),
  gate: z.string().nullable(),
  workloadStarted: z.boolean(),
  endedAt: z.number(),
  /** `ok` only when every file is confirmed stored. */
  persist: z.string(),
  /** The number of files, or null if a folder could not be counted. */
  missingCount: z.number().nullable(),
  /** The first few. The manifest has them all. */
  missing: z.array(missingSchema),
  /** `--output` patterns that matched nothing. */
  unmatchedOutputs: z.array(z.string()),
  /** How the copy to the Hub went, when one was asked for. */
  hub: z.string().nullable(),
  /** The node that this one found silent, or not ready in time. */
  blamedNode: z.number().nullable().default(null),
  /** Whether the workload's only errors were about a lost connection to another node. */
  lostPeer: z.boolean().default(false),
});
export type Ending = z.infer<typeof endingSchema>;

/** `result.json`, written once saving has ended. */
export const resultSchema = z.object({ format: formatOneOrTwo, ending: endingSchema, status: statusSchema });

/** The guest attribute `eps/detail`: the second channel, for when the bucket takes no writes. */
export const detailSchema = z.object({ heartbeatAt: z.number(), ending: endingSchema.optional() });

/** Format 1 has no modes and no times. */
const treeEntrySchema = z.object({
  /** Where `fetch` puts it. */
  path: z.string(),
  /** The exact bytes of `path`, in base64, when they are not UTF-8. */
  rawPath: z.string().optional(),
  mode: z.number().optional(),
  /** In nanoseconds since the epoch, which a JSON number cannot hold. */
  modifiedNs: z
    .string()
    .regex(/^-?\d{1,20}$/)
    .optional(),
});
export type TreeEntry = z.infer<typeof treeEntrySchema>;

const storedFileSchema = treeEntrySchema.extend({
  size: z.number(),
  sha256: z.string(),
  /** The object that holds it, relative to the record. */
  object: z.string(),
  /** The record that has the object, when that is an earlier attempt's: the file was restored, and has not changed. */
  record: z.string().optional(),
  /** The object's checksum as the service has it. One that was composed from parts has only a CRC32C. */
  objectMd5: z.string().optional(),
  objectCrc32c: z.string().optional(),
  /** Its place in the object, when that is a pack of small files. */
  offset: z.number().optional(),
  executable: z.boolean().optional(),
  /** Files with the same value, and the same content, are hard links to each other. */
  inode: z.string().optional(),
  /** Set if it holds a secret's value. A binary file is stored intact. */
  secret: z.enum(["masked", "intact"]).optional(),
  note: z.string().optional(),
});
export type StoredFile = z.infer<typeof storedFileSchema>;

const treeSchema = z.object({
  files: z.array(storedFileSchema),
  links: z.array(treeEntrySchema.extend({ target: z.string(), rawTarget: z.string().optional() })).default([]),
  /** `viaLink` marks what was a link on the VM, to a folder outside the root into which the workload wrote. */
  folders: z.array(treeEntrySchema.extend({ viaLink: z.boolean().optional() })).default([]),
});
export type Tree = z.infer<typeof treeSchema>;

export const manifestSchema = treeSchema.extend({
  format: formatOneOrTwo,
  /** The name in the record of the --checkpoint folder, which a resume takes from the snapshot instead. */
  checkpointFolder: z.string().optional(),
  /** Evidence that is only on the disk. */
  missing: z.array(missingSchema),
  /** What was left out by rule. */
  skipped: z.array(missingSchema),
});
export type Manifest = z.infer<typeof manifestSchema>;

/** `checkpoint.json`: the newest complete snapshot of the checkpoint folder. */
export const checkpointSchema = treeSchema.extend({
  format: formatOneOrTwo,
  takenAt: z.number(),
  folder: z.string(),
});

/** `hub_manifest.json`, in an attempt's folder on the Hub. */
export const hubManifestSchema = z.object({
  format: formatVersion,
  files: z.array(z.object({ path: z.string(), hubPath: z.string(), size: z.number(), sha256: z.string() })),
  missing: z.array(missingSchema),
});
