// Every wait goes through here, so that each has a deadline and ends when its signal fires. Times are in seconds.
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { stopwatch } from "./clock";

/** Node fires a longer timer at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export class Deadline {
  readonly elapsed = stopwatch();

  constructor(private seconds: number) {}

  left(): number {
    return Math.max(0, this.seconds - this.elapsed());
  }

  passed(): boolean {
    return this.left() === 0;
  }

  /** Moves it to that long from now. */
  reset(seconds: number): void {
    this.seconds = this.elapsed() + seconds;
  }
}

export const pause = (seconds: number, signal: AbortSignal | undefined): Promise<void> =>
  sleep(seconds * 1000, undefined, { signal });

/** From the time waited so far to the next pause. */
export type Interval = (elapsed: number) => number;

/** A pause that is a share of the time waited, so that a short wait ends promptly and a long one asks seldom. */
export const backoff =
  (shortest: number, longest: number, share = 1 / 5): Interval =>
  (elapsed) =>
    Math.min(Math.max(shortest, elapsed * share), longest);

export interface Polling<T> {
  read: () => Promise<T>;
  isDone: (value: T) => boolean;
  deadline: Deadline;
  interval: Interval;
  signal: AbortSignal | undefined;
  /** Ends a pause early, when something has happened that the next read should see. */
  wake?: () => Promise<unknown>[];
}

/** Reads until a value is done or the deadline has passed, and returns the last value. It rejects if the signal fires. */
export async function pollUntil<T>({ read, isDone, deadline, interval, signal, wake }: Polling<T>): Promise<T> {
  for (;;) {
    const value = await read();
    if (isDone(value) || deadline.passed()) return value;
    await waitForAny(wake?.() ?? [], Math.min(interval(deadline.elapsed()), deadline.left()), signal);
    signal?.throwIfAborted();
  }
}

/** Runs `work` with a controller that aborts after that long, with `parent`, or when the work is over. */
export async function withTimeLimit<T>(
  seconds: number,
  parent: AbortSignal | undefined,
  work: (limit: AbortController) => Promise<T>,
): Promise<T> {
  const limit = new AbortController();
  // A report on many lanes has hundreds of requests open, and each of them listens.
  setMaxListeners(0, limit.signal);
  const abort = (): void => limit.abort(parent?.reason);
  // Not `AbortSignal.timeout`, which the garbage collector may take before it has fired.
  const timer = seconds === Infinity ? undefined : setTimeout(abort, Math.min(seconds * 1000, LONGEST_TIMER_MS));
  parent?.addEventListener("abort", abort);
  if (parent?.aborted) abort();
  try {
    return await work(limit);
  } finally {
    clearTimeout(timer);
    parent?.removeEventListener("abort", abort);
    limit.abort();
  }
}

/** Gives the first of these values, or nothing once the time is up or the signal has fired. */
export function waitForAny<T>(
  values: Promise<T>[],
  seconds: number,
  parent: AbortSignal | undefined,
): Promise<T | undefined> {
  return withTimeLimit(seconds, parent, ({ signal }) => {
    const stopped = new Promise<undefined>((resolve) => {
      if (signal.aborted) resolve(undefined);
      signal.addEventListener("abort", () => resolve(undefined));
    });
    return Promise.race([...values, stopped]);
  });
}

/** For `catch`, where an interruption only ends a wait and the caller goes on to report what it knows. */
export const ignoreAbort =
  (signal: AbortSignal | undefined) =>
  (error: unknown): undefined => {
    const isAbort = signal?.aborted && (error === signal.reason || (error as Error).cause === signal.reason);
    if (!isAbort) throw error;
  };
