// Reads a log from the record, whether it is still in chunks or already whole.
import { CloudError } from "../../cloud/http";
import type { Bucket, StoredObject } from "../../cloud/storage";
import type { Context } from "../../lanes/context";
import { recordPath } from "../../lanes/record/objects";
import { latestStatus, type Observation } from "../../lanes/state/observe";
import { LOG_OFFSET_DIGITS, OBJECT_NAMES } from "../../startup/contract/constants";
import { mapAhead } from "../../util/map-ahead";
import type { Tail } from "./log-tail";

export type Sink = (bytes: Buffer) => Promise<void>;

/** A chunk, or a whole log. `offset` is the place in the log where the object begins. */
type LogObject = Pick<StoredObject, "name" | "size"> & { offset: number };

/** What one request reads: the bytes of the log from `from` up to `to`, which are all in one object. */
interface Piece {
  object: LogObject;
  from: number;
  to: number;
  body?: Buffer;
}

/** Most chunks are a few lines, so speed comes from many requests at once. Together they hold at most 32 MiB. */
const PARALLEL_READS = 128;
const PIECE_BYTES = 256 << 10;
/** The search for a tail keeps this much of what it has read. The rest is read again when it is printed. */
const KEPT_BYTES = 32 << 20;
/** The search goes back in steps, which grow by this factor when the first guess was too short. */
const STEP_GROWTH = 4;

const endOf = ({ offset, size }: LogObject): number => offset + size;

const gapError = (from: number, to: number): CloudError =>
  new CloudError(`The record lacks bytes ${from} to ${to - 1} of the log. The whole log is saved when the lane ends`);

/** The objects of each of a node's two logs: the whole one, and the folder of its chunks. */
export const LOGS = {
  workload: { whole: OBJECT_NAMES.workloadLog, chunks: OBJECT_NAMES.logChunks },
  setup: { whole: OBJECT_NAMES.setupLog, chunks: OBJECT_NAMES.setupChunks },
};
export type LogName = keyof typeof LOGS;

/** How far a reader has got. Another can go on from there. */
export interface LogCursor {
  position: number;
  /** Where the last chunk that was read begins. A guest of 0.1.0 may replace a chunk by a longer one. */
  lastChunk: number;
}

export interface LogChoice {
  log?: LogName;
  /** The log begins where this does at the first read. */
  tail?: Tail;
  cursor?: LogCursor;
  /** One read ends once it has given this much. */
  mostBytes?: number;
}

/** Gives each byte to the sink once, and in order. After a failure, the next read goes on where that one stopped. */
export class LogReader {
  private position: number;
  private lastChunk: number;
  private tail?: Tail;
  private readonly log: LogName;
  private readonly mostBytes: number;
  private readonly bucket: Bucket;

  constructor(
    context: Context,
    private readonly seen: Observation,
    private readonly sink: Sink,
    { log = "workload", tail, cursor = { position: 0, lastChunk: 0 }, mostBytes = Infinity }: LogChoice = {},
  ) {
    [this.bucket, this.log, this.tail, this.mostBytes] = [context.cloud.bucket, log, tail, mostBytes];
    ({ position: this.position, lastChunk: this.lastChunk } = cursor);
  }

  get cursor(): LogCursor {
    return { position: this.position, lastChunk: this.lastChunk };
  }

  /** Reads what is new. True if the log is whole, and has been read to its end. */
  async read(): Promise<boolean> {
    const stored = await this.bucket.stat(recordPath(this.seen, LOGS[this.log].whole));
    if (!stored) return this.readChunks().then(() => false);
    const whole = { ...stored, offset: 0 };
    await this.copy(this.tail ? await this.seek(this.tail, [whole], 0) : this.piecesOf([whole]));
    return this.position >= stored.size;
  }

  async readChunks(): Promise<void> {
    if (!this.tail) return this.copy(this.piecesOf(this.chunks(this.lastChunk)));
    // Only a status of format 2 says how far a log has got, and only the workload's. Otherwise all chunks are listed.
    const newest = this.log === "workload" ? (latestStatus(this.seen)?.lastLogChunk ?? 0) : 0;
    const from = Math.max(0, newest - this.tail.likelyBytes);
    await this.copy(await this.seek(this.tail, await this.listChunks(from), from));
  }

  /** The chunks that begin in that part of the log. */
  private async *chunks(from: number, to?: number): AsyncGenerator<LogObject> {
    const folder = recordPath(this.seen, LOGS[this.log].chunks);
    const nameAt = (offset: number): string => folder + String(offset).padStart(LOG_OFFSET_DIGITS, "0");
    const range = { startOffset: nameAt(from), endOffset: to === undefined ? undefined : nameAt(to) };
    for await (const page of this.bucket.listPages(folder, range))
      for (const { name, size } of page) yield { name, size, offset: Number(name.slice(folder.length)) };
  }

  private async listChunks(from: number, to?: number): Promise<LogObject[]> {
    const listed: LogObject[] = [];
    for await (const chunk of this.chunks(from, to)) listed.push(chunk);
    return listed;
  }

  /** What the objects hold that has not been read yet. */
  private async *piecesOf(objects: AsyncIterable<LogObject> | LogObject[]): AsyncGenerator<Piece> {
    let from = this.position;
    const limit = from + this.mostBytes;
    for await (const object of objects) {
      if (object.offset > from) throw gapError(from, object.offset);
      while (from < endOf(object)) {
        if (from >= limit) return;
        const to = Math.min(from + PIECE_BYTES, endOf(object));
        yield { object, from, to };
        from = to;
      }
    }
  }

  private async readPiece({ object, from, to, body }: Piece): Promise<Required<Piece>> {
    body ??= (await this.bucket.read(object.name, `${from - object.offset}-${to - object.offset - 1}`))?.body;
    if (body?.length !== to - from) throw new CloudError(`${object.name} has gone from the record, or has changed`);
    return { object, from, to, body };
  }

  /**
   * Each piece has arrived before the sink gets it, so a sink may take as long as it likes, and its errors are never
   * taken for the network's.
   */
  private async copy(pieces: AsyncIterable<Piece> | Piece[]): Promise<void> {
    for await (const { object, from, to, body } of mapAhead(pieces, PARALLEL_READS, (piece) => this.readPiece(piece))) {
      if (to > this.position) await this.sink(body.subarray(this.position - from));
      this.position = to;
      this.lastChunk = object.offset;
    }
  }

  /**
   * Reads backwards until the tail begins, moves there, and returns the pieces from there on. `objects` are all those
   * that begin at `listedFrom` or later.
   */
  private async seek(tail: Tail, objects: LogObject[], listedFrom: number): Promise<Piece[]> {
    const found: Piece[] = [];
    let step = tail.likelyBytes;
    const listEarlier = async (): Promise<void> => {
      for (; objects.length === 0 && listedFrom > 0; step *= STEP_GROWTH) {
        const from = Math.max(0, listedFrom - step);
        objects = await this.listChunks(from, listedFrom);
        listedFrom = from;
      }
    };
    await listEarlier();
    const last = objects.at(-1);
    const end = last ? endOf(last) : 0;
    const startIn = tail.search(end);
    let [cursor, start] = [end, end === 0 ? 0 : undefined];
    for (; start === undefined; step *= STEP_GROWTH) {
      await listEarlier();
      const pieces = takeLast(objects, cursor, step);
      if (pieces.length === 0) throw gapError(objects.length > 0 ? endOf(objects.at(-1) as LogObject) : 0, cursor);
      for await (const piece of mapAhead(pieces, PARALLEL_READS, (each) => this.readPiece(each))) {
        found.push(end - piece.from <= KEPT_BYTES ? piece : { ...piece, body: undefined });
        cursor = piece.from;
        start = startIn(piece.body, cursor) ?? (cursor === 0 ? 0 : undefined);
        if (start !== undefined) break;
      }
    }
    [this.tail, this.position, this.lastChunk] = [undefined, start, found.at(-1)?.object.offset ?? 0];
    return found.reverse();
  }
}

/** The pieces for up to `bytes` before `to`, the last one first. It stops at a gap, and removes the objects that it uses up. */
function takeLast(objects: LogObject[], to: number, bytes: number): Piece[] {
  const pieces: Piece[] = [];
  const least = to - bytes;
  for (let object = objects.at(-1); object && to > least && endOf(object) >= to; object = objects.at(-1)) {
    const from = Math.max(object.offset, to - PIECE_BYTES, least);
    if (from < to) pieces.push({ object, from, to });
    if (from === object.offset) objects.pop();
    to = Math.min(from, to);
  }
  return pieces;
}
