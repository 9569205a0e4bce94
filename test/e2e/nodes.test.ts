import { chmodSync, existsSync, readFileSync } from "node:fs";
import { expect } from "chai";
import { allOff, allRunning, byNode, nodeName, reasonsOf, vmNames } from "../support/nodes";
import { finished, submit } from "../support/runner";
import { scenario } from "../support/scenario";
import { until } from "../support/until";

const TWO = "--issue 7 --nodes 2 --heartbeat 1s";
const ON_GPUS = "--intent ft-7b --provisioning-model STANDARD";
/** Each run of a workload adds a line. */
const counted = (rig) => ({
  command: `echo "$EPS_ISSUE $EPS_NODE_RANK" >> ${rig.folder}/runs`,
  runs: () => (rig.readIfThere(`${rig.folder}/runs`) ?? "").split("\n").filter(Boolean).sort(),
});

async function expectNothingLeft(rig) {
  expect(await vmNames(rig)).to.be.empty;
  expect(await rig.compute.listDisks()).to.be.empty;
  expect(rig.events("placement-delete")).to.have.length(rig.events("placement").length);
}

describe("launch --nodes", () => {
  scenario("makes one attempt of VMs that lie close together, and every command knows them", async (rig) => {
    const launched = await rig.launched(
      `${TWO} ${ON_GPUS} --max-cost 100 --output out.txt`,
      "echo I am $EPS_NODE_RANK | tee out.txt; sleep 600",
    );
    expect(launched).to.deep.include({
      node_count: 2,
      instance_name: nodeName(0),
      instance_names: [nodeName(0), nodeName(1)],
    });
    expect(launched.hourly_usd).to.be.closeTo(2 * (4 * 5.07 + 0.07), 0.01);
    const inserts = rig.events("insert");
    expect(new Set(inserts.map(({ zone }) => zone)).size).to.equal(1);
    for (const { body } of inserts) {
      expect(body.networkInterfaces[0].nicType).to.equal("GVNIC");
      expect(body.resourcePolicies[0]).to.include(rig.events("placement")[0].name);
      expect(Number(body.scheduling.maxRunDuration.seconds)).to.equal(Math.floor((3_600 * 100) / launched.hourly_usd));
    }
    await allRunning(rig);
    await until("node 1's log", async () => (await rig.lanes("logs --issue 7 --node 1")).stdout === "I am 1\n");
    const unknown = await rig.lanes("logs --issue 7 --node 2");
    expect([unknown.code, unknown.stderr + unknown.stdout]).to.satisfy(
      ([code, said]) => code === 2 && /0 to 1|0, 1/.test(said),
    );

    chmodSync(rig.write("bin/gcloud", '#!/bin/sh\necho "$3"'), 0o755);
    const env = { ...rig.asSeenFromAnotherMachine(), PATH: `${rig.cwd}/bin:${process.env.PATH}` };
    expect((await rig.lanes("ssh --issue 7 --node 1", [], { env })).stdout).to.equal(`${nodeName(1)}\n`);

    const cost = await rig.succeeds("cost");
    expect(cost.hourly_usd_now).to.be.closeTo(launched.hourly_usd, 0.01);
    expect(cost.issues[0].lanes).to.have.length(1);
    expect((await rig.succeeds("list")).lanes).to.have.length(1);
    const { records } = await rig.succeeds("audit");
    expect(records.filter(({ kind }) => kind === "instance").map(({ lane, reason }) => [lane, reason])).to.deep.equal(
      Array(2).fill(["issue-7", null]),
    );
    expect(
      (
        await rig.launch(
          `${TWO} ${ON_GPUS} --max-cost 100 --output out.txt`,
          "echo I am $EPS_NODE_RANK | tee out.txt; sleep 600",
        )
      ).json,
    ).to.include({ reconnected: true });

    const dashboard = rig.lanes("dashboard --port 0");
    try {
      let said = "";
      for (const stream of [dashboard.child.stdout, dashboard.child.stderr])
        stream.on("data", (text) => (said += text));
      const url = await until("the dashboard's address", () => /http:\/\/127[^\s"]+/.exec(said)?.[0]);
      expect(await (await fetch(url)).text()).to.include("2 × a2-ultragpu-4g");
      const page = new URL(`?lane=issue-7&attempt=${launched.attempt_id}&node=1`, url);
      expect(await (await fetch(page)).text())
        .to.include("I am 1")
        .and.include(nodeName(1));
    } finally {
      dashboard.child.kill();
    }

    expect(await rig.succeeds("cancel --issue 7")).to.include({
      reason: "cancelled",
      persist: "ok",
      failed_node: null,
    });
    await rig.succeeds("fetch --issue 7 --node 1 --to one");
    expect(readFileSync(`${rig.cwd}/one/outputs/out.txt`, "utf8")).to.equal("I am 1\n");
    await expectNothingLeft(rig);
  });

  scenario("removes what a zone gave in part before it tries the next, and runs nothing there", async (rig) => {
    const { command, runs } = counted(rig);
    await rig.fault("stockout", { instance: nodeName(1), zone: "us-central1-a" });
    const launched = await rig.launched(`${TWO} ${ON_GPUS}`, command);
    expect(launched.zone).to.equal("us-central1-c");
    expect(launched.rungs_tried[0]).to.include({ zone: "us-central1-a", outcome: "stockout", nodes_removed: 1 });
    const order = rig.events("insert", "delete").map(({ event, zone }) => zone ?? event);
    expect(order.slice(0, 5)).to.deep.equal([
      "us-central1-a",
      "us-central1-a",
      "delete",
      "us-central1-c",
      "us-central1-c",
    ]);
    expect(await rig.verdict()).to.include({ status: "done", attempt_id: launched.attempt_id });
    expect(runs()).to.deep.equal(["7 0", "7 1"]);
    await rig.succeeds("finalize --issue 7");
    await expectNothingLeft(rig);
  });

  scenario("leaves nothing when no zone has them all, and tries flex-start without a queue", async (rig) => {
    await rig.fault("stockout", { instance: nodeName(1) });
    const flags = `${TWO} --intent ft-7b --provisioning-model FLEX_START --zone us-central1-a --queue-timeout 20s`;
    const refused = await rig.launch(flags, "true");
    expect(refused.json).to.include({ ok: false, reason: "no_compute_available" });
    expect(rig.events("insert").map(({ body }) => body.params?.requestValidForDuration)).to.satisfy(
      (all) => all.length > 1 && !all.some(Boolean),
    );
    await expectNothingLeft(rig);
  });

  scenario("gives up on a node that never boots, and the others end its bill with their own", async (rig) => {
    const { command, runs } = counted(rig);
    await rig.fault("no-boot", { instance: nodeName(1) });
    await rig.launched(`${TWO} --setup-timeout 15s`, command);
    await until("both deletions", () => rig.events("delete").length === 2);
    const verdict = await rig.verdict();
    expect(verdict).to.include({ reason: "node_not_ready", failed_node: 1, kept_disk: null });
    expect(runs()).to.be.empty;
    await expectNothingLeft(rig);
  });

  scenario("runs each workload once, when its launcher is killed between two inserts and run again", async (rig) => {
    const { command, runs } = counted(rig);
    await rig.fault("api-hang", { method: "POST", path: "/instances", count: 1 });
    const first = rig.launch(TWO, command, { detached: true });
    await rig.event("boot");
    process.kill(-first.child.pid, "SIGKILL");
    await first;
    expect(rig.events("insert")).to.have.length(1);
    expect((await rig.poll()).status).to.not.equal("done");
    expect(runs()).to.be.empty;
    await rig.launched(TWO, command);
    expect(await rig.verdict()).to.include({ status: "done", node_count: 2 });
    expect(runs()).to.deep.equal(["7 0", "7 1"]);
    await rig.succeeds("finalize --issue 7");
    await expectNothingLeft(rig);
  });

  scenario("does not reconnect to the one node of a killed launch while that is still being made", async (rig) => {
    const { command, runs } = counted(rig);
    await rig.fault("api-hang", { method: "POST", path: "/instances", count: 1 });
    await rig.fault("slow-insert", { ms: 20_000, count: 1 });
    const first = rig.launch(TWO, command, { detached: true });
    await rig.event("insert");
    process.kill(-first.child.pid, "SIGKILL");
    await first;
    await rig.launched(TWO, command);
    expect(await rig.verdict()).to.include({ status: "done" });
    expect(runs()).to.deep.equal(["7 0", "7 1"]);
  });

  scenario("the janitor discards only the evidence whose own time is up", async (rig) => {
    await rig.fault("store-error", { status: 403, path: "outputs/out" });
    await rig.launched(TWO, "echo 1 > out");
    await allOff(rig, 2);
    await rig.fault("age", { instance: nodeName(1), hours: 24 * 30 });
    await rig.lanes("audit --delete");
    const kept = [...(await vmNames(rig)), ...(await rig.compute.listSnapshots()).map(({ name }) => name)];
    expect(kept).to.have.length(1);
    expect((await rig.poll()).nodes.map(({ kept_disk }) => kept_disk !== null)).to.deep.equal([true, false]);
  });

  scenario("keeps two such lanes apart, and apart from one whose suffix looks like a node", async (rig) => {
    const go = rig.latch();
    const failing = `${go.wait}; ${byNode("sleep 600", "exit 5")}`;
    const rest = rig.latch("rest");
    await Promise.all([
      rig.launched(TWO, failing),
      rig.launched(`${TWO} --lane-suffix b`, rest.wait),
      rig.launched("--issue 7 --lane-suffix n1", rest.wait),
    ]);
    expect(await vmNames(rig)).to.have.length(5);
    await allRunning(rig, "issue-7-b");
    go.open();
    await allOff(rig, 2);
    expect(await rig.verdict()).to.include({ exit_code: 5, failed_node: 1 });
    await rig.succeeds("finalize --issue 7");
    expect(await vmNames(rig)).to.deep.equal(["eps-issue-7-b", "eps-issue-7-n1", "eps-issue-7n1-b"]);
    rest.open();
    expect(reasonsOf(await rig.verdict("issue-7-b"))).to.deep.equal(["completed", "completed"]);
    expect(await rig.verdict("issue-7-n1")).to.include({ status: "done", node_count: 1 });
  });

  scenario("keeps the disk of a node that could not save, and rescues it", async (rig) => {
    const go = rig.latch();
    await rig.launched(`${TWO} --output out.txt --save-timeout 10s`, `${go.wait}; echo $EPS_NODE_RANK > out.txt`);
    await allRunning(rig);
    await rig.fault("store-error", { instance: nodeName(1), path: "outputs/" });
    await rig.fault("store-error", { instance: nodeName(1), path: "packs/" });
    go.open();
    await allOff(rig, 2);
    const verdict = await rig.verdict();
    expect(verdict.persist).to.not.equal("ok");
    expect(verdict.missing.map(({ path }) => path)).to.include("nodes/1/outputs/out.txt");
    expect(verdict.nodes.map(({ kept_disk }) => kept_disk !== null)).to.deep.equal([false, true]);
    await rig.fault("clear");
    await rig.lanes("cancel --issue 7");
    expect(rig.events("snapshot")).to.have.length(1);
    expect(await rig.succeeds("rescue --issue 7")).to.include({ persist: "ok" });
    expect((await rig.fetch()).read("nodes/1/outputs/out.txt")).to.equal("1\n");
    await expectNothingLeft(rig);
  });

  scenario("audit finds a node that stayed behind, and the sweep removes it", async (rig) => {
    await rig.fault("deny-self-delete", { instance: nodeName(1) });
    await rig.fault("ignore-poweroff", { instance: nodeName(1) });
    await rig.launched(`${TWO} ${ON_GPUS}`, "true");
    await rig.event("poweroff-ignored");
    await rig.fault("age", { instance: nodeName(1), hours: 2 });
    const { records } = await until("a finding", async () => {
      const { json } = await rig.lanes("audit");
      return json.records.some(({ name, reason }) => name === nodeName(1) && reason) && json;
    });
    expect(records.find(({ name }) => name === nodeName(1))).to.include({ lane: "issue-7" });
    await rig.lanes("audit --delete");
    await expectNothingLeft(rig);
  });

  scenario("the runner retries all nodes from their checkpoint", async (rig) => {
    const step = `mkdir -p ckpt; [ ! -e ckpt/shard-0 -o ! -e ckpt/shard-1 ] || exit 0
      touch ckpt/shard-$EPS_NODE_RANK ${rig.folder}/saved-$EPS_NODE_RANK; sleep 600`;
    await submit(rig, `${TWO} --intent ft-7b --provisioning-model SPOT --retries 1 --checkpoint ckpt`, step);
    await until("both shards", () => [0, 1].every((node) => existsSync(`${rig.folder}/saved-${node}`)));
    await rig.fault("preempt", { instance: nodeName(1) });
    await finished(rig);
    expect(await rig.poll()).to.include({ status: "done", node_count: 2 });
    expect(rig.events("insert")).to.have.length(4);
    expect(rig.events("denied")).to.be.empty;
  });

  scenario("plain Pulumi makes the nodes, reconnects to them, and destroys them all", async (rig) => {
    await rig.pulumi.succeeds("stack init issue-7");
    await rig.pulumi.succeeds("config set-all --plaintext intent=ft-7b --plaintext nodes=2 --plaintext", [
      "workloadCmd=echo up; sleep 600",
    ]);
    await rig.pulumi.succeeds("up --yes");
    await allRunning(rig);
    await rig.pulumi.succeeds("up --yes --refresh");
    expect(rig.events("insert")).to.have.length(2);
    await rig.pulumi.succeeds("destroy --yes");
    expect(await rig.poll()).to.include({ reason: "cancelled", persist: "ok" });
    expect((await rig.fetch()).read("nodes/1/workload.log")).to.equal("up\n");
    await expectNothingLeft(rig);
  });
});
