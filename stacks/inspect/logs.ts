import { CloudError } from "../../cloud/http";
import type { Context } from "../../lanes/context";
import { recordPath } from "../../lanes/record/objects";
import { observeOne, type Observation } from "../../lanes/state/observe";
import { classify, isFinal } from "../../lanes/state/verdict";
import { LOG_OFFSET_DIGITS, OBJECT_NAMES } from "../../startup/contract/constants";
import { Deadline, pollUntil } from "../../util/waiting";
import { observeTarget, type Target } from "../target";

export type Sink = (bytes: Buffer) => Promise<void>;

const PIECE_BYTES = 16 << 20;
const TAIL_CHUNKS = 30;
const OUTAGE_SECONDS = 300;

/** Reads a log from the record, each byte once, whether it is still in chunks or already whole. */
export class LogReader {
  private position = 0;
  /** Where the last chunk that was read begins. A guest of 0.1.0 may replace a chunk by a longer one. */
  private lastChunk = 0;

  constructor(
    private readonly context: Context,
    private readonly seen: Observation,
    private readonly sink: Sink,
  ) {}

  private path(name: string): string {
    return recordPath(this.seen, name);
  }

  /**
   * `offset` is the place in the log where the object begins. Each piece has arrived before the sink gets it, so a sink
   * may take as long as it likes, and its errors are never taken for the network's.
   */
  private async copy({ name, size }: { name: string; size: number }, offset: number): Promise<void> {
    if (offset > this.position)
      throw new CloudError(
        `The record lacks bytes ${this.position} to ${offset - 1} of the log. The whole log is saved when the lane ends`,
      );
    while (this.position < offset + size) {
      const start = this.position - offset;
      const piece = await this.context.cloud.bucket.read(name, `${start}-${Math.min(start + PIECE_BYTES, size) - 1}`);
      if (!piece?.body.length) throw new CloudError(`${name} has gone from the record`);
      await this.sink(piece.body);
      this.position += piece.body.length;
    }
  }

  async readWhole(name: string): Promise<boolean> {
    const whole = await this.context.cloud.bucket.stat(this.path(name));
    if (whole) await this.copy(whole, 0);
    return whole !== undefined;
  }

  /** The last `bytes` of what the record has. */
  async readTail(bytes: number): Promise<void> {
    const { bucket } = this.context.cloud;
    const whole = await bucket.stat(this.path(OBJECT_NAMES.workloadLog));
    const folder = this.path(OBJECT_NAMES.logChunks);
    const pieces = whole
      ? [{ ...whole, offset: 0 }]
      : (await bucket.list(folder)).map((each) => ({ ...each, offset: Number(each.name.slice(folder.length)) }));
    // Each chunk costs a request, so a slow log's tail is shorter.
    const last = pieces.slice(-TAIL_CHUNKS);
    this.position = Math.max(last[0]?.offset ?? 0, (last.at(-1)?.offset ?? 0) + (last.at(-1)?.size ?? 0) - bytes);
    for (const piece of last) await this.copy(piece, piece.offset);
  }

  async readChunks(): Promise<void> {
    const folder = this.path(OBJECT_NAMES.logChunks);
    const chunks = await this.context.cloud.bucket.list(
      folder,
      folder + String(this.lastChunk).padStart(LOG_OFFSET_DIGITS, "0"),
    );
    for (const chunk of chunks) {
      const offset = Number(chunk.name.slice(folder.length));
      await this.copy(chunk, offset);
      this.lastChunk = offset;
    }
  }
}

export async function logs(
  context: Context,
  target: Target,
  { follow, setup }: { follow: boolean; setup: boolean },
  sink: Sink,
): Promise<void> {
  let seen = await observeTarget(context, target);
  const outage = new Deadline(OUTAGE_SECONDS);
  // A pager may hold a piece for hours, and that is no outage.
  const reader = new LogReader(context, seen, (bytes) => sink(bytes).then(() => outage.reset(OUTAGE_SECONDS)));
  let isFirst = true;
  const read = async (): Promise<{ isWhole: boolean } | undefined> => {
    try {
      if (!isFirst) seen = await observeOne(context, seen.lane, seen.attemptId);
      isFirst = false;
      const isWhole = await reader.readWhole(setup ? OBJECT_NAMES.setupLog : OBJECT_NAMES.workloadLog);
      if (!isWhole && !setup) await reader.readChunks();
      outage.reset(OUTAGE_SECONDS);
      return { isWhole };
    } catch (error) {
      if (!follow || !(error instanceof CloudError) || outage.passed()) throw error;
      context.say(`Still following, though a lookup failed: ${error.message}`);
      return undefined;
    }
  };
  const last = await pollUntil({
    read,
    isDone: (found) => found !== undefined && (found.isWhole || !follow || isFinal(classify(seen))),
    // The VM's run limit ends the lane, and with it this wait.
    deadline: new Deadline(Infinity),
    interval: () => 1,
    signal: context.signal,
  });
  const verdict = classify(seen);
  if (last?.isWhole) return;
  if (setup)
    context.say(
      "There is no setup log. It is saved when the lane ends, if there was any setup; until then poll shows its tail.",
    );
  else if (verdict.ending?.workloadStarted === false)
    context.warn("The workload never began. See `lanes logs --setup`.");
  else if (isFinal(verdict))
    context.warn("The whole log was not saved. This is what was pushed while it ran; `lanes fetch` may have its tail.");
}
