import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { parse } from "papaparse";
import { OverviewReader } from "../../../stacks/dashboard/overview";
import { resultsOf } from "../../../stacks/plan/results";
import { resultsCsv } from "../../../stacks/plan/results-csv";
import { booted, finished, states, writePlan } from "../../support/runner";
import { scenario } from "../../support/scenario";

const lane = (name, matrix, metrics, more = {}) => ({
  name,
  matrix,
  metrics,
  state: "done",
  code: null,
  cost_usd: 1,
  ...more,
});
const order = (lanes, sorting) =>
  resultsOf({ status: "done", lanes }, sorting)
    .lanes.map(({ name }) => name)
    .join("");

describe("a plan's results", () => {
  const lanes = [
    lane("a", { LR: "1e-3" }, { loss: "NaN" }),
    lane("b", { LR: "10" }, { loss: 10 }),
    lane("c", { LR: "-2" }, {}),
    lane("d", { LR: "9" }, { loss: 9 }),
    lane("e", { LR: "auto" }, { loss: -0.5, LR: 1 }),
  ];

  it("are sorted as numbers, with what diverged or is missing last in both directions", () => {
    expect(order(lanes, { sort: "loss" })).to.equal("edbac");
    expect(order(lanes, { sort: "loss", desc: true })).to.equal("bdeac");
    expect(order(lanes, { sort: "LR" })).to.equal("cadbe");
    expect(order(lanes, { sort: "metrics.LR" })).to.equal("eabcd");
  });

  it("have a trainer's results before its other numbers", () => {
    const metrics = { epoch: 1, grad_norm: 1, loss: 1, step: 1, eval_runtime: 1, eval_loss: 1 };
    expect(resultsCsv({ lanes: [lane("a", {}, metrics)] })).to.match(/^name,state,loss,eval_loss,epoch,/);
  });

  it("refuse a key that no lane has, unless one may still write it", () => {
    expect(() => order(lanes, { sort: "constructor" })).to.throw(
      "The columns are name, LR, state, loss, metrics.LR, usd",
    );
    expect(resultsOf({ status: "running", lanes }, { sort: "acc" }).warnings[0].code).to.equal("not_sorted");
  });

  it("keep text as text in CSV, and numbers as numbers", () => {
    const texts = ["=1+1", "+SUM(A1)", "-2+3", "@x", "\t=1", " =1", "=A1\nB"];
    const plain = ["-1", "-1e-3", "a;=1", 'a,"b"\nc', "ü"];
    const rows = [...texts, ...plain].map((text) => lane("a", { V: text }, { "=key": -0.5 }));
    const csv = resultsCsv(resultsOf({ lanes: rows }, {}));
    const [head, ...cells] = parse(csv.trimEnd(), { delimiter: "," }).data;
    expect(head).to.deep.equal(["name", "V", "state", "'=key", "usd", "code"]);
    expect(cells.map((row) => row[1])).to.deep.equal([...texts.map((text) => `'${text}`), ...plain]);
    expect(new Set(cells.map((row) => row[3]))).to.deep.equal(new Set(["-0.5"]));
  });

  scenario("a sweep is priced, held at a planned gate, compared, run again in part, and fetched", async (rig) => {
    const score =
      'echo "{\\"score\\": $((X * $(cat "$EPS_INPUTS_DIR/data/factor")))}" | tee out.json >> "$EPS_METRICS_PATH"';
    rig.write("code/factor.in", "1");
    writePlan(
      rig,
      {
        data: { workloadCmd: "cp factor.in factor", gate: true },
        sweep: { needs: "data", matrix: { X: ["-3", "3"] }, workloadCmd: score },
        other: { workloadCmd: "echo {} > out.json" },
      },
      { defaults: { intent: "cpu-small", workdir: "code", maxRunDuration: "10h" } },
    );
    const dry = await rig.succeeds("plan run plan.yaml --dry-run");
    const one = await rig.succeeds("launch 9 --intent cpu-small --max-run-duration 10h --dry-run -- true");
    expect(dry.lanes.filter(({ would_run }) => would_run)).to.have.length(4);
    expect(dry.worst_case_cost_usd).to.be.closeTo(4 * one.worst_case_cost_usd, 0.001);
    expect(rig.events("insert", "object")).to.be.empty;

    const held = await rig.lanes("plan run plan.yaml");
    expect([held.code, held.json.gates], held.stderr).to.deep.equal([10, ["data"]]);
    const { gates } = await new OverviewReader(rig.session, { seconds: 0 }).read();
    expect(
      [...gates.values()].map(({ openGate }) => openGate),
      "however old the gate",
    ).to.deep.equal(["review"]);
    const [approve] = (await rig.succeeds("show 7-data")).next_step.commands;
    await rig.succeeds(approve.replace("lanes ", ""));
    await rig.succeeds("plan run plan.yaml");
    const scores = async (flags) =>
      (await rig.succeeds(`plan results ${flags}`)).lanes.map(({ metrics }) => metrics.score);
    expect(await scores("plan.yaml --sort score --desc")).to.deep.equal([3, -3, undefined, undefined]);
    expect((await rig.lanes("plan results plan.yaml --csv --sort X")).stdout).to.match(
      /^name,X,state,score,usd,code\r\nsweep-minus-3-\w+,-3,done,-3,0\.0/,
    );
    expect((await rig.onTerminal("plan results plan.yaml")).stdout).to.match(/│ sweep-3 +│ 3 +│ done +│ 3 +│/);

    rig.write("code/factor.in", "10");
    expect((await rig.lanes("plan run plan.yaml --rerun nobody")).json).to.include({ reason: "usage" });
    const again = await rig.succeeds("plan run plan.yaml --rerun data --dry-run");
    expect(again.lanes.map(({ would_run }) => would_run)).to.deep.equal([true, true, true, false]);
    expect(states((await rig.lanes("plan run plan.yaml --rerun data")).json)).to.include({
      data: "gate",
      "sweep-3": "waiting",
    });
    await rig.succeeds("plan approve plan.yaml");
    await rig.succeeds("plan run plan.yaml");
    expect(booted(rig).filter((name) => name === "other")).to.have.length(1);
    expect(await scores("--issue 7 --sort score")).to.deep.equal([-30, 30, undefined, undefined]);
    const mixed = await rig.succeeds("plan results plan.yaml");
    expect([mixed.code_differs, mixed.warnings[0].code]).to.deep.equal([true, "code_differs"]);

    expect(await rig.succeeds("plan fetch plan.yaml --to all")).to.include({ complete: true });
    expect(readFileSync(join(rig.cwd, "all/sweep-3/outputs/out.json"), "utf8")).to.equal('{"score": 30}\n');
    const some = await rig.succeeds("plan fetch plan.yaml --to some --only outputs/out.json");
    expect(some.lanes.map(({ files }) => files)).to.deep.equal([0, 1, 1, 1]);
    expect((await rig.lanes("plan fetch plan.yaml --to none --only typo")).code).to.equal(2);
  });

  scenario("--rerun gives a lost lane today's code and a new start, and show keeps a lane in its plan", async (rig) => {
    rig.write("code/job", "touch state; echo old; sleep 600");
    const path = writePlan(
      rig,
      { a: { workloadCmd: "bash job", workdir: "code", spotTolerant: true } },
      { maxCost: 1 },
    );
    const first = rig.lanes("plan run plan.yaml");
    await rig.logged("old", "issue-7-a");
    await rig.fault("preempt", { instance: "eps-issue-7-a" });
    expect(states((await first).json)).to.deep.equal({ a: "lost" });
    rig.write("code/job", "echo new; false");
    await rig.lanes("plan run plan.yaml --rerun a");
    const shown = await rig.succeeds("show 7-a");
    expect(shown).to.include({ log_tail_excerpt: "new", resumed_from: null });
    expect(shown.next_step.commands).to.include(`lanes plan run ${path} --rerun a`);
    const outside = await rig.lanes("rerun 7-a --dry-run");
    expect(outside.json.ladder[0].max_run_seconds).to.equal(7 * 86_400);
    expect(outside.stderr).to.include("will not count this rerun");
  });

  scenario("the runner holds a planned gate, and takes --rerun", async (rig) => {
    writePlan(rig, { a: { workloadCmd: "true", gate: true }, b: { needs: "a", workloadCmd: "true" } });
    for (const flags of ["", " --rerun a"]) {
      await rig.succeeds(`plan run plan.yaml --detach${flags}`);
      expect(states((await rig.lanes("plan run plan.yaml")).json)).to.deep.equal({ a: "gate", b: "waiting" });
      await rig.succeeds("plan approve plan.yaml a");
      await finished(rig);
    }
    expect(booted(rig)).to.deep.equal(["a", "b", "a", "b"]);
  });
});
