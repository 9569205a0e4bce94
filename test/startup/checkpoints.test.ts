import { join } from "node:path";
import { expect } from "chai";
import { bootGuest, runGuest } from "../support/guest";
import { PROGRAMS } from "../support/processes";
import { scenario } from "../support/scenario";
import { until } from "../support/until";

const TRAINER = join(PROGRAMS, "trainer.py");
const LAUNCHER = join(PROGRAMS, "launcher.py");
const SPOT = { checkpoint: "ckpt", provisioningModel: "SPOT" };
const codes = ({ warnings }) => warnings.map(({ code }) => code);
const snapshotted = (rig) => rig.pollUntil("a snapshot", ({ checkpoint_at }) => checkpoint_at);
const numbered = (step) =>
  `mkdir -p ckpt/checkpoint-${step}; for f in model optimizer; do echo ${step} > ckpt/checkpoint-${step}/$f; done`;

async function preempt(rig) {
  await rig.fault("preempt", { instance: "eps-issue-7" });
  const verdict = await rig.gone();
  expect(verdict).to.include({ reason: "preempted", persist: "ok" });
  return verdict;
}

const resumed = async (rig, command) =>
  (await runGuest(rig, command, { ...SPOT, resumeFrom: "last" })).log_tail_excerpt;

describe("checkpoints", () => {
  const ways = {
    "through tee": `python3 ${TRAINER} 2>&1 | tee train.log`,
    "under a script, which then does not go on": `echo 'python3 ${TRAINER}; touch went-on' > run.sh; bash run.sh | cat`,
    "under timeout and a shell that kills its group": `trap 'kill 0' EXIT; timeout 600 python3 ${TRAINER}; touch went-on`,
    "under a launcher of ranks, the other of which exits 143 at once": `python3 ${LAUNCHER} ${TRAINER} status=143`,
  };
  for (const [way, command] of Object.entries(ways)) {
    scenario(`a first save on SIGTERM is resumed from, with a loader's worker and ${way}`, async (rig) => {
      await bootGuest(rig, command, SPOT);
      await rig.logged(command.includes(LAUNCHER) ? "ready\nready" : "ready");
      expect((await preempt(rig)).log_tail_excerpt).to.include("saving");
      expect(await resumed(rig, `test ! -e went-on; python3 ${TRAINER}`)).to.equal("resumed with 200 200");
    });
  }

  const endings = { "fail=empty": 100, "fail=half": 100, "fail=between": 100, "status=1": 200 };
  for (const [ending, step] of Object.entries(endings)) {
    scenario(`after a save on SIGTERM with ${ending}, the lane resumes from step ${step}`, async (rig) => {
      await bootGuest(rig, `python3 ${TRAINER} first=yes ${ending}; true`, { ...SPOT, checkpointInterval: "2s" });
      await snapshotted(rig);
      expect(codes(await preempt(rig))).to.deep.equal(step === 100 ? ["checkpoint_unfinished"] : []);
      expect(await resumed(rig, `python3 ${TRAINER}`)).to.equal(`resumed with ${step} ${step}`);
    });
  }

  scenario("each finished checkpoint is taken whatever else is open, and a torn one is never restored", async (rig) => {
    const command = `mkdir ckpt; exec 3> ckpt/events.out.tfevents.1 4> ckpt/stats; ${numbered(1)}; ${numbered(2)}
      ln -s checkpoint-2 ckpt/latest; rm -r ckpt/checkpoint-1; ${numbered(3)}; ln -sfn checkpoint-3 ckpt/latest
      mkdir ckpt/checkpoint-4; exec 5> ckpt/checkpoint-4/model; echo ready; sleep 600`;
    await bootGuest(rig, command, SPOT);
    await rig.logged("ready");
    await preempt(rig);
    expect((await rig.fetch()).has("outputs/ckpt/checkpoint-4/model")).to.be.true;
    expect(await resumed(rig, "echo ckpt/c* $(cat ckpt/latest/optimizer) ckpt/e*")).to.equal(
      "ckpt/checkpoint-2 ckpt/checkpoint-3 3 ckpt/events.out.tfevents.1",
    );
  });

  scenario("a torn first checkpoint is not restored", async (rig) => {
    await runGuest(rig, "echo 1 > other; mkdir -p ckpt/checkpoint-1; echo 1 > ckpt/checkpoint-1/model; exit 1", SPOT);
    await rig.gone();
    expect(await resumed(rig, "echo ckpt/* other")).to.equal("ckpt/* other");
  });

  scenario("a trainer without a handler gets to finish the save that it has begun", async (rig) => {
    const command = `${numbered(1)}; mkdir ckpt/checkpoint-2; echo 2 > ckpt/checkpoint-2/model; echo ready
      until [ -e /run/lanes/shutdown ] || [ -e ../../run/lanes/shutdown ]; do touch ckpt/checkpoint-2/model; sleep 0.2; done
      sleep 1; echo 2 > ckpt/checkpoint-2/optimizer; sleep 600`;
    await bootGuest(rig, command, SPOT);
    await rig.logged("ready");
    await preempt(rig);
    expect(await resumed(rig, "cat ckpt/checkpoint-2/*")).to.equal("2\n2");
  });

  scenario("a checkpoint that changes faster than it uploads still gets snapshots, and old ones go", async (rig) => {
    await rig.fault("store-slow", { "bytes-per-second": 500_000, path: "checkpoints/" });
    const save = "yes $i | head -c 1500000 > ckpt/model || true";
    const vm = await bootGuest(rig, `mkdir ckpt; for i in {100..999}; do ${save}; sleep 1; done`, {
      ...SPOT,
      checkpointInterval: "1s",
    });
    await until(
      "four snapshots",
      () => rig.events("object").filter(({ name }) => name.endsWith("checkpoint.json")).length > 3,
    );
    await rig.fault("clear");
    await preempt(rig);
    expect((await rig.fetch()).read("checkpoint/ckpt/model"))
      .to.match(/^(\d{3}\n)\1{9}/)
      .and.have.length(1_500_000);
    expect((await rig.bucket.list(`${vm.record}checkpoints/`)).length).to.be.at.most(2);
  });

  scenario("a path that is never written to is warned of, and ~ and variables are the workload's", async (rig) => {
    const options = { checkpoint: "~/$RUN/ckpt", env: "RUN=a", output: "${EPS_SCRATCH_DIR}/*.txt" };
    await bootGuest(rig, 'mkdir -p ~/a/ckpt; echo 1 > ~/a/ckpt/model; touch "$EPS_SCRATCH_DIR/x.txt"', options);
    await bootGuest(rig, "sleep 600", { stack: "issue-8", checkpoint: "typo", checkpointInterval: "1s" });
    expect(await rig.gone()).to.deep.include({ status: "done", warnings: [] });
    expect(await runGuest(rig, "cat ~/a/ckpt/model", { ...options, resumeFrom: "last" })).to.include({
      log_tail_excerpt: "1",
    });
    await rig.pollUntil("the warning", (result) => codes(result).includes("checkpoint_missing"), "issue-8");
    expect((await rig.lanes("poll --issue 8")).stderr).to.include(
      "WARNING: The workload has written nothing to --checkpoint typo",
    );
  });

  scenario("a rescue brings the newest finished checkpoint into the snapshot, and no torn one", async (rig) => {
    await rig.fault("store-error", { status: 403, path: "checkpoint-2" });
    const latch = rig.latch();
    const command = `${numbered(1)}; ${latch.wait}; ${numbered(2)}; mkdir ckpt/checkpoint-3; echo 3 > ckpt/checkpoint-3/model; exit 1`;
    await bootGuest(rig, command, { ...SPOT, checkpointInterval: "1s" });
    await snapshotted(rig);
    latch.open();
    const verdict = await rig.ended();
    expect([verdict.persist, codes(verdict).includes("checkpoint_not_copied")]).to.deep.equal(["failed_uploads", true]);
    await rig.fault("clear");
    expect(codes(await rig.succeeds("rescue --issue 7"))).to.deep.equal(["checkpoint_unfinished"]);
    expect(await resumed(rig, "echo ckpt/*")).to.equal("ckpt/checkpoint-1 ckpt/checkpoint-2");
  });
});

describe("warnings from Compute Engine", () => {
  const TRAP = "trap 'sleep 12; mkdir ckpt; echo final > ckpt/model; exit 0' TERM; echo ready; sleep 600";

  async function expectFullSave(rig, reason) {
    const verdict = await rig.gone();
    expect(verdict).to.include({ status: "dead", reason, persist: "ok" });
    expect(verdict.note).to.include(`--resume-from ${verdict.attempt_id}`);
    expect((await rig.fetch()).read("checkpoint/ckpt/model")).to.equal("final\n");
    expect(rig.events("poweroff")[0].cause).to.be.oneOf(["guest", "delete"]);
  }

  scenario(
    "host maintenance stops a GPU lane in time for a slow save, and leaves one that can move alone",
    async (rig) => {
      await bootGuest(rig, TRAP, { checkpoint: "ckpt", intent: "eval" });
      await bootGuest(rig, "echo ready; sleep 600", { stack: "issue-8" });
      for (const stack of ["issue-8", "issue-7"]) {
        await rig.logged("ready", stack);
        await rig.fault("maintenance", { instance: `eps-${stack}` });
      }
      await expectFullSave(rig, "host_maintenance");
      expect(await rig.poll("issue-8")).to.include({ status: "running" });
    },
  );

  scenario("Spot's 120 s notice is used for a save that 30 s would not allow", async (rig) => {
    await bootGuest(rig, TRAP, { ...SPOT, spotNotice: true });
    await rig.logged("ready");
    await rig.fault("preempt", { instance: "eps-issue-7" });
    await expectFullSave(rig, "preempted");
  });

  scenario("maintenance is the reason even when it comes unannounced, or the guest cannot report", async (rig) => {
    await bootGuest(rig, "echo ready; sleep 600", { intent: "eval" });
    await bootGuest(rig, "echo ready; sleep 600", { intent: "eval", stack: "issue-8", saveTimeout: "2s" });
    await Promise.all([rig.logged("ready"), rig.logged("ready", "issue-8")]);
    await rig.fault("network-loss", { instance: "eps-issue-8" });
    for (const instance of ["eps-issue-7", "eps-issue-8"]) await rig.fault("maintenance", { instance, seconds: 0 });
    expect(await rig.ended()).to.include({ reason: "host_maintenance", persist: "ok" });
    expect(await rig.ended("issue-8")).to.include({ reason: "host_maintenance", persist: null });
  });
});
