// Keeps the last good reading of something, and reads it again only while a page asks for it.
import { epochSeconds } from "../../util/clock";
import { Deadline, waitForAny } from "../../util/waiting";

export interface Freshness {
  /** When the reading that is shown began. */
  readAt?: number;
  /** Why the latest one failed. */
  error?: unknown;
  /** How long the one under way has taken so far. */
  waitedSeconds: number;
}

const PAUSE_SECONDS = 1.5;
/** A slow reading is followed by a longer pause, up to this. */
const LONGEST_PAUSE_SECONDS = 5;

export class Refreshing<Value> {
  private last?: { value: Value; readAt: number };
  private error?: unknown;
  private underWay?: { done: Promise<void>; elapsed: () => number };
  private readonly pause = new Deadline(0);

  constructor(
    private readonly read: () => Promise<Value>,
    private readonly pauseAfter: (value: Value) => number = () => 0,
  ) {}

  get value(): Value | undefined {
    return this.last?.value;
  }

  /** All tabs share one reading. After `seconds` it gives what it has, and the reading goes on. */
  async get(seconds: number): Promise<Freshness & { value?: Value }> {
    if (!this.underWay && this.pause.passed()) this.begin();
    if (this.underWay) await waitForAny([this.underWay.done], seconds, undefined);
    return { ...this.last, error: this.error, waitedSeconds: this.underWay?.elapsed() ?? 0 };
  }

  private begin(): void {
    const [readAt, { elapsed }] = [epochSeconds(), new Deadline(0)];
    const done = this.read()
      .then((value) => {
        [this.last, this.error] = [{ value, readAt }, undefined];
        this.pause.reset(Math.max(PAUSE_SECONDS, this.pauseAfter(value), Math.min(elapsed(), LONGEST_PAUSE_SECONDS)));
      })
      .catch((error: unknown) => {
        this.error = error;
        this.pause.reset(PAUSE_SECONDS);
      })
      .finally(() => (this.underWay = undefined));
    this.underWay = { done, elapsed };
  }
}
