import { CloudError } from "../cloud/http";
import { observeOne, type Observation } from "../lanes/observe";
import { recordPath } from "../lanes/record";
import { pause, type Context } from "../lanes/surroundings";
import { classify, isFinal } from "../lanes/verdict";
import { observeTarget, type Target } from "./session";

export type Sink = (bytes: Buffer) => Promise<void>;

const TAIL_CHUNKS = 30;
const FOLLOW_PAUSE_MS = 1_000;
const OUTAGE_LIMIT_MS = 300_000;

/** Reads a log from the record, each byte once, whether it is still in chunks or already whole. */
export class LogReader {
  private position = 0;

  constructor(
    private readonly context: Context,
    private readonly seen: Observation,
    private readonly sink: Sink,
  ) {}

  private path(name: string): string {
    return recordPath(this.seen.lane, this.seen.attemptId, name);
  }

  /** `offset` is the place in the log where the object begins. */
  private async copy(object: { name: string; size: number }, offset: number): Promise<void> {
    if (offset + object.size <= this.position) return;
    const start = Math.max(0, this.position - offset);
    const consume = async (bytes: AsyncIterable<Buffer>): Promise<void> => {
      let at = offset + start;
      for await (const chunk of bytes) {
        const fresh = chunk.subarray(Math.max(0, this.position - at));
        at += chunk.length;
        this.position = Math.max(this.position, at);
        await this.sink(fresh);
      }
    };
    await this.context.cloud.bucket.stream(object.name, consume, start);
  }

  async readWhole(name: string): Promise<boolean> {
    const whole = await this.context.cloud.bucket.stat(this.path(name));
    if (whole) await this.copy(whole, 0);
    return whole !== undefined;
  }

  /** The last `bytes` of what the record has. */
  async readTail(bytes: number): Promise<void> {
    const { bucket } = this.context.cloud;
    const whole = await bucket.stat(this.path("workload.log"));
    const folder = this.path("log/");
    const pieces = whole
      ? [{ ...whole, offset: 0 }]
      : (await bucket.list(folder)).map((each) => ({ ...each, offset: Number(each.name.slice(folder.length)) }));
    // Each chunk costs a request, so a slow log's tail is shorter.
    const last = pieces.slice(-TAIL_CHUNKS);
    this.position = Math.max(0, (last.at(-1)?.offset ?? 0) + (last.at(-1)?.size ?? 0) - bytes);
    for (const piece of last) await this.copy(piece, piece.offset);
  }

  async readChunks(): Promise<void> {
    const folder = this.path("log/");
    const chunks = await this.context.cloud.bucket.list(folder, folder + String(this.position).padStart(16, "0"));
    for (const chunk of chunks) await this.copy(chunk, Number(chunk.name.slice(folder.length)));
  }
}

export async function logs(
  context: Context,
  target: Target,
  { follow, setup }: { follow: boolean; setup: boolean },
  sink: Sink,
): Promise<void> {
  let seen = await observeTarget(context, target);
  const reader = new LogReader(context, seen, sink);
  let isWhole = false;
  for (let heardAt = Date.now(), first = true; ; first = false, await pause(context, FOLLOW_PAUSE_MS)) {
    try {
      if (!first) seen = await observeOne(context, seen.lane, seen.attemptId);
      isWhole = await reader.readWhole(setup ? "setup.log" : "workload.log");
      if (!isWhole && !setup) await reader.readChunks();
      if (isWhole || !follow || isFinal(classify(seen))) break;
      heardAt = Date.now();
    } catch (error) {
      if (!follow || !(error instanceof CloudError) || Date.now() - heardAt > OUTAGE_LIMIT_MS) throw error;
      context.say(`Still following, though a lookup failed: ${error.message}`);
    }
  }
  const verdict = classify(seen);
  if (isWhole) return;
  if (setup)
    context.say(
      "There is no setup log. It is saved when the lane ends, if there was any setup; until then poll shows its tail.",
    );
  else if (verdict.ending?.workloadStarted === false)
    context.warn("The workload never began. See `lanes logs --setup`.");
  else if (isFinal(verdict))
    context.warn("The whole log was not saved. This is what was pushed while it ran; `lanes fetch` may have its tail.");
}
