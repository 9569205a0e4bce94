import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { until } from "../support/until";
import { PATIENCE_SECONDS } from "./guest";
import { type Lab, inLab } from "./lab";

const ROOT = "/workspace/eps-issue-7";
const OUTPUT_BYTES = { "model.bin": 12 << 20, "metrics.bin": 1000 };
const STORE_BYTES_PER_SECOND = 2 << 20;
const SLOWEST_UPLOAD_MS = (1000 * OUTPUT_BYTES["model.bin"]) / STORE_BYTES_PER_SECOND;
const POWERING_OFF = /lanes: powering off/;
const NETWORK_DOWN = /Stopped .*uplink\.service/;
const WAIT = "touch /workspace/ready; sleep 3600";
const STOP_LANES_UNIT = "systemctl stop lanes-shutdown.service";
const GOOGLES_UNIT = "google-shutdown-scripts.service";

/** Boots a workload that writes its outputs and then runs `last`. The store is slow, so that an early poweroff shows. */
async function train(lab: Lab, last: string, options = {}) {
  await lab.rig.fault("store-slow", { "bytes-per-second": STORE_BYTES_PER_SECOND });
  const writes = Object.entries(OUTPUT_BYTES).map(([name, bytes]) => `head -c ${bytes} /dev/urandom >${name}`);
  await lab.boot(["echo run >>/workspace/runs", ...writes, "echo trained", last].join("\n"), options);
}

/** Waits for the poweroff, then checks that the record is whole and came first. Returns when it was complete. */
async function expectSavedThenOff(lab: Lab, verdict) {
  const { guest, rig } = lab;
  expect(await lab.ended()).to.include({ ...verdict, persist: "ok" });
  expect(String(guest.read("/workspace/runs")), "the workload's runs").to.equal("run\n");
  const fetched = await rig.fetch();
  expect(fetched.complete).to.be.true;
  expect(fetched.read("workload.log")).to.include("trained\n");
  for (const [name, bytes] of Object.entries(OUTPUT_BYTES)) {
    const stored = readFileSync(join(fetched.to, "outputs", name));
    expect(stored.length).to.equal(bytes);
    expect(stored.equals(guest.read(`${ROOT}/${name}`)), name).to.be.true;
  }

  const report = verdict.reason === "completed" ? "done_report.json" : "crash_report.json";
  const outputsAt = Object.keys(OUTPUT_BYTES).map((name) => lab.storedAt(`outputs/${name}`));
  const steps = {
    report: lab.storedAt(report),
    log: lab.storedAt("workload.log"),
    "first output": Math.min(...outputsAt),
    "last output": Math.max(...outputsAt),
    manifest: lab.storedAt("manifest.json"),
    result: lab.storedAt("result.json"),
    off: await guest.off(),
  };
  const order = Object.entries(steps).sort(([, a], [, b]) => a - b);
  expect(order.map(([step]) => step)).to.deep.equal(Object.keys(steps));
  expect(steps.result - steps.report, "the store was slow").to.be.above(0.9 * SLOWEST_UPLOAD_MS);
  // Had it waited for one of systemd's or our own time limits, it would have taken 90 s or more.
  const idleMs = steps.off - lab.uploads().at(-1).t;
  expect(idleMs, "the time from the last upload to off").to.be.within(0, 60_000);
  guest.said(/reboot: Power down/);
  console.log(`      saving took ${steps.result - steps.report} ms; off ${idleMs} ms after the last upload`);
  return steps.result;
}

describe("endings on a real kernel", () => {
  inLab("saves a success before it asks for its own deletion, with upgrades held back meanwhile", async (lab) => {
    const awaitMask = "timeout 120 sh -c 'until [ -L /run/systemd/system/apt-daily-upgrade.timer ]; do sleep 1; done'";
    const check = `${awaitMask}; systemctl is-active apt-daily-upgrade.timer >upgrades || true`;
    await train(lab, check, { before: "systemctl is-active apt-daily-upgrade.timer" });
    const savedAt = await expectSavedThenOff(lab, { status: "done", reason: "completed", exit_code: 0 });
    const deletion = await lab.rig.event("delete");
    expect(deletion.by).to.equal("guest");
    expect(deletion.t).to.be.above(savedAt);
    expect((await lab.rig.fetch()).read("outputs/upgrades")).to.equal("inactive\n");
  });

  inLab("saves a crash, then powers off", async (lab) => {
    await lab.rig.fault("deny-self-delete");
    await train(lab, "exit 3");
    const savedAt = await expectSavedThenOff(lab, { reason: "workload_failed", exit_code: 3 });
    expect(savedAt).to.be.below(lab.guest.said(POWERING_OFF));
  });

  inLab("saves after the kernel has killed the workload for its memory", async (lab) => {
    await train(lab, `python3 -c 'hoard = [b"x" * (1 << 24) for _ in range(1000)]'`);
    await expectSavedThenOff(lab, { reason: "oom_killed", exit_code: 137 });
    lab.guest.said(/Out of memory: Killed process \d+ \(python3\)/);
  });

  inLab("saves from a disk that the workload has filled", async (lab) => {
    await train(lab, "cat /dev/zero >/var/tmp/filler");
    await expectSavedThenOff(lab, { reason: "disk_full" });
    expect((await lab.rig.fetch()).read("workload.log")).to.include("No space left on device");
  });

  inLab("saves what a workload writes on SIGTERM at a preemption", async (lab) => {
    const save = "sleep 1; echo 42 >ckpt/step; exit 0";
    const command = `mkdir ckpt; trap '${save}' TERM; touch /workspace/ready; sleep 3600 & wait`;
    await lab.boot(command, { checkpoint: "ckpt", provisioningModel: "SPOT" });
    await lab.guest.ready();
    await lab.rig.fault("preempt", { instance: lab.attempt.name });
    expect(await lab.ended()).to.include({ reason: "preempted", persist: "ok" });
    expect(await lab.snapshot()).to.deep.equal({ "outputs/ckpt/step": "42\n" });
  });

  inLab("holds up an outside shutdown that comes in mid-upload", async (lab) => {
    await train(lab, "exit 0");
    const hasReported = () => lab.uploads().some(({ name }) => name === "done_report.json");
    await until("the report", hasReported, PATIENCE_SECONDS);
    lab.guest.pressPowerButton();
    await expectSavedThenOff(lab, { reason: "completed" });
  });

  inLab("saves at a reboot, and does not run the workload again", async (lab) => {
    await lab.rig.fault("deny-self-delete");
    await train(lab, "reboot; sleep 3600");
    const savedAt = await expectSavedThenOff(lab, { reason: "rebooted" });
    // A second boot would give the same reason unaided.
    expect((await lab.rig.fetch()).json("crash_report.json").note).to.include("The machine was rebooted");
    expect(savedAt).to.be.below(lab.guest.said(/reboot: Restarting system/));
  });
});

describe("the shutdown script's units", () => {
  const cases = {
    restarted: `systemctl restart ${GOOGLES_UNIT}; ${STOP_LANES_UNIT}`,
    stopped: `systemctl stop ${GOOGLES_UNIT}`,
  };
  // In each case one unit is left to hold up the shutdown: Google's in the first, and our own in the second.
  for (const [how, command] of Object.entries(cases)) {
    inLab(`runs on when Google's unit is ${how}, and saves at the power button afterwards`, async (lab) => {
      await train(lab, `${command}; sleep 10; ${WAIT}`);
      await lab.guest.ready();
      expect(await lab.rig.poll()).to.include({ status: "running", phase: "workload" });
      lab.guest.pressPowerButton();
      await expectSavedThenOff(lab, { reason: "shut_down" });
    });
  }

  // The control. Were this to save, the shutdowns above would prove nothing.
  inLab("loses the evidence with an empty shutdown script and without our own unit", async (lab) => {
    await train(lab, `${STOP_LANES_UNIT}; ${WAIT}`, { metadata: { "shutdown-script": "#!/bin/bash\n" } });
    await lab.guest.ready();
    lab.guest.pressPowerButton();
    const offAt = await lab.guest.off();
    expect(lab.guest.said(NETWORK_DOWN)).to.be.below(offAt);
    expect(lab.uploads().map(({ name }) => name)).not.to.include("result.json");
  });
});
