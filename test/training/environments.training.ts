// The ways in which a project describes its environment, with real pip and uv.
import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { ROOT } from "../support/processes";
import { scenario } from "../support/scenario";
import { LAST_STEP, PROJECT, readLog, run, tinyModel, TORCHRUN, TRAINER_ENV } from "./trainer";

const VARIABLES = Object.entries(TRAINER_ENV).flatMap(([name, value]) => ["--env", `${name}=${value}`]);
const imageVersion = async (name: string) =>
  (await run("python", ["-c", `import ${name}; print(${name}.__version__)`])).trim();

const PYPROJECT = `[project]
name = "fit"
version = "1"
requires-python = ">=3.11"
dependencies = ["numpy==2.2.6"]

[project.optional-dependencies]
tables = ["tabulate"]
`;
const FIT = `import importlib.util, json, pathlib, numpy
slope = numpy.polyfit([0, 1, 2], [1, 4, 7], 1)[0]
tables = importlib.util.find_spec("tabulate") is not None
pathlib.Path("fit.json").write_text(json.dumps({"numpy": numpy.__version__, "slope": round(slope), "tables": tables}))
`;

/** Locks the project with a uv of the test's own, which the VM does not have. */
async function writeUvProject(rig) {
  rig.write("pyproject.toml", PYPROJECT);
  rig.write("train.py", FIT);
  const tools = join(rig.folder, "tools");
  await run("python", ["-m", "pip", "install", "--quiet", "--target", tools, "uv"]);
  await run(join(tools, "bin/uv"), ["lock", "--no-index", "--no-cache"], rig.cwd);
}

describe("a project's environment", () => {
  scenario("examples/finetune runs by the README's command, with a model in a folder", async (rig) => {
    const flags = "--workdir examples/finetune --requirements requirements.txt --checkpoint out --spot-tolerant";
    const command = ["python", "train.py", "--model", await tinyModel(), "--steps", "60", "--learning-rate", "1e-2"];
    const launch = `launch --issue 7 --intent eval ${flags} --retries 3 --wait`;
    const result = await rig.succeeds(launch, [...VARIABLES, "--", ...command], { cwd: ROOT });
    expect(result).to.include({ status: "done", persist: "ok" });
    const files = await rig.fetch();
    const { loss_before, loss_after } = files.json("outputs/model/results.json");
    expect(loss_after).to.be.below(0.6 * loss_before);
    expect(files.has("outputs/model/model.safetensors")).to.be.true;
    expect(files.read("setup.log"), "the image's PyTorch stays").to.match(/already satisfied: torch/);
  });

  scenario("each of torchrun's processes has what --requirements installs, and the image's PyTorch", async (rig) => {
    cpSync(PROJECT, rig.cwd, { recursive: true });
    rig.write("requirements.txt", "tabulate\nnumpy==2.2.6\naccelerate\n");
    rig.write(
      "main.py",
      `import json, os, pathlib, numpy, tabulate, torch, train
found = {module.__name__: module.__version__ for module in (numpy, tabulate, torch)}
pathlib.Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(found))\n`,
    );
    const command = [...TORCHRUN.split(" "), "main.py", "--model", await tinyModel()];
    const launch = "launch --issue 7 --intent cpu-small --workdir . --requirements requirements.txt --wait";
    await rig.succeeds(launch, [...VARIABLES, "--", ...command]);
    const files = await rig.fetch();
    const wanted = { numpy: "2.2.6", tabulate: "0.9.0", torch: await imageVersion("torch") };
    for (const rank of [0, 1]) expect(files.json(`outputs/rank-${rank}.json`)).to.deep.equal(wanted);
    expect(readLog(files.read("workload.log")).steps).to.have.length(LAST_STEP);
  });

  scenario("`python` has the versions in uv.lock, and not the image's", async (rig) => {
    await writeUvProject(rig);
    expect(await imageVersion("numpy")).not.to.equal("2.2.6");
    await rig.succeeds("launch --issue 7 --intent cpu-small --workdir . --wait -- python train.py");
    const files = await rig.fetch();
    expect(files.json("outputs/fit.json")).to.deep.equal({ numpy: "2.2.6", slope: 3, tables: false });
    expect(files.has("outputs/.venv")).to.be.false;
  });

  scenario("a setup command can use uv, and `python` has what that installed", async (rig) => {
    await writeUvProject(rig);
    const setup = ["--setup-cmd", "uv sync --frozen --extra tables"];
    await rig.succeeds("launch --issue 7 --intent cpu-small --workdir . --wait", [
      ...setup,
      "--",
      "python",
      "train.py",
    ]);
    expect((await rig.fetch()).json("outputs/fit.json")).to.deep.equal({ numpy: "2.2.6", slope: 3, tables: true });
  });
});
