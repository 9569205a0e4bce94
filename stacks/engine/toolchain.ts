// Finds a Pulumi engine with its language host and providers, and installs one if there is none.
import { execFile } from "node:child_process";
import { existsSync, realpathSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { promisify } from "node:util";
import which from "which";
import { laneError } from "../../lanes/errors";
import { INSTALL_LIMIT_MS, installOnce } from "../../util/install";
import { cacheFolder, type Environment, type Surroundings } from "../../util/surroundings";

export interface Toolchain {
  kind: "path" | "conda-forge" | "official";
  pulumi: string;
  /** To put in front of PATH. */
  folders: string[];
  /** For an engine that is too old to take the salt from the state, and would derive a second key at each run. */
  emptyPassphraseSalt?: string;
}

/** `env` is the user's own environment, in which downloads work. */
export type ToolchainSearch = Pick<Surroundings, "env" | "say">;

/** A toolchain that can be copied to another Linux machine. */
export interface PortableToolchain extends Pick<Toolchain, "kind" | "emptyPassphraseSalt"> {
  /** It changes whenever the files would. */
  version: string;
  /** Puts the engine, its language host and the providers in that folder. */
  copyTo: (folder: string) => Promise<void>;
}

export const OFFICIAL_VERSION = "3.265.0";
export const OFFICIAL_PLUGINS = { gcp: "10.1.0", command: "1.2.1" };

export async function runInstaller(command: string, args: string[], env: Environment): Promise<void> {
  try {
    await promisify(execFile)(command, args, { env, timeout: INSTALL_LIMIT_MS, maxBuffer: 1 << 26 });
  } catch (error) {
    const advice = "Install Pulumi and put it on PATH. For the sandbox alone, micromamba on PATH is enough.";
    throw laneError(
      "toolchain_missing",
      `Pulumi could not be installed: ${(error as Error).message.trim().slice(-600)}\n${advice}`,
    );
  }
}

/** The official engine keeps its language host beside it. An engine without one cannot run our program. */
export function pulumiOnPath({ env }: ToolchainSearch): Toolchain | undefined {
  const pulumi = which
    .sync("pulumi", { path: env.PATH, all: true, nothrow: true })
    ?.find((each) =>
      [each, realpathSync(each)].some((path) => existsSync(join(dirname(path), "pulumi-language-nodejs"))),
    );
  return pulumi ? { kind: "path", pulumi, folders: [] } : undefined;
}

async function fromNpm({ env, say }: ToolchainSearch): Promise<Toolchain> {
  const home = join(cacheFolder(env), `pulumi-${OFFICIAL_VERSION}`);
  await installOnce(home, () => {
    say(`Downloading Pulumi ${OFFICIAL_VERSION} into ${home}.`);
    return runInstaller(process.execPath, [require.resolve("pulumi/run.js"), "version"], {
      ...env,
      PULUMI_HOME: home,
      PULUMI_VERSION: OFFICIAL_VERSION,
    });
  });
  const folder = join(home, "versions", OFFICIAL_VERSION, "bin");
  return { kind: "official", pulumi: join(folder, "pulumi"), folders: [folder] };
}

/** A complete Pulumi on PATH, or else the official download. */
export const findToolchain = async (search: ToolchainSearch): Promise<Toolchain> =>
  pulumiOnPath(search) ?? fromNpm(search);

/** The hooks run `node`, which must be there even if this process was started by its full path. */
export function pathWith(toolchain: Toolchain, env: Environment): string {
  const own = (env.PATH ?? "").split(delimiter).filter(Boolean);
  return [...new Set([...toolchain.folders, ...own, dirname(process.execPath)])].join(delimiter);
}
