// One guest's life with a random ending and a random fault, and the checks that must hold after any of them.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import fc from "fast-check";
import { bootGuest, sentinel } from "../support/guest";
import { describeTree } from "../support/tree";
import { until } from "../support/until";

export const SAVE_SECONDS = 8;
/** For the supervisor's final report and the poweroff, on a loaded machine. */
export const SLACK_SECONDS = 10;
/** A guest that cannot read the acknowledgement waits this long from its boot. */
const LAUNCH_SEEN_SECONDS = 30;
const STAY = "sleep 600";
const save = (step) =>
  `mkdir -p ckpt/step-${step}; for f in model optimizer; do echo ${step} > ckpt/step-${step}/$f; done`;
const stopRequest = async (rig, vm) =>
  rig.compute.setMetadataValue(await rig.compute.findInstance(vm), "eps-stop", "cancelled");

/**
 * `after` is the longest that the guest may take to notice the ending and stop the workload, in seconds. `step` is that
 * of the newest finished checkpoint, if it is not the one that every life writes first.
 */
export const ENDINGS = {
  completed: { run: "true", status: "done" },
  workload_failed: { run: "exit 3" },
  killed_by_signal: { run: "kill -SEGV $$" },
  blocking_gate: { run: sentinel("gate-1", { gate: "review" }), status: "gate" },
  failed_after_deliverables: { run: 'touch "$EPS_DELIVERABLES_OK_PATH"; exit 1', status: "done" },
  oom_killed: { run: 'echo "oom_kill 1" > "$LANES_GUEST_OOM_COUNTER"' },
  disk_full: { run: "cat /dev/zero > ../filler", smallDisk: true },
  detached_driver_failed: { run: "(sleep 1; exit 2) & echo $! > ../logs/driver.pid", after: 1 },
  lingered: { run: `echo [phase=done]; ${STAY}`, status: "done", after: 4 },
  setup_failed: { run: "true", inSetup: "exit 5" },
  supervisor_killed: { run: `kill -KILL $PPID; ${STAY}`, after: 2 },
  supervisor_frozen: { run: `sleep 2; kill -STOP $PPID; ${STAY}`, after: 16 },
  shut_down: { run: `poweroff; ${STAY}` },
  rebooted: { run: STAY, act: (rig, vm) => rig.fault("reset", { instance: vm.name }), after: 3 },
  preempted: { run: STAY, act: (rig, vm) => rig.fault("preempt", { instance: vm.name }), spot: true },
  "preempted, with notice": {
    reason: "preempted",
    run: STAY,
    act: (rig, vm) => rig.fault("preempt", { instance: vm.name }),
    spot: true,
    notice: true,
    after: 1,
  },
  "preempted, saving on SIGTERM": {
    reason: "preempted",
    before: `trap '${save(2)}; exit 0' TERM`,
    run: STAY,
    act: (rig, vm) => rig.fault("preempt", { instance: vm.name }),
    spot: true,
    after: 2,
    step: 2,
  },
  "preempted in mid-save": {
    reason: "preempted",
    before: `mkdir ckpt/step-2; echo 2 > ckpt/step-2/model`,
    run: STAY,
    act: (rig, vm) => rig.fault("preempt", { instance: vm.name }),
    spot: true,
    after: 4,
  },
  host_maintenance: {
    run: STAY,
    act: (rig, vm) => rig.fault("maintenance", { instance: vm.name }),
    gpu: true,
    after: 1,
  },
  "host_maintenance, with little warning": {
    reason: "host_maintenance",
    run: STAY,
    act: (rig, vm) => rig.fault("maintenance", { instance: vm.name, seconds: 1 }),
    gpu: true,
    after: 1,
  },
  gpu_unavailable: { run: "true", inSetup: "true", gpu: true, fault: "broken-gpus", after: 12 },
  cancelled: { run: STAY, act: stopRequest, after: 1 },
  deleted_outside: { run: STAY, act: (rig, vm) => rig.compute.deleteInstance(vm), takesTheDisk: true },
  network_lost: {
    run: STAY,
    act: (rig, vm) => rig.fault("network-loss", { instance: vm.name }),
    after: 12,
    mute: true,
  },
  run_limit: { run: STAY, limit: "30s", after: 18 },
};

/** `loses` marks the faults under which some evidence may stay on the disk. */
export const FAULTS = {
  none: {},
  "slow store": { fault: ["store-slow", { "bytes-per-second": 2_000_000 }] },
  "passing errors": { fault: ["store-error", { status: 503, count: 3 }] },
  "lost replies": { fault: ["store-lose-reply", {}] },
  "cut uploads": { fault: ["store-cut", { "after-bytes": 300_000, count: 2 }] },
  "closed console": { fault: ["close-console", {}] },
  "flaky metadata": { fault: ["metadata-error", { status: 503, count: 3 }] },
  "no self-delete": { fault: ["deny-self-delete", {}], stays: true },
  "crawling store": { fault: ["store-slow", { "bytes-per-second": 30_000 }], loses: true },
  "hung store": { fault: ["store-hang", {}], loses: true },
  "hung outputs": { fault: ["store-hang", { path: "outputs/" }], loses: true },
  "refusing store": { fault: ["store-error", { status: 403 }], loses: true },
  "no large objects": { fault: ["store-error", { status: 400, "over-bytes": 100_000 }], loses: true },
  "no credentials": { fault: ["no-credentials", {}], loses: true, cannotSeeAck: true },
};

const NAMES = ["a.json", "data/b.bin", "logs/w0.log", "deep/er/still/c", "with space", "ünï.txt", "-dash"];

/** The rest of what a tree can hold. */
const EXTRAS = [
  "mkdir -p empty/inner",
  "mkdir locked; echo x > locked/file; chmod 400 locked/file; chmod 500 locked",
  "ln -s data latest",
  "ln -s nowhere dangling",
  "echo x > one; ln one other",
  "echo x > old; touch -d 2001-02-03 old",
  "echo x > tool; chmod 751 tool",
];

export function plans(seed: number, count: number) {
  const file = fc.tuple(fc.constantFrom(...NAMES), fc.constantFrom(0, 1, 4_000, 150_000, 1_048_576, 1_400_001));
  const plan = fc.record({
    ending: fc.constantFrom(...Object.keys(ENDINGS)),
    fault: fc.constantFrom(...Object.keys(FAULTS)),
    files: fc.uniqueArray(file, { selector: ([name]) => name, minLength: 1, maxLength: 4 }),
    extras: fc.subarray(EXTRAS),
  });
  return fc.sample(fc.noBias(plan), { seed, numRuns: count });
}

/** Throws if a promise is broken. Returns what became of the evidence. */
export async function live(rig, number: number, plan) {
  const [ending, trouble] = [ENDINGS[plan.ending], FAULTS[plan.fault]];
  const stack = `issue-${number}`;
  const instance = `eps-${stack}`;
  const source = join(rig.folder, stack);
  const files = plan.files.map(([name, size]) => [
    name,
    Buffer.alloc(
      size,
      createHash("sha256")
        .update(stack + name)
        .digest(),
    ),
  ]);
  for (const [name, bytes] of files) rig.write(join(source, name), bytes);
  execFileSync("bash", ["-ec", plan.extras.join("\n")], { cwd: source });
  if (ending.fault) await rig.fault(ending.fault, { instance });
  if (trouble.fault) await rig.fault(trouble.fault[0], { ...trouble.fault[1], instance });
  if (ending.smallDisk) await rig.fault("small-disk", { instance, bytes: 16 << 20 });

  const mark = `date +%s%3N > ${source}.new; mv ${source}.new ${source}.ready`;
  // Until the guest has seen that the first checkpoint is finished, which it notes for a later boot.
  const judged = "until grep -qs step-1 ../.lanes/*/checkpoints.json; do sleep 0.2; done";
  const begin = `cp -a ${source}/. .; ${save(1)}; ${judged}; ${ending.before ?? "true"}`;
  const vm = await bootGuest(rig, `${begin}; echo begun; ${mark}; ${ending.run}`, {
    intent: ending.gpu ? "eval" : "cpu-small",
    spotNotice: ending.notice,
    checkpoint: "ckpt",
    checkpointInterval: "1s",
    stack,
    saveTimeout: `${SAVE_SECONDS}s`,
    linger: "2s",
    maxRunDuration: ending.limit,
    provisioningModel: ending.spot ? "SPOT" : undefined,
    setupCmd: ending.inSetup ? `${mark}; ${ending.inSetup}` : undefined,
  });
  const readyAt = await until("the workload", () => rig.readIfThere(`${source}.ready`));
  const endedAt = ending.act ? Date.now() : Number(readyAt);
  await ending.act?.(rig, vm);
  await until("the VM to be off", async () =>
    [undefined, "TERMINATED"].includes((await rig.compute.findInstance(vm))?.status),
  );
  const seconds = (rig.events("poweroff").find(({ id }) => id === vm.id).t - endedAt) / 1000;
  const saving = (ending.after ?? 0) + SAVE_SECONDS + (ending.mute ? 5 : 0);
  const waiting = trouble.cannotSeeAck || ending.mute ? LAUNCH_SEEN_SECONDS : 0;
  expect(seconds, "seconds until off").to.be.below(Math.max(saving, waiting) + SLACK_SECONDS);

  let verdict = await rig.verdict(stack);
  const isSaved = verdict.persist === "ok";
  if (!trouble.loses && !ending.mute) expect(verdict.persist, "persist").to.equal("ok");
  if (ending.takesTheDisk || (isSaved && !trouble.stays)) verdict = await rig.gone(stack);
  else expect(await rig.compute.findDisk(vm), "the kept disk").to.exist;

  // A guest with no channel left cannot give its reason. Poll must then say that it has none, not invent one.
  const wasHeard = verdict.phase !== null && !["startup", "workload", "saving"].includes(verdict.phase);
  if (wasHeard || ending.takesTheDisk)
    expect(verdict).to.include({ reason: ending.reason ?? plan.ending, status: ending.status ?? "dead" });
  else expect([ending.mute, verdict.status, verdict.reason]).to.deep.equal([true, "dead", "stopped_without_report"]);

  const fetched = await rig.fetch(stack);
  expect(fetched.failed, "damaged files").to.be.empty;
  const named = [...verdict.missing, ...fetched.missing].map(({ path }) => path);
  const expected = ending.inSetup
    ? []
    : [["workload.log"], ...files.map(([name, bytes]) => [`outputs/${name}`, bytes])];
  for (const [path, bytes] of expected) {
    if (fetched.has(path)) {
      expect(
        bytes ? readFileSync(join(fetched.to, path)).equals(bytes) : fetched.read(path).startsWith("begun\n"),
        `${path} is intact`,
      ).to.be.true;
    } else {
      expect(isSaved, `persist is ok, but ${path} is absent`).to.be.false;
      expect(named.includes(path) || (!wasHeard && named.includes("*")), `${path} is named as missing`).to.be.true;
      const { disk } = rig.events("boot").find(({ id }) => id === vm.id);
      const onDisk = join(disk, "workspace", `eps-${stack}`, path.replace("outputs/", ""));
      if (bytes && !ending.takesTheDisk)
        expect(readFileSync(onDisk).equals(bytes), `${path} is on the kept disk`).to.be.true;
    }
  }
  if (isSaved && !ending.inSetup) {
    const [wanted, found] = [describeTree(source), describeTree(join(fetched.to, "outputs"))];
    expect(found, "the tree").to.include(wanted);
    const others = Object.keys(found).filter((name) => !(name in wanted) && !/^(ckpt|eval_results)\b/.test(name));
    expect(others, "files that the workload did not write").to.be.empty;
  }
  const steps = fetched.has("checkpoint/ckpt") ? readdirSync(join(fetched.to, "checkpoint/ckpt")) : [];
  for (const step of steps)
    expect(
      ["model", "optimizer"].map((name) => fetched.read(`checkpoint/ckpt/${step}/${name}`)),
      step,
    ).to.deep.equal(Array(2).fill(`${step.at(-1)}\n`));
  if (isSaved && !ending.inSetup) expect(steps.at(-1), "the newest checkpoint").to.equal(`step-${ending.step ?? 1}`);
  return {
    seconds,
    evidence: isSaved ? "saved" : ending.takesTheDisk ? "named, disk deleted from outside" : "named, disk kept",
  };
}
