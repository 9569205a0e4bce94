// Sentinels as the dispatcher gives them. The guest's report has only the start of a note, so the stored files are read.
import { createHash } from "node:crypto";
import pLimit from "p-limit";
import { z } from "zod";
import { CloudError } from "../../cloud/http";
import type { Context } from "../../lanes/context";
import { RECORD, recordPath, type AttemptKey } from "../../lanes/record/objects";
import { OBJECT_NAMES } from "../../startup/contract/constants";
import type { Manifest, Sentinel } from "../../startup/contract/reports";
import { encodingOf } from "../../util/files/text";

const NOTE_LIMIT = 50_000;
const FINGERPRINT_DIGITS = 16;
const PARALLEL_READS = 16;
const ENVELOPE = ["sentinel_schema_version", "kind", "version"];

export interface Reported {
  sentinels: Sentinel[];
  errors: { name: string; problem: string }[];
}

const sha256 = (path: string, body: Buffer | string): string =>
  createHash("sha256").update(`${path}\n`).update(body).digest("hex");

const textOf = (body: Buffer): string => new TextDecoder(encodingOf(body)).decode(body);

/** As the guest does, it takes Python's NaN and Infinity, whole numbers of any size, and line ends within strings. */
function fieldsOf(body: Buffer): Record<string, unknown> | undefined {
  const strict = textOf(body)
    .replaceAll("\r\n", "\n")
    .replace(/"[^"\\]*(?:\\.[^"\\]*)*"|NaN|-?Infinity|-?\d[-+.\deE]*/gs, (token) => {
      if (token.startsWith('"'))
        return token.replace(/[^ -\uFFFF]/g, (control) => JSON.stringify(control).slice(1, -1));
      const isExact = /^-?\d+$/.test(token) ? Number.isSafeInteger(Number(token)) : Number.isFinite(Number(token));
      return isExact ? token : `"${token}"`;
    });
  try {
    return z.record(z.string(), z.unknown()).parse(JSON.parse(strict));
  } catch (error) {
    // The workload may be rewriting the file. What the guest reported of it then stands.
    if (error instanceof SyntaxError || error instanceof z.ZodError) return undefined;
    throw error;
  }
}

function noteOf(value: unknown): Pick<Sentinel, "note" | "note_truncated"> {
  if (value === null || value === undefined) return { note: null, note_truncated: false };
  // Python counts a character beyond U+FFFF once.
  const characters = [...(typeof value === "string" ? value : JSON.stringify(value))];
  return { note: characters.slice(0, NOTE_LIMIT).join(""), note_truncated: characters.length > NOTE_LIMIT };
}

/** The fingerprint covers the file's path on the VM. The guest's own fingerprint tells which folder that was in. */
function fingerprintOf(issue: number, name: string, body: Buffer, guests?: string): string {
  const fallback = `/workspace/eps-issue-${issue}/eval_results/issue_${issue}/logs/${name}`;
  const path = sha256(fallback, body) === guests ? fallback : `/workspace/logs/${name}`;
  return sha256(path, textOf(body).trim()).slice(0, FINGERPRINT_DIGITS);
}

export function fromStored(issue: number, sentinel: Sentinel, body: Buffer): Sentinel {
  const fields = sentinel.note_truncated ? fieldsOf(body) : undefined;
  const field = (name: string): unknown =>
    fields?.[name] ?? Object.entries(fields ?? {}).find(([key]) => key.trim().toLowerCase() === name)?.[1];
  const whole = field("note") ?? field("payload") ?? undefined;
  return {
    ...sentinel,
    ...(whole === undefined ? { note: noteOf(sentinel.note).note } : noteOf(whole)),
    sentinel_fp: fingerprintOf(issue, sentinel.name, body, sentinel.sentinel_fp),
  };
}

/** Nothing for a file with part of an envelope, which is a mistake and stays one. */
export function fromBareResults(issue: number, name: string, body: Buffer): Sentinel | undefined {
  const fields = fieldsOf(body);
  if (!fields || ENVELOPE.some((key) => key in fields)) return undefined;
  return {
    name,
    sentinel_fp: fingerprintOf(issue, name, body),
    kind: "epm:results",
    version: null,
    gate: null,
    blocks_pipeline: false,
    ...noteOf(fields),
    task_id: null,
    by: null,
    ts: null,
    stored: true,
  };
}

/** Gives nothing for a file that the record does not have, or that could not be read. */
function readerOf({ cloud: { bucket } }: Context, attempt: AttemptKey): (name: string) => Promise<Buffer | undefined> {
  const limit = pLimit(PARALLEL_READS);
  const objects = new Map<string, Promise<Buffer | undefined>>();
  const object = (name: string): Promise<Buffer | undefined> => {
    const reading = objects.get(name) ?? bucket.read(recordPath(attempt, name)).then((found) => found?.body);
    objects.set(name, reading);
    return reading;
  };
  let manifest: Promise<Manifest | undefined> | undefined;
  let hasFailed = false;
  const read = async (path: string): Promise<Buffer | undefined> => {
    const own = await object(path);
    if (own) return own;
    // Sentinels that were written by the hundred are in packs, which only the manifest describes.
    const entry = (await (manifest ??= RECORD.manifest.read(bucket, attempt)))?.files.find(
      (each) => each.path === path,
    );
    return entry && (await object(entry.object))?.subarray(entry.offset, (entry.offset ?? 0) + entry.size);
  };
  return (name) =>
    limit(async () => {
      try {
        return hasFailed ? undefined : await read(OBJECT_NAMES.sentinels + name);
      } catch (error) {
        if (!(error instanceof CloudError)) throw error;
        // Each further read would be retried as long, and the verdict must not wait for that.
        hasFailed = true;
        return undefined;
      }
    });
}

/**
 * Callers log each fingerprint once, so a sentinel is left out until its file can be read. Once the attempt `isOver`
 * there may be no later poll, so the guest's report of it is given instead.
 */
export async function dispatcherSentinels(
  context: Context,
  attempt: AttemptKey,
  reported: Reported,
  isOver: boolean,
): Promise<Reported> {
  const { issue } = attempt.lane;
  const readers = new Map<number, ReturnType<typeof readerOf>>();
  const read = (name: string, node = 0): Promise<Buffer | undefined> => {
    const reader = readers.get(node) ?? readerOf(context, { ...attempt, node });
    readers.set(node, reader);
    return reader(name);
  };
  const unread: string[] = [];
  const adapt = async (sentinel: Sentinel): Promise<Sentinel | undefined> => {
    const body = sentinel.stored ? await read(sentinel.name, sentinel.node) : undefined;
    if (body) return fromStored(issue, sentinel, body);
    if (sentinel.stored || isOver) unread.push(sentinel.name);
    const sentinel_fp = sentinel.sentinel_fp.slice(0, FINGERPRINT_DIGITS);
    return isOver ? { ...sentinel, note: noteOf(sentinel.note).note, sentinel_fp } : undefined;
  };
  const rescue = async ({ name, problem }: Reported["errors"][number]): Promise<Sentinel | undefined> => {
    if (!name.endsWith("-results.json") || !ENVELOPE.every((key) => problem.includes(key))) return undefined;
    const body = await read(name);
    return body && fromBareResults(issue, name, body);
  };
  const sentinels = (await Promise.all([...reported.sentinels.map(adapt), ...reported.errors.map(rescue)]))
    .filter((each) => each !== undefined)
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  if (unread.length > 0) {
    const result = isOver ? "Their notes may be cut, and their fingerprints may differ" : "A later poll will list them";
    const note = `Some sentinels could not be read from the record, such as ${unread.sort()[0]}. ${result}.`;
    context.warn(note, "sentinel_unread");
  }
  return { sentinels, errors: reported.errors.filter(({ name }) => !sentinels.some((each) => each.name === name)) };
}
