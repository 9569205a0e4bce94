import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { bootGuest, runGuest } from "../../support/guest";
import { ROOT, until } from "../../support/rig";
import { scenario } from "../../support/scenario";

describe("recovery", () => {
  scenario(
    "the checkpointing example, preempted twice, ends on demand with an undisturbed run's result",
    async (rig) => {
      const script = join(ROOT, "examples/resumable.py");
      execFileSync("python3", [script, "300"], { cwd: rig.folder });
      // Slow on Spot, so that it is still at work when it is preempted.
      const pause = `$([ "$(grep -c . ${rig.folder}/boots)" -lt 3 ] && echo 1 || echo 0)`;
      const flags = `--issue 7 --provisioning-model SPOT --checkpoint checkpoint --checkpoint-interval 1s --retries 2 --wait --workdir ${ROOT}/examples`;
      const launch = rig.launch(flags, `echo boot >> ${rig.folder}/boots; python3 resumable.py 300 ${pause}`);
      for (const count of [1, 2]) {
        await until(
          "the launch to be seen",
          () => rig.events("object").filter(({ name }) => name.endsWith("ack.json")).length === count,
        );
        await rig.logged("done");
        await rig.fault("preempt", { instance: "eps-issue-7" });
      }
      const { code, json, stderr } = await launch;
      expect([code, json.status, json.attempts.length, json.resumed_from], stderr).to.deep.equal([
        0,
        "done",
        3,
        json.attempts[1],
      ]);
      expect(stderr).to.include("advance only while this command runs");
      expect(rig.events("insert").map(({ body }) => body.scheduling.provisioningModel)).to.deep.equal([
        "SPOT",
        "SPOT",
        "STANDARD",
      ]);
      const fetched = await rig.fetch();
      expect(Number(/starting at step (\d+)/.exec(fetched.read("workload.log"))[1])).to.be.at.least(2);
      expect(fetched.read("outputs/result.json")).to.equal(readFileSync(join(rig.folder, "result.json"), "utf8"));
    },
  );

  scenario("a waiting launch that reconnects still resumes after a preemption", async (rig) => {
    const command = "if [ -e mark ]; then echo resumed; else touch mark; echo begun; sleep 600; fi";
    const vm = await bootGuest(rig, command, { provisioningModel: "SPOT", heartbeat: "30s" });
    const launch = rig.launch("--issue 7 --provisioning-model SPOT --retries 1 --wait", command);
    await rig.event("object", ({ name }) => name.includes("/requests/"));
    await rig.fault("preempt", { instance: vm.name });
    expect((await launch).json).to.include({ status: "done", resumed_from: vm.attemptId, log_tail_excerpt: "resumed" });
  });

  scenario(
    "the same --retries command resumes after its first run has died, and another launch says how to",
    async (rig) => {
      const command = "if [ -e mark ]; then echo resumed; else touch mark; echo begun; sleep 600; fi";
      const interrupted = async (stack, fault) => {
        const vm = await bootGuest(rig, command, { stack, provisioningModel: "SPOT" });
        await rig.logged("begun", stack);
        await rig.fault(fault, { instance: vm.name });
        return (await rig.gone(stack)).attempt_id;
      };
      const [first, other] = await Promise.all([
        interrupted("issue-7", "maintenance"),
        interrupted("issue-8", "preempt"),
      ]);
      const { json } = await rig.launch("--issue 7 --provisioning-model SPOT --retries 1 --wait", command);
      expect(json).to.include({ status: "done", resumed_from: first, log_tail_excerpt: "resumed" });
      expect(json.warnings.map(({ code }) => code)).to.include("resuming");
      const { warnings } = await rig.launched("--issue 8", command);
      expect(warnings.find(({ code }) => code === "not_resumed").note).to.include(`--resume-from ${other}`);
    },
  );

  scenario("GPUs that do not work are retried on another machine, and the workload runs only there", async (rig) => {
    await rig.fault("broken-gpus", { count: 1 });
    const command = `echo run >> ${rig.folder}/runs`;
    const { json } = await rig.launch("--issue 7 --intent eval --heartbeat 1s --retries 1 --wait", command);
    expect([json.status, json.attempts.length]).to.deep.equal(["done", 2]);
    expect(await rig.poll("issue-7", json.attempts[0])).to.include({ reason: "gpu_unavailable" });
    expect(rig.readIfThere(join(rig.folder, "runs"))).to.equal("run\n");
  });

  scenario("lost capacity is retried on demand, and a crash is not retried", async (rig) => {
    await rig.fault("quota", { model: "SPOT" });
    const { code, json } = await rig.launch("--issue 7 --provisioning-model SPOT --retries 1 --wait", "exit 1");
    expect([code, json.reason, json.provisioning_model, json.attempts.length]).to.deep.equal([
      1,
      "workload_failed",
      "STANDARD",
      1,
    ]);
    expect((await rig.launch("--issue 7 --retries 1", "true")).json.note).to.include("--retries goes with --wait");
  });

  scenario(
    "`last` is the newest attempt that saved outputs, and what it restored is passed on without another upload",
    async (rig) => {
      const run = async (command, options) => (await bootGuest(rig, command, options)) && rig.gone();
      const first = await run(
        "mkdir many; for i in {1..250}; do echo $i > many/$i; done; printf '#!/bin/sh' > $'bad\\377tool'; chmod +x bad*; echo 1 > count; exit 1",
      );
      await rig.bucket.writeJson("tick", 1).then(() => rig.bucket.writeJson("tick", 2));
      await run("true");
      const resuming = "test -x bad*; echo $(($(cat count) + 1)) > count; cat many/250";
      expect(await run(resuming, { resumeFrom: "last" })).to.include({
        status: "done",
        resumed_from: first.attempt_id,
        log_tail_excerpt: "250",
      });
      const third = await run(resuming, { resumeFrom: "last" });
      const fetched = await rig.fetch();
      expect([fetched.complete, fetched.read("outputs/count"), fetched.read("outputs/many/7")]).to.deep.equal([
        true,
        "3\n",
        "7\n",
      ]);
      expect(rig.events("object").filter(({ name }) => name.includes(third.attempt_id) && /packs|many/.test(name))).to
        .be.empty;
      expect(await rig.succeeds("finalize --issue 7")).to.include({ status: "done" });
      expect((await rig.launch("--issue 7 --resume-from att-20200101-000000-aaaaa", "true")).json).to.include({
        ok: false,
        reason: "nothing_to_resume",
      });
    },
  );

  scenario("a resume takes the last complete checkpoint, and refuses a damaged file", async (rig) => {
    const latch = rig.latch();
    const options = { checkpoint: "ckpt", checkpointInterval: "1s" };
    const vm = await bootGuest(
      rig,
      `mkdir ckpt; echo good > ckpt/model; echo other > other; ${latch.wait}; exec 3> ckpt/model 4> ckpt/extra; exit 1`,
      options,
    );
    await rig.event("object", ({ name }) => name.endsWith("checkpoint.json"));
    latch.open();
    await rig.gone();
    await bootGuest(rig, "cat ckpt/* other; ls ckpt", { resumeFrom: vm.attemptId });
    expect((await rig.gone()).log_tail_excerpt).to.equal("good\nother\nmodel");

    // This one tears the folder before it has a snapshot of its own, and the next never gets as far as its workload.
    const torn = await bootGuest(rig, "exec 3> ckpt/model; exit 1", { checkpoint: "ckpt", resumeFrom: vm.attemptId });
    await rig.gone();
    const unstarted = await bootGuest(rig, "true", { setupCmd: "touch other; false", output: "other" });
    await rig.gone();
    await bootGuest(rig, "cat ckpt/* other", { resumeFrom: `last:${unstarted.attemptId},${torn.attemptId}` });
    expect(await rig.gone()).to.include({ log_tail_excerpt: "good\nother", resumed_from: torn.attemptId });

    await rig.bucket.writeJson(`${vm.record}outputs/other`, "damaged");
    const verdict = await runGuest(rig, "true", { resumeFrom: vm.attemptId });
    expect(verdict.reason).to.equal("setup_failed");
    expect(verdict.note).to.include("outputs/other").and.include("wrong checksum");
  });
});
