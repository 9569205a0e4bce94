import { expect } from "chai";
import { bootGuest, sentinel } from "../support/guest";
import { byNode, reasonsOf } from "../support/nodes";
import { writePlan } from "../support/runner";
import { scenario } from "../support/scenario";

describe("several nodes in an experiment", () => {
  scenario("a lane that needs them finds the outputs of all", async (rig) => {
    writePlan(rig, {
      a: { nodes: 2, workloadCmd: "echo $EPS_NODE_RANK > part-$EPS_NODE_RANK" },
      b: { needs: ["a"], workloadCmd: "cat $EPS_INPUTS_DIR/a/part-*" },
    });
    expect(await rig.succeeds("plan run plan.yaml")).to.include({ status: "done" });
    expect((await rig.poll("issue-7-b")).log_tail_excerpt).to.equal("0\n1");
  });

  scenario("park stops them all at the gate that one has raised", async (rig) => {
    await bootGuest(rig, `${byNode("true", sentinel("g-1", { gate: "review" }))}; sleep 600`, { nodes: 2 });
    await rig.pollUntil("the gate", ({ sentinels }) => sentinels.length > 0);
    const parked = await rig.succeeds("park --issue 7");
    expect(parked).to.include({ status: "gate", gate: "review", persist: "ok" });
    expect(reasonsOf(parked)).to.deep.equal(["parked", "parked"]);
    expect(await rig.compute.listInstances()).to.be.empty;
  });

  scenario("the Hub has a copy of each node's files", async (rig) => {
    rig.env.HF_TOKEN = rig.session.env.HF_TOKEN = "hf_for_the_sandbox";
    await bootGuest(rig, "echo $EPS_NODE_RANK > out.txt", { nodes: 2, hubRepo: "lab/results", output: "out.txt" });
    expect(await rig.verdict()).to.include({ status: "done", hub_persist: "ok" });
    const { read } = await rig.fetch("issue-7", undefined, "hub");
    expect([read("outputs/out.txt"), read("nodes/1/outputs/out.txt")]).to.deep.equal(["0\n", "1\n"]);
  });

  scenario("doctor counts the quota of every node", async (rig) => {
    const quotaFor = async (nodes) =>
      (await rig.lanes(`doctor --gpu A100-80GB:8 --nodes ${nodes}`)).json.checks.find(({ name }) => name === "quota")
        .status;
    expect([await quotaFor(2), await quotaFor(3)]).to.deep.equal(["ok", "fail"]);
  });
});
