// What programs pass in. The keys are those of lanes.yaml, and go through the same checks.
import { laneError } from "../lanes/errors";
import type { Options } from "../lanes/settings/options";
import type { Layer } from "../lanes/settings/sources";
import type { DispatcherFlags } from "../stacks/compat/flags";
import type { PlanResult } from "../stacks/plan/report";
import type { SiteKey } from "../stacks/project/init/settings-file";
import type { Environment } from "../util/surroundings";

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

/** As settings for every call, these would end or repeat work each time. */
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

export const describeArgument = (key: string): string => `The argument ${key}`;

export const argumentLayer = (values: object, folder: string, describe = describeArgument): Layer => ({
  values: { ...values },
  describe,
  folder,
});

export interface LanesOptions {
  /** For every call. They outrank `LANES_*` variables and lanes.yaml. @example { project: "my-project" } */
  settings?: Omit<LaneSettings, OneOffKey>;
  /** Use the local sandbox, and start it if need be. @default false */
  sandbox?: boolean;
  /** Where lanes.yaml, `.env`, the default code and relative paths are looked for. @default process.cwd() */
  folder?: string;
  /** Stands in for this process's variables. The workload's are the setting `env`. @default process.env */
  processEnv?: Environment;
  /** Takes what the command line says on stderr, less the warnings. By default it is dropped. */
  onMessage?: (message: string) => void;
  /** @default console.warn */
  onWarning?: (message: string) => void;
}

export interface Interruptible {
  /**
   * Interrupts the call, as Ctrl-C does a command: it rejects with the signal's reason, and is safe to repeat. What the
   * cloud was already asked to do goes on, so a VM may exist after a launch, and may stop after a cancel.
   */
  signal?: AbortSignal;
}

export interface AttemptName extends LaneName, Interruptible {
  /** An earlier attempt. By default it is the latest. */
  attempt?: string;
}

export type DryRunArgs = LaneName & LaneSettings & DispatcherFlags & RerunOf & Interruptible;

export interface RerunOf {
  /**
   * Takes the code, the command, the inputs and the other options from this attempt of the lane, or with `last` from
   * its latest. The call's own options override them.
   */
  rerunOf?: string;
}

export interface Following {
  /** Takes the output of setup and of the workload as it arrives. The next piece waits for what it returns. */
  onOutput?: (bytes: Uint8Array) => unknown;
}

export interface HistoryArgs extends Partial<LaneName>, Interruptible {
  /** Only the attempts that were active within that time. @default all of a lane's, and "7d" without a lane */
  since?: Duration;
}

/** `launchTimeout` limits each create. @default "300s" */
export type LaunchArgs = DryRunArgs & { launchTimeout?: Duration };

/** A lane's handle file may stand in for its name. It also gives the lane's project and bucket. */
export type AttemptArgs = (AttemptName & { handleFile?: string }) | (Partial<AttemptName> & { handleFile: string });

export type PollArgs = AttemptArgs & {
  /** Lists only that many of the newest sentinels. `sentinel_count` says how many there are. @default all */
  maxSentinels?: number;
};

export type NodeArgs = AttemptArgs & {
  /** One of several nodes, counted from 0. Without it, `fetch` takes them all, and the others take node 0. */
  node?: number;
};

export type LogsArgs = NodeArgs & {
  /** Go on until the lane ends. */
  follow?: boolean;
  /** The setup's output, instead of the workload's. */
  setup?: boolean;
  /** Begin with that many of the last lines, as `tail -n` does. @default the whole log */
  tail?: number;
};

export type EndArgs = AttemptName & Pick<LaneSettings, "force" | "discardEvidence">;

/** A plan's file, or the issue and name of a plan that was run or submitted. `name` is "plan" by default, as in the file. */
export type PlanName = string | { issue: number; name?: string };

export interface RunnerLogsArgs extends Interruptible {
  /** That many of the last lines. @default 200 */
  tail?: number;
  /** How far back to look. @default "7d" */
  since?: Duration;
}

export interface PlanRunOptions extends Interruptible {
  /** Start what can start, and return. */
  once?: boolean;
  /** Also run again what crashed, was rejected or was cancelled. */
  rerunFailed?: boolean;
  /** Run these lanes or matrices again, and then the lanes that need them. */
  rerun?: string | string[];
  /** Stay for decisions, instead of returning at a gate. */
  waitAtGates?: boolean;
  /** Return after that long, leaving the lanes running. */
  timeout?: Duration;
  /** Takes the state of the plan after each look at its lanes. */
  onProgress?: (result: PlanResult) => unknown;
}

export interface AuditArgs extends Interruptible {
  /** Delete what is ours and stale. Unsaved evidence is kept until it expires. */
  delete?: boolean;
  /** The age limit for VMs without a run limit. @default 192 */
  maxAgeHours?: number;
  /** The grace, in minutes, for the old dispatcher's finished VMs. @default 10 */
  terminalPhaseMaxAgeMin?: number;
}

export interface InitArgs extends Interruptible, Pick<LaneSettings, SiteKey> {
  /** For new buckets and the zones. @default the subnet's, the first zone's, or us-central1 */
  region?: string;
  /** Validate and show what is missing, and change nothing. */
  preview?: boolean;
  /** Change values that lanes.yaml already has. */
  overwrite?: boolean;
  /** False leaves the service account's roles to an administrator. @default true */
  grants?: boolean;
  /** Also revoke the wider grants that an earlier version gave the VMs' account. */
  upgrade?: boolean;
  /** Buckets that the VMs may also read, for inputs. */
  readBucket?: string | string[];
  /** Also make the runner, which detached work needs. */
  runner?: boolean;
}

export interface DoctorArgs
  extends
    Interruptible,
    Pick<
      LaneSettings,
      "intent" | "gpu" | "gpus" | "nodes" | "machineType" | "provisioningModel" | "zone" | "region" | "container"
    > {
  /** Also run small lanes, which costs money. With `intent`, that machine and `container` are tried too. */
  smoke?: boolean;
  /** Have the runner launch the small lanes. */
  detach?: boolean;
}

export interface DashboardArgs extends Interruptible {
  issue?: number;
  /** How far back the timeline goes. @default "7d" */
  since?: Duration;
  /** @default a free one */
  port?: number;
}
