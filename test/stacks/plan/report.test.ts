import { expect } from "chai";
import { exitCodeOfPlan } from "../../../cli/exit-codes";
import * as render from "../../../cli/render/plans";
import { canAdvance, reportPlan } from "../../../stacks/plan/report";

const HOUR = 3_600;

function lane(name, { digest = "aaa", commit = null, hourlyUsd = 2, group = "sweep" } = {}) {
  const code = { kind: "archive", digest, commit };
  const seen = {
    attemptId: `att-${name}`,
    attributes: {},
    operations: [],
    damaged: [],
    spec: {
      createdAt: HOUR,
      machineType: "own-type",
      gpuCount: 0,
      bootDiskGb: 10,
      hourlyUsd,
      guest: { code, nodeNames: [] },
    },
    result: { ending: { phase: "done", persist: "ok" }, status: { heartbeatAt: 2 * HOUR, sentinels: [] } },
  };
  const planned = { name, group, lane: { issue: 7, suffix: name }, needs: [] };
  return { planned, state: "done", settings: { options: {} }, tries: [seen] };
}
const unstarted = (name, state) => ({ ...lane(name), state, tries: [] });
const report = (...lanes) => reportPlan({ issue: 7, name: "plan" }, { lanes, cancelled: false });

describe("a plan's report", () => {
  it("does not call a plan running before any lane has started", () => {
    const fresh = report(unstarted("a", "ready"), unstarted("b", "waiting"));
    expect([fresh.status, exitCodeOfPlan(fresh), canAdvance(fresh.status)]).to.deep.equal(["not_started", 75, true]);
    expect(report(lane("a"), unstarted("b", "ready")).status).to.equal("running");
  });

  it("warns of a sweep whose points ran different code", async () => {
    const mixed = report(lane("a"), lane("b"), lane("c", { digest: "ccc" }), unstarted("d", "ready"));
    expect(mixed.warnings.map(({ code }) => code)).to.deep.equal(["code_differs"]);
    expect(await render.plan(mixed)).to.include("a, b ran files aaa; c ran files ccc");
    const others = [lane("b", { commit: "later" }), lane("c", { digest: "ccc", group: "c" })];
    expect(report(lane("a"), ...others).warnings).to.be.empty;
  });

  it("gives no cost for a lane without a price, and says that the total lacks it", async () => {
    const result = report(lane("a"), lane("b", { hourlyUsd: null }));
    expect([result.cost_usd, ...result.lanes.map(({ cost_usd }) => cost_usd)]).to.deep.equal([2, 2, null]);
    expect(result.left_out).to.deep.equal([{ kind: "attempt", name: "att-b", lane: "issue-7-b", reason: "unpriced" }]);
    expect(await render.plan(result))
      .to.include("unknown")
      .and.not.include("0.00");
  });
});
