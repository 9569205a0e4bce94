// The sandbox as a place to run lanes. It supplies its own variables, settings and toolchain, so nothing else asks for it.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { KEY_VARIABLES } from "../../cloud/identity";
import { laneError } from "../../lanes/errors";
import type { Options } from "../../lanes/settings/options";
import { namedLayer, resolveSettings, type Layer } from "../../lanes/settings/sources";
import { BUCKET, clientEnvironment, loginFile, PROJECT, type Address } from "../../sandbox/address";
import { SandboxError, startSandbox } from "../../sandbox/control";
import { keptVariables, rememberShell } from "../../sandbox/shell-settings";
import { lanesHome, type Environment } from "../../util/surroundings";
import type { Platform } from "../open";

/** Credentials that would outrank the sandbox's token. */
export const REAL_CREDENTIALS = [
  ...KEY_VARIABLES,
  "GOOGLE_APPLICATION_CREDENTIALS",
  "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
  "CLOUDSDK_AUTH_ACCESS_TOKEN",
];

const PULUMI_CLOUD = /^https:\/\/(api|app)\.pulumi\.com\/?$/;

export const sandboxFolder = (env: Environment): string => join(lanesHome(env), "sandbox");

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

/** After the fault `new-login`, commands use that login, which unlike a token can be renewed while they run. */
function loginVariables(env: Environment): Environment {
  const path = loginFile(sandboxFolder(env));
  if (env.LANES_SANDBOX_USER || !existsSync(path)) return {};
  return { GOOGLE_OAUTH_ACCESS_TOKEN: undefined, GOOGLE_APPLICATION_CREDENTIALS: path };
}

function sandboxEnvironment(env: Environment, address: Address): Environment {
  const own = Object.entries(env).filter(([name]) => !REAL_CREDENTIALS.includes(name));
  return { ...Object.fromEntries(own), ...sandboxVariables(env, address), ...loginVariables(env) };
}

/**
 * The bucket and the backend that a rehearsal takes from the user. Those that go with a real project do not exist in
 * the sandbox, so they give way to its own.
 */
function meantForSandbox(given: Layer[], { project, bucket, stateBackend }: Options, url: string): Partial<Options> {
  const isMeant = (key: string): boolean =>
    project === PROJECT || (project === undefined && given.some(({ values }) => values[key] !== undefined));
  // Cloud Storage and Pulumi Cloud lead to the sandbox. Any other backend is real, and a query could name another endpoint.
  const isOnBucket = /^gs:\/\/[^?#]+$/.test(stateBackend ?? "");
  const standIn = PULUMI_CLOUD.test(stateBackend ?? "") ? url : undefined;
  return {
    bucket: isMeant("bucket") ? bucket : undefined,
    stateBackend: isMeant("stateBackend") ? (isOnBucket ? stateBackend : standIn) : undefined,
  };
}

export const sandboxPlatform: Platform = async (caller, layers, { given, folder, target, defaults }) => {
  // Checked before the sandbox starts, so that bad input leaves nothing running.
  const { options } = resolveSettings(layers);
  const address = await ensureSandbox(caller.env, target === undefined || target.launches === true);
  const env = sandboxEnvironment(caller.env, address);
  const [meant, fallback] = [meantForSandbox(given, options, address.url), defaults?.(PROJECT)];
  const bucket = meant.bucket ?? fallback?.bucket ?? env.LANES_BUCKET;
  const stateBackend = meant.stateBackend ?? fallback?.stateBackend ?? env.LANES_STATE_BACKEND;
  return {
    ...resolveSettings([namedLayer({ project: PROJECT, bucket, stateBackend }, folder, "the sandbox"), ...layers]),
    env: { ...env, LANES_BUCKET: bucket, LANES_STATE_BACKEND: stateBackend, PULUMI_BACKEND_URL: stateBackend },
    findToolchain: async () => (await import("./toolchain.js")).findSandboxToolchain(caller),
    runnerToolchain: async () => (await import("./toolchain.js")).portableSandboxToolchain(caller),
    // Another bucket is one that `lanes init` has made, and then the runner is for `lanes init` to make too.
    ...(bucket === BUCKET && {
      readyMadeRunner: async (session) =>
        (await import("./runner.js")).makeReadyMadeRunner(session, sandboxFolder(env)),
    }),
    withoutSsh: laneError(
      "sandbox_error",
      "The sandbox's VMs have no SSH. Each `boot` event names the folder that is its VM's disk.",
    ),
  };
};
