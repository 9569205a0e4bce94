import { text } from "node:stream/consumers";
import { expect } from "chai";
import { AttemptReader } from "../../stacks/dashboard/attempt";
import { bootGuest, manySentinels, sentinel } from "../support/guest";
import { scenario } from "../support/scenario";

const names = ({ sentinels }) => sentinels.map(({ name }) => name.slice("issue-7-".length, -".json".length));
const steps = (count) => Array.from({ length: count }, (_, index) => `step-${index + 1}`);
const inOrder = (list) => list.toSorted((a, b) => (`${a}.json` < `${b}.json` ? -1 : 1));

describe("hundreds of sentinels", () => {
  scenario("leave the status small, and reach every reader, with the oldest as a gate", async (rig) => {
    const [more, end] = [rig.latch("more"), rig.latch("end")];
    let notified;
    const notify = await rig.serve(async (request, response) => {
      notified = JSON.parse(await text(request));
      response.end();
    });
    const gate = sentinel("review", { gate: "review", note: "look" });
    const workload = `${gate}; sleep 0.1; ${manySentinels(300)}; ${more.wait}; ${sentinel("a")}; ${end.wait}; ${manySentinels(600, 5)}`;
    await rig.fault("store-error", { who: "guest", op: "write", path: "sentinels.json", status: 403 });
    const { record, attemptId } = await bootGuest(rig, workload, { notify });
    const stored = async (name) => JSON.parse((await rig.bucket.read(record + name)).body);

    // While the list cannot be written, the status has them all.
    await rig.pollUntil("all", ({ sentinels }) => sentinels.filter((each) => each.stored).length === 301);
    expect((await stored("status.json")).sentinelsLeftOut).to.equal(0);
    await rig.fault("clear");
    await rig.event("object", ({ name }) => name.endsWith("/sentinels.json"));
    more.open();
    const running = await rig.pollUntil("one more", (result) => result.sentinel_count === 302);
    expect(names(running)).to.deep.equal(inOrder(["a", "review", ...steps(300)]));
    expect(running.sentinels[0]).not.to.have.property("sequence");
    expect(names(await stored("status.json"))).to.deep.equal(inOrder(["a", "review", ...steps(300).slice(-99)]));
    const newest = await rig.succeeds("poll --issue 7 --max-sentinels 3");
    expect([names(newest), newest.sentinel_count]).to.deep.equal([["a", "step-299", "step-300"], 302]);
    expect(names(await rig.succeeds("poll --issue 7 --max-sentinels 150"))).to.deep.equal(
      inOrder(["a", ...steps(300).slice(-149)]),
    );

    end.open();
    const waited = await rig.lanes("wait --issue 7 --max-sentinels 0");
    expect(waited.code).to.equal(10);
    expect(waited.json).to.deep.include({ gate: "review", sentinels: [], sentinel_count: 602, persist: "ok" });
    const ended = await rig.gone();
    expect(names(ended)).to.deep.equal(inOrder(["a", "review", ...steps(600)]));
    expect(ended.sentinels.at(-1)).to.include({ note: "00099", stored: true });
    expect((await stored("result.json")).status.sentinels.length).to.be.at.most(202);
    expect(notified.sentinels).to.deep.equal(ended.sentinels);
    const { report } = await new AttemptReader(rig.session, { issue: 7 }, attemptId).read();
    expect(report.sentinels).to.have.length(602);
    expect((await rig.succeeds("park --issue 7")).sentinels).to.deep.equal(ended.sentinels);

    await rig.bucket.delete(`${record}sentinels.json`);
    const without = await rig.poll();
    expect(without).to.include({ gate: "review", sentinel_count: 602 });
    expect(names(without)).to.include("review");
    expect(without.warnings.map(({ code }) => code)).to.include("record_damaged");
  });

  scenario("hold a plan at a gate that is the oldest of them, and are all in its result", async (rig) => {
    const workloadCmd = `${sentinel("review", { gate: "review" })}; sleep 0.1; ${manySentinels(250)}`;
    rig.write("plan.yaml", JSON.stringify({ issue: 7, lanes: { one: { intent: "cpu-small", workloadCmd } } }));
    const { json } = await rig.lanes("plan run plan.yaml");
    expect(json).to.deep.include({ status: "gate", gates: ["one"] });
    expect(names(json.lanes[0])).to.deep.equal(inOrder(["review", ...steps(250)]));
    expect(rig.events("object").map(({ name }) => name.split("/").pop())).to.include("sentinels.json");
  });
});
