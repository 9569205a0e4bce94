// What programs pass in. The keys are those of lanes.yaml, and go through the same checks.
import { laneError } from "../lanes/errors";
import type { Options } from "../lanes/settings/options";
import type { Layer } from "../lanes/settings/sources";

/** Text with units. @example "90m" @example "1d12h" */
export type Duration = string;

type DurationKey =
  | "maxRunDuration"
  | "setupTimeout"
  | "saveTimeout"
  | "queueTimeout"
  | "checkpointInterval"
  | "linger"
  | "idleGpuLimit"
  | "heartbeat"
  | "keepDiskFor";

/** The launch flags and settings, in camelCase. `lanes launch --help` gives each one's meaning and default. */
export type LaneSettings = { [Key in keyof Options]?: Key extends DurationKey ? Duration : Options[Key] };

export interface LaneName {
  /** @example 7 */
  issue: number;
  /** Tells an issue's lanes apart: lower-case letters, digits and inner hyphens. @example "gpu" */
  suffix?: string | null;
}

/** Left standing, these would end or repeat work at every call. */
export const ONE_OFF_KEYS = [
  "replace",
  "requestId",
  "resumeFrom",
  "retryBootLoop",
  "force",
  "discardEvidence",
] as const;
export type OneOffKey = (typeof ONE_OFF_KEYS)[number];

export function refuseKeys(values: object, keys: readonly string[], why: string): void {
  const [key] = Object.entries(values).find(([name, value]) => keys.includes(name) && value !== undefined) ?? [];
  if (key) throw laneError("invalid_settings", `The argument ${key} ${why}.`);
}

export const argumentLayer = (values: object, folder: string): Layer => ({
  values: { ...values },
  describe: (key) => `The argument ${key}`,
  folder,
});
