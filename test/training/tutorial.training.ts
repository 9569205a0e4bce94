// Follows docs/tutorial.md. Its `sh` blocks install Lanes and PyTorch, which this suite's set-up has done.
import { appendFileSync, cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { copyExamples, followPage } from "../docs/transcript";
import { scenario } from "../support/scenario";
import { tinyModel } from "./trainer";

const REVISION = "0".repeat(40);

/** The tiny model would finish before the preemption, so the first attempt waits for it after its first checkpoint. */
const HOLD = `
import itertools, os, signal
from torch.optim.optimizer import register_optimizer_step_post_hook

steps = itertools.count(1)

def hold(*_):
    if next(steps) == 25 and not os.environ.get("EPS_RESUMED_FROM"):
        signal.pause()

register_optimizer_step_post_hook(hold)
`;

/** A cache of the Hub in which the tiny model goes by the name that the example asks for. */
async function cacheWithTinyModel(folder: string) {
  const model = join(folder, "models--distilbert--distilgpt2");
  cpSync(await tinyModel(), join(model, "snapshots", REVISION), { recursive: true });
  mkdirSync(join(model, "refs"));
  writeFileSync(join(model, "refs/main"), REVISION);
  return folder;
}

describe("the tutorial", () => {
  scenario("fine-tunes a model through a preemption, and fetches it", async (rig) => {
    copyExamples(rig);
    appendFileSync(join(rig.cwd, "examples/finetune/forecasts.py"), HOLD);
    const HF_HUB_CACHE = await cacheWithTinyModel(join(rig.folder, "hub"));
    const runs = await followPage(rig, "docs/tutorial.md", { HF_HUB_CACHE, HF_HUB_OFFLINE: "1" });
    expect(runs.map(({ stdout }) => stdout)).to.include("Training on cpu, from out/checkpoint-20\n");
    const results = JSON.parse(readFileSync(join(rig.cwd, "results/outputs/model/results.json"), "utf8"));
    expect(results.loss_after).to.be.below(results.loss_before);
    const shown = runs.find(({ command }) => command.startsWith("lanes show"));
    expect(JSON.parse(shown.stdout).step, "from trainer_state.json").to.equal(100);
  });
});
