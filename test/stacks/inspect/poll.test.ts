import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { bootGuest } from "../../support/guest";
import { scenario } from "../../support/scenario";

describe("lanes poll", () => {
  scenario("poll loads no Pulumi, and has every field of the old dispatcher's", async (rig) => {
    await bootGuest(rig, "echo begun; sleep 600", { heartbeat: "30s" });
    await rig.logged("begun");
    const probe = rig.write(
      "probe.js",
      'process.on("exit", () => require("fs").writeFileSync("loaded", Object.keys(require.cache).join("\\n")))',
    );
    const result = await rig.succeeds("poll --issue 7", [], { env: { NODE_OPTIONS: `--require ${probe}` } });
    expect(readFileSync(join(rig.cwd, "loaded"), "utf8"))
      .to.include("cli/main.js")
      .and.not.match(/pulumi|grpc|google-auth/);
    const fields = `status current_phase new_milestone last_log_mtime_sec_ago pid_alive log_tail_excerpt gate sentinels_processed
      phase_log_mtime_sec_ago shard_log_mtime_sec_ago gpu_util next_interval stall_reason post_done_phase_advisory_posted post_done_phase_lines
      gcp_gpu_idle_advisory_posted gcp_gpu_idle_escalation_posted gcp_gpu_width_advisory_posted`;
    expect(result).to.include.keys(fields.split(/\s+/));
    expect(result).to.include({ new_milestone: false, next_interval: 540, shard_log_mtime_sec_ago: 1_000_000_000 });
  });
});

describe("the verdict on a live guest", () => {
  scenario("one failed call says nothing of the guest, nor does a quiet log", async (rig) => {
    await bootGuest(rig, "echo begun; sleep 600");
    await rig.logged("begun");
    await rig.fault("api-error", { status: 500, count: 1 });
    expect(await rig.poll()).to.include({ ok: true, status: "running" });
    await rig.fault("network-loss", { path: "/computeMetadata/" });
    const quiet = await rig.pollUntil("a long silence", (result) => result.last_log_mtime_sec_ago > 15);
    expect(quiet).to.include({ status: "running", pid_alive: true });
    const waited = await rig.lanes("wait --issue 7 --timeout 1s");
    expect([waited.code, waited.json.reason]).to.deep.equal([75, "wait_timeout"]);
  });

  scenario("a silent log with an overrun budget is flagged, and a new attempt starts afresh", async (rig) => {
    await bootGuest(rig, "echo start; sleep 600", { timeBudgetHours: "0.0003" });
    const stalled = await rig.pollUntil("a stall", ({ status }) => status === "stalled");
    expect(stalled).to.include({ stall_reason: "silent_over_budget", ok: true });
    await rig.succeeds("cancel --issue 7");
    const next = await bootGuest(rig, "sleep 600", { timeBudgetHours: "1" });
    expect(await rig.poll()).to.deep.include({
      status: "running",
      attempt_id: next.attemptId,
      stall_reason: null,
      log_tail_excerpt: "",
    });
  });

  scenario(
    "a wrong clock here does not make a live guest look dead, and its attributes are left alone",
    async (rig) => {
      await bootGuest(rig, "echo begun; sleep 600", { heartbeat: "30s" });
      await rig.logged("begun");
      await rig.fault("api-error", { status: 429, path: "getGuestAttributes" });
      const fast = rig.write("fast.js", "const now = Date.now; Date.now = () => now() + 5 * 3_600_000;");
      const result = await rig.succeeds("poll --issue 7", [], { env: { NODE_OPTIONS: `--require ${fast}` } });
      expect(result).to.include({ ok: true, status: "running" });
      expect(result.heartbeat_sec_ago).to.be.below(60);
    },
  );
});
