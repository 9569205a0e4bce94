import { expect } from "chai";
import { decide } from "../../../lanes/lifecycle/decision";
import { ownerLabel } from "../../../lanes/names";
import { phaseName } from "../../../lanes/state/phase-name";
import { classify } from "../../../lanes/state/verdict";

const NOW = 1_800_000_000;
const OWNER = "you@sandbox.invalid";
const spec = {
  owner: OWNER,
  workloadDigest: "same",
  asked: { timeBudgetHours: null },
  guest: { seconds: { heartbeat: 30, saveAfterSuccess: 1800, saveAfterFailure: 300 } },
};
const vm = (status) => ({
  name: "eps-issue-7",
  status,
  creationTimestamp: new Date((NOW - 60) * 1000).toISOString(),
  labels: { "eps-owner": ownerLabel(OWNER), "eps-workload": "same" },
});
const beating = (phase, age = 0) => ({ phase, heartbeatAt: NOW - age });
const ended = (phase, more = {}) => ({
  status: beating("saving"),
  ending: { phase, persist: "ok", workloadStarted: true, ...more },
});
const seen = (more) => ({
  lane: { issue: 7 },
  attemptId: "att-1",
  now: NOW,
  attributes: {},
  operations: [],
  launching: false,
  spec,
  ack: {},
  ...more,
});
const did = (operationType, more = {}) => [{ operationType, status: "DONE", ...more }];

const STATES = {
  queued: [{ instance: vm("PENDING") }, "pending running pending", "reconnect"],
  booting: [{ instance: vm("RUNNING") }, "live running startup", "reconnect"],
  working: [{ instance: vm("RUNNING"), status: beating("workload") }, "live running workload", "reconnect"],
  "late with its heartbeat": [
    { instance: vm("RUNNING"), status: beating("workload", 200) },
    "live stalled workload",
    "reconnect",
  ],
  "heard only by attribute": [
    {
      instance: vm("RUNNING"),
      status: beating("workload", 9999),
      attributes: { detail: JSON.stringify({ heartbeatAt: NOW }) },
    },
    "live running workload",
    "reconnect",
  ],
  "silent for long": [
    { instance: vm("RUNNING"), status: beating("workload", 1000) },
    "ended dead terminal_workload_wedged",
    "replaced",
  ],
  saving: [
    { instance: vm("RUNNING"), status: beating("workload"), attributes: { phase: "saving" } },
    "saving running saving",
    "wait",
  ],
  stopping: [{ instance: vm("STOPPING") }, "saving stalled stopping", "wait"],
  "in a status that we do not know": [{ instance: vm("HIBERNATING") }, "saving stalled hibernating", "wait"],
  "done but RUNNING": [{ instance: vm("RUNNING"), result: ended("done") }, "ended done workload_done", "replaced"],
  "failed but RUNNING": [
    { instance: vm("RUNNING"), attributes: { phase: "failed", detail: "garbled" } },
    "ended dead terminal_workload_failed",
    "replaced",
  ],
  "at a gate": [{ instance: vm("RUNNING"), result: ended("gate") }, "ended gate gate", "replaced"],
  wedged: [
    { instance: vm("TERMINATED"), result: ended("wedged") },
    "ended dead terminal_wedged_terminated",
    "replaced",
  ],
  suspended: [{ instance: vm("SUSPENDED") }, "ended dead terminal_terminated", "replaced"],
  "done and gone": [{ result: ended("done") }, "ended done workload_done", "created"],
  "done and gone, but never acknowledged": [
    { result: ended("done"), ack: undefined },
    "ended done workload_done",
    "reconnect",
  ],
  "swept before any launch had seen it": [
    { result: ended("done"), ack: undefined, teardown: { swept: true } },
    "ended done workload_done",
    "reconnect",
  ],
  "finalized before any launch had seen it": [
    { result: ended("done"), ack: undefined, teardown: { swept: false } },
    "ended done workload_done",
    "created",
  ],
  "preempted before its guest ran": [
    { instance: vm("TERMINATED"), ack: undefined, operations: did("compute.instances.preempted") },
    "ended dead terminal_terminated",
    "replaced",
  ],
  "stopping before its guest ran": [{ instance: vm("STOPPING"), ack: undefined }, "saving stalled stopping", "wait"],
  "failed in setup": [
    { result: ended("failed", { workloadStarted: false }) },
    "ended dead terminal_setup_failed",
    "created",
  ],
  "gone without a word": [{ status: beating("workload") }, "ended dead terminal_instance not found", "created"],
  "dropped from the queue": [
    { operations: did("insert", { error: { errors: [{}] } }) },
    "ended dead terminal_queue_vanish",
    "created",
  ],
  "being launched": [{ ack: undefined, launching: true }, "pending running provisioning", "wait"],
  "inserted but not yet visible": [
    { ack: undefined, operations: did("insert", { status: "RUNNING" }) },
    "pending running provisioning",
    "wait",
  ],
  "abandoned before its insert": [{ ack: undefined }, "absent dead terminal_instance not found", "created"],
};

function decision(facts, wish = {}) {
  const current = seen(facts);
  const decided = decide(
    { current, attempts: [current], foreign: [] },
    { owner: OWNER, digest: "same", replace: false, force: false, ...wish },
  );
  return decided.error?.reason ?? decided.outcome ?? decided.action;
}

describe("the classifier and the reconnect decision", () => {
  for (const [state, [facts, verdict, expected]] of Object.entries(STATES)) {
    it(`a lane that is ${state}: ${verdict}; ${expected}`, () => {
      const { stage, status } = classify(seen(facts));
      expect(`${stage} ${status} ${phaseName(seen(facts))}`).to.equal(verdict);
      expect(decision(facts)).to.equal(expected);
      expect(decision(facts, { digest: "other" })).to.not.equal("reconnect");
      expect(decision(facts, { owner: "bob@sandbox.invalid" })).to.not.equal("reconnect");
    });
  }

  it("a live lane yields only to --replace, and another's only to --force as well", () => {
    const [live] = STATES.working;
    const asBob = { owner: "bob@sandbox.invalid", replace: true };
    const wishes = [{ digest: "other" }, { replace: true }, asBob, { ...asBob, force: true }];
    expect(wishes.map((wish) => decision(live, wish))).to.deep.equal([
      "lane_busy",
      "replaced",
      "owned_by_another",
      "replaced",
    ]);
  });

  it("the old dispatcher's live VM, which sends no heartbeats, is never taken for dead", () => {
    const old = {
      spec: undefined,
      ack: undefined,
      now: NOW + 99_999,
      instance: { ...vm("RUNNING"), labels: {} },
      attributes: { phase: "workload" },
    };
    expect([classify(seen(old)).status, decision(old)]).to.deep.equal(["running", "lane_busy"]);
  });

  it("a VM that stopped without a report has the cause that its operations show", () => {
    const causes = ["compute.instances.preempted", "compute.instances.deferredStop", "stop", "insert"];
    const reasons = causes.map((type) => classify(seen({ instance: vm("TERMINATED"), operations: did(type) })).reason);
    expect(reasons).to.deep.equal(["preempted", "run_limit", "shut_down", "stopped_without_report"]);
  });

  it("evidence counts as saved only when the record's own result says so", () => {
    const facts = [
      { result: ended("done") },
      { result: ended("done", { persist: "timeout" }) },
      { attributes: { phase: "done", persist: "ok" } },
    ];
    expect(facts.map((each) => classify(seen({ instance: vm("TERMINATED"), ...each })).unsaved)).to.deep.equal([
      false,
      true,
      true,
    ]);
  });
});
