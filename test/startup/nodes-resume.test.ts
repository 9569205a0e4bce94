import { expect } from "chai";
import { bootGuest } from "../support/guest";
import { allOff, byNode, nodeName } from "../support/nodes";
import { scenario } from "../support/scenario";
import { until } from "../support/until";

const OPTIONS = { nodes: 2, checkpoint: "ckpt", checkpointInterval: "2s" };
const LIST = "mkdir -p ckpt; find ckpt -type f | sort | xargs -r grep -H ''";
const shard = (step: number) => `mkdir -p ckpt/step-${step}; echo ${step} > ckpt/step-${step}/shard-$EPS_NODE_RANK.pt`;

/** Runs `first`, which fails by itself, and returns the checkpoint folder that each node of the next attempt finds. */
async function restoredAfter(rig, first: string, next = {}) {
  const { attemptId } = await bootGuest(rig, first, OPTIONS);
  await allOff(rig, 2);
  await until("the VMs' deletion", async () => (await rig.compute.listInstances()).length === 0);
  await bootGuest(rig, LIST, { ...OPTIONS, resumeFrom: attemptId, ...next });
  const verdict = await rig.verdict();
  expect(verdict).to.include({ status: "done", resumed_from: attemptId });
  const { read } = await rig.fetch();
  const logs = verdict.nodes.map(({ node }) =>
    read(`${node ? `nodes/${node}/` : ""}workload.log`)
      .trim()
      .split("\n"),
  );
  for (const log of logs) expect(log).to.deep.equal(logs[0]);
  return { files: logs[0], warnings: verdict.warnings.map(({ code }) => code) };
}

describe("resuming several nodes", () => {
  const WHOLE = ["ckpt/step-1/shard-0.pt:1", "ckpt/step-1/shard-1.pt:1"];

  scenario("each gets every shard of the newest checkpoint that all have finished", async (rig) => {
    const first = `${shard(1)}; sleep 4; ${byNode(`${shard(2)}; sleep 600`, "sleep 5; exit 1")}`;
    const { files, warnings } = await restoredAfter(rig, first);
    expect(files).to.deep.equal(WHOLE);
    expect(warnings).to.include("checkpoint_not_on_all_nodes");
  });

  scenario("that checkpoint is kept, though the node that is ahead has deleted its part", async (rig) => {
    const ahead = `${shard(2)}; rm -r ckpt/step-1; sleep 4; ${shard(3)}; rm -r ckpt/step-2; sleep 600`;
    const first = `${shard(1)}; sleep 4; ${byNode(ahead, "sleep 9; exit 1")}`;
    expect((await restoredAfter(rig, first)).files).to.deep.equal(WHOLE);
  });

  scenario("what node 0 saved alone reaches every node, though all made the folder", async (rig) => {
    const first = `mkdir -p ckpt/step-1; ${byNode(`${shard(1)}; sleep 600`, "sleep 8; exit 1")}`;
    expect(await restoredAfter(rig, first)).to.deep.equal({ files: ["ckpt/step-1/shard-0.pt:1"], warnings: [] });
  });

  scenario("so does a save that cannot be a shard, though another node failed before it", async (rig) => {
    const saves = "trap 'mkdir -p ckpt; echo 1 > ckpt/last.pt; exit 0' TERM; sleep 600 & wait";
    expect((await restoredAfter(rig, byNode(saves, "sleep 3; exit 1"))).files).to.deep.equal(["ckpt/last.pt:1"]);
  });

  scenario("a first shard is left out, if another node failed before it could write its own", async (rig) => {
    const first = `mkdir -p ckpt; ${byNode(`trap '${shard(1)}; exit 0' TERM; sleep 600 & wait`, "sleep 3; exit 1")}`;
    expect(await restoredAfter(rig, first)).to.deep.equal({
      files: [""],
      warnings: ["checkpoint_not_on_all_nodes", "checkpoint_missing"],
    });
  });

  scenario("shards that are overwritten in place come from one and the same save", async (rig) => {
    const save = (step) => `mkdir -p ckpt; echo ${step} > ckpt/shard-$EPS_NODE_RANK.pt`;
    const first = `${save(1)}; sleep 8; ${save(2)}; sleep 8; ${byNode(`${save(3)}; sleep 600`, "sleep 4; exit 1")}`;
    expect((await restoredAfter(rig, first)).files).to.deep.equal(["ckpt/shard-0.pt:2", "ckpt/shard-1.pt:2"]);
  });

  scenario("a file that every node wrote once does not hold back what node 0 goes on saving", async (rig) => {
    const save = (step) => `echo ${step} > ckpt/last.pt`;
    const leader = `trap '${save(3)}; exit 0' TERM; sleep 6; ${save(1)}; sleep 3; ${save(2)}; sleep 600 & wait`;
    const first = `mkdir -p ckpt; echo a > ckpt/args.cfg; ${byNode(leader, "sleep 15; exit 1")}`;
    expect((await restoredAfter(rig, first)).files).to.deep.equal(["ckpt/args.cfg:a", "ckpt/last.pt:3"]);
  });

  scenario("a node that rebooted still counts as having no part in node 0's saves", async (rig) => {
    const first = byNode("mkdir -p ckpt/step-1; echo 1 > ckpt/step-1/state.pt; sleep 600", "sleep 600");
    const reboots = rig
      .event("object", ({ name }) => name.endsWith("/checkpoint.json") && !name.includes("/nodes/"))
      .then(() => rig.fault("reset", { instance: nodeName(1) }));
    const [{ files }] = await Promise.all([restoredAfter(rig, first), reboots]);
    expect(files).to.deep.equal(["ckpt/step-1/state.pt:1"]);
  });

  scenario("a single node can go on from them", async (rig) => {
    const first = `${shard(1)}; sleep 4; exit 1`;
    expect((await restoredAfter(rig, first, { nodes: 1 })).files).to.deep.equal(WHOLE);
  });
});
