import { totalmem } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { runGuest } from "../support/guest";
import { scenario } from "../support/scenario";

const FAIL_ONCE = "[ -e ~/once ] || { touch ~/once; echo 'pip: Connection reset by peer'; echo Giving up; exit 1; }";

describe("the machine that a workload finds", () => {
  scenario(
    "it is told its GPUs and nodes, has no variable that breaks a library, and may open many files",
    async (rig) => {
      const command = [
        'echo "$EPS_NUM_GPUS $EPS_NUM_NODES $EPS_NODE_RANK"',
        'echo "${HF_HUB_ENABLE_HF_TRANSFER:-unset} ${HF_XET_HIGH_PERFORMANCE:-unset}"',
        'test "$(ulimit -Sn)" = "$(ulimit -Hn)"',
      ].join("\n");
      const [cpu, gpu] = await Promise.all([
        runGuest(rig, command, { env: "EPS_NODE_RANK=3" }),
        runGuest(rig, command, { stack: "issue-8", intent: "eval" }),
      ]);
      const hub = `unset ${totalmem() >= 64e9 ? "1" : "unset"}`;
      expect(cpu).to.include({ status: "done", log_tail_excerpt: `0 1 3\n${hub}` });
      expect(gpu).to.include({ status: "done", log_tail_excerpt: `1 1 0\n${hub}` });
      expect(rig.serial()).to.not.include("nvidia-smi");
    },
  );

  scenario("GPUs that do not all work end the lane before the workload, after setup and a wait", async (rig) => {
    await rig.fault("broken-gpus", { instance: "eps-issue-7" });
    await rig.fault("broken-gpus", { instance: "eps-issue-8", working: 3 });
    const [none, some] = await Promise.all([
      runGuest(rig, "echo ran", { intent: "eval", setupCmd: "echo set up" }),
      runGuest(rig, "echo ran", { stack: "issue-8", intent: undefined, machineType: "a2-ultragpu-4g" }),
    ]);
    expect(none).to.include({ status: "dead", reason: "gpu_unavailable", log_tail_excerpt: "set up", persist: "ok" });
    expect(none.note).to.include("10 s").and.include("NVIDIA driver");
    expect(some.note).to.include("3 of 4");
  });

  scenario("GPUs whose driver setup installs, and which come up late, are waited for and then watched", async (rig) => {
    await rig.fault("broken-gpus");
    const setupCmd = '(sleep 2; echo 0 > "$LANES_SANDBOX_GPU_UTILIZATION") &';
    const verdict = await runGuest(rig, "nvidia-smi; sleep 600", { intent: "eval", setupCmd, idleGpuLimit: "2s" });
    expect(verdict).to.include({ reason: "idle_gpu", log_tail_excerpt: "0" });
  });
});

describe("a setup that the strict shell ends", () => {
  scenario("is told which option did it", async (rig) => {
    const [pipe, unset] = await Promise.all([
      runGuest(rig, "true", { setupCmd: "yes | head -1" }),
      runGuest(rig, "true", { stack: "issue-8", setupCmd: 'echo "$NEVER_SET"' }),
    ]);
    expect(pipe.note).to.include("pipefail");
    expect(unset.note).to.include("`set -u`, and NEVER_SET");
  });
});

describe("a setup that is tried again", () => {
  scenario("starts from the code as it was sent, without the clones and servers of the first try", async (rig) => {
    const remote = rig.checkout({ "config.txt": "one\n", "consumed.txt": "" });
    const setupCmd = [
      ...["lib", "../lib", "~/lib", "$EPS_SCRATCH_DIR/lib"].map((to) => `git clone -q ${remote} ${to}`),
      "echo two >> config.txt; rm consumed.txt",
      "exec 7> ~/lock; flock -n 7; sleep 600 &",
      FAIL_ONCE,
    ].join("\n");
    const verdicts = await Promise.all([
      runGuest(rig, "cat config.txt", { setupCmd }),
      runGuest(rig, "cat config.txt", { stack: "issue-8", setupCmd, repo: remote }),
    ]);
    for (const verdict of verdicts) expect(verdict).to.include({ status: "done", log_tail_excerpt: "one\ntwo" });
  });

  scenario("reports the first cause, and the last if that differs", async (rig) => {
    const verdict = await runGuest(rig, "true", {
      setupCmd: `mkdir ${join(rig.folder, "lib")} || exit 9\n${FAIL_ONCE}`,
    });
    expect(verdict).to.include({ reason: "setup_failed", exit_code: 1 });
    expect(verdict.note).to.match(/status 1 \(pip: Connection reset by peer\).*status 9 \(mkdir: .*exists\)/);
  });

  scenario("never deletes what the first try mounted", { needsNamespaces: true }, async (rig) => {
    const precious = rig.write("bucket/precious", "kept");
    const setupCmd = `mkdir -p "my data/b"; mount --bind ${rig.cwd}/bucket "my data/b"\n${FAIL_ONCE}`;
    expect(await runGuest(rig, "true", { setupCmd })).to.include({ status: "done" });
    expect(rig.readIfThere(precious)).to.equal("kept");
  });
});
