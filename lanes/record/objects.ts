// Each object in the bucket: its path, its schema, and the format in which it is written today.
//
// A field that is added to a schema must have a default or be optional, since old lanes must stay readable and
// destroyable. If its object's format has been released, it gets the next one, and the schema still accepts the old.
import type { z } from "zod";
import { parseBody } from "../../cloud/http";
import { DamagedError, type Bucket } from "../../cloud/storage";
import { GUEST_FORMATS, OBJECT_NAMES } from "../../startup/contract/constants";
import {
  checkpointSchema,
  curvesSchema,
  manifestSchema,
  resultSchema,
  sentinelListSchema,
  statusSchema,
} from "../../startup/contract/reports";
import { ATTEMPT_ID, shortDigest, stackName, tryParseStackName, type LaneId } from "../names";
import {
  ackSchema,
  cancellationSchema,
  decisionSchema,
  detachedSchema,
  leaseSchema,
  markSchema,
  requestEntrySchema,
  runnerSchema,
  specSchema,
  teardownSchema,
} from "./schemas";

export interface AttemptKey {
  lane: LaneId;
  attemptId: string;
  /** One of its several nodes. */
  node?: number;
}

export class JsonObject<Key, Value extends { format: number }> {
  constructor(
    readonly path: (key: Key) => string,
    readonly schema: z.ZodType<Value>,
    readonly format: Value["format"],
  ) {}

  async readWithGeneration(bucket: Bucket, key: Key): Promise<{ value: Value; generation: string } | undefined> {
    const name = this.path(key);
    const object = await bucket.read(name);
    if (!object) return undefined;
    try {
      return {
        value: parseBody(object.body, this.schema, `gs://${bucket.name}/${name}`),
        generation: object.generation,
      };
    } catch (error) {
      throw new DamagedError((error as Error).message, { name, ...object });
    }
  }

  async read(bucket: Bucket, key: Key): Promise<Value | undefined> {
    return (await this.readWithGeneration(bucket, key))?.value;
  }

  /** False when `ifGenerationMatch` is given and no longer holds. */
  write(bucket: Bucket, key: Key, value: Omit<Value, "format">, ifGenerationMatch?: string): Promise<boolean> {
    return bucket.writeJson(this.path(key), { format: this.format, ...value }, ifGenerationMatch);
  }

  /** Copies what is there to a name beside it, since it may be a newer version's, and then writes over it. */
  async replaceDamaged(
    bucket: Bucket,
    key: Key,
    value: Omit<Value, "format">,
    { object }: DamagedError,
  ): Promise<void> {
    await bucket.write(`${object.name}.damaged-${object.generation}`, object.body);
    await this.write(bucket, key, value, object.generation);
  }

  delete(bucket: Bucket, key: Key, ifGenerationMatch?: string): Promise<void> {
    return bucket.delete(this.path(key), ifGenerationMatch);
  }
}

const laneFolder = (lane: LaneId): string => `${stackName(lane)}/`;

/** Node 0 writes at the top of the record, as the only node of an attempt does. */
export const nodeFolder = (node = 0): string => (node > 0 ? `${OBJECT_NAMES.nodes}${node}/` : "");

/** An attempt's or a node's record, or one object in it. `OBJECT_NAMES` has those that are not JSON, such as the log. */
export const recordPath = ({ lane, attemptId, node }: AttemptKey, name = ""): string =>
  `${laneFolder(lane)}${attemptId}/${nodeFolder(node)}${name}`;
export const recordUrl = (bucket: string, attempt: AttemptKey): string => `gs://${bucket}/${recordPath(attempt)}`;

/** Sent code is named by its digest, and so shared between lanes. */
export const codeArchivePath = (digest: string): string => `code/${digest}.tar.gz`;
export const gitDataPath = (digest: string): string => `code/${digest}.git.json.gz`;

/** So are the listings of inputs, and the files of local ones. */
export const inputListingPath = (digest: string): string => `inputs/${digest}.jsonl.gz`;
export const inputFilePath = (sha256: string): string => `inputs/files/${sha256}`;
export const inputPackPath = (digest: string): string => `inputs/packs/${digest}`;

const inRecord =
  (keyOf: (given: AttemptKey) => AttemptKey) =>
  <Value extends { format: number }>(
    name: string,
    schema: z.ZodType<Value>,
    format: number,
  ): JsonObject<AttemptKey, Value> =>
    new JsonObject((given) => recordPath(keyOf(given), name), schema, format);
const ofAttempt = inRecord(({ lane, attemptId }) => ({ lane, attemptId }));
const ofNode = inRecord((node) => node);

const leasePath = (lane: LaneId): string => laneFolder(lane) + OBJECT_NAMES.lease;
export const requestsFolder = (lane: LaneId): string => `${laneFolder(lane)}requests/`;
const requestPath = ({ lane, requestId }: { lane: LaneId; requestId: string }): string =>
  `${requestsFolder(lane)}${shortDigest(requestId)}.json`;
const cancellationPath = (lane: LaneId): string => `${laneFolder(lane)}cancelled.json`;

export interface PlanId {
  issue: number;
  name: string;
}
export const planFolder = ({ issue, name }: PlanId): string => `plans/issue-${issue}/${name}/`;

/** These are apart from the lanes' folders, so that one listing finds them all. */
export const DETACHED_FOLDER = "detached/";

export const RECORD = {
  // Written by the commands.
  lease: new JsonObject(leasePath, leaseSchema, 2),
  request: new JsonObject(requestPath, requestEntrySchema, 1),
  spec: ofAttempt(OBJECT_NAMES.spec, specSchema, 2),
  ack: ofAttempt(OBJECT_NAMES.ack, ackSchema, 1),
  teardown: ofAttempt("teardown.json", teardownSchema, 1),
  /** The same object, for an attempt of several nodes. */
  nodesTeardown: ofAttempt("teardown.json", teardownSchema, 2),
  decision: ofAttempt("decision.json", decisionSchema, 1),
  cancellation: new JsonObject(cancellationPath, cancellationSchema, 1),
  planCancellation: new JsonObject((plan: PlanId) => `${planFolder(plan)}cancelled.json`, markSchema, 1),
  detached: new JsonObject((lane: LaneId) => `${DETACHED_FOLDER}${stackName(lane)}.json`, detachedSchema, 1),
  runner: new JsonObject<void, z.infer<typeof runnerSchema>>(() => "runner.json", runnerSchema, 1),
  sweep: new JsonObject<void, z.infer<typeof markSchema>>(() => "sweep.json", markSchema, 1),

  // Written by the guest.
  status: ofNode(OBJECT_NAMES.status, statusSchema, GUEST_FORMATS.status),
  sentinelList: ofNode(OBJECT_NAMES.sentinelList, sentinelListSchema, GUEST_FORMATS.sentinelList),
  curves: ofNode(OBJECT_NAMES.curves, curvesSchema, GUEST_FORMATS.curves),
  checkpoint: ofNode(OBJECT_NAMES.checkpoint, checkpointSchema, GUEST_FORMATS.checkpoint),
  manifest: ofNode(OBJECT_NAMES.manifest, manifestSchema, GUEST_FORMATS.manifest),
  result: ofNode(OBJECT_NAMES.result, resultSchema, GUEST_FORMATS.result),
};

/** Newest first. */
export async function listAttempts(bucket: Bucket, lane: LaneId): Promise<string[]> {
  const folders = await bucket.listFolders(laneFolder(lane));
  return folders
    .map((folder) => String(folder.split("/")[1]))
    .filter((id) => ATTEMPT_ID.test(id))
    .sort()
    .reverse();
}

/** The lanes that have an object in `DETACHED_FOLDER`. */
export async function listDetached(bucket: Bucket): Promise<LaneId[]> {
  const objects = await bucket.list(DETACHED_FOLDER);
  return objects.flatMap(({ name }) => tryParseStackName(name.slice(DETACHED_FOLDER.length, -".json".length)) ?? []);
}
