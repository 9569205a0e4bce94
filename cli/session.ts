// From flags and the environment to what a command works with.
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Environment } from "../cloud/endpoints";
import { LaneError } from "../lanes/errors";
import { ATTEMPT_ID, laneId, stackName, type LaneId } from "../lanes/names";
import { OPTION_KEYS, type Options } from "../lanes/options";
import { fileLayer, flagLayer, resolveSettings, siteOf, variableLayer, type Settings } from "../lanes/settings";
import { connect, lanesHome, type Surroundings } from "../lanes/surroundings";
import { clientEnvironment, PROJECT, type Address } from "../sandbox/address";
import { SandboxError, startSandbox } from "../sandbox/control";
import { builtFile } from "../startup/version";
import { findHandle, readHandle, type HandleFacts } from "../stacks/handle";
import type { Session } from "../stacks/session";
import type { TeardownTarget } from "../stacks/teardown";
import type { ToolchainSearch } from "../stacks/toolchain";
import { say, showProgress, warn } from "./output";

export type Flags = Record<string, unknown>;

/** Credentials that would outrank the sandbox's token. */
export const REAL_CREDENTIALS = [
  "GOOGLE_CREDENTIALS",
  "GOOGLE_APPLICATION_CREDENTIALS",
  "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
  "CLOUDSDK_AUTH_ACCESS_TOKEN",
];

export const sandboxFolder = (): string => join(lanesHome(process.env), "sandbox");
export const sandboxToolchain = (): ToolchainSearch => ({
  env: process.env,
  say,
  adapters: builtFile("sandbox/adapters"),
});
export const sandboxVariables = (address: Address): Record<string, string> =>
  clientEnvironment(sandboxFolder(), address, process.env.LANES_SANDBOX_USER);

export function asSandboxError(error: unknown): never {
  throw error instanceof SandboxError ? new LaneError("sandbox_error", `${error.message}.`) : error;
}

export const ensureSandbox = (): Promise<Address> => startSandbox(sandboxFolder(), process.env).catch(asSandboxError);

async function sandboxEnvironment(): Promise<Environment> {
  const own = Object.entries(process.env).filter(([name]) => !REAL_CREDENTIALS.includes(name));
  return { ...Object.fromEntries(own), ...sandboxVariables(await ensureSandbox()) };
}

export function targetOf({ issue, laneSuffix, attempt, handleFile }: Flags): TeardownTarget & { handle?: HandleFacts } {
  const path = handleFile === undefined ? undefined : resolve(handleFile as string);
  const named = issue === undefined ? undefined : laneId(issue as string, laneSuffix as string | undefined);
  // A finalized handle still names its lane, and with --issue a lost one does no harm.
  const readable = path && [path, `${path}.finalized`].find((each) => existsSync(each));
  const handle = path && (readable ?? !named) ? readHandle(readable ?? path) : undefined;
  const lane =
    handle && laneSuffix === undefined && (named?.issue ?? handle.lane.issue) === handle.lane.issue
      ? handle.lane
      : named;
  if (!lane) throw new LaneError("usage", "--issue is missing.");
  if (handle && stackName(handle.lane) !== stackName(lane))
    throw new LaneError("usage", `The handle file is for ${stackName(handle.lane)}, not ${stackName(lane)}.`);
  if (attempt !== undefined && !ATTEMPT_ID.test(attempt as string))
    throw new LaneError("unknown_attempt", `--attempt ${JSON.stringify(attempt)} is not an attempt's id.`);
  return { lane, attemptId: attempt as string | undefined, handleFile: path, handle };
}

/** While an engine runs, an interrupt is passed on to it, so that it is not left behind. Otherwise it ends us at once. */
function interruption(): Pick<Session, "until" | "interrupted"> {
  const running = new Set<AbortController>();
  let interrupted = false;
  const onSignal = (signal: NodeJS.Signals): void => {
    say("Interrupted. It is safe to run the command again.");
    interrupted = true;
    for (const each of running) each.abort();
    setTimeout(() => process.exit(signal === "SIGINT" ? 130 : 143), 6_000).unref();
  };
  const until = (ms: number): AbortSignal => {
    if (running.size === 0) for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, onSignal);
    const controller = new AbortController();
    running.add(controller);
    if (interrupted) controller.abort();
    setTimeout(() => controller.abort(), Math.min(ms, 2 ** 31 - 1)).unref();
    return controller.signal;
  };
  return { until, interrupted: () => interrupted };
}

interface Opened extends Settings {
  env: Environment;
  isSandbox: boolean;
}

/**
 * The bucket and the backend that a rehearsal takes from the user. Those that go with a real project do not exist in
 * the sandbox, so they give way to its own.
 */
function meantForSandbox(flags: Flags, { project, bucket, stateBackend }: Options): Partial<Options> {
  const isMeant = (key: string): boolean => project === PROJECT || (project === undefined && flags[key] !== undefined);
  // All of Cloud Storage leads to the sandbox. Any other backend is real, and a query could name another endpoint.
  const isOnBucket = /^gs:\/\/[^?#]+$/.test(stateBackend ?? "");
  return {
    bucket: isMeant("bucket") ? bucket : undefined,
    stateBackend: isMeant("stateBackend") && isOnBucket ? stateBackend : undefined,
  };
}

/** `defaults` are for a project whose bucket or backend is not set. They outrank the sandbox's own. */
async function openSettings(
  flags: Flags,
  folder: string,
  handle?: HandleFacts,
  defaults: (project: string) => Partial<Options> = () => ({}),
): Promise<Opened> {
  const given = Object.fromEntries(OPTION_KEYS.map((key) => [key, flags[key]]));
  const fromHandle = flagLayer({ project: handle?.project, bucket: handle?.bucket }, folder);
  const layers = [flagLayer(given, folder), fromHandle, variableLayer(process.env, folder), fileLayer(folder)];
  // Checked before the sandbox starts, so that bad input leaves nothing running.
  const { options } = resolveSettings(layers);
  const isSandbox = flags.sandbox === true || /^(1|true|yes|on)$/i.test(process.env.LANES_SANDBOX ?? "");
  if (!isSandbox) {
    const lowest = flagLayer(options.project ? defaults(options.project) : {}, folder);
    return { ...resolveSettings([...layers, lowest]), env: process.env, isSandbox };
  }
  const own = await sandboxEnvironment();
  const [meant, fallback] = [meantForSandbox(flags, options), defaults(PROJECT)];
  const bucket = meant.bucket ?? fallback.bucket ?? own.LANES_BUCKET;
  const stateBackend = meant.stateBackend ?? fallback.stateBackend ?? own.LANES_STATE_BACKEND;
  return {
    ...resolveSettings([flagLayer({ project: PROJECT, bucket, stateBackend }, folder), ...layers]),
    env: { ...own, LANES_BUCKET: bucket, LANES_STATE_BACKEND: stateBackend, PULUMI_BACKEND_URL: stateBackend },
    isSandbox,
  };
}

function sessionOf(flags: Flags, { options, given, env, isSandbox }: Opened, lane?: LaneId): Session {
  const surroundings: Surroundings = { folder: process.cwd(), env, say, warn, progress: showProgress };
  const { project, bucket, namePrefix } = options;
  const remembered = lane && !(project && bucket) ? findHandle(surroundings, lane) : undefined;
  const isRehearsed = remembered?.project === PROJECT;
  const site = siteOf({
    project: project ?? (isRehearsed ? undefined : remembered?.project),
    bucket: bucket ?? (isRehearsed ? undefined : remembered?.bucket),
  });
  return {
    ...connect(surroundings, site, namePrefix),
    options: { ...options, ...site },
    given: { ...given, ...site },
    toolchain: isSandbox ? sandboxToolchain() : { env, say },
    debug: flags.debug ? (text) => void process.stderr.write(text) : undefined,
    ...interruption(),
  };
}

export async function openSession(
  flags: Flags,
  target?: ReturnType<typeof targetOf>,
  folder = process.cwd(),
): Promise<Session> {
  return sessionOf(flags, await openSettings(flags, folder, target?.handle), target?.lane);
}

/** For a project that may have no settings yet. */
export async function openSessionWith(flags: Flags, defaults: (project: string) => Partial<Options>): Promise<Session> {
  return sessionOf(flags, await openSettings(flags, process.cwd(), undefined, defaults));
}
