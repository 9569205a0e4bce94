// Transformers' Trainer, through the real CLI and engine. It saves every 8 steps, and has 40 to do.
import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { scenario } from "../support/scenario";
import { distance, Holds, LAST_STEP, PROJECT, readLog, shared, stepsAfter, tinyModel } from "./trainer";
import { TORCHRUN, TRAINER_ENV, trainHere } from "./trainer";

const INSTANCE = "eps-issue-7";
const MAINTENANCE_WARNING_SECONDS = 60;

/** What the trainer does by itself: its final model, and how far from that it ends when it is stopped three times. */
function withoutLanes(launcher: string) {
  const undisturbed = shared(() => trainHere(launcher));
  const ownError = shared(async () => distance(await undisturbed(), await trainHere(launcher, [11, 23, 34])));
  return { undisturbed, ownError };
}

const ONE_PROCESS = { processes: 1, ...withoutLanes("python") };
const TWO_PROCESSES = { processes: 2, ...withoutLanes(TORCHRUN) };

// The copy every second races with the trainer. With the default interval, all rests on the save at the end.
const WAYS = [
  {
    name: "torchrun",
    command: (args) => `${TORCHRUN} train.py ${args}`,
    tornAt: "inside-file-24",
    flags: "--checkpoint-interval 1s",
    ...TWO_PROCESSES,
  },
  {
    name: "python",
    command: (args) => `python train.py ${args}`,
    tornAt: "between-files-24",
    flags: "",
    ...ONE_PROCESS,
  },
  {
    name: "bash run.sh | tee",
    command: (args) => `bash run.sh ${args} 2>&1 | tee -a train.log`,
    tornAt: "inside-file-24",
    flags: "--checkpoint-interval 1s",
    ...ONE_PROCESS,
  },
];

async function launch(rig, way, args = "") {
  const flags = `--issue 7 --provisioning-model SPOT --checkpoint out --retries 3 --wait ${way.flags}`.trim();
  const variables = Object.entries(TRAINER_ENV).map(([name, value]) => `--env ${name}=${value}`);
  const command = way.command(`--model ${await tinyModel()} ${args}`);
  return rig.lanes(`launch --intent cpu-small ${flags} ${variables.join(" ")}`, [
    ...["--workdir", PROJECT, "--workload-cmd", command],
  ]);
}

/** Checks that the lane is done, and returns its files and each attempt's story. */
async function outcome(rig, { code, json, stderr }) {
  expect(code, JSON.stringify(json) + stderr).to.equal(0);
  const attempts = [];
  for (const id of json.attempts) {
    const { reason, persist, kept_disk } = await rig.poll("issue-7", id);
    const { stdout: log } = await rig.lanes(`logs --issue 7 --attempt ${id}`);
    expect({ persist, kept_disk }, log).to.deep.equal({ persist: "ok", kept_disk: null });
    attempts.push({ reason, log, ...readLog(log) });
  }
  const to = join(rig.folder, "fetched");
  expect(await rig.succeeds("fetch --issue 7 --to", [to])).to.include({ complete: true });
  return { attempts, final: join(to, "outputs/final"), fetched: to };
}

/** A preemption at step 11, another while checkpoint-24 is being written, and host maintenance at step 34. */
async function interrupted(rig, way, args = "") {
  const holds = new Holds(["step-11", way.tornAt, "step-34"]);
  const running = launch(rig, way, `--holds ${holds.folder} ${args}`);
  await holds.reached("step-11", running);
  await rig.fault("preempt", { instance: INSTANCE });
  await holds.reached(way.tornAt, running);
  await rig.fault("preempt", { instance: INSTANCE });
  await holds.reached("step-34", running);
  await rig.fault("maintenance", { instance: INSTANCE, seconds: MAINTENANCE_WARNING_SECONDS });
  const result = await outcome(rig, await running);
  const reasons = result.attempts.slice(0, -1).map(({ reason }) => reason);
  expect(reasons).to.deep.equal(["preempted", "preempted", "host_maintenance"]);
  expect(await distance(result.final, await way.undisturbed())).to.be.at.most(await way.ownError());
  return result;
}

/** `spans` has, for each attempt, the step that it resumed from and the last that it did. */
function expectSteps(attempts, way, spans: [number, number][]) {
  const logs = attempts.map(({ log }) => log.slice(-1500)).join("\n-----\n");
  expect(
    attempts.map(({ startsAfter }) => startsAfter),
    logs,
  ).to.deep.equal(spans.map(([start]) => start));
  expect(
    attempts.map(({ steps }) => steps),
    logs,
  ).to.deep.equal(spans.map((span) => stepsAfter(...span)));
  for (const { processes } of attempts) expect(processes).to.equal(way.processes);
}

describe("a trainer without Lanes", () => {
  // This is what makes equal weights a proof.
  scenario("ends much further off when a resume lacks a file than when it is whole", { sandbox: false }, async () => {
    const lacking = await trainHere("python", [34], (out) => rmSync(join(out, "checkpoint-32/rng_state.pth")));
    const ownErrors = [await ONE_PROCESS.ownError(), await TWO_PROCESSES.ownError()];
    console.log(`      Its own resume is off by ${ownErrors[0]} with one process, and by ${ownErrors[1]} with two.`);
    expect(await distance(lacking, await ONE_PROCESS.undisturbed())).to.be.above(100 * Math.max(...ownErrors, 1e-6));
  });
});

for (const way of WAYS) {
  describe(`a trainer started as ${way.name}`, () => {
    scenario("ends with the weights that it has without Lanes", async (rig) => {
      const { attempts, final } = await outcome(rig, await launch(rig, way));
      expectSteps(attempts, way, [[0, LAST_STEP]]);
      expect(await distance(final, await way.undisturbed())).to.equal(0);
    });

    scenario("resumes from its newest finished checkpoint, and never from a torn one", async (rig) => {
      const { attempts, fetched } = await interrupted(rig, way);
      expectSteps(attempts, way, [
        [0, 11],
        [8, 24],
        [16, 34],
        [32, LAST_STEP],
      ]);
      const files = readdirSync(fetched, { recursive: true, encoding: "utf8" });
      const curves = new Set(files.flatMap((path) => /events\.out\.tfevents.*/.exec(path) ?? []));
      expect(curves.size, "TensorBoard has a file from each attempt").to.equal(attempts.length);
    });

    scenario("repeats no step if it saves on SIGTERM", async (rig) => {
      const { attempts } = await interrupted(rig, way, "--save-on-sigterm");
      // In the middle of a save it finishes that, and stops after the next step.
      expectSteps(attempts, way, [
        [0, 11],
        [11, 25],
        [25, 34],
        [34, LAST_STEP],
      ]);
    });
  });
}
