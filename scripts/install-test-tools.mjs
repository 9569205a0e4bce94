// Downloads what the tests need, so that they can then run with no network: the Pulumi toolchain, and gcloud.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import which from "which";
import { cacheFolder } from "../dist/lanes/surroundings.js";
import { findToolchain } from "../dist/stacks/toolchain.js";

const toolchain = await findToolchain({
  env: process.env,
  say: console.error,
  adapters: resolve("dist/sandbox/adapters"),
});
if (process.env.LANES_TEST_TOOLCHAIN === "path" && toolchain.kind !== "path")
  throw new Error("PATH has no official Pulumi: a `pulumi` with `pulumi-language-nodejs` beside it.");
console.error(
  `The tests use Pulumi ${execFileSync(toolchain.pulumi, ["version"], { env: { PULUMI_SKIP_UPDATE_CHECK: "true" } })
    .toString()
    .trim()}, at ${toolchain.pulumi}.`,
);

const prefix = join(cacheFolder(process.env), "gcloud");
if (!which.sync("gcloud", { nothrow: true }) && !existsSync(join(prefix, "bin/gcloud"))) {
  const manager = ["micromamba", "mamba", "conda"].find((name) => which.sync(name, { nothrow: true }));
  if (!manager) throw new Error("The tests need gcloud. Put it on PATH, or put micromamba there to have it installed.");
  console.error(`Installing gcloud from conda-forge, into ${prefix}.`);
  const args = ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", "google-cloud-sdk"];
  execFileSync(manager, args, { stdio: "inherit" });
}
