// The Pulumi that a rehearsal runs. It may be conda-forge's engine, which the sandbox's adapters complete.
import { existsSync, mkdirSync, readdirSync, realpathSync, statSync } from "node:fs";
import { cp } from "node:fs/promises";
import { basename, delimiter, dirname, join } from "node:path";
import { quote } from "shlex";
import which from "which";
import writeFileAtomic from "write-file-atomic";
import { shortDigest } from "../../lanes/names";
import {
  findToolchain,
  OFFICIAL_PLUGINS,
  pathWith,
  pulumiOnPath,
  runInstaller,
  type PortableToolchain,
  type Toolchain,
  type ToolchainSearch,
} from "../../stacks/engine/toolchain";
import { installOnce } from "../../util/install";
import { builtFile } from "../../util/package";
import { cacheFolder } from "../../util/surroundings";

const CONDA_PACKAGES = ["pulumi-core=3.125.0", "terraform-provider-google=7.33.0"];

const EMPTY_PASSPHRASE_SALT = "v1:t3MpyGUPGv0=:v1:s85LWCq29L5ceXHo:b90cjcneqRWCzc9HTJplghP6JVMoXA==";

/** `adapters` and `provider` are words for the shell. */
function writeShims(folder: string, node: string, adapters: string, provider: string): void {
  const shims = { "language-nodejs": "", "resource-command": "", "resource-gcp": ` ${provider}` };
  for (const [name, argument] of Object.entries(shims)) {
    const path = join(folder, `pulumi-${name}`);
    const script = `#!/bin/sh\nexec ${quote(node)} ${adapters}/${name}.js${argument} "$@"\n`;
    if (!existsSync(path)) writeFileAtomic.sync(path, script, { mode: 0o755 });
  }
}

function writeAdapterShims(cache: string, adapters: string, provider: string): string {
  const folder = join(cache, `adapters-${shortDigest(adapters + process.execPath + provider)}`);
  mkdirSync(folder, { recursive: true });
  writeShims(folder, process.execPath, quote(adapters), quote(provider));
  return folder;
}

function providerIn(prefix: string): string {
  const plugins = join(prefix, "plugins");
  const paths = readdirSync(plugins, { recursive: true, encoding: "utf8" });
  return join(plugins, String(paths.find((path) => /terraform-provider-google_v[\d.]+$/.test(path))));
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
  const shims = writeAdapterShims(cacheFolder(env), builtFile("sandbox/adapters"), providerIn(prefix));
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

/** The provider's schemas go along, since each execution would otherwise ask for them anew. */
async function copyCondaParts({ env }: ToolchainSearch, pulumi: string, folder: string): Promise<void> {
  const provider = join(folder, "terraform-provider-google");
  await Promise.all([cp(pulumi, join(folder, "pulumi")), cp(providerIn(join(pulumi, "../..")), provider)]);
  writeShims(folder, "node", '"${0%/*}"/../dist/sandbox/adapters', '"${0%/*}"/terraform-provider-google');
  await runInstaller(process.execPath, [builtFile("sandbox/adapters/cache-schemas.js"), provider], env);
}

/** The same toolchain, for the bundle of a rehearsal's runner. */
export async function portableSandboxToolchain(search: ToolchainSearch): Promise<PortableToolchain> {
  const toolchain = await findSandboxToolchain(search);
  const { kind, pulumi, emptyPassphraseSalt } = toolchain;
  if (kind === "conda-forge")
    return {
      kind,
      emptyPassphraseSalt,
      version: CONDA_PACKAGES.join(),
      copyTo: (folder) => copyCondaParts(search, pulumi, folder),
    };
  const path = [dirname(realpathSync(pulumi)), pathWith(toolchain, search.env)].join(delimiter);
  const names = [
    "pulumi",
    "pulumi-language-nodejs",
    ...Object.keys(OFFICIAL_PLUGINS).map((name) => `pulumi-resource-${name}`),
  ];
  const files = names.map((name) => which.sync(name, { path }));
  return {
    kind,
    version: files.map((file) => `${file} ${statSync(file).mtimeMs}`).join(),
    copyTo: async (folder) => {
      for (const file of files) await cp(file, join(folder, basename(file)), { dereference: true });
    },
  };
}
