// Gathers options from their sources: flags or stack config, then LANES_* variables, then the nearest lanes.yaml.
import { dirname, resolve } from "node:path";
import type { Site } from "../../cloud/cloud";
import { findUpwards, withoutReturn } from "../../util/files/text";
import { readYamlFile } from "../../util/files/yaml";
import type { Environment } from "../../util/surroundings";
import { laneError } from "../errors";
import { flagOf, infoOf, OPTION_KEYS, optionsSchema, variableOf, type OptionKey, type Options } from "./options";

export interface Layer {
  values: Record<string, unknown>;
  /** Where a key came from, for messages. */
  describe: (key: string) => string;
  /** What relative paths are relative to. */
  folder: string;
}

export interface Settings {
  options: Options;
  /** The same options as they were given, fit for a stack's config. */
  given: Record<string, unknown>;
}

/** Options that say the same thing in different ways. The source that ranks higher chooses the way. */
const ALTERNATIVES: [OptionKey[], OptionKey[]][] = [
  [["workdir"], ["repo", "repoBranch"]],
  [["workloadCmd"], ["hydra"]],
  [["zone"], ["region"]],
];
const MERGED_MAPS: OptionKey[] = ["env", "envPin", "labels", "intents", "prices", "input"];

export const flagLayer = (values: Record<string, unknown>, folder: string): Layer => ({
  values,
  describe: flagOf,
  folder,
});

export function variableLayer(env: Environment, folder: string): Layer {
  const values = Object.fromEntries(OPTION_KEYS.map((key) => [key, withoutReturn(env[variableOf(key)]) || undefined]));
  return { values, describe: variableOf, folder };
}

export function fileLayer(folder: string): Layer {
  const path = findUpwards(folder, "lanes.yaml");
  if (!path) return { values: {}, describe: String, folder };
  const { values, locate } = readYamlFile(path, "invalid_settings");
  const describe = (key: string): string => `${locate(key)}: ${key}`;
  const oneOff = OPTION_KEYS.find((key) => infoOf(key).once && key in values);
  if (oneOff) throw laneError("invalid_settings", `${describe(oneOff)} applies to one command; use ${flagOf(oneOff)}.`);
  return { values, describe, folder: dirname(path) };
}

function parseOption(layer: Layer, key: string): unknown {
  const known = OPTION_KEYS.find((each) => each === key);
  if (!known) {
    const similar = OPTION_KEYS.find((each) => each.toLowerCase() === key.toLowerCase().replace(/[-_ ]/g, ""));
    throw laneError(
      "invalid_settings",
      `${layer.describe(key)} is not a setting.${similar ? ` Write ${similar}.` : ""}`,
    );
  }
  const given = layer.values[key];
  const parsed = optionsSchema.shape[known].safeParse(given);
  if (parsed.success) return parsed.data;
  const { path, message } = parsed.error.issues[0] ?? { path: [], message: "is not valid" };
  const inner = path.filter((part) => typeof part === "string").map((part) => `.${String(part)}`);
  // What was given for a secret or a variable may be a value that must not be printed.
  const shown =
    typeof given === "string" && !["secret", "env", "envPin", "notify"].includes(key)
      ? `, but is ${JSON.stringify(given.slice(0, 80))}`
      : "";
  const reason = key === "workloadCmd" ? "invalid_workload" : "invalid_settings";
  throw laneError(reason, `${layer.describe(key)}${inner.join("")} ${message}${shown}.`);
}

/** Layers come highest first. Each one is checked whole, so that a mistake is found even where it is overridden. */
export function resolveSettings(layers: Layer[]): Settings {
  const given: Record<string, unknown> = {};
  for (const layer of layers.toReversed()) {
    const keys = Object.keys(layer.values).filter((key) => layer.values[key] !== undefined) as OptionKey[];
    for (const [chosen, dropped] of ALTERNATIVES.flatMap(([a, b]) => [
      [a, b],
      [b, a],
    ])) {
      if (chosen?.some((key) => keys.includes(key))) dropped?.forEach((key) => delete given[key]);
    }
    for (const key of keys) {
      const parsed = parseOption(layer, key);
      const isPath = key === "workdir" || (key === "repo" && !String(parsed).includes(":"));
      if (MERGED_MAPS.includes(key)) given[key] = { ...(given[key] as object), ...(parsed as object) };
      else given[key] = isPath ? resolve(layer.folder, String(parsed)) : layer.values[key];
    }
  }
  return { options: optionsSchema.parse(given), given };
}

export const overrideSettings = ({ given }: Settings, values: Record<string, unknown>, folder: string): Settings =>
  resolveSettings([values, given].map((layer) => flagLayer(layer, folder)));

export function siteOf({ project, bucket }: Partial<Site>): Site {
  if (project && bucket) return { project, bucket };
  const key = project ? "bucket" : "project";
  const ways = `Put \`${key}:\` in lanes.yaml, set ${variableOf(key)} or pass ${flagOf(key)}`;
  throw laneError(
    "missing_settings",
    `No ${key} is set. ${ways}. To rehearse without a cloud account, pass --sandbox.`,
  );
}
