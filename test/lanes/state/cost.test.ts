import { expect } from "chai";
import { costOf, spentSince, sumCosts } from "../../../lanes/state/cost";

const HOUR = 3600;
const iso = (hours) => new Date(hours * HOUR * 1000).toISOString();
// A disk of 730 GB costs 0.17 an hour, and the machine 2.
const spec = {
  createdAt: HOUR,
  machineType: "own-type",
  provisioningModel: "SPOT",
  gpuCount: 0,
  bootDiskGb: 730,
  hourlyUsd: 2.17,
  asked: {},
  guest: { nodeNames: [], seconds: { heartbeat: 30 } },
};
const result = {
  ending: { phase: "done", persist: "ok", endedAt: 5 * HOUR },
  status: { workloadStartedAt: 2 * HOUR, heartbeatAt: 5.5 * HOUR },
};
const seen = (more) => ({ now: 10 * HOUR, attributes: {}, operations: [], spec, ack: { at: HOUR }, result, ...more });
const usd = (more, prices) => sumCosts([costOf(seen(more), prices)]);

describe("an attempt's cost", () => {
  it("is split into boot, work, saving and idle", () => {
    expect(usd({})).to.deep.equal({ boot: 2.17, work: 6.51, saving: 1.085, idle: 0, total: 9.765 });
  });

  it("counts a finished VM that is still on as idle, and a stopped one's disk", () => {
    expect(usd({ instance: { status: "RUNNING" } }).idle).to.equal(9.765);
    expect(usd({ instance: { status: "TERMINATED", lastStopTimestamp: iso(6) } }).idle).to.equal(1.765);
    expect(usd({ teardown: { machineOffAt: 6 * HOUR, at: 8 * HOUR } }).idle).to.equal(1.425);
  });

  it("grows while the workload runs", () => {
    const live = {
      result: undefined,
      instance: { status: "RUNNING", creationTimestamp: iso(1) },
      status: { phase: "workload", workloadStartedAt: 2 * HOUR, heartbeatAt: 10 * HOUR },
    };
    expect([usd(live).work, costOf(seen(live)).hourlyUsd]).to.deep.equal([17.36, 2.17]);
  });

  it("begins with the VM's start if its request was queued, and is nothing for one that never left the queue", () => {
    const queued = { ...spec, holdSeconds: 7_200 };
    const booted = { ...result, status: { ...result.status, bootedAt: 1.5 * HOUR } };
    expect(usd({ spec: queued, result: booted }).boot).to.equal(1.085);
    const teardown = { machineOffAt: 3 * HOUR, at: 3 * HOUR, verdict: { status: "dead", reason: "cancelled" } };
    expect(usd({ spec: queued, result: undefined, teardown }).total).to.equal(0);
  });

  it("can be cut at the start of a period", () => {
    const stopped = costOf(seen({ instance: { status: "TERMINATED", lastStopTimestamp: iso(6) } }));
    expect([0, 5, 8, 11].map((hours) => spentSince([stopped], hours * HOUR))).to.deep.equal([11.53, 2.85, 0.34, 0]);
  });

  it("takes the user's prices, a model's before its machine's, and is unknown without any", () => {
    expect(usd({}, { "own-type": 9, "own-type/SPOT": 0.9, "pd-ssd": 0.1 }).total).to.equal(4.5);
    expect(costOf(seen({ spec: { ...spec, hourlyUsd: null } })).usd).to.be.null;
  });
});
