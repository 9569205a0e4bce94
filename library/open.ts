// From a caller's settings and surroundings to a session: on a real project, or on the sandbox.
import { join } from "node:path";
import { connect } from "../lanes/context";
import { laneError } from "../lanes/errors";
import type { LaneId } from "../lanes/names";
import type { Options } from "../lanes/settings/options";
import {
  fileLayer,
  flagLayer,
  resolveSettings,
  siteOf,
  variableLayer,
  type Layer,
  type Settings,
} from "../lanes/settings/sources";
import { clientEnvironment, PROJECT, type Address } from "../sandbox/address";
import { SandboxError, startSandbox } from "../sandbox/control";
import { keptVariables, rememberShell } from "../sandbox/shell-settings";
import { findHandle, type HandleFacts } from "../stacks/compat/handle";
import type { ToolchainSearch } from "../stacks/engine/toolchain";
import type { Session } from "../stacks/session";
import { builtFile } from "../util/package";
import { lanesHome, type Environment, type Surroundings } from "../util/surroundings";

/** The command line, or a program. */
export type Caller = Surroundings & Pick<Session, "until" | "interrupted" | "debug">;

export interface Opening {
  /** The caller's own settings, highest first. They outrank variables and lanes.yaml. */
  given: Layer[];
  /** Where lanes.yaml is looked for. */
  folder: string;
  sandbox?: boolean;
  target?: { lane: LaneId; handle?: HandleFacts; launches?: boolean };
  /** For a project whose bucket or backend is not set. They outrank the sandbox's own. */
  defaults?: (project: string) => Partial<Options>;
}

/** Credentials that would outrank the sandbox's token. */
export const REAL_CREDENTIALS = [
  "GOOGLE_CREDENTIALS",
  "GOOGLE_APPLICATION_CREDENTIALS",
  "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
  "CLOUDSDK_AUTH_ACCESS_TOKEN",
];

export const sandboxFolder = (env: Environment): string => join(lanesHome(env), "sandbox");
export const sandboxToolchain = ({ env, say }: Pick<Surroundings, "env" | "say">): ToolchainSearch => ({
  env,
  say,
  adapters: builtFile("sandbox/adapters"),
});
export const sandboxVariables = (env: Environment, address: Address): Record<string, string> => ({
  ...keptVariables(env),
  ...clientEnvironment(sandboxFolder(env), address, env.LANES_SANDBOX_USER),
});

export function asSandboxError(error: unknown): never {
  throw error instanceof SandboxError ? laneError("sandbox_error", `${error.message}.`) : error;
}

/** With `mayLaunch`, the VMs that boot from now on get this shell's settings for pip, uv and the Hub. */
export async function ensureSandbox(env: Environment, mayLaunch = false): Promise<Address> {
  const address = await startSandbox(sandboxFolder(env), env).catch(asSandboxError);
  if (mayLaunch) rememberShell(sandboxFolder(env), env);
  return address;
}

async function sandboxEnvironment(env: Environment, mayLaunch: boolean): Promise<Environment> {
  const own = Object.entries(env).filter(([name]) => !REAL_CREDENTIALS.includes(name));
  return { ...Object.fromEntries(own), ...sandboxVariables(env, await ensureSandbox(env, mayLaunch)) };
}

/**
 * The bucket and the backend that a rehearsal takes from the user. Those that go with a real project do not exist in
 * the sandbox, so they give way to its own.
 */
function meantForSandbox(given: Layer[], { project, bucket, stateBackend }: Options): Partial<Options> {
  const isMeant = (key: string): boolean =>
    project === PROJECT || (project === undefined && given.some(({ values }) => values[key] !== undefined));
  // All of Cloud Storage leads to the sandbox. Any other backend is real, and a query could name another endpoint.
  const isOnBucket = /^gs:\/\/[^?#]+$/.test(stateBackend ?? "");
  return {
    bucket: isMeant("bucket") ? bucket : undefined,
    stateBackend: isMeant("stateBackend") && isOnBucket ? stateBackend : undefined,
  };
}

async function openSettings(
  env: Environment,
  { given, folder, sandbox, target, defaults = () => ({}) }: Opening,
): Promise<Settings & { env: Environment; isSandbox: boolean }> {
  const fromHandle = flagLayer({ project: target?.handle?.project, bucket: target?.handle?.bucket }, folder);
  const layers = [...given, fromHandle, variableLayer(env, folder), fileLayer(folder)];
  // Checked before the sandbox starts, so that bad input leaves nothing running.
  const { options } = resolveSettings(layers);
  const isSandbox = sandbox === true || /^(1|true|yes|on)$/i.test(env.LANES_SANDBOX ?? "");
  if (!isSandbox) {
    const lowest = flagLayer(options.project ? defaults(options.project) : {}, folder);
    return { ...resolveSettings([...layers, lowest]), env, isSandbox };
  }
  const own = await sandboxEnvironment(env, target === undefined || target.launches === true);
  const [meant, fallback] = [meantForSandbox(given, options), defaults(PROJECT)];
  const bucket = meant.bucket ?? fallback.bucket ?? own.LANES_BUCKET;
  const stateBackend = meant.stateBackend ?? fallback.stateBackend ?? own.LANES_STATE_BACKEND;
  return {
    ...resolveSettings([flagLayer({ project: PROJECT, bucket, stateBackend }, folder), ...layers]),
    env: { ...own, LANES_BUCKET: bucket, LANES_STATE_BACKEND: stateBackend, PULUMI_BACKEND_URL: stateBackend },
    isSandbox,
  };
}

export async function open(caller: Caller, opening: Opening): Promise<Session> {
  const { options, given, env, isSandbox } = await openSettings(caller.env, opening);
  const { project, bucket, namePrefix } = options;
  const lane = opening.target?.lane;
  const remembered = lane && !(project && bucket) ? findHandle({ ...caller, env }, lane) : undefined;
  const isRehearsed = remembered?.project === PROJECT;
  const site = siteOf({
    project: project ?? (isRehearsed ? undefined : remembered?.project),
    bucket: bucket ?? (isRehearsed ? undefined : remembered?.bucket),
  });
  return {
    ...caller,
    ...connect({ ...caller, env }, site, namePrefix),
    options: { ...options, ...site },
    given: { ...given, ...site },
    toolchain: isSandbox ? sandboxToolchain(caller) : { env, say: caller.say },
  };
}
