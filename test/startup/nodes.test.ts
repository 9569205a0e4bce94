import { chmodSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { bootGuest, sentinel } from "../support/guest";
import { allOff, allRunning, byNode, nodeName, reasonsOf, vmNames } from "../support/nodes";
import { PROGRAMS } from "../support/processes";
import { webhook } from "../support/runner";
import { scenario } from "../support/scenario";
import { until } from "../support/until";

const SAVES_ON_TERM = "trap 'echo saved > last.txt; exit 1' TERM; sleep 600 & wait";
const WITH_DOCKER = {
  needsNamespaces: true,
  sandbox: (rig) => {
    chmodSync(rig.write("../bin/docker", readFileSync(join(PROGRAMS, "docker.sh"))), 0o755);
    return { PATH: `${rig.folder}/bin:${process.env.PATH}` };
  },
};

async function runNodes(rig, command: string, options = {}) {
  await bootGuest(rig, command, { nodes: 2, ...options });
  await allOff(rig, options.nodes ?? 2);
  return rig.verdict();
}

const variablesIn = (log: string) =>
  Object.fromEntries([...log.matchAll(/^(\w+)=(.*)$/gm)].map((each) => each.slice(1)));

describe("several nodes, with no client alive", () => {
  for (const [where, needs, container] of [
    ["on the VM", {}],
    ["in a container", WITH_DOCKER, "lab/train:1"],
  ])
    scenario(`each is told its rank and where node 0 is, ${where}`, needs, async (rig) => {
      const command = "env | grep -E '^(MASTER_|PET_|EPS_N)'";
      expect(await runNodes(rig, command, { intent: "ft-7b", container })).to.include({
        status: "done",
        persist: "ok",
      });
      const { read } = await rig.fetch();
      const [first, second] = ["workload.log", "nodes/1/workload.log"].map((path) => variablesIn(read(path)));
      const addresses = first.EPS_NODE_ADDRS.split(" ");
      expect(new Set(addresses).size).to.equal(2);
      expect(first).to.include({
        EPS_NUM_NODES: "2",
        EPS_NODE_RANK: "0",
        MASTER_ADDR: addresses[0],
        PET_MASTER_ADDR: addresses[0],
      });
      expect(first).to.include({
        PET_NNODES: "2",
        PET_NODE_RANK: "0",
        PET_NPROC_PER_NODE: "4",
        PET_MASTER_PORT: first.MASTER_PORT,
      });
      expect(second).to.deep.equal({ ...first, EPS_NODE_RANK: "1", PET_NODE_RANK: "1" });
    });

  scenario("no workload begins before the slowest setup has ended, and none if a setup fails", async (rig) => {
    const slow = rig.latch();
    const began = `${rig.folder}/began`;
    await bootGuest(rig, `touch ${began}`, { nodes: 2, setupCmd: byNode("true", `${slow.wait}; exit 9`) });
    await rig.event("object", ({ name }) => name.endsWith("peers/0.ready"));
    slow.open();
    await allOff(rig, 2);
    const verdict = await rig.verdict();
    expect(verdict).to.include({ reason: "setup_failed", failed_node: 1 });
    expect(existsSync(began)).to.be.false;
  });

  scenario("a node whose setup fails deletes those that have not booted, and is still the cause", async (rig) => {
    for (const node of [0, 2]) await rig.fault("no-boot", { instance: nodeName(node) });
    const verdict = await runNodes(rig, "true", { nodes: 3, setupCmd: "exit 9" });
    expect(verdict).to.include({ reason: "setup_failed", failed_node: 1, kept_disk: null });
    expect(reasonsOf(verdict)).to.deep.equal(["peer_failed", "setup_failed", "peer_failed"]);
  });

  scenario("the webhook does not say that all is saved while another node has not", async (rig) => {
    const { url, posts } = await webhook(rig);
    await rig.fault("store-hang", { instance: nodeName(1), path: "result.json" });
    await bootGuest(rig, byNode("sleep 2; exit 3", "sleep 600"), { nodes: 2, notify: url });
    expect(await until("the post", () => posts[0])).to.include({ exit_code: 3, persist: "attempted" });
  });

  scenario("when one fails the others save and delete themselves, and the webhook hears of it once", async (rig) => {
    const { url: notify, posts } = await webhook(rig);
    const command = byNode(SAVES_ON_TERM, SAVES_ON_TERM, "sleep 2; echo broke; exit 3");
    const verdict = await runNodes(rig, command, { nodes: 3, output: "last.txt", notify });
    expect(verdict).to.include({
      status: "dead",
      reason: "workload_failed",
      exit_code: 3,
      failed_node: 2,
      persist: "ok",
    });
    expect(verdict.log_tail_excerpt).to.include("broke");
    expect(reasonsOf(verdict)).to.deep.equal(["peer_failed", "peer_failed", "workload_failed"]);
    expect(verdict.nodes.map(({ failed_first }) => failed_first)).to.deep.equal([false, false, true]);
    const { read } = await rig.fetch();
    expect([read("outputs/last.txt"), read("nodes/1/outputs/last.txt")]).to.deep.equal(["saved\n", "saved\n"]);
    await until("every VM's deletion", async () => (await vmNames(rig)).length === 0);
    expect(posts).to.have.length(1);
    expect(posts[0]).to.include({ status: "dead", exit_code: 3 });
  });

  scenario("a node that only lost its peer is not blamed, though it exits before the cause does", async (rig) => {
    const lost = rig.latch();
    const command = byNode(
      `echo 'RuntimeError: [gloo] Connection closed by peer'; touch ${rig.folder}/go; exit 1`,
      `echo 'torch.OutOfMemoryError: CUDA out of memory'; ${lost.wait}; sleep 0.5; exit 2`,
    );
    expect(await runNodes(rig, command)).to.include({ reason: "workload_failed", exit_code: 2, failed_node: 1 });
  });

  scenario("a preempted node is the cause, and the lane may be retried", async (rig) => {
    await bootGuest(rig, "sleep 600", { nodes: 2, provisioningModel: "SPOT" });
    await allRunning(rig);
    await rig.fault("preempt", { instance: nodeName(1) });
    await allOff(rig, 2);
    const verdict = await rig.verdict();
    expect(verdict).to.include({ reason: "preempted", failed_node: 1 });
    expect(reasonsOf(verdict)).to.deep.equal(["peer_failed", "preempted"]);
  });

  scenario("a silent node is named, and its VM, which holds unsaved evidence, is not deleted", async (rig) => {
    await bootGuest(rig, "sleep 600", { nodes: 2 });
    await allRunning(rig);
    await rig.fault("network-loss", { instance: nodeName(0) });
    await rig.event("delete", ({ instance }) => instance === nodeName(1));
    const verdict = await rig.verdict();
    expect(verdict).to.include({ status: "dead", failed_node: 0 });
    // Its own guest may have given up by now, too.
    expect(verdict.reason).to.be.oneOf(["node_silent", "network_lost"]);
    expect(verdict.nodes[1].reason).to.equal("peer_failed");
    expect(await vmNames(rig)).to.deep.equal([nodeName(0)]);
  });

  scenario("one that finishes early goes off alone, and any node may have an --output", async (rig) => {
    const rest = rig.latch();
    await bootGuest(rig, byNode("echo a > a.txt", `${rest.wait}; echo b > b.txt`), {
      nodes: 2,
      output: ["a.txt", "b.txt"],
    });
    await rig.event("delete", ({ instance }) => instance === nodeName(0));
    // Longer than the silence after which a node that had not finished would be given up.
    const beats = () => rig.events("object").filter(({ name }) => name.endsWith("1.alive")).length;
    const before = beats();
    await until("twelve heartbeats", () => beats() > before + 12);
    expect(await rig.poll()).to.include({ status: "running", final: false });
    rest.open();
    expect(await rig.verdict()).to.include({ status: "done", failed_node: null });
  });

  scenario("an --output that no node has fails the lane", async (rig) => {
    const verdict = await runNodes(rig, "echo a > a.txt", { output: ["a.txt", "b.txt"] });
    expect(verdict).to.include({ status: "dead", reason: "missing_outputs" });
  });

  scenario("under --done-when leader, workers that never exit are stopped and saved", async (rig) => {
    const verdict = await runNodes(rig, byNode("sleep 2; touch last.txt", SAVES_ON_TERM), {
      doneWhen: "leader",
      output: "last.txt",
    });
    expect(verdict).to.include({ status: "done", reason: "completed", failed_node: null, persist: "ok" });
    expect(reasonsOf(verdict)).to.deep.equal(["completed", "leader_done"]);
    expect((await rig.fetch()).read("nodes/1/outputs/last.txt")).to.equal("saved\n");
  });

  scenario("a gate on one node parks them all", async (rig) => {
    const verdict = await runNodes(rig, byNode("sleep 600", sentinel("g-1", { gate: "review", note: "look" })));
    expect(verdict).to.include({
      status: "gate",
      reason: "blocking_gate",
      gate: "review",
      failed_node: null,
      persist: "ok",
    });
    expect(verdict.sentinels[0]).to.include({ note: "look", node: 1 });
  });

  scenario("a firewall between them ends the lane before the workload, and says what to do", async (rig) => {
    await rig.fault("closed-network");
    const verdict = await runNodes(rig, "true");
    expect(verdict).to.include({ reason: "nodes_unreachable" });
    expect(verdict.note).to.include("lanes init");
  });
});
