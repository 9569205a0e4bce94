// Downloads what `npm run test:training` needs, so that it can then run with no network. It prints two folders: a
// conda environment that plays the image's Python, and wheels that play a package index.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import which from "which";
import { shortDigest } from "../dist/lanes/names.js";
import { cacheFolder } from "../dist/util/surroundings.js";
import { findSandboxToolchain } from "../dist/library/sandbox/toolchain.js";
import { installOnce } from "../dist/util/install.js";

// PyPI's PyTorch would bring gigabytes of CUDA.
const IMAGE = [
  "python=3.11",
  "pip=26.2.1",
  "pytorch-cpu=2.13.0",
  "transformers=5.17.0",
  "accelerate=1.13.0",
  "tensorboard=2.20.0",
];
const [, guestUv] = /^UV_VERSION = "(.*)"/m.exec(readFileSync("startup/guest/environment/python_tools.py", "utf8"));
// The image has a newer NumPy, and neither uv nor tabulate.
const WHEELS = [`uv==${guestUv}`, "numpy==2.2.6", "tabulate==0.9.0"];

const folderFor = (name, packages) =>
  join(cacheFolder(process.env), `${name}-${shortDigest(packages.join()).slice(0, 8)}`);
// Not synchronously, because the lock on the folder has to be renewed meanwhile.
const run = (command, ...args) => promisify(execFile)(command, args, { maxBuffer: 1 << 26 });

await findSandboxToolchain({ env: process.env, say: console.error });

const image = folderFor("training", IMAGE);
await installOnce(image, () => {
  const manager = ["micromamba", "mamba", "conda"].find((name) => which.sync(name, { nothrow: true }));
  if (!manager) throw new Error("These tests install PyTorch from conda-forge. Put micromamba on PATH.");
  console.error(`Installing PyTorch and Transformers from conda-forge, into ${image}.`);
  return run(manager, "create", "-y", "-q", "-p", image, "--override-channels", "-c", "conda-forge", ...IMAGE);
});

const wheels = folderFor("wheels", WHEELS);
await installOnce(wheels, () => {
  console.error(`Downloading ${WHEELS.join(", ")} into ${wheels}.`);
  return run(join(image, "bin/python"), "-m", "pip", "download", "-q", "--only-binary=:all:", "-d", wheels, ...WHEELS);
});

console.log(`${image}\n${wheels}`);
