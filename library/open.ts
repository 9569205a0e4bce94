// From a caller's settings and surroundings to a session: on a real project, or on the sandbox.
import { connect } from "../lanes/context";
import type { LaneId } from "../lanes/names";
import type { Options } from "../lanes/settings/options";
import { fileLayer, namedLayer, resolveSettings, siteOf, variableLayer, type Layer } from "../lanes/settings/sources";
import { PROJECT } from "../sandbox/address";
import { findHandle, type HandleFacts } from "../stacks/compat/handle";
import type { Session } from "../stacks/session";
import { stopwatch } from "../util/clock";
import type { Environment, Surroundings } from "../util/surroundings";
import { sandboxPlatform } from "./sandbox/platform";

/** The command line, or a program. */
export type Caller = Surroundings & Pick<Session, "debug">;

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

/** Where lanes run. From the layers of settings, highest first, it gives its part of the session. */
export type Platform = (caller: Caller, layers: Layer[], opening: Opening) => PlatformPart | Promise<PlatformPart>;
type PlatformPart = Pick<
  Session,
  "options" | "given" | "origins" | "env" | "findToolchain" | "runnerToolchain" | "readyMadeRunner" | "withoutSsh"
>;

const googlePlatform: Platform = (caller, layers, { folder, target, defaults }) => {
  const { project, bucket } = resolveSettings(layers).options;
  const handle = target && !(project && bucket) ? findHandle(caller, target.lane) : undefined;
  // A rehearsal's handle names a project that does not exist on Google Cloud.
  const remembered = handle?.project === PROJECT ? undefined : handle;
  const lowest = { project: remembered?.project, bucket: remembered?.bucket, ...(project && defaults?.(project)) };
  return {
    ...resolveSettings([...layers, namedLayer(lowest, folder, remembered ? "the handle file" : "the default")]),
    env: caller.env,
    findToolchain: async () => (await import("../stacks/engine/toolchain.js")).findToolchain(caller),
    runnerToolchain: async () => (await import("../stacks/runner/bundle/official.js")).officialToolchain(caller),
  };
};

export const usesSandbox = (asked: boolean | undefined, env: Environment): boolean =>
  asked === true || /^(1|true|yes|on)$/i.test(env.LANES_SANDBOX ?? "");

export async function open(caller: Caller, opening: Opening): Promise<Session> {
  const { given, folder, target } = opening;
  const { sinceAsked = stopwatch() } = caller;
  const fromHandle = namedLayer(
    { project: target?.handle?.project, bucket: target?.handle?.bucket },
    folder,
    "the handle file",
  );
  const layers = [...given, fromHandle, variableLayer(caller.env, folder), fileLayer(folder)];
  const part = await (usesSandbox(opening.sandbox, caller.env) ? sandboxPlatform : googlePlatform)(
    caller,
    layers,
    opening,
  );
  const session = { ...caller, ...part, sinceAsked };
  return { ...session, ...connect(session, siteOf(part.options), part.options.namePrefix) };
}
