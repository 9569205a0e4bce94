// An attempt's metrics. Of several nodes mostly one writes them. Where more do, the lowest node's value counts.
import type { Curves, Metrics } from "../../startup/contract/reports";
import type { Context } from "../context";
import { RECORD, type AttemptKey } from "../record/objects";
import { nodesOf } from "./nodes";
import { latestStatus, type Observation } from "./observe";

export type { Metrics };

/** Six digits are enough to read. JSON and CSV have them all. */
export function showMetric(value: Metrics[string] | undefined): string {
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  const rounded = Number(value.toPrecision(6));
  return Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded);
}

/** What trainers log about the training itself, beside its results. */
export const isAboutTraining = (key: string): boolean =>
  /^((global_)?step|epoch|learning_rate|grad_norm|total_flos|\w+_(runtime|per_second))$/.test(key);

/** Where there is room for only some, the results should be among them. */
export const resultsFirst = (keys: string[]): string[] =>
  keys.toSorted((a, b) => Number(isAboutTraining(a)) - Number(isAboutTraining(b)));

/** Each key with its value as text. */
export const showMetrics = (metrics: Metrics): [string, string][] =>
  resultsFirst(Object.keys(metrics)).map((key) => [key, showMetric(metrics[key])]);

const ofLowestNode = <Value>(nodes: (Record<string, Value> | undefined)[]): Record<string, Value> =>
  nodes.reduceRight<Record<string, Value>>((merged, own) => ({ ...merged, ...own }), {});

export const metricsOf = (seen: Observation): Metrics =>
  ofLowestNode(nodesOf(seen).map((node) => latestStatus(node)?.metrics));

/** The last of `tries`, after those that it went on from. Both lists are oldest first. */
export function resumedTries(tries: Observation[]): Observation[] {
  const last = tries.at(-1);
  if (!last) return [];
  const resumed = tries.slice(0, -1).findIndex(({ attemptId }) => attemptId === latestStatus(last)?.resumedFrom);
  return [...resumedTries(tries.slice(0, resumed + 1)), last];
}

/** A try that resumed another may not write each of its values again. */
export const metricsOfTries = (tries: Observation[]): Metrics =>
  resumedTries(tries).reduce((merged, seen) => ({ ...merged, ...metricsOf(seen) }), {});

export interface AttemptCurves {
  metrics: Curves["metrics"];
  /** By node. */
  gpuUtil: Curves["gpuUtil"][];
}

export async function readCurves({ cloud }: Context, attempt: AttemptKey, nodeCount: number): Promise<AttemptCurves> {
  const nodes = await Promise.all(
    Array.from({ length: nodeCount }, (_, node) => RECORD.curves.read(cloud.bucket, { ...attempt, node })),
  );
  return {
    metrics: ofLowestNode(nodes.map((curves) => curves?.metrics)),
    gpuUtil: nodes.map((curves) => curves?.gpuUtil ?? []),
  };
}
