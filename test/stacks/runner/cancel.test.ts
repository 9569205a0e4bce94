import { expect } from "chai";
import { RECORD } from "../../../lanes/record/objects";
import { bootGuest, sentinel } from "../../support/guest";
import { atRest, booted, finished, SECRET, states, submit, writePlan } from "../../support/runner";
import { scenario } from "../../support/scenario";
import { until } from "../../support/until";

const withoutWaking = (rig) => rig.fault("api-error", { path: ":run", status: 403 });
const workload = (rig) => rig.pollUntil("the workload", ({ phase }) => phase === "workload");

/** Each state has what to do before the submission, its flags, and how to get there. */
const STATES = {
  "before the runner has seen it": {
    before: withoutWaking,
    reach: async (rig) => {
      await RECORD.runner.write(rig.bucket, undefined, { ...(await RECORD.runner.read(rig.bucket)), version: "0.0.9" });
      expect((await rig.poll()).warnings.map(({ code }) => code)).to.deep.equal(["runner_outdated"]);
    },
    boots: 0,
  },
  "while it waits for capacity": {
    before: (rig) => rig.fault("stockout"),
    flags: " --queue-timeout 1h",
    reach: (rig) => rig.pollUntil("the wait", ({ waits_for }) => waits_for === "capacity"),
    boots: 0,
  },
  "in Compute Engine's queue": {
    before: (rig) => rig.fault("stockout"),
    flags: " --intent ft-7b --zone us-central1-a --provisioning-model FLEX_START --queue-timeout 1h",
    reach: (rig) => rig.event("insert", ({ body }) => body.params?.requestValidForDuration),
    boots: 0,
  },
  "while its VM is made": {
    before: (rig) => rig.fault("slow-insert", { ms: 8_000 }),
    reach: (rig) => rig.event("insert"),
  },
  "while it runs": { reach: workload, boots: 1 },
  "between two tries": {
    flags: " --spot-tolerant",
    reach: async (rig) => {
      await workload(rig);
      await atRest(rig);
      await withoutWaking(rig);
      await rig.fault("preempt", { instance: "eps-issue-7" });
      await rig.pollUntil("the wait for a retry", ({ waits_for }) => waits_for === "runner");
    },
    boots: 1,
  },
};

describe("a cancel of detached work", () => {
  for (const [state, { before, flags = "", reach, boots }] of Object.entries(STATES))
    scenario(`ends a launch for good ${state}`, async (rig) => {
      await before?.(rig);
      await submit(rig, `--issue 7 --retries 2 --secret API_KEY${flags}`, "sleep 600", { env: SECRET });
      await reach?.(rig);
      await rig.succeeds("cancel --issue 7");
      expect(await rig.compute.listInstances()).to.be.empty;
      const inserts = rig.events("insert").length;
      await rig.fault("clear");
      await rig.fault("tick");
      await finished(rig);
      expect(rig.events("insert")).to.have.length(inserts);
      if (boots !== undefined) expect(rig.events("boot")).to.have.length(boots);
      expect(await rig.poll()).to.include({ status: "dead", final: true, reason: "cancelled" });
      expect((await rig.succeeds("list")).lanes).to.be.empty;
    });

  scenario("ends a plan with a lane that runs, one at a gate and one that waits, and one lane alone", async (rig) => {
    writePlan(rig, {
      long: { workloadCmd: "sleep 600", secret: "API_KEY" },
      pilot: { workloadCmd: sentinel("gate-1", { gate: "review" }) },
      next: { needs: "pilot", workloadCmd: "true" },
      after: { needs: "next", workloadCmd: "true" },
      last: { needs: "long", workloadCmd: "true" },
    });
    await rig.succeeds("plan run plan.yaml --detach", [], { env: SECRET });
    await rig.verdict("issue-7-pilot");
    await rig.pollUntil("the workload", ({ phase }) => phase === "workload", "issue-7-long");
    await rig.succeeds("cancel --issue 7 --lane-suffix next");
    await rig.succeeds("plan approve --issue 7");
    await until("the refusal", async () => states(await rig.succeeds("plan status --issue 7")).next === "refused");
    expect(await rig.verdict("issue-7-after")).to.include({ reason: "need_failed" });

    const theirs = await rig.lanes("plan cancel --issue 7", [], { env: { LANES_SANDBOX_USER: "other" } });
    expect(theirs.json).to.include({ reason: "owned_by_another" });
    expect(await rig.succeeds("plan cancel --issue 7")).to.include({ status: "cancelled", detached: true });
    await rig.fault("tick");
    await finished(rig);
    expect(booted(rig)).to.have.members(["long", "pilot"]);
    expect(await rig.compute.listInstances()).to.be.empty;
    for (const name of ["long", "next", "last"])
      expect(await rig.poll(`issue-7-${name}`)).to.include({ final: true, status: "dead" });
  });
});

describe("a cancel that meets the lock of a killed execution", () => {
  scenario("still ends the work, and removes its secret", async (rig) => {
    await submit(rig, "--issue 7 --secret API_KEY", "sleep 600", { env: SECRET });
    await workload(rig);
    await atRest(rig);
    await withoutWaking(rig);
    rig.pulumi.plantLock("issue-7", { minutesOld: 1, hostname: "cloud-run", pid: 50 });
    expect((await rig.lanes("cancel --issue 7")).json).to.include({ reason: "stack_locked", vm_deleted: true });
    await finished(rig);
  });
});

describe("the runner's tick", () => {
  scenario("gives a lane back to the plan that stands, after a later submission of it was cut off", async (rig) => {
    writePlan(rig, {
      a: { workloadCmd: sentinel("gate-1", { gate: "review" }) },
      b: { needs: "a", workloadCmd: "true" },
    });
    await rig.succeeds("plan run plan.yaml --detach");
    await rig.verdict("issue-7-a");
    const lane = { issue: 7, suffix: "b" };
    const mark = await RECORD.detached.read(rig.bucket, lane);
    await RECORD.detached.write(rig.bucket, lane, { ...mark, revision: "0", since: 1 });
    await rig.fault("tick");
    await atRest(rig);
    expect(await RECORD.detached.read(rig.bucket, lane)).to.deep.equal(mark);
  });

  scenario("ends a leaked VM, and a submission that was cut off, and spares a healthy lane", async (rig) => {
    await rig.fault("deny-self-delete");
    await rig.fault("ignore-poweroff");
    await bootGuest(rig, "true");
    await bootGuest(rig, "sleep 600", { stack: "issue-8", heartbeat: "60s" });
    expect(await rig.verdict()).to.include({ status: "done", instance_status: "RUNNING" });
    await rig.fault("age", { instance: "eps-issue-7", hours: 1 });
    const mark = { plan: null, revision: "0", owner: "you@sandbox.invalid", machineType: "e2-standard-2", retries: 0 };
    await RECORD.detached.write(rig.bucket, { issue: 9 }, { ...mark, since: 1, needs: [], after: [], ended: null });

    await rig.succeeds("sandbox fault tick");
    await finished(rig);
    expect(rig.events("execution").map(({ by }) => by)).to.deep.equal(["schedule"]);
    expect((await rig.compute.listInstances()).map(({ name }) => name)).to.deep.equal(["eps-issue-8"]);
    expect(await rig.poll("issue-9")).to.include({ status: "dead", reason: "launch_incomplete" });
    expect(await rig.succeeds("list")).to.include({ sweep_overdue: false });
  });
});
