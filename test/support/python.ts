// Real Python packages, made on the spot, and images that have them.
import { execFile, execFileSync } from "node:child_process";
import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { cacheFolder } from "../../util/surroundings";

/** uv, pip, setuptools and setuptools_scm, from scripts/install-test-tools.mjs. */
export const TOOL_WHEELS = join(cacheFolder(process.env), "test-wheels");
const run = promisify(execFile);
const SYSTEM_PATH = "/usr/bin:/bin";

const WRITE_WHEEL = `
import json, sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as wheel:
    for name, text in json.loads(sys.argv[2]).items():
        wheel.writestr(name, text)
`;

/** Its module has `VERSION`. With `script`, the module's `main` is a console script of that name. */
export function makeWheel(folder, name, version, { requires = [], code = "", script = "" } = {}) {
  const info = `${name}-${version}.dist-info`;
  const needs = requires.map((each) => `Requires-Dist: ${each}\n`).join("");
  const files = {
    [`${name}.py`]: `VERSION = "${version}"\n${code}`,
    [`${info}/METADATA`]: `Metadata-Version: 2.1\nName: ${name}\nVersion: ${version}\n${needs}`,
    [`${info}/WHEEL`]: "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    [`${info}/entry_points.txt`]: script ? `[console_scripts]\n${script} = ${name}:main\n` : "",
  };
  const record = [...Object.keys(files), `${info}/RECORD`].map((path) => `${path},,\n`).join("");
  const path = join(folder, `${name}-${version}-py3-none-any.whl`);
  mkdirSync(folder, { recursive: true });
  execFileSync("python3", ["-c", WRITE_WHEEL, path, JSON.stringify({ ...files, [`${info}/RECORD`]: record })]);
  return path;
}

/** As torchrun does, it starts its worker with its own interpreter. */
const LAUNCHER =
  "import subprocess, sys\ndef main():\n    sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))\n";

/** A venv with `torch` 1.0 and its `torchrun`, and no pip. Returns its `bin`. */
async function makeImage(folder) {
  const bin = join(folder, "image/bin");
  await run("python3", ["-m", "venv", "--without-pip", join(folder, "image")]);
  const torch = makeWheel(join(folder, "image-wheels"), "torch", "1.0", { code: LAUNCHER, script: "torchrun" });
  const pip =
    "import glob, runpy, sys; sys.path[:0] = glob.glob(sys.argv.pop(1)); runpy.run_module('pip', run_name='__main__')";
  const install = ["--isolated", "--disable-pip-version-check", "install", "--quiet", "--no-index", torch];
  await run(join(bin, "python"), ["-c", pip, `${TOOL_WHEELS}/pip-*.whl`, ...install]);
  return bin;
}

/** Variables under which pip and uv see these folders of wheels and the tools', and no network. */
export const offline = (...folders) => ({
  PIP_NO_INDEX: "1",
  PIP_FIND_LINKS: [...folders, TOOL_WHEELS].join(" "),
  UV_OFFLINE: "1",
  UV_PYTHON_DOWNLOADS: "never",
});

/** A scenario's option: its VMs have `makeImage`'s Python and the system's programs, and none of the user's tools. */
export const onImage = (variablesOf = (): object => ({})) => ({
  sandbox: async (rig) => ({ PATH: `${await makeImage(rig.folder)}:${SYSTEM_PATH}`, ...(await variablesOf(rig)) }),
});

/** PATH with git-lfs on it, wherever that was installed. */
export function pathWithLfs() {
  const own = join(cacheFolder(process.env), "git-lfs/bin");
  return existsSync(own) ? `${process.env.PATH}:${own}` : process.env.PATH;
}
