import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { bootGuest } from "../../support/guest";
import { ROOT } from "../../support/processes";
import { scenario } from "../../support/scenario";
import { until } from "../../support/until";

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
});
