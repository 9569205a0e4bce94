// Finds a Pulumi engine with its language host and providers, and installs one if there is none.
import { execFile } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, realpathSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { promisify } from "node:util";
import { quote } from "shlex";
import which from "which";
import writeFileAtomic from "write-file-atomic";
import { laneError } from "../../lanes/errors";
import { shortDigest } from "../../lanes/names";
import { INSTALL_LIMIT_MS, installOnce } from "../../util/install";
import { cacheFolder, type Environment } from "../../util/surroundings";

export interface Toolchain {
  kind: "path" | "conda-forge" | "official";
  pulumi: string;
  /** To put in front of PATH. */
  folders: string[];
}

export interface ToolchainSearch {
  /** The user's own environment, in which downloads work. */
  env: Environment;
  say: (message: string) => void;
  /** Given only for the sandbox: the folder of the adapters that complete conda-forge's engine. */
  adapters?: string;
}

const CONDA_PACKAGES = ["pulumi-core=3.125.0", "terraform-provider-google=7.33.0"];
const OFFICIAL_VERSION = "3.265.0";
const OFFICIAL_PLUGINS = { gcp: "10.1.0", command: "1.2.1" };

async function install(command: string, args: string[], env: Environment): Promise<void> {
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

/** The official engine keeps its language host beside it. Our adapters never lie there, so they do not count. */
function onPath({ env }: ToolchainSearch): Toolchain | undefined {
  const pulumi = which
    .sync("pulumi", { path: env.PATH, all: true, nothrow: true })
    ?.find((each) =>
      [each, realpathSync(each)].some((path) => existsSync(join(dirname(path), "pulumi-language-nodejs"))),
    );
  return pulumi ? { kind: "path", pulumi, folders: [] } : undefined;
}

function writeAdapterShims(cache: string, adapters: string, provider: string): string {
  const folder = join(cache, `adapters-${shortDigest(adapters + process.execPath + provider)}`);
  mkdirSync(folder, { recursive: true });
  const shims = { "language-nodejs": [], "resource-command": [], "resource-gcp": [provider] };
  for (const [name, args] of Object.entries(shims)) {
    const path = join(folder, `pulumi-${name}`);
    const line = [process.execPath, join(adapters, `${name}.js`), ...args].map(quote).join(" ");
    if (!existsSync(path)) writeFileAtomic.sync(path, `#!/bin/sh\nexec ${line} "$@"\n`, { mode: 0o755 });
  }
  return folder;
}

async function fromCondaForge({ env, say, adapters }: ToolchainSearch): Promise<Toolchain | undefined> {
  const prefix = join(cacheFolder(env), `conda-${shortDigest(CONDA_PACKAGES.join()).slice(0, 8)}`);
  const manager = ["micromamba", "mamba", "conda"]
    .map((name) => which.sync(name, { path: env.PATH, nothrow: true }))
    .find(Boolean);
  if (!adapters || !(manager || existsSync(join(prefix, ".installed")))) return undefined;
  await installOnce(prefix, () => {
    say(`Installing the Pulumi engine and Google's provider from conda-forge, into ${prefix}.`);
    return install(
      String(manager),
      ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", ...CONDA_PACKAGES],
      env,
    );
  });
  const plugins = join(prefix, "plugins");
  const provider = readdirSync(plugins, { recursive: true, encoding: "utf8" }).find((path) =>
    /terraform-provider-google_v[\d.]+$/.test(path),
  );
  const shims = writeAdapterShims(cacheFolder(env), adapters, join(plugins, String(provider)));
  return { kind: "conda-forge", pulumi: join(prefix, "bin/pulumi"), folders: [shims, join(prefix, "bin")] };
}

async function fromNpm({ env, say }: ToolchainSearch): Promise<Toolchain> {
  const home = join(cacheFolder(env), `pulumi-${OFFICIAL_VERSION}`);
  await installOnce(home, () => {
    say(`Downloading Pulumi ${OFFICIAL_VERSION} into ${home}.`);
    return install(process.execPath, [require.resolve("pulumi/run.js"), "version"], {
      ...env,
      PULUMI_HOME: home,
      PULUMI_VERSION: OFFICIAL_VERSION,
    });
  });
  const folder = join(home, "versions", OFFICIAL_VERSION, "bin");
  return { kind: "official", pulumi: join(folder, "pulumi"), folders: [folder] };
}

/** The engine downloads providers when it needs them, but the sandbox lets no download through, so they come first. */
async function withPlugins(toolchain: Toolchain, { env, say }: ToolchainSearch): Promise<Toolchain> {
  const home = join(cacheFolder(env), `plugins-${Object.values(OFFICIAL_PLUGINS).join("-")}`);
  const absent = Object.entries(OFFICIAL_PLUGINS).filter(
    ([name]) => !which.sync(`pulumi-resource-${name}`, { path: env.PATH, nothrow: true }),
  );
  if (absent.length === 0) return toolchain;
  await installOnce(home, async () => {
    say(`Downloading Pulumi's gcp and command providers into ${home}.`);
    for (const [name, version] of Object.entries(OFFICIAL_PLUGINS)) {
      await install(toolchain.pulumi, ["plugin", "install", "resource", name, version], { ...env, PULUMI_HOME: home });
    }
  });
  const folders = absent.map(([name, version]) => join(home, "plugins", `resource-${name}-v${version}`));
  return { ...toolchain, folders: [...toolchain.folders, ...folders] };
}

/** The order of choice: a complete Pulumi on PATH; for the sandbox, conda-forge's parts; the official download. */
export async function findToolchain(search: ToolchainSearch): Promise<Toolchain> {
  const toolchain = onPath(search) ?? (await fromCondaForge(search)) ?? (await fromNpm(search));
  return search.adapters && toolchain.kind !== "conda-forge" ? withPlugins(toolchain, search) : toolchain;
}

/** The hooks run `node`, which must be there even if this process was started by its full path. */
export function pathWith(toolchain: Toolchain, env: Environment): string {
  const own = (env.PATH ?? "").split(delimiter).filter(Boolean);
  return [...new Set([...toolchain.folders, ...own, dirname(process.execPath)])].join(delimiter);
}
