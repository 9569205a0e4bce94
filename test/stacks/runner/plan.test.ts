import { rmSync } from "node:fs";
import { expect } from "chai";
import { sentinel } from "../../support/guest";
import { atRest, booted, finished, SECRET, states, submittedSecrets, webhook, writePlan } from "../../support/runner";
import { scenario } from "../../support/scenario";
import { until } from "../../support/until";

const NAMED = "--issue 7 --name study";

describe("plan run --detach", () => {
  scenario(
    "passes a stockout, waits at a gate with no VM and no execution, and goes on after approval",
    async (rig) => {
      const { url, posts } = await webhook(rig);
      rig.write("code/name", "frozen");
      const lanes = {
        pilot: { workloadCmd: `echo 0.3 > loss; ${sentinel("gate-1", { gate: "review" })}`, queueTimeout: "1h" },
        full: {
          needs: "pilot",
          secret: "API_KEY",
          workloadCmd: 'echo "$(cat name) $(cat "$EPS_INPUTS_DIR/pilot/loss") $EPS_GATE_NOTE ${#API_KEY}"',
        },
      };
      const defaults = { intent: "cpu-small", workdir: "code", zone: "us-central1-a", notify: url };
      writePlan(rig, lanes, { name: "study", defaults, maxCost: 1 });
      expect((await rig.lanes("plan run plan.yaml --detach")).json).to.include({ reason: "missing_secret" });
      await rig.fault("stockout");
      const submitted = await rig.succeeds("plan run plan.yaml --detach", [], { env: SECRET });
      expect(submitted).to.include({ detached: true, workload_dispatched: false, outcome: "submitted" });
      expect(await rig.succeeds("plan run plan.yaml --detach", [], { env: SECRET })).to.include({
        outcome: "unchanged",
      });
      const theirs = await rig.lanes("plan run plan.yaml --detach", [], {
        env: { ...SECRET, LANES_SANDBOX_USER: "other" },
      });
      expect(theirs.json).to.include({ reason: "owned_by_another" });
      for (const flags of ["--issue 7 --lane-suffix full", "--issue 7 --lane-suffix full --detach"])
        expect((await rig.launch(flags, "true")).json).to.include({ reason: "lane_busy" });

      rig.write("code/name", "edited");
      writePlan(rig, { other: { workloadCmd: "false" } }, { name: "study" });
      await rig.pollUntil("the wait for capacity", ({ waits_for }) => waits_for === "capacity", "issue-7-pilot");
      expect(await rig.poll("issue-7-full")).to.include({ status: "running", phase: "queued", waits_for: "runner" });
      await rig.fault("clear");
      const watched = await rig.lanes("plan run plan.yaml");
      expect([watched.code, states(watched.json)], watched.stderr).to.deep.equal([
        10,
        { pilot: "gate", full: "waiting" },
      ]);
      rmSync(`${rig.cwd}/plan.yaml`);
      await atRest(rig);
      expect([...(await rig.compute.listInstances()), ...rig.pulumi.stacks()]).to.be.empty;
      expect(await submittedSecrets(rig)).to.have.length(1);

      const elsewhere = { env: rig.asSeenFromAnotherMachine() };
      expect(await rig.succeeds(`plan status ${NAMED}`, [], elsewhere)).to.deep.include({
        status: "gate",
        detached: true,
        gates: ["pilot"],
      });
      expect((await rig.succeeds("runner status")).work).to.have.length(1);
      expect((await rig.lanes("plan status --issue 7")).json).to.include({ reason: "unknown_plan" });
      await rig.succeeds(`plan approve ${NAMED} pilot --note go`, [], elsewhere);
      expect(await rig.succeeds("wait --issue 7 --lane-suffix full")).to.include({
        log_tail_excerpt: "frozen 0.3 go 16",
      });
      await finished(rig);
      expect(await rig.succeeds(`plan status ${NAMED}`)).to.include({ status: "done" });
      expect(booted(rig)).to.deep.equal(["pilot", "full"]);
      expect(posts.map(({ lane, plan, status }) => `${lane ?? plan} ${status}`)).to.have.members([
        "issue-7-pilot gate",
        "issue-7-full done",
        "study done",
      ]);
      const worstCases = rig
        .events("insert")
        .map(({ body }) => (0.1369 * body.scheduling.maxRunDuration.seconds) / 3600);
      expect(Math.max(...worstCases)).to.be.at.most(1);
    },
  );

  scenario("an edited plan runs only what changed, and a failed one takes --rerun-failed", async (rig) => {
    const mended = `test -e ${rig.folder}/mended`;
    const lanes = {
      a: { workloadCmd: "echo 1 > out" },
      b: { workloadCmd: `echo 1 > out; ${mended}` },
      c: { needs: "b", workloadCmd: "true" },
    };
    writePlan(rig, lanes);
    await rig.succeeds("plan run plan.yaml --detach");
    await finished(rig);
    expect(states(await rig.succeeds("plan status plan.yaml"))).to.deep.equal({ a: "done", b: "failed", c: "skipped" });
    expect(await rig.poll("issue-7-c")).to.include({ status: "dead", final: true, reason: "need_failed" });
    const again = await rig.lanes("plan run plan.yaml --detach");
    expect([again.code, again.json.outcome]).to.deep.equal([1, "unchanged"]);

    rig.write("../mended", "");
    writePlan(rig, { ...lanes, a: { workloadCmd: "echo 2 > out" } });
    await rig.succeeds("plan run plan.yaml --detach --rerun-failed");
    await finished(rig);
    expect(booted(rig)).to.have.members(["a", "a", "b", "b", "c"]);
    expect(await rig.succeeds("plan run plan.yaml --detach")).to.include({ status: "done", outcome: "unchanged" });
    expect(await rig.succeeds("plan run plan.yaml --once")).to.include({ status: "done", detached: false });
    expect(booted(rig)).to.have.length(5);
  });

  scenario(
    "an edit withdraws a queued request, is refused for a lane that runs, and ends a lane that it drops",
    async (rig) => {
      const latch = rig.latch();
      const queued = { intent: "ft-7b", zone: "us-central1-a", provisioningModel: "FLEX_START", queueTimeout: "1h" };
      const held = () => rig.events("insert").filter(({ body }) => body.params?.requestValidForDuration);
      await rig.fault("stockout");
      writePlan(rig, { a: { ...queued, workloadCmd: "echo old" }, b: { needs: "a", workloadCmd: "true" } });
      await rig.succeeds("plan run plan.yaml --detach");
      await until("the held request", () => held().length === 1 && rig.pulumi.locks("issue-7-a").length === 0);

      writePlan(rig, { a: { ...queued, workloadCmd: `${latch.wait}; echo new` } });
      await rig.succeeds("plan run plan.yaml --detach");
      expect(await rig.poll("issue-7-b")).to.include({ status: "dead", final: true, reason: "cancelled" });
      await until("the new request", () => held().length === 2);
      await rig.fault("clear");
      await rig.pollUntil("the workload", ({ phase }) => phase === "workload", "issue-7-a");

      writePlan(rig, { a: { ...queued, workloadCmd: "echo newer" } });
      expect((await rig.lanes("plan run plan.yaml --detach")).json).to.include({ ok: false, reason: "lane_busy" });
      latch.open();
      expect(await rig.succeeds("wait --issue 7 --lane-suffix a")).to.include({ log_tail_excerpt: "new" });
      await finished(rig);
      expect(booted(rig)).to.deep.equal(["a"]);
    },
  );

  scenario("keeps the cost cap, and says which lane it kept from starting", async (rig) => {
    writePlan(rig, { dear: { workloadCmd: "true", intent: "lora-7b" } }, { maxCost: 0.001 });
    for (const words of ["plan run plan.yaml --detach --once", "plan status", "plan status plan.yaml --issue 7"])
      expect((await rig.lanes(words)).json, words).to.include({ reason: "usage" });
    await rig.succeeds("plan run plan.yaml --detach");
    await finished(rig);
    const { status, lanes } = await rig.succeeds("plan status --issue 7");
    expect([status, lanes[0].state, lanes[0].reason]).to.deep.equal(["failed", "refused", "cost_cap_reached"]);
    expect(await rig.poll("issue-7-dear")).to.include({ status: "dead", reason: "cost_cap_reached" });
    expect(rig.events("insert")).to.be.empty;
  });

  scenario("a local run keeps its plan from the runner and from a second run, until its lease is free", async (rig) => {
    const latch = rig.latch();
    writePlan(rig, { a: { workloadCmd: `echo 1 > out; ${latch.wait}` }, b: { needs: "a", workloadCmd: "true" } });
    const local = rig.lanes("plan run plan.yaml");
    await until("the launch's end", () => rig.events("object").some(({ name }) => name.endsWith("/ack.json")));
    expect((await rig.lanes("plan run plan.yaml --detach")).json).to.include({ reason: "plan_busy" });
    local.child.kill("SIGINT");
    await local;
    expect(await rig.succeeds("plan run plan.yaml --detach")).to.include({ outcome: "submitted", status: "running" });
    latch.open();
    expect(await rig.succeeds("plan run plan.yaml")).to.include({ status: "done", detached: true });
    await finished(rig);
    expect(booted(rig)).to.deep.equal(["a", "b"]);
  });
});
