// From the curves in the records to the lines of the dashboard's plots.
import { DamagedError } from "../../cloud/storage";
import type { AttemptKey } from "../../lanes/record/objects";
import { isAboutTraining, readCurves, type AttemptCurves } from "../../lanes/state/metrics";
import type { Session } from "../session";

/** A null leaves a gap in the line. */
type Point = (number | null)[];

export interface Chart {
  title: string;
  /** A time is in epoch seconds. */
  x: "step" | "time" | "minutes";
  /** Lines with the same `color` stand for the same thing in every chart. */
  lines: { label: string; color: number; points: Point[] }[];
}

export interface Charts {
  charts: Chart[];
  problems: string[];
}

export interface Labelled extends AttemptCurves {
  label: string;
  problem?: string;
}

const GPU_TITLE = "GPU use, %";

export class CurveReader {
  private readonly ended = new Map<string, Labelled>();

  constructor(private readonly session: Session) {}

  async read({ lane, attemptId }: AttemptKey, nodeCount: number, hasEnded: boolean): Promise<Labelled> {
    const curves =
      this.ended.get(attemptId) ??
      (await readCurves(this.session, { lane, attemptId }, nodeCount).then(
        (found) => ({ ...found, label: attemptId }),
        (error: unknown) => {
          if (!(error instanceof DamagedError)) throw error;
          return { metrics: {}, gpuUtil: [], label: attemptId, problem: error.message };
        },
      ));
    if (hasEnded) this.ended.set(attemptId, curves);
    return curves;
  }
}

const pointsOf = ({ metrics }: AttemptCurves, key: string): Point[] =>
  (Object.hasOwn(metrics, key) && metrics[key]) || [];
const keysOf = (all: AttemptCurves[]): string[] => [...new Set(all.flatMap(({ metrics }) => Object.keys(metrics)))];

function withMetrics(all: Labelled[], gpus: Chart): Charts {
  const ofKey = (title: string): Chart => ({
    title,
    x: "step",
    lines: all.map((each, color) => ({ label: each.label, color, points: pointsOf(each, title) })),
  });
  const keys = keysOf(all);
  const charts = [
    ...keys.filter((key) => !isAboutTraining(key)).map(ofKey),
    gpus,
    ...keys.filter(isAboutTraining).map(ofKey),
  ]
    .map((chart) => ({ ...chart, lines: chart.lines.filter(({ points }) => points.length > 0) }))
    .filter(({ lines }) => lines.length > 0);
  return { charts, problems: all.flatMap(({ problem }) => problem ?? []) };
}

/** `attempts` are oldest first. Each has its own line for a metric. Each GPU has one line, with a gap between attempts. */
export function chartsOfAttempts(attempts: Labelled[]): Charts {
  const gpus = new Map<string, Point[]>();
  for (const { gpuUtil } of attempts)
    for (const [node, rows] of gpuUtil.entries())
      for (let gpu = 1; gpu < (rows[0]?.length ?? 0); gpu++) {
        const label = `${gpuUtil.length > 1 ? `node ${node}, ` : ""}GPU ${gpu - 1}`;
        const earlier = gpus.get(label) ?? [];
        const gap = earlier.length > 0 ? [[Number(earlier.at(-1)?.[0]) + 0.01, null]] : [];
        gpus.set(label, [...earlier, ...gap, ...rows.map((row) => [Number(row[0]), row[gpu] ?? null])]);
      }
  const lines = [...gpus].map(([label, points], color) => ({ label, color, points }));
  return withMetrics(attempts, { title: GPU_TITLE, x: "time", lines });
}

/** One lane's tries, oldest first, as one run. Where a try repeats steps of the one before, its own values count. */
export function joinTries(label: string, tries: Labelled[]): Labelled {
  const joined = (key: string): Point[] =>
    tries
      .map((each) => pointsOf(each, key))
      .reduce((earlier, own) => [...earlier.filter(([step]) => Number(step) < (own[0]?.[0] ?? Infinity)), ...own], []);
  return {
    label,
    metrics: Object.fromEntries(keysOf(tries).map((key) => [key, joined(key)])),
    gpuUtil: [tries.flatMap(({ gpuUtil }) => gpuUtil[0] ?? [])],
    problem: tries.find(({ problem }) => problem)?.problem,
  };
}

/** The use of the GPUs is the mean of those of node 0, from the lane's start. */
export function chartsOfLanes(lanes: Labelled[]): Charts {
  const lines = lanes.map(({ label, gpuUtil: [rows = []] }, color) => ({
    label,
    color,
    points: rows.map(([time, ...percents]) => [
      (Number(time) - Number(rows[0]?.[0])) / 60,
      percents.reduce((sum, each) => sum + each, 0) / percents.length,
    ]),
  }));
  return withMetrics(lanes, { title: GPU_TITLE, x: "minutes", lines });
}
