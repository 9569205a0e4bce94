import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { runGuest } from "../support/guest";
import { ROOT } from "../support/processes";
import { makeWheel, offline, TOOL_WHEELS, onImage } from "../support/python";
import { scenario } from "../support/scenario";

const OFFLINE = onImage(() => offline());
const toolWheel = (name) => readdirSync(TOOL_WHEELS).findLast((file) => file.startsWith(`${name}-`));
const PINNED_UV = /^UV_VERSION = "(.*)"/m.exec(
  readFileSync(join(ROOT, "startup/guest/environment/python_tools.py"), "utf8"),
)[1];

/** The lines that a workload printed. It must succeed. */
async function printed(rig, command, options = {}) {
  const verdict = await runGuest(rig, command, { workdir: rig.cwd, ...options });
  expect(verdict.status, `${verdict.note}\n${verdict.log_tail_excerpt}`).to.equal("done");
  return verdict.log_tail_excerpt.split("\n");
}

/** Serves the tools' wheels to those who give its password. Returns the variables that make pip use it. */
async function privateIndex(rig) {
  const origin = await rig.serve(({ url, headers }, response) => {
    const [, kind, name] = url.split("/");
    if (headers.authorization !== `Basic ${btoa("lab:p@ss")}`) return void response.writeHead(401).end();
    if (kind === "files") return void response.end(readFileSync(join(TOOL_WHEELS, name)));
    response.writeHead(200, { "content-type": "text/html" });
    response.end(`<!DOCTYPE html><a href="../../files/${toolWheel(name)}">${toolWheel(name)}</a>`);
  });
  return { PIP_INDEX_URL: `${origin.replace("//", "//lab:p%40ss@")}/simple`, PIP_FIND_LINKS: "" };
}

describe("the workload's Python", () => {
  scenario("a bare python is the image's, with its packages and scripts", onImage(), async (rig) => {
    rig.write("train.py", "#!/usr/bin/env python\nimport torch; print(torch.VERSION)\n");
    const command = 'python train.py; torchrun train.py; chmod +x train.py; ./train.py; echo "${VIRTUAL_ENV:-none}"';
    expect(await printed(rig, command)).to.deep.equal(["1.0", "1.0", "1.0", "none"]);
  });

  scenario(
    "--requirements adds to the image's packages, and setup and torchrun's workers see both",
    onImage((rig) => offline(join(rig.folder, "wheels"))),
    async (rig) => {
      const wheels = join(rig.folder, "wheels");
      makeWheel(wheels, "torch", "2.0");
      makeWheel(wheels, "trainer", "3.0", { requires: ["torch"] });
      makeWheel(wheels, "metrics", "4.0");
      makeWheel(wheels, "later", "5.0");
      rig.write("env/gpu reqs.txt", Buffer.from("\ufefftrainer\r\n-r base.txt\r\n-e .\r\n", "utf16le"));
      rig.write("env/base.txt", "\ufeff# é\r\nmetrics==4.0\r\n");
      rig.write("pyproject.toml", '[project]\nname = "own"\nversion = "1"\n');
      rig.write("src/own/__init__.py", 'VERSION = "own"');
      rig.write("uv.lock", "not read, because --requirements takes its place");
      rig.write("train.py", "import torch, trainer, metrics, own, later\n");
      rig.write(
        "versions.py",
        "from train import *\nprint(*(m.VERSION for m in (torch, trainer, metrics, own, later)))",
      );
      const command = 'python versions.py; torchrun versions.py; test "$VIRTUAL_ENV" = "$PWD/.venv"';
      const options = { requirements: "env/gpu reqs.txt", setupCmd: "python -c 'import trainer'; pip install later" };
      expect(await printed(rig, command, options)).to.deep.equal(Array(2).fill("1.0 3.0 4.0 own 5.0"));
      const [lib] = readdirSync(join(rig.folder, "image/lib"));
      expect(readdirSync(join(rig.folder, "image/lib", lib, "site-packages")).join()).to.not.match(/trainer|later/);
    },
  );

  scenario("a requirement that cannot be met fails the setup, with pip's reason", OFFLINE, async (rig) => {
    rig.write("requirements.txt", "absent-package\n");
    const verdict = await runGuest(rig, "true", { workdir: rig.cwd, requirements: "requirements.txt" });
    expect(verdict.reason).to.equal("setup_failed");
    expect(verdict.note).to.include("Installing the requirements").and.include("absent-package");
  });

  scenario("a uv.lock is synced by the pinned uv, and so is an extra that setup asks for", OFFLINE, async (rig) => {
    const wheels = join(rig.folder, "wheels");
    makeWheel(wheels, "torch", "2.0");
    makeWheel(wheels, "kernels", "6.0");
    const python = join(rig.folder, "image/bin/python3");
    const minor = execFileSync(python, ["-c", "import sys; print(sys.version_info.minor, end='')"]);
    const project = [
      `[project]\nname = "p"\nversion = "1"\nrequires-python = "==3.${minor}.*"\ndependencies = ["torch"]`,
      'optional-dependencies = { gpu = ["kernels"] }',
      `[tool.uv]\nno-index = true\nfind-links = ["${wheels}"]\n`,
    ];
    rig.write("pyproject.toml", project.join("\n"));
    execFileSync(python, ["-m", "zipfile", "-e", join(TOOL_WHEELS, toolWheel("uv")), join(rig.folder, "uv")]);
    const lock = `chmod +x "$0"/*.data/scripts/uv; "$0"/*.data/scripts/uv lock -q --offline --no-cache -p "$1"`;
    execFileSync("sh", ["-c", lock, join(rig.folder, "uv"), python], { cwd: rig.cwd });
    const [plain, extra] = await Promise.all([
      printed(rig, "python -c 'import torch; print(torch.VERSION)'; uv --version"),
      printed(rig, "python -c 'import kernels; print(kernels.VERSION)'", {
        stack: "issue-8",
        setupCmd: "uv sync --frozen --extra gpu",
      }),
    ]);
    expect([plain[0], plain[1].split(" ")[1], ...extra]).to.deep.equal(["2.0", PINNED_UV, "6.0"]);
  });

  scenario(
    "an image without pip gets pip and uv from the user's index, with its password",
    onImage(privateIndex),
    async (rig) => {
      const [version] = await printed(rig, "uv --version 2>/dev/null | cut -d' ' -f2");
      expect(version).to.equal(PINNED_UV);
    },
  );

  scenario("a .venv that setup makes leads PATH, even the user's own PATH", async (rig) => {
    const setupCmd = "python3 -m venv --without-pip --system-site-packages .venv";
    const command = `test "$(python -c 'import sys; print(sys.prefix)')" = "$PWD/.venv"; echo "\${PATH#"$PWD"}"`;
    const [path] = await printed(rig, command, { setupCmd, env: { PATH: process.env.PATH } });
    expect(path).to.include(`/.venv/bin:${process.env.PATH}`);
  });

  it("a lock gets Python 3.11, or the nearest version that it allows", () => {
    const cases = {
      "": 11,
      ">=3.9": 11,
      ">=3.12": 12,
      ">=3.12.3, <3.14": 12,
      "==3.13.*": 13,
      "~=3.10": 11,
      "~=3.10.2": 10,
      ">=3.8, <3.11": 10,
      ">=3.8, <3.11.5": 11,
      ">=3.8, <4": 11,
    };
    const script =
      "import sys; from guest.environment.python_env import *; print([*map(preferred_minor, sys.argv[1:])])";
    const output = execFileSync("python3", ["-B", "-c", script, ...Object.keys(cases)], { cwd: join(ROOT, "startup") });
    expect(JSON.parse(output)).to.deep.equal(Object.values(cases));
  });
});
