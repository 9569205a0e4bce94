import { expect } from "chai";
import { holdSecondsWithin } from "../../../stacks/launch/flex-queue";
import { Deadline } from "../../../util/waiting";
import { scenario } from "../../support/scenario";
import { until } from "../../support/until";

const FLAGS = "--issue 7 --intent ft-7b --zone us-central1-a --max-run-duration 10m";
const FLEX_ONLY = `${FLAGS} --provisioning-model FLEX_START`;
const holdOf = ({ body }) => body.params?.requestValidForDuration?.seconds;
const held = (rig, count = 1) =>
  until(`held request ${count}`, () => rig.events("insert").filter(holdOf).length >= count);

describe("Compute Engine's queue", () => {
  it("is asked to hold a request for the time left, within its limits", () => {
    const asked = [1, 600, 86_400].map((seconds) => holdSecondsWithin(new Deadline(seconds)));
    expect(asked).to.deep.equal([90, 600, 7_200]);
  });

  scenario("follows the ladder, is renewed without an attempt, and the clock starts with the VM", async (rig) => {
    await rig.fault("stockout");
    const launching = rig.launch(`${FLAGS} --queue-timeout 1d --max-attempts-per-day 1`, "sleep 600");
    await held(rig);
    await rig.fault("age", { instance: "eps-issue-7", hours: 1.9 });
    expect(await rig.poll()).to.include({ status: "running", phase: "queued", final: false, hourly_usd: 0 });
    const { records } = await rig.succeeds("audit --delete");
    expect(records.filter(({ kind }) => kind !== "lock").map(({ action }) => action)).to.deep.equal(["skipped"]);
    await rig.fault("age", { instance: "eps-issue-7", hours: 0.1 });
    await held(rig, 2);
    const freedAt = Date.now() / 1000;
    await rig.fault("clear");
    const { code, json, stderr } = await launching;
    expect(code, stderr).to.equal(0);
    expect(json).to.include({ outcome: "created", workload_dispatched: true, provisioning_model: "FLEX_START" });
    const round = [
      ["FLEX_START", undefined],
      ["STANDARD", undefined],
      ["FLEX_START", 7_200],
    ];
    const inserts = rig.events("insert").map((each) => [each.body.scheduling.provisioningModel, holdOf(each)]);
    expect(inserts).to.deep.equal([...round, ...round]);
    expect(await rig.bucket.listFolders("issue-7/")).to.deep.equal([`issue-7/${json.attempt_id}/`]);
    expect(Date.parse(json.deadline) / 1000).to.be.at.least(freedAt + 600);
    expect(rig.pulumi.state("issue-7").resources.map(({ type }) => type)).to.include("gcp:compute/instance:Instance");
  });

  scenario("a cancel, an interruption, the timeout and `pulumi destroy` each withdraw the request", async (rig) => {
    await rig.fault("stockout");
    const endings = {
      cancelled: () => rig.succeeds("cancel --issue 7"),
      interrupted: (launching) => launching.child.kill("SIGINT"),
      no_compute_available: () => undefined,
    };
    for (const [index, [reason, end]] of Object.entries(endings).entries()) {
      const timeout = reason === "no_compute_available" ? "60s" : "1h";
      const launching = rig.launch(`${FLEX_ONLY} --queue-timeout ${timeout}`, "true");
      await held(rig, index + 1);
      await end(launching);
      expect((await launching).json).to.include({ reason, workload_dispatched: false });
      expect(await rig.compute.listInstances()).to.be.empty;
    }
    const killed = rig.launch(`${FLEX_ONLY} --queue-timeout 1h`, "true", { detached: true });
    await held(rig, 4);
    process.kill(-killed.child.pid, "SIGKILL");
    await killed;
    await rig.pulumi.succeeds("cancel --yes --stack issue-7");
    await rig.pulumi.succeeds("destroy --yes --skip-preview --stack issue-7");
    expect(await rig.compute.listInstances()).to.be.empty;
    expect(await rig.bucket.listFolders("issue-7/")).to.be.empty;
    expect(rig.events("boot")).to.be.empty;
  });

  scenario("a launch that was killed takes up its request again, and renews it", async (rig) => {
    await rig.fault("stockout");
    const start = () => rig.launch(`${FLEX_ONLY} --queue-timeout 1d`, "true", { detached: true });
    const killed = start();
    await held(rig);
    process.kill(-killed.child.pid, "SIGKILL");
    await killed;
    expect(await rig.poll()).to.include({ status: "running", phase: "queued" });
    const again = start();
    await again.printed(/waits in Compute Engine's queue/);
    expect(rig.events("insert")).to.have.length(2);
    await rig.fault("age", { instance: "eps-issue-7", hours: 2 });
    await held(rig, 2);
    await rig.fault("clear");
    expect((await again).json).to.include({ ok: true, workload_dispatched: true });
    expect(await rig.ended()).to.include({ status: "done" });
    expect(rig.events("boot")).to.have.length(1);
  });
});
