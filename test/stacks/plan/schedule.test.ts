import { expect } from "chai";
import { flagLayer, resolveSettings } from "../../../lanes/settings/sources";
import { nextActions } from "../../../stacks/plan/schedule";

const HOUR = 3_600;
const verdicts = {
  live: { stage: "live", reason: null, unsaved: true },
  done: { stage: "ended", reason: "completed", unsaved: false },
  preempted: { stage: "ended", reason: "preempted", unsaved: false },
  crashed: { stage: "ended", reason: "workload_failed", unsaved: false },
};
const attempt = (more = {}) => ({
  attemptId: "att-1",
  ack: {},
  spec: { hourlyUsd: 2, guest: { seconds: { maxRun: HOUR } } },
  ...more,
});

function lane(name, state, { retries = 0, ...more } = {}) {
  const settings = resolveSettings([flagLayer({ intent: "cpu-small", retries }, "/")]);
  return { planned: { name }, state, settings, tries: [], spentUsd: 0, ...more };
}
const running = (name, more = {}) => lane(name, "running", { tries: [attempt(more)], verdict: verdicts.live });

function actionsFor(lanes, { plan = {}, cancelled = false, refusals = new Map(), ...runner } = {}) {
  const idle = { busy: new Map(), wereBusy: new Set(), failedLaunches: new Map(), tornDown: new Set() };
  return nextActions({ maxParallel: 2, ...plan }, { lanes, cancelled, refusals }, { ...idle, ...runner });
}
const summaryFor = (...args) => actionsFor(...args).map((action) => `${action.kind} ${action.lane.planned.name}`);

describe("a plan's next actions", () => {
  const ready = ["a", "b", "c"].map((name) => lane(name, "ready"));
  const launching = { busy: new Map([["a", { isLaunch: true, budget: 0 }]]), wereBusy: new Set(["a"]) };

  it("launch the ready lanes in order, up to maxParallel", () => {
    expect(summaryFor([lane("later", "waiting"), ...ready])).to.deep.equal(["launch a", "launch b"]);
    expect(summaryFor([running("first"), ...ready])).to.deep.equal(["launch a"]);
  });

  it("count a launch that is under way, and do not repeat it", () => {
    expect(summaryFor(ready, launching)).to.deep.equal(["launch b"]);
    expect([...launching.busy.keys()], "the runner's state").to.deep.equal(["a"]);
  });

  it("launch nothing from records that were read while other work ended", () => {
    expect(summaryFor(ready, { wereBusy: new Set(["a"]) })).to.be.empty;
  });

  it("pass over a lane that was refused", () => {
    expect(summaryFor(ready, { refusals: new Map([["a", {}]]) })).to.deep.equal(["launch b", "launch c"]);
  });

  it("adopt a running try whose launcher died before it was acknowledged", () => {
    expect(actionsFor([running("a", { ack: undefined })])[0]).to.include({ kind: "launch", index: 0, afresh: false });
    expect(summaryFor([running("a", { ack: undefined, launching: true })])).to.be.empty;
  });

  it("tear an ended lane down once, and leave a disk with unsaved evidence", () => {
    const done = lane("a", "done", { tries: [attempt()], verdict: verdicts.done });
    const unsaved = { ...done, state: "unsaved", verdict: { ...verdicts.done, unsaved: true } };
    expect(summaryFor([done])).to.deep.equal(["tearDown a"]);
    expect(summaryFor([done], { tornDown: new Set(["att-1"]) })).to.be.empty;
    expect(summaryFor([unsaved])).to.be.empty;
  });

  it("end live lanes and start none after a cancellation", () => {
    const lanes = [running("live", { instance: { status: "RUNNING" } }), ...ready];
    expect(summaryFor(lanes, { cancelled: true })).to.deep.equal(["tearDown live"]);
  });

  it("resume after a preemption, on demand the last time, and start afresh after a crash", () => {
    const after = (verdict, count) =>
      actionsFor([lane("a", "ready", { retries: 2, verdict, tries: Array(count).fill(attempt()) })])[0];
    expect(after(verdicts.preempted, 1)).to.include({ index: 1, isLast: false, afresh: false });
    expect(after(verdicts.preempted, 2)).to.include({ index: 2, isLast: true, afresh: false });
    expect(after(verdicts.crashed, 2)).to.include({ index: 2, isLast: false, afresh: true });
  });

  it("count a launch that found no capacity as a try", () => {
    const [action] = actionsFor([lane("a", "ready", { retries: 1 })], { failedLaunches: new Map([["a", 1]]) });
    expect(action).to.include({ index: 1, isLast: true });
  });

  it("share what is left of maxCost, less the worst case of the live lanes", () => {
    const budgets = (lanes, plan) => actionsFor(lanes, { plan }).map(({ budget }) => budget);
    expect(budgets(ready, { maxCost: 10 })).to.deep.equal([5, 5]);
    expect(budgets([{ ...running("first"), spentUsd: 1 }, ...ready], { maxCost: 10 })).to.deep.equal([7]);
  });

  it("refuse a lane for its cost only when no other can give money back", () => {
    const spent = lane("spent", "done", { spentUsd: 2 });
    expect(summaryFor([spent, ready[0]], { plan: { maxCost: 2 } })).to.deep.equal(["refuseForCost a"]);
    expect(summaryFor([running("first"), ready[0]], { plan: { maxCost: 2 } })).to.be.empty;
  });
});
