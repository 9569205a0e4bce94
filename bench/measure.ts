// What all benchmarks share: a sandbox with latency, gcloud aimed at it, and taking turns.
import { runGcloud } from "../test/support/gcloud";
import { start } from "../test/support/processes";
import { Rig } from "../test/support/rig";

export const LATENCY_MS = 50;
const STREAM_BYTES_PER_SECOND = 25_000_000;
const LINK_BYTES_PER_SECOND = 200_000_000;
export const [LARGE_BYTES, SMALLER_BYTES] = [2 * 2 ** 30, 200_000_000];
/** How many times as large the one is as the other. */
const GROWTH = Number((LARGE_BYTES / SMALLER_BYTES).toFixed(1));
/** What the link itself needs for the large file. */
const LINK_SECONDS = LARGE_BYTES / LINK_BYTES_PER_SECOND;

export interface Row {
  what: string;
  unit: "s" | "MB" | "requests";
  lanes: number[];
  baseline?: number[];
  /** The most that the ratio may be; without a baseline, the most that the figure may be. */
  target?: number;
}

/** `runs` replaces the benchmark's own number of rounds. */
export type Benchmark = (runs?: number) => Promise<Row[]>;

/** The rows of one transfer of 2 GiB. Each list has the seconds of every run, and `smaller` is Lanes with 200 MB. */
export function transferRows(verb: string, seconds: Record<"lanes" | "gcloud" | "curl" | "smaller", number[]>): Row[] {
  const own = { unit: "s", lanes: seconds.lanes } as const;
  return [
    { what: `${verb} 2 GiB, against gcloud storage cp`, ...own, baseline: seconds.gcloud, target: 1 },
    { what: "  against the link", ...own, baseline: [LINK_SECONDS], target: 1.15 },
    { what: "  against plain curl", ...own, baseline: seconds.curl },
    { what: "  against 200 MB", ...own, baseline: seconds.smaller, target: GROWTH },
  ];
}

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export const secondsSince = (from: number, to = Date.now()): number => (to - from) / 1000;

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const began = Date.now();
  await work();
  return secondsSince(began);
}

/** Runs the contenders in turn, in an order that rotates. A first round fills the caches and is not counted. */
export async function inTurn<T>(
  runs: number,
  contenders: ((round: number) => Promise<T>)[],
  { warmUp = true } = {},
): Promise<T[][]> {
  const results = contenders.map((): T[] => []);
  for (let round = warmUp ? 0 : 1; round <= runs; round++) {
    for (let step = 0; step < contenders.length; step++) {
      const index = (round + step) % contenders.length;
      const result = await contenders[index](round);
      if (round > 0) results[index].push(result);
    }
  }
  return results;
}

export async function onSandbox<T>(work: (rig: Rig) => Promise<T>, prepare?: (rig: Rig) => Promise<void>): Promise<T> {
  const rig = await Rig.create();
  try {
    await prepare?.(rig);
    await rig.fault("api-latency", { ms: LATENCY_MS });
    return await work(rig);
  } finally {
    await rig.dispose();
  }
}

export async function succeed(
  command: string,
  args: string[],
  options: object,
): Promise<{ stdout: string; stderr: string }> {
  const run = await start(command, args, options);
  if (run.code !== 0) throw new Error(`${command} ${args.join(" ")} exited ${run.code}:\n${run.stderr}${run.stdout}`);
  return run;
}

/** Limits the store for guests and clients, both ways. */
export const slowLink = (rig: Rig): Promise<void> =>
  rig.fault("store-slow", {
    "stream-bytes-per-second": STREAM_BYTES_PER_SECOND,
    "bytes-per-second": LINK_BYTES_PER_SECOND,
    who: "all",
    op: "all",
  });

export async function gcloud(rig: Rig, words: string): Promise<string> {
  return (await runGcloud(rig, ["compute", "instances", ...words.split(" ")])).stdout;
}

/** `gcloud storage` at its defaults. */
export async function gcloudStorage(rig: Rig, args: string[]): Promise<string> {
  return (await runGcloud(rig, ["storage", ...args])).stdout;
}
