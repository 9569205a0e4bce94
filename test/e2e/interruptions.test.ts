import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "chai";
import fc from "fast-check";
import { bootGuest } from "../support/guest";
import { scenario } from "../support/scenario";
import { until } from "../support/until";

const ZONES = ["us-central1-a", "us-central1-b", "us-central1-c"];
const KILLS = ["SIGKILL all", "SIGKILL cli", "SIGINT all", "SIGINT cli"];
const instancesIn = (state) => state.resources.filter(({ type }) => type === "gcp:compute/instance:Instance");

/**
 * Sends a signal once `isReached` holds, and returns whether that cut the command short.
 * `all` is what a closed terminal or a cancelled CI job does: it reaches the engine too.
 */
async function killWhen(run, kill, isReached, delayMs) {
  const [signal, whom] = kill.split(" ");
  const isOver = () => run.child.exitCode !== null;
  while (!isReached() && !isOver()) await sleep(50);
  await sleep(delayMs);
  if (!isOver()) process.kill(whom === "all" ? -run.child.pid : run.child.pid, signal);
  const ended = await run;
  return ended.code !== 0;
}

/** Each point is a step that the command has been seen to reach, and a seeded delay after it. */
function points(seed, steps) {
  const delays = fc.sample(fc.noBias(fc.integer({ min: 0, max: 600 })), { seed, numRuns: steps.length });
  return steps.map((step, index) => ({ step, delayMs: delays[index], kill: KILLS[(index + seed) % KILLS.length] }));
}

describe("interruptions", () => {
  scenario(
    "eleven lanes from one folder each run once, though launch and cancel are killed at 22 seeded points",
    { exclusive: true },
    async (rig) => {
      const launches = points(1, [
        "start",
        "stack",
        "lock",
        "lock",
        "lease",
        "lease",
        "spec",
        "insert",
        "insert",
        "boot",
        "workload",
      ]);
      const teardowns = points(2, [
        "start",
        "asked",
        "asked",
        "asked",
        "result",
        "result",
        "freed",
        "freed",
        "lock",
        "lock",
        "lock",
      ]);
      let interrupted = 0;
      const lanes = launches.map(async (atLaunch, index) => {
        const [stack, zone, atTeardown] = [`issue-${index + 1}`, ZONES[index % 3], teardowns[index]];
        const stored = (file) => () =>
          rig.events("object").some(({ name }) => name.startsWith(`${stack}/`) && name.endsWith(file));
        const happened = (kind) => () => rig.events(kind).some(({ instance }) => instance === `eps-${stack}`);
        const steps = {
          start: () => true,
          stack: () => rig.pulumi.stacks().includes(stack),
          lock: () => rig.pulumi.locks(stack).length > 0,
          lease: stored("lease.json"),
          spec: stored("spec.json"),
          insert: happened("insert"),
          boot: happened("boot"),
          workload: stored("status.json"),
          asked: happened("set-metadata"),
          result: stored("result.json"),
          freed: stored("teardown.json"),
        };
        const what = `${stack} after ${JSON.stringify([atLaunch, atTeardown])}`;
        const runs = join(rig.folder, `runs-${stack}`);
        const launch = () =>
          rig.launch(
            `--issue ${index + 1} --zone ${zone} --env LANE=${stack}`,
            `echo "$LANE" >> ${runs}; echo begun; sleep 900`,
            { detached: true },
          );
        if (await killWhen(launch(), atLaunch.kill, steps[atLaunch.step], atLaunch.delayMs)) interrupted++;
        const again = await launch();
        expect(again.code, `${what}\n${again.stderr}`).to.equal(0);
        await rig.logged("begun", stack);
        const vms = (await rig.compute.listInstances()).filter(({ name }) => name === `eps-${stack}`);
        expect(
          vms.map(({ id, zone, scheduling }) => [id, zone, scheduling.maxRunDuration.seconds]),
          what,
        ).to.deep.equal([[again.json.job_id, zone, 604_800]]);
        expect(
          instancesIn(rig.pulumi.state(stack)).map(({ outputs }) => outputs.instanceId),
          what,
        ).to.deep.equal([vms[0].id]);
        expect(rig.pulumi.state(stack).pending_operations ?? [], what).to.be.empty;

        const cancel = () => rig.lanes(`cancel --issue ${index + 1}`, [], { detached: true });
        if (await killWhen(cancel(), atTeardown.kill, steps[atTeardown.step], atTeardown.delayMs)) interrupted++;
        const ended = await cancel();
        expect(ended.json, what).to.include({ ok: true, reason: "cancelled", persist: "ok" });
        expect(readFileSync(runs, "utf8"), what).to.equal(`${stack}\n`);
      });
      await Promise.all(lanes);
      expect(interrupted).to.be.at.least(20);
      expect([...rig.pulumi.stacks(), ...(await rig.compute.listInstances()), ...(await rig.compute.listDisks())]).to.be
        .empty;
    },
  );

  scenario("two launches at once, from two machines and into two zones, start one workload", async (rig) => {
    const other = { env: rig.asSeenFromAnotherMachine() };
    const latch = rig.latch();
    const command = `echo ran >> ${rig.folder}/runs; ${latch.wait}`;
    const runs = await Promise.all([
      rig.launch("--issue 7 --zone us-central1-a", command),
      rig.launch("--issue 7 --zone us-central1-b", command, other),
    ]);
    expect(
      runs.map(({ json }) => json.workload_dispatched),
      runs.map(({ stderr }) => stderr).join(),
    ).to.have.members([true, false]);
    expect(runs[0].json.attempt_id).to.equal(runs[1].json.attempt_id);
    latch.open();
    await rig.gone();
    expect([rig.events("insert").length, readFileSync(join(rig.folder, "runs"), "utf8")]).to.deep.equal([1, "ran\n"]);
  });

  scenario("a live lock is respected, and --request-id returns the first result even after the end", async (rig) => {
    const launch = (command = "exit 3") => rig.launch("--issue 7 --request-id nightly/41 --wait", command);
    const first = launch();
    await until("the lock", () => rig.pulumi.locks("issue-7").length > 0);
    const runs = await Promise.all([first, launch()]);
    await rig.succeeds("finalize --issue 7");
    await bootGuest(rig, "sleep 600");
    // The code has moved on since, as it does when results are fetched or pushed.
    rig.checkout({ "results.json": "{}" });
    runs.push(await launch());
    expect(runs.map(({ json }) => [json.attempt_id, json.exit_code])).to.deep.equal(
      Array(3).fill([runs[0].json.attempt_id, 3]),
    );
    expect(runs.map(({ json }) => json.workload_dispatched)).to.deep.equal([true, false, false]);
    expect(runs[1].stderr).to.not.include("lock is cleared");
    expect((await launch("true")).json).to.include({ ok: false, reason: "request_id_reused" });
    expect(rig.events("insert")).to.have.length(2);
  });

  scenario("an interrupt in a hung create leaves no process, and a VM that is found and removed", async (rig) => {
    await rig.fault("slow-insert", { ms: 600_000 });
    await rig.fault("hide-instance");
    const launch = rig.launch("--issue 7", "true", { env: { MARK: `${rig.folder}/launch` } });
    await rig.event("insert");
    launch.child.kill("SIGINT");
    await launch.printed(/Interrupted/);
    launch.child.kill("SIGINT");
    expect((await launch).code).to.be.oneOf([75, 130]);
    await until(
      "its children to end",
      () => spawnSync("bash", ["-c", 'grep -qsF "$0" /proc/[0-9]*/environ', `MARK=${rig.folder}/launch`]).status !== 0,
    );
    expect(await rig.poll()).to.include({ status: "running", current_phase: "provisioning" });

    await rig.fault("clear");
    await rig.fault("slow-delete", { ms: 15_000 });
    const cancel = rig.lanes("cancel --issue 7");
    await until(
      "the delete",
      async () => (await rig.compute.operationsOn({ zone: ZONES[0], name: "eps-issue-7" })).length > 1,
    );
    cancel.child.kill("SIGKILL");
    expect(await rig.succeeds("cancel --issue 7")).to.include({ stack_removed: true, kept_disk: null });
    expect(await rig.compute.listInstances()).to.be.empty;
  });

  scenario(
    "a create that errs yet succeeds is reported as started, and another host's lock cannot keep its VM",
    async (rig) => {
      await rig.fault("api-error", { status: 500, method: "POST", path: "/instances", after: true, count: 1 });
      const result = await rig.launched("--issue 7", "sleep 600");
      expect(rig.events("insert").map(({ id }) => id)).to.deep.equal([result.job_id]);
      expect(instancesIn(rig.pulumi.state("issue-7"))).to.have.length(1);

      // Another host's lock cannot keep the bill running, and an old one is cleared.
      rig.pulumi.plantLock("issue-7", { hostname: "elsewhere", minutesOld: 10 });
      const locked = await rig.lanes("cancel --issue 7");
      expect([locked.code, locked.json.reason, locked.json.vm_deleted]).to.deep.equal([75, "stack_locked", true]);
      expect(locked.json.note).to.match(/ci@elsewhere \(pid 1\), for 1\dm/);
      expect(await rig.compute.listInstances()).to.be.empty;
      rig.pulumi.plantLock("issue-7", { hostname: "elsewhere", minutesOld: 600 });
      expect(await rig.succeeds("cancel --issue 7")).to.include({ stack_removed: true });
    },
  );

  scenario("a VM counts as gone only when the cloud confirms it, and no wait is endless", async (rig) => {
    await rig.fault("deny-self-delete");
    await bootGuest(rig, "touch anywhere");
    await rig.ended();
    await rig.fault("api-hang");
    const [poll, hung] = await Promise.all([rig.lanes("poll --issue 7"), rig.lanes("finalize --issue 7")]);
    expect([poll.json.status, hung.json.reason]).to.deep.equal(["stalled", "lookup_failed"]);
    await rig.fault("clear");
    await rig.fault("api-drop", { method: "DELETE" });
    expect((await rig.lanes("finalize --issue 7")).json).to.include({ ok: false });
    expect(await rig.poll()).to.include({ status: "done", instance_status: "TERMINATED" });
    await rig.fault("clear");
    await rig.fault("ignore-delete", { count: 1 });
    // Nothing was declared, so nothing is demanded.
    expect(await rig.succeeds("finalize --issue 7")).to.include({ instance_status: null });
    expect(await rig.compute.listInstances()).to.be.empty;
  });
});
