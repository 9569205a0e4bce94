import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { sentinel } from "../../support/guest";
import { scenario } from "../../support/scenario";
import { until } from "../../support/until";

const writePlan = (rig, lanes, more = {}) =>
  rig.write("plan.yaml", JSON.stringify({ issue: 7, defaults: { intent: "cpu-small" }, lanes, ...more }));
const states = ({ lanes }) => Object.fromEntries(lanes.map(({ name, state }) => [name, state]));
const inserted = (rig) => rig.events("insert").map(({ instance }) => instance.replace("eps-issue-7-", ""));

describe("running a plan", () => {
  scenario(
    "a gate holds only its dependants, with nothing billing, and any runner goes on from the records",
    async (rig) => {
      const note = `use "0.1"; $(id) <b>\nsecond line`;
      const gate = sentinel("gate-1", { gate: "review" });
      const sweep = {
        needs: ["pilot"],
        matrix: { LR: ["0.1", "a b"] },
        workloadCmd: 'printf "%s|%s|%s" "$LR" "$(cat "$EPS_INPUTS_DIR/pilot/loss")" "$EPS_GATE_NOTE" > seen',
      };
      writePlan(
        rig,
        {
          pilot: { workloadCmd: `echo 0.3 > loss; ${gate}` },
          doubt: { workloadCmd: gate },
          sweep,
          never: { needs: "doubt", workloadCmd: "true" },
        },
        { maxParallel: 2, maxCost: 1 },
      );

      const killed = rig.lanes("plan run plan.yaml", [], { detached: true });
      await rig.event("insert");
      process.kill(-killed.child.pid, "SIGKILL");
      expect((await killed).stderr).to.include("advance only while this command runs");
      const held = await rig.lanes("plan run plan.yaml");
      expect([held.code, held.json.gates], held.stderr).to.deep.equal([10, ["pilot", "doubt"]]);
      expect(states(held.json)).to.include({ "sweep-0-1": "waiting", never: "waiting" });
      expect([...(await rig.compute.listInstances()), ...rig.pulumi.stacks()]).to.be.empty;

      expect((await rig.lanes("plan approve plan.yaml")).json.note).to.include("Name one of: pilot, doubt");
      await rig.succeeds("plan approve plan.yaml pilot --note", [note]);
      expect(states(await rig.succeeds("plan reject plan.yaml doubt --note no"))).to.include({
        pilot: "approved",
        doubt: "rejected",
        never: "skipped",
        "sweep-a-b": "ready",
      });
      expect((await rig.lanes("plan reject plan.yaml pilot")).json).to.include({
        ok: false,
        reason: "already_decided",
      });

      const once = await rig.lanes("plan run plan.yaml --once", [], { env: rig.asSeenFromAnotherMachine() });
      expect(once.code, once.stderr).to.be.oneOf([75, 1]);
      const final = await rig.lanes("plan run plan.yaml");
      expect([final.code, final.json.status]).to.deep.equal([1, "failed"]);
      expect(states(final.json)).to.include({ "sweep-0-1": "done", "sweep-a-b": "done" });
      expect(final.json.lanes[0].decision).to.include({
        decision: "approved",
        note,
        by: "you@sandbox.invalid",
        gate: "review",
      });
      expect((await rig.fetch("issue-7-sweep-a-b")).read("outputs/seen")).to.equal(`a b|0.3|${note}`);
      expect(inserted(rig)).to.have.members(["pilot", "doubt", "sweep-0-1", "sweep-a-b"]);
      const worstCases = rig
        .events("insert")
        .map(({ body }) => (0.1369 * body.scheduling.maxRunDuration.seconds) / 3600);
      for (const pair of [worstCases.slice(0, 2), worstCases.slice(2)]) expect(pair[0] + pair[1]).to.be.within(0.5, 1);
    },
  );

  scenario("a rerun starts exactly the preempted lane, a schedule does not, and cancel stops the rest", async (rig) => {
    const spot = { provisioningModel: "SPOT", workloadCmd: 'echo "begun $EPS_RESUMED_FROM"; touch mark; sleep 600' };
    writePlan(
      rig,
      {
        fine: { workloadCmd: "true" },
        crash: { workloadCmd: "exit 1", retries: 2 },
        spot,
        after: { needs: "spot", workloadCmd: "true" },
      },
      { maxParallel: 2 },
    );
    const first = rig.lanes("plan run plan.yaml");
    await until("the Spot lane", async () => (await rig.poll("issue-7-spot")).log_tail_excerpt.includes("begun"));
    await rig.event("object", ({ name }) => /^issue-7-spot.*ack.json$/.test(name));
    const order = rig
      .events()
      .map(({ event, instance, name }) => (event === "object" ? name.split("/").at(-1) : `${event} ${instance}`));
    expect(order.indexOf("insert eps-issue-7-spot"), "it waited for a slot").to.be.above(order.indexOf("result.json"));
    await rig.fault("preempt", { instance: "eps-issue-7-spot" });
    const { code, json } = await first;
    expect([code, states(json)]).to.deep.equal([1, { fine: "done", crash: "failed", spot: "lost", after: "skipped" }]);
    expect(json.lanes.map(({ reason }) => reason)).to.deep.equal(["completed", "workload_failed", "preempted", null]);
    expect((await rig.lanes("plan run plan.yaml --once")).code).to.equal(1);
    expect(inserted(rig)).to.have.length(3);

    const second = rig.lanes("plan run plan.yaml");
    await rig.logged(`begun ${json.lanes[2].attempt_id}`, "issue-7-spot");
    await until(
      "its acknowledgement",
      () => rig.events("object").filter(({ name }) => /^issue-7-spot.*ack.json$/.test(name)).length === 2,
    );
    expect(states(await rig.succeeds("plan status plan.yaml"))).to.include({ spot: "running", after: "waiting" });
    // Cancel finds the VM even after its lane has been edited, and from another folder.
    rig.write("plan.yaml", readFileSync(join(rig.cwd, "plan.yaml"), "utf8").replace("sleep 600", "sleep 700"));
    expect(await rig.succeeds("plan cancel cwd/plan.yaml", [], { cwd: rig.folder })).to.include({
      status: "cancelled",
    });
    expect((await second).json).to.include({ status: "cancelled" });
    expect(inserted(rig).slice(3)).to.deep.equal(["spot"]);
    expect(await rig.compute.listInstances()).to.be.empty;
  });

  scenario("a bad plan, a missing secret or a spent cap starts nothing", async (rig) => {
    const fine = { workloadCmd: "true" };
    const cases = [
      [{ fine, a: { ...fine, needs: "a" } }, {}, 2, "in a cycle"],
      [{ fine, a: { ...fine, secret: "NO_SUCH_SECRET" } }, {}, 2, "line 1: No value for the secret"],
      [{ a: { ...fine, intent: "ft-7b" } }, { maxCost: 0.01 }, 1, "cost_cap_reached"],
    ];
    for (const [lanes, more, code, cause] of cases) {
      writePlan(rig, lanes, more);
      const run = await rig.lanes("plan run plan.yaml");
      expect(run.code).to.equal(code);
      expect(run.stdout).to.include(cause);
    }
    // The valid plan is stored, so that `plan status` and the dashboard can say what holds it.
    expect(rig.events().map(({ event, name }) => [event, name])).to.deep.equal([
      ["object", "plans/issue-7/plan/plan.json"],
    ]);
  });
});
