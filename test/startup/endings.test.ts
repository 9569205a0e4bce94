import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { bootGuest, runGuest, sentinel } from "../support/guest";
import { scenario } from "../support/scenario";

const WORK = "echo partial > partial; echo begun";
const DETACH = (command) => `nohup bash -c '${command}' & echo $! > "$(dirname "$EPS_LOG_PATH")/driver.pid"`;
const USE_GPU = (percent) => `echo ${percent} > "$LANES_SANDBOX_GPU_UTILIZATION"`;

/** The VM has gone by itself, and the record has the verdict, the report and the partial file. */
async function expectSaved(rig, expected) {
  const verdict = await rig.gone();
  expect(verdict).to.include({ ...expected, persist: "ok" });
  const fetched = await rig.fetch();
  expect(fetched).to.include({ ok: true, complete: true });
  expect(fetched.read("outputs/partial")).to.equal("partial\n");
  expect(
    fetched.json(["done", "gate"].includes(verdict.phase) ? "done_report.json" : "crash_report.json").reason,
  ).to.equal(expected.reason);
  return fetched;
}

function ending(title, command, expected, options = {}) {
  scenario(title, async (rig) => {
    await bootGuest(rig, `${WORK}; ${command}`, options);
    await expectSaved(rig, expected);
  });
}

describe("every ending has its reason, a saved record and no VM", () => {
  ending("a crash is workload_failed, with its exit code", "exit 3", {
    status: "dead",
    reason: "workload_failed",
    exit_code: 3,
    current_phase: "terminal_workload_failed",
  });
  ending("a failed first half of a && b fails the workload", "false && true", {
    status: "dead",
    reason: "workload_failed",
    exit_code: 1,
  });
  ending(
    "a crash after [phase=done] and a gate is still a crash",
    `echo [phase=done]; ${sentinel("g-1", { gate: "g" })}; exit 1`,
    {
      status: "dead",
      reason: "workload_failed",
      gate: null,
    },
  );
  ending("death by a signal is killed_by_signal", "kill -PIPE $$", {
    status: "dead",
    reason: "killed_by_signal",
    exit_code: 141,
  });
  ending("an OOM kill that the shell hides is still found", 'echo "oom_kill 1" > "$LANES_GUEST_OOM_COUNTER"', {
    status: "dead",
    reason: "oom_killed",
    exit_code: 137,
  });
  ending("a crash after the deliverables counts as done", 'touch "$EPS_DELIVERABLES_OK_PATH"; exit 134', {
    status: "done",
    reason: "failed_after_deliverables",
    exit_code: 134,
    current_phase: "workload_done_finalize_failed",
  });
  ending(
    "a declared output that is not there fails the lane",
    "true",
    { status: "dead", reason: "missing_outputs" },
    { output: ["partial", "model/*.bin"] },
  );
  ending("a detached driver that succeeds is waited for", `rm partial; ${DETACH("sleep 7; echo partial > partial")}`, {
    status: "done",
    reason: "detached_driver",
  });
  ending(
    "a driver that stops its own server has not failed",
    `(${DETACH("sleep 600")}); sleep 1; kill $(cat ../logs/driver.pid)`,
    {
      status: "done",
      exit_code: 0,
      reason: "detached_driver",
    },
  );
  ending("a detached driver that is killed fails the lane", DETACH("sleep 3; kill $$"), {
    status: "dead",
    reason: "detached_driver_failed",
    exit_code: 143,
  });
  ending("a detached driver that fails gives the lane its exit code", DETACH("sleep 1; exit 9"), {
    status: "dead",
    reason: "detached_driver_failed",
    exit_code: 9,
  });
  ending(
    "a monitoring loop left behind is stopped",
    "while sleep 0.3; do head -c 9999 /dev/zero > ../gpu.csv; done &",
    { status: "done", reason: "leftovers_stopped" },
    { linger: "6s" },
  );
  ending("an idle process left behind is stopped", "setsid sleep 600 &", {
    status: "done",
    reason: "leftovers_stopped",
  });
  ending(
    "a server that setup started does not hold up the end",
    "true",
    { status: "done", reason: "completed" },
    { setupCmd: "sleep 600 &" },
  );
  ending(
    "a workload that lingers after [phase=done] is stopped, and is done",
    "echo [phase=done]; sleep 600",
    { status: "done", reason: "lingered" },
    { linger: "2s" },
  );
  ending(
    "a workload that lingers at a gate is stopped, and keeps its gate",
    `${sentinel("g-1", { gate: "review" })}; sleep 600`,
    { status: "gate", gate: "review", reason: "lingered" },
    { linger: "2s" },
  );
  ending(
    "a workload with the keepalive file may run on after [phase=done]",
    'touch "$EPS_DONE_KEEPALIVE_PATH"; echo [phase=done]; sleep 6',
    { reason: "completed" },
    { linger: "2s" },
  );
  ending(
    "a [phase=done] with a failure or a skip beside it does not stop the workload",
    "echo [phase=done] rc=1; echo [phase=done] skipped; sleep 6",
    { reason: "completed" },
    { linger: "2s" },
  );
  ending(
    "a workload that still writes to the disk may run on after [phase=done]",
    "echo [phase=done]; for i in {1..20}; do head -c 99999 /dev/zero > tmp; sleep 0.3; done",
    { reason: "completed" },
    { linger: "3s" },
  );
  ending("a killed supervisor is replaced by one that saves", "kill -KILL $PPID; sleep 600", {
    status: "dead",
    reason: "supervisor_killed",
  });
  ending(
    "the save happens even if the entry script is killed with the supervisor",
    "kill -KILL $(cut -d' ' -f2 $LANES_GUEST_ROOT/run/lanes/entry) $PPID; sleep 600",
    { reason: "supervisor_killed" },
  );
  ending("a frozen supervisor is killed, and replaced by one that saves", "sleep 2; kill -STOP $PPID; sleep 600", {
    status: "dead",
    reason: "supervisor_frozen",
    phase: "wedged",
  });
  ending("a workload that powers the machine off is shut_down", "shutdown -h now; sleep 600", {
    status: "dead",
    reason: "shut_down",
  });
  ending("a workload that reboots the machine is not run again", "reboot; sleep 600", {
    status: "dead",
    reason: "rebooted",
  });
  ending(
    "GPUs that were never used end the lane at --idle-gpu-limit",
    "while sleep 1; do echo waiting; done",
    { reason: "idle_gpu" },
    { intent: "eval", idleGpuLimit: "3s" },
  );

  scenario("GPUs that are in use are reported and left alone, until they fall idle", async (rig) => {
    const latch = rig.latch();
    await bootGuest(rig, `${WORK}; ${USE_GPU(87)}; ${latch.wait}; ${USE_GPU(0)}; sleep 600`, {
      intent: "eval",
      idleGpuLimit: "6s",
    });
    await rig.pollUntil("GPU use", (result) => result.gpu_util === "87" && result.last_log_mtime_sec_ago > 8);
    latch.open();
    await expectSaved(rig, { reason: "idle_gpu" });
  });

  scenario("by default, idle GPUs end a lane only once they were used and the log is idle too", async (rig) => {
    const [unused, used, logging] = ["unused", "used", "logging"].map((name) => rig.latch(name));
    const command = `${WORK}; ${unused.wait}; ${USE_GPU(90)}; (while sleep 0.5; do echo step; done) & ${used.wait}; ${USE_GPU(0)}; ${logging.wait}; kill $!; sleep 600`;
    await bootGuest(rig, command, { intent: "eval", alter: (guest) => (guest.seconds.idleGpu = 4) });
    await rig.pollUntil("unused GPUs", (result) => result.status === "running" && result.gpu_idle_sec > 6);
    unused.open();
    await rig.pollUntil("use", (result) => result.gpu_idle_sec < 3);
    used.open();
    await rig.pollUntil("idle GPUs and a busy log", (result) => result.status === "running" && result.gpu_idle_sec > 6);
    logging.open();
    await expectSaved(rig, { reason: "idle_gpu" });
  });

  scenario("the run limit ends a workload early enough to save", async (rig) => {
    await bootGuest(rig, `${WORK}; sleep 600`, { maxRunDuration: "30s" });
    await expectSaved(rig, { status: "dead", reason: "run_limit" });
    expect(rig.events("poweroff")[0].cause).to.not.equal("run-limit");
  });

  scenario("preemption gives the workload a moment, and a fresh poller the cause", async (rig) => {
    const vm = await bootGuest(rig, `trap 'sleep 1; echo saved > on-term; exit 143' TERM; ${WORK}; sleep 600 & wait`, {
      provisioningModel: "SPOT",
    });
    await rig.logged("begun");
    const poller = rig.lanes("wait --issue 7");
    await rig.fault("preempt", { instance: vm.name });
    poller.child.kill("SIGKILL");
    expect((await expectSaved(rig, { status: "dead", reason: "preempted" })).read("outputs/on-term")).to.equal(
      "saved\n",
    );
    expect((await rig.lanes("wait --issue 7")).json).to.include({ reason: "preempted" });
  });

  scenario("preemption on a slow store saves what matters most within its 30 s, and names the rest", async (rig) => {
    const vm = await bootGuest(rig, `trap '' TERM; head -c 9000000 /dev/urandom > huge; ${WORK}; sleep 600`, {
      provisioningModel: "SPOT",
    });
    await rig.logged("begun");
    await rig.fault("store-slow", { "bytes-per-second": 100_000 });
    await rig.fault("preempt", { instance: vm.name });
    const verdict = await rig.ended();
    expect(verdict).to.include({ reason: "preempted", persist: "timeout", instance_status: "TERMINATED" });
    expect(verdict.missing.map(({ path }) => path)).to.deep.equal(["outputs/huge"]);
    expect((await rig.fetch()).read("outputs/partial")).to.equal("partial\n");
  });

  scenario("a VM that is deleted from outside saves first", async (rig) => {
    const vm = await bootGuest(rig, `${WORK}; sleep 600`);
    await rig.logged("begun");
    await rig.compute.deleteInstance(vm);
    await expectSaved(rig, { status: "dead", reason: "deleted_outside" });
  });

  scenario("a reset: the next boot saves, and runs nothing", async (rig) => {
    await bootGuest(rig, `echo once >> ${rig.folder}/runs; ${WORK}; sleep 600`);
    await rig.logged("begun");
    await rig.fault("reset", { instance: "eps-issue-7" });
    await expectSaved(rig, { status: "dead", reason: "rebooted" });
    expect(readFileSync(join(rig.folder, "runs"), "utf8")).to.equal("once\n");
  });

  scenario("a finished VM that is started by hand keeps its verdict, and runs nothing", async (rig) => {
    await rig.fault("deny-self-delete");
    const vm = await bootGuest(rig, `echo once >> ${rig.folder}/runs; ${WORK}`);
    expect(await rig.ended()).to.include({ status: "done", current_phase: "workload_done_self_poweroff" });
    expect((await rig.succeeds("audit")).records[0]).to.include({
      status: "TERMINATED",
      reason: "stopped",
      action: "would-delete",
    });
    await rig.fault("clear");
    await rig.session.cloud.credentials.send({
      method: "POST",
      url: `${rig.address.url}/compute/v1/projects/lanes-sandbox/zones/${vm.zone}/instances/${vm.name}/start`,
      json: {},
    });
    await expectSaved(rig, { status: "done", reason: "completed" });
    expect(readFileSync(join(rig.folder, "runs"), "utf8")).to.equal("once\n");
  });

  scenario(
    "a full disk is the reason, and does not keep the record from being saved",
    { needsNamespaces: true },
    async (rig) => {
      await rig.fault("small-disk", { bytes: 8 << 20 });
      await bootGuest(rig, `${WORK}; cat /dev/zero > filler`);
      await expectSaved(rig, { status: "dead", reason: "disk_full" });
    },
  );

  scenario("a lost network: the VM powers off, and a rescue brings the reason", async (rig) => {
    await bootGuest(rig, `${WORK}; sleep 600`);
    await rig.logged("begun");
    await rig.fault("network-loss");
    const off = await rig.ended();
    expect(off).to.include({ status: "dead", reason: "stopped_without_report", instance_status: "TERMINATED" });
    expect(off.kept_disk.kind).to.equal("disk");
    await rig.fault("clear");
    await rig.succeeds("rescue --issue 7");
    await expectSaved(rig, { status: "dead", reason: "network_lost", phase: "wedged" });
  });

  scenario("a guest that is cut off and cannot power off is first late, then dead", async (rig) => {
    await bootGuest(rig, `${WORK}; sleep 600`, { intent: "lora-7b" });
    await rig.logged("begun");
    await rig.fault("ignore-poweroff");
    await rig.fault("network-loss");
    expect(await rig.pollUntil("a late heartbeat", ({ status }) => status !== "running")).to.include({
      status: "stalled",
      reason: "heartbeat_late",
    });
    expect(await rig.verdict()).to.include({ status: "dead", reason: "heartbeat_lost", instance_status: "RUNNING" });
    expect((await rig.succeeds("audit --delete")).records[0]).to.include({ reason: "silent", action: "deleted" });
    expect((await rig.poll()).kept_disk.kind).to.equal("snapshot");
  });

  scenario("a supervisor that dies before its first line is reported, and its VM powers off", async (rig) => {
    await rig.fault("broken-python");
    expect(await runGuest(rig, "true")).to.include({
      status: "dead",
      reason: "supervisor_failed",
      instance_status: "TERMINATED",
    });
  });

  scenario("a failed setup is reported with its log, and is not tried again", async (rig) => {
    const verdict = await runGuest(rig, "echo ran", { setupCmd: "echo no such package; exit 4" });
    expect(verdict).to.include({
      reason: "setup_failed",
      exit_code: 4,
      current_phase: "terminal_setup_failed",
      log_tail_excerpt: "no such package",
      persist: "ok",
    });
    expect((await rig.lanes("logs --issue 7 --setup")).stdout).to.equal("no such package\n");
  });

  scenario("a setup that hangs fails at --setup-timeout", async (rig) => {
    const verdict = await runGuest(rig, "true", { setupCmd: "sleep 600", setupTimeout: "2s" });
    expect(verdict).to.include({ reason: "setup_failed", persist: "ok" });
    expect(verdict.note).to.include("--setup-timeout");
  });

  scenario("a setup's download is tried again, within a bound", async (rig) => {
    const requests = { "/flaky": 0, "/down": 0 };
    const origin = await rig.serve((request, response) =>
      response.writeHead(++requests[request.url] > 2 && request.url === "/flaky" ? 200 : 503).end(),
    );
    const download = (path) =>
      `python3 -c 'import urllib.request as r; r.urlopen("${origin}${path}")'; touch installed`;
    const [flaky, down] = await Promise.all([
      runGuest(rig, "test -e installed", { setupCmd: download("/flaky") }),
      runGuest(rig, "true", { stack: "issue-8", setupCmd: download("/down") }),
    ]);
    expect([flaky.reason, down.reason]).to.deep.equal(["completed", "setup_failed"]);
    expect(requests).to.deep.equal({ "/flaky": 3, "/down": 4 });
    expect((await rig.fetch()).has("outputs/installed")).to.be.false;
  });

  scenario("commits that could not be pushed are bundled, and fail the lane", async (rig) => {
    const repo = rig.checkout({ "README.md": "code" });
    const commit = `${WORK}; git add partial; git -c user.name=Test -c user.email=test@example.invalid commit -qm results`;
    await bootGuest(rig, `${commit}; git push -q origin HEAD:main:bad || true`, { repo });
    const fetched = await expectSaved(rig, { status: "dead", reason: "unpushed_commits", exit_code: 86 });
    rig.git(`fetch -q ${fetched.to}/unpushed.bundle main:rescued`);
    expect(rig.git("show rescued:partial")).to.equal("partial");
    expect(await runGuest(rig, `${commit}; git push -q ${repo} HEAD:refs/heads/results`, { repo })).to.include({
      status: "done",
    });
  });
});
