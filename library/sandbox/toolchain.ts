// The Pulumi that a rehearsal runs. It may be conda-forge's engine, which the sandbox's adapters complete.
import { existsSync, mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { quote } from "shlex";
import which from "which";
import writeFileAtomic from "write-file-atomic";
import { shortDigest } from "../../lanes/names";
import {
  findToolchain,
  pulumiOnPath,
  runInstaller,
  type Toolchain,
  type ToolchainSearch,
} from "../../stacks/engine/toolchain";
import { installOnce } from "../../util/install";
import { builtFile } from "../../util/package";
import { cacheFolder } from "../../util/surroundings";

const CONDA_PACKAGES = ["pulumi-core=3.125.0", "terraform-provider-google=7.33.0"];

const OFFICIAL_PLUGINS = { gcp: "10.1.0", command: "1.2.1" };
const EMPTY_PASSPHRASE_SALT = "v1:t3MpyGUPGv0=:v1:s85LWCq29L5ceXHo:b90cjcneqRWCzc9HTJplghP6JVMoXA==";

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

async function fromCondaForge({ env, say }: ToolchainSearch): Promise<Toolchain | undefined> {
  const prefix = join(cacheFolder(env), `conda-${shortDigest(CONDA_PACKAGES.join()).slice(0, 8)}`);
  const manager = ["micromamba", "mamba", "conda"]
    .map((name) => which.sync(name, { path: env.PATH, nothrow: true }))
    .find(Boolean);
  if (!manager && !existsSync(join(prefix, ".installed"))) return undefined;
  await installOnce(prefix, () => {
    say(`Installing the Pulumi engine and Google's provider from conda-forge, into ${prefix}.`);
    return runInstaller(
      String(manager),
      ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", ...CONDA_PACKAGES],
      env,
    );
  });
  const plugins = join(prefix, "plugins");
  const provider = readdirSync(plugins, { recursive: true, encoding: "utf8" }).find((path) =>
    /terraform-provider-google_v[\d.]+$/.test(path),
  );
  const shims = writeAdapterShims(cacheFolder(env), builtFile("sandbox/adapters"), join(plugins, String(provider)));
  return {
    kind: "conda-forge",
    pulumi: join(prefix, "bin/pulumi"),
    folders: [shims, join(prefix, "bin")],
    emptyPassphraseSalt: EMPTY_PASSPHRASE_SALT,
  };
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
      await runInstaller(toolchain.pulumi, ["plugin", "install", "resource", name, version], {
        ...env,
        PULUMI_HOME: home,
      });
    }
  });
  const folders = absent.map(([name, version]) => join(home, "plugins", `resource-${name}-v${version}`));
  return { ...toolchain, folders: [...toolchain.folders, ...folders] };
}

/** The order of choice: a complete Pulumi on PATH, conda-forge's parts, the official download. */
export async function findSandboxToolchain(search: ToolchainSearch): Promise<Toolchain> {
  const own = pulumiOnPath(search);
  const fromConda = own ? undefined : await fromCondaForge(search);
  return fromConda ?? withPlugins(own ?? (await findToolchain(search)), search);
}
