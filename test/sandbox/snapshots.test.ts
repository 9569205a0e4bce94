import { expect } from "chai";
import { snapshotNode } from "../../lanes/lifecycle/snapshot";
import { observeTarget } from "../../stacks/target";
import { runGuest } from "../support/guest";
import { scenario } from "../support/scenario";

describe("a snapshot's location", () => {
  scenario("is the region of the kept disk, and must be one that exists", async (rig) => {
    const disk = { zone: "europe-west4-b", name: "eps-issue-7" };
    await rig.fault("store-error", { status: 403, path: "outputs/out" });
    await runGuest(rig, "echo 1 > out", { zone: disk.zone });
    await snapshotNode(rig.session, await observeTarget(rig.session, { lane: { issue: 7 } }));
    expect((await rig.event("snapshot")).storageLocations).to.deep.equal(["europe-west4"]);
    const refusal = await rig.compute.createSnapshot(disk, "zonal", {}, disk.zone).catch(String);
    expect(refusal).to.include("400").and.include("storageLocations");
  });
});
