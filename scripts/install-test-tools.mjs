// Downloads what the tests need, so that they can then run with no network: the Pulumi toolchain, gcloud, git-lfs and wheels.
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import which from "which";
import { cacheFolder } from "../dist/util/surroundings.js";
import { findSandboxToolchain } from "../dist/library/sandbox/toolchain.js";

const toolchain = await findSandboxToolchain({ env: process.env, say: console.error });
if (process.env.LANES_TEST_TOOLCHAIN === "path" && toolchain.kind !== "path")
  throw new Error("PATH has no official Pulumi: a `pulumi` with `pulumi-language-nodejs` beside it.");
console.error(
  `The tests use Pulumi ${execFileSync(toolchain.pulumi, ["version"], { env: { PULUMI_SKIP_UPDATE_CHECK: "true" } })
    .toString()
    .trim()}, at ${toolchain.pulumi}.`,
);

const cache = cacheFolder(process.env);

for (const [program, condaPackage] of Object.entries({ gcloud: "google-cloud-sdk", "git-lfs": "git-lfs" })) {
  const prefix = join(cache, program);
  if (which.sync(program, { nothrow: true }) || existsSync(join(prefix, "bin", program))) continue;
  const manager = ["micromamba", "mamba", "conda"].find((name) => which.sync(name, { nothrow: true }));
  if (!manager)
    throw new Error(`The tests need ${program}. Put it on PATH, or put micromamba there to have it installed.`);
  console.error(`Installing ${program} from conda-forge, into ${prefix}.`);
  const args = ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", condaPackage];
  execFileSync(manager, args, { stdio: "inherit" });
}

// The guests of the tests install from this folder, uv and pip at the versions that the guest pins.
const guestTools = readFileSync("startup/guest/environment/python_tools.py", "utf8");
const pinned = (name) => `${name}==${new RegExp(`^${name}_VERSION = "(.*)"`, "im").exec(guestTools)[1]}`;
const wanted = [pinned("uv"), pinned("pip"), "setuptools==84.2.1", "setuptools-scm==10.3.4"];
const wheels = join(cache, "test-wheels");
const receipt = join(wheels, "downloaded.txt");
if (!existsSync(receipt) || readFileSync(receipt, "utf8") !== wanted.join("\n")) {
  console.error(`Downloading ${wanted.join(", ")} into ${wheels}.`);
  const args = ["-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", wheels, ...wanted];
  execFileSync("python3", args, { stdio: "inherit" });
  writeFileSync(receipt, wanted.join("\n"));
}
