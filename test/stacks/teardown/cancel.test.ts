import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "chai";
import { isCancelled, markCancelled, readMarks, wasCancelledSince } from "../../../lanes/lifecycle/cancellation";
import { changeLease } from "../../../lanes/record/lease";
import { RECORD } from "../../../lanes/record/objects";
import { bootGuest, runGuest } from "../../support/guest";
import { scenario } from "../../support/scenario";

const LANE = { issue: 7 };
const running = async (rig) => (await rig.compute.listInstances()).filter(({ status }) => status !== "TERMINATED");

describe("a cancel wins", () => {
  scenario("against a launch that waits for capacity on another machine, and a later launch works", async (rig) => {
    const earlier = await runGuest(rig, "true");
    await rig.fault("stockout");
    const flags =
      "--issue 7 --intent sweep-8g-a100 --width-required --provisioning-model STANDARD --zone us-central1-a";
    const launch = rig.launch(`${flags} --queue-timeout 1h`, "sleep 600", { env: rig.asSeenFromAnotherMachine() });
    await launch.printed(/No capacity/);
    const queued = { ok: true, status: "running", phase: "queued", final: false, attempt_id: null };
    expect(await rig.poll()).to.include({ ...queued, machine_type: "a2-ultragpu-8g" });
    const { lanes } = await rig.succeeds("list");
    expect(lanes.map(({ status, phase }) => [status, phase])).to.deep.equal([["running", "queued"]]);
    const wait = rig.lanes("wait --issue 7");
    await wait.printed(/queued/);
    expect((await rig.lanes("finalize --issue 7")).json).to.include({ reason: "confirm_artifacts_failed" });
    const stranger = await rig.lanes("cancel --issue 7", [], { env: { LANES_SANDBOX_USER: "stranger" } });
    expect(stranger.json).to.include({ reason: "owned_by_another" });
    expect(await rig.poll()).to.include(queued);

    // To name the attempt before the waiting launch is the same as to name none.
    await rig.succeeds(`cancel --issue 7 --attempt ${earlier.attempt_id}`);
    await rig.fault("clear");
    expect((await launch).json).to.include({ ok: false, reason: "cancelled", workload_dispatched: false });
    // The lane's earlier attempt was done, and that is not this launch's verdict.
    expect((await wait).json).to.include({ status: "dead", reason: "launch_incomplete" });
    expect(rig.events("boot")).to.have.length(1);
    expect(await rig.succeeds("launch --issue 7 --intent cpu-small --wait -- true")).to.include({ status: "done" });
  });

  scenario("against a launch between its claim and its insert", async (rig) => {
    await rig.fault("api-latency", { method: "POST", path: "instances", ms: 8_000, count: 1 });
    const launch = rig.launch("--issue 7", "sleep 600");
    await rig.event("object", ({ name }) => name.endsWith("spec.json"));
    const cancel = await rig.lanes("cancel --issue 7");
    expect(cancel.json, cancel.stderr).to.include({ ok: true });
    expect(await rig.compute.listInstances()).to.be.empty;
    const inserts = rig.events("insert").length;
    expect((await launch).json).to.include({ ok: false, reason: "cancelled" });
    expect(rig.events("insert")).to.have.length(inserts);
  });

  for (const isReconnected of [false, true])
    scenario(
      `against the VM that an interrupted --replace left${isReconnected ? ", and a reconnect" : ""}`,
      async (rig) => {
        const { attemptId } = await bootGuest(rig, "echo ready; sleep 600");
        await rig.logged("ready");
        const claimed = { lane: LANE, attemptId: "att-20990101-000000-aaaaa" };
        const spec = await RECORD.spec.read(rig.bucket, { lane: LANE, attemptId });
        const giveLeaseTo = (id) =>
          changeLease(rig.bucket, LANE, () => ({ attemptId: id, previousAttemptId: attemptId, launcher: null }));
        await giveLeaseTo(claimed.attemptId);
        if (isReconnected) {
          await RECORD.spec.write(rig.bucket, claimed, {
            ...spec,
            createdAt: spec.createdAt + 5,
            guest: { ...spec.guest, ...claimed, lane: "issue-7" },
          });
          await rig.fault("api-latency", { method: "DELETE", path: "spec.json", ms: 6_000, count: 1 });
        }
        const cancel = rig.lanes("cancel --issue 7");
        await rig.event("object", ({ name }) => name.endsWith("cancelled.json"));
        if (isReconnected) await sleep(2_000).then(() => giveLeaseTo(attemptId));
        expect((await cancel).json).to.include({ ok: true, attempt_id: attemptId });
        expect(await rig.compute.listInstances()).to.be.empty;
      },
    );

  scenario("against the retry of a preempted attempt, in a launch and in a scheduled plan", async (rig) => {
    rig.write(
      "plan.yaml",
      "issue: 8\nlanes:\n  a: { intent: cpu-small, spotTolerant: true, retries: 2, workloadCmd: sleep 600 }",
    );
    const launch = rig.launch("--issue 7 --spot-tolerant --wait --retries 2", "sleep 600");
    await Promise.all([launch.printed(/issue-7: /), rig.lanes("plan run plan.yaml --once")]);
    launch.child.kill("SIGSTOP");
    try {
      for (const lane of ["issue-7", "issue-8-a"]) {
        await rig.pollUntil("the workload", ({ phase }) => phase === "workload", lane);
        await rig.fault("preempt", { instance: `eps-${lane}` });
        expect(await rig.ended(lane)).to.include({ reason: "preempted" });
      }
      await Promise.all(["--issue 7", "--issue 8 --lane-suffix a"].map((lane) => rig.succeeds(`cancel ${lane}`)));
    } finally {
      launch.child.kill("SIGCONT");
    }
    expect((await launch).json).to.include({ reason: "cancelled", workload_dispatched: true });
    expect((await rig.lanes("plan run plan.yaml --once")).json).to.include({ status: "failed" });
    expect(rig.events("boot")).to.have.length(2);
  });

  scenario("against a plan's runner that has not claimed its lane yet", async (rig) => {
    rig.write("plan.yaml", "issue: 7\nlanes:\n  a: { intent: cpu-small, workloadCmd: sleep 600 }");
    await rig.fault("api-latency", { path: "tokeninfo", ms: 8_000, count: 1 });
    const runner = rig.lanes("plan run plan.yaml --once");
    await runner.printed(/advance only while/);
    await sleep(1_500);
    expect(await rig.succeeds("plan cancel plan.yaml")).to.include({ status: "cancelled" });
    expect(await running(rig)).to.be.empty;
    const inserts = rig.events("insert").length;
    expect((await runner).json).to.include({ status: "cancelled" });
    expect(rig.events("insert")).to.have.length(inserts);
  });

  scenario("against a plain `pulumi up` that is still at its preview", async (rig) => {
    await runGuest(rig, "true");
    await rig.pulumi.succeeds("stack init issue-7");
    await rig.pulumi.succeeds("config set-all --plaintext intent=cpu-small --plaintext workloadCmd=true");
    await rig.fault("api-latency", { path: "tokeninfo", ms: 8_000, count: 1 });
    const up = rig.pulumi.run("up --yes");
    await sleep(4_000);
    await markCancelled(rig.session, LANE, "someone");
    expect((await up).output).to.include("error: issue-7 was cancelled after this launch was asked for");
    expect(rig.events("insert")).to.have.length(1);
  });

  scenario("by a mark that counts only for launches that were asked for before it", async (rig) => {
    const before = await readMarks(rig.session, LANE);
    await markCancelled(rig.session, LANE, "someone");
    await sleep(2_000);
    const askedAgo = (seconds) => readMarks({ ...rig.session, sinceAsked: () => seconds }, LANE);
    const marks = [before, await askedAgo(600), await askedAgo(0)];
    expect(await Promise.all(marks.map((each) => isCancelled(rig.session, each)))).to.deep.equal([true, true, false]);

    // The mark may name a retry that never got a VM.
    await markCancelled(rig.session, LANE, "someone", "att-2");
    const since = ["att-1", "att-2", "att-3"].map((attemptId) =>
      wasCancelledSince(rig.session, { lane: LANE, attemptId }),
    );
    expect(await Promise.all(since)).to.deep.equal([true, true, false]);
  });
});

describe("a lane with a damaged record", () => {
  scenario(
    "is cancelled with its evidence, keeps a copy of what was replaced, and can be launched again",
    async (rig) => {
      const { record } = await bootGuest(rig, "echo kept > out; echo ready; sleep 600");
      await rig.logged("ready");
      await sleep(1_000);
      for (const name of ["issue-7/lease.json", ...["spec", "ack", "teardown"].map((each) => `${record}${each}.json`)])
        await rig.bucket.write(name, Buffer.from('{"format":'));
      expect(await rig.poll()).to.include({ status: "stalled", reason: "lookup_failed" });
      const cancelled = await rig.succeeds("cancel --issue 7");
      expect(cancelled.warnings.map(({ code }) => code)).to.include("record_damaged");
      expect(await running(rig)).to.be.empty;
      expect((await rig.bucket.read(`${record}outputs/out`)) ?? cancelled.kept_disk).to.exist;
      const copies = (await rig.bucket.list("issue-7/")).filter(({ name }) => name.includes(".damaged-"));
      expect(copies.map(({ size }) => size)).to.deep.equal([10, 10]);
      expect(await rig.succeeds("launch --issue 7 --intent cpu-small --wait -- true")).to.include({ status: "done" });
    },
  );

  scenario("keeps its verdict if the damaged file is not needed, and gets none if it is", async (rig) => {
    const { attempt_id } = await runGuest(rig, "true");
    await sleep(1_000);
    await rig.bucket.write(`issue-7/${attempt_id}/status.json`, Buffer.alloc(0));
    const polled = await rig.poll();
    expect([polled.status, polled.warnings[0].code]).to.deep.equal(["done", "record_damaged"]);
    await rig.bucket.writeJson(`issue-7/${attempt_id}/result.json`, { format: 999 });
    expect(await rig.poll()).to.include({ ok: false, final: false });
    expect((await rig.lanes("wait --issue 7")).json).to.include({
      damaged_object: `issue-7/${attempt_id}/result.json`,
    });
    expect(await rig.succeeds("cancel --issue 7")).to.include({ status: "dead", reason: "record_damaged" });
  });

  scenario("is cancelled though another zone does not answer, and stopped though the bucket does not", async (rig) => {
    await Promise.all(["issue-7", "issue-8", "issue-9-a"].map((stack) => bootGuest(rig, "sleep 600", { stack })));
    await rig.fault("unreachable-zone", { zone: "us-east1-b" });
    expect(await rig.succeeds("cancel --issue 7")).to.include({ reason: "cancelled", instance_status: null });
    await rig.fault("store-error", { who: "all", op: "all", status: 403 });
    expect((await rig.lanes("cancel --issue 8")).json).to.include({ ok: false, vm_stopped: true });
    const { vms } = await rig.compute.reachableInstances("eps-issue-8");
    expect(vms.map(({ status }) => status)).to.deep.equal(["TERMINATED"]);
    expect(await rig.compute.findDisk(vms[0])).to.exist;
    rig.write("plan.yaml", "issue: 9\nlanes:\n  a: { intent: cpu-small, workloadCmd: sleep 600 }");
    expect((await rig.lanes("plan cancel plan.yaml")).json).to.include({ ok: false, vm_stopped: true });
  });
});

describe("Ctrl-C", () => {
  scenario("in an update that takes up the VM of a failed one does not deny that VM", async (rig) => {
    await rig.fault("store-error", { who: "client", path: "ack.json", status: 403 });
    const launch = rig.launch("--issue 7 --debug", "sleep 600");
    await launch.printed(/Updating \([^]*Updating \(/);
    launch.child.kill("SIGINT");
    const { json } = await launch;
    expect(json).to.include({ ok: false, workload_dispatched: null });
    expect(json.note).to.match(/STILL RUNS|may go on, and bill/);
  });

  scenario("in launch --wait says what runs, its price, and how to cancel it", async (rig) => {
    const launch = rig.launch("--issue 7 --intent lora-7b --wait", "sleep 600");
    await launch.printed(/issue-7: /);
    launch.child.kill("SIGINT");
    const { code, json, stderr } = await launch;
    expect(json).to.include({
      ok: false,
      reason: "interrupted",
      workload_dispatched: true,
      machine_type: "a2-ultragpu-1g",
    });
    expect(stderr).to.match(/STILL RUNS on a2-ultragpu-1g, at up to \$5\.14 an hour.*`lanes cancel 7`/);
    expect(code).to.equal(130);

    const wait = rig.lanes("wait --issue 7");
    await wait.printed(/issue-7: /);
    wait.child.kill("SIGTERM");
    expect([(await wait).code, (await wait).json.attempt_id]).to.deep.equal([143, json.attempt_id]);
    expect(await rig.poll()).to.include({ status: "running" });
  });
});
