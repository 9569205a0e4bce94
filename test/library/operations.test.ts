import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { LaneError, Lanes } from "../../dist/library/operations";
import { infoOf, OPTION_KEYS } from "../../lanes/settings/options";
import { ONE_OFF_KEYS } from "../../library/inputs";
import { bootGuest, sentinel } from "../support/guest";
import { ROOT } from "../support/processes";
import { scenario } from "../support/scenario";

const lanesOn = (rig, more = {}) =>
  new Lanes({ processEnv: rig.env, folder: rig.cwd, onWarning: (message) => rig.warnings.push(message), ...more });
const failureOf = (call) =>
  call.then(
    (result) => expect.fail(`It resolved to ${JSON.stringify(result)}`),
    (error) => error,
  );

describe("the library's operations", () => {
  scenario("take a lane from launch to park, with the CLI's deadline, and leave no files", async (rig) => {
    rig.write("lanes.yaml", "intent: cpu-small\nenv: { A: file, B: file, C: file }\n");
    rig.write(
      "code/run.sh",
      `echo "$A $B $C" | tee out.txt; ${sentinel("gate", { gate: "review", blocks_pipeline: true })}`,
    );
    await rig.fault("customer-key");
    const lanes = lanesOn(rig, { settings: { env: { B: "standing", C: "standing" } } });
    const lane = { issue: 7, suffix: "lib" };
    const launched = await lanes.launch({ ...lane, workdir: "code", workloadCmd: "bash run.sh", env: { C: "call" } });
    expect(launched).to.include({ ok: true, workload_dispatched: true, instance_name: "eps-issue-7-lib" });
    expect(rig.events("insert")[0].body.scheduling.maxRunDuration).to.deep.equal({ seconds: "604800" });
    expect(readdirSync(join(rig.home, "workspaces"))).to.be.empty;

    expect(await lanes.wait(lane)).to.include({ status: "gate", gate: "review", attempt_id: launched.attempt_id });
    const chunks = [];
    await lanes.logs(lane, (bytes) => chunks.push(bytes));
    expect(Buffer.concat(chunks).toString()).to.equal("file standing call\n");
    expect(await lanes.fetch({ ...lane, to: "results" })).to.include({ complete: true });
    expect(readFileSync(join(rig.cwd, "results/outputs/out.txt"), "utf8")).to.equal("file standing call\n");
    expect((await lanes.list()).lanes.map(({ status }) => status)).to.deep.equal(["gate"]);
    expect(await lanes.rescue(lane)).to.include({ rescued: false });
    // Unlike park, this checks every object's checksum, which a listing lacks under a customer's key.
    expect(await lanes.finalize(lane)).to.include({ status: "gate", stack_removed: true });
    expect((await lanes.park(lane)).sentinels).to.have.lengthOf(1);
    expect((await lanes.list()).lanes).to.be.empty;
    expect((await lanes.list({ all: true })).lanes[0]).to.include({ status: "gate", torn_down: true });
    expect(await lanes.audit()).to.deep.include({ billing: 0, records: [] });
    expect((await lanes.cost({ issue: 7 })).issues[0].lanes[0].attempts).to.have.lengthOf(1);
  });

  scenario("reject bad input with a LaneError, and stop waiting on a signal without ending the VM", async (rig) => {
    const interrupt = new AbortController();
    const lanes = lanesOn(rig);
    const good = { issue: 8, intent: "cpu-small", workloadCmd: "true" };
    const plan = rig.write("plan.yaml", "issue: 9\nlanes: { a: { intent: cpu-small, workloadCmd: 'true' } }");
    for (const [call, reason, text] of [
      [() => lanes.launch({ ...good, issue: 0 }), "invalid_issue", "positive"],
      [() => lanes.launch({ ...good, suffix: "No" }), "invalid_lane_suffix", "lower-case"],
      [() => lanes.launch({ ...good, maxRunDuration: 3600 }), "invalid_settings", "The argument maxRunDuration"],
      [() => lanes.launch({ ...good, workload_cmd: "x" }), "invalid_settings", "Write workloadCmd"],
      [() => lanes.launchAndWait({ ...good, timeout: "soon" }), "invalid_settings", "The argument timeout"],
      [() => lanes.launch({ ...good, retries: 2 }), "invalid_settings", "launchAndWait"],
      [async () => lanesOn(rig, { settings: { replace: true } }), "invalid_settings", "applies to one call"],
      [() => lanes.poll({ issue: 8, attempt: "../x" }), "unknown_attempt", "not an attempt"],
      [() => lanes.cancel({ issue: 8 }), "missing_handle_sidecar", "no lane issue-8"],
      [() => lanes.decideGate(plan, { decision: "approve" }), "usage", "approved or rejected"],
    ]) {
      const error = await failureOf(call());
      expect(error).to.be.instanceOf(LaneError).and.include({ reason });
      expect(error.message).to.include(text);
    }
    expect((await lanes.dryRun(good)).ladder).to.not.be.empty;
    expect(await lanes.planStatus("plan.yaml")).to.nested.include({ "lanes[0].state": "ready" });
    expect(await lanes.cancelPlan("plan.yaml")).to.include({ status: "cancelled" });
    expect(await lanes.runPlan("plan.yaml")).to.include({ status: "cancelled" });
    expect(rig.events("insert")).to.be.empty;

    await bootGuest(rig, "echo began; sleep 600");
    expect(await lanes.wait({ issue: 7, timeout: "1s" })).to.include({ timed_out: true, final: false });
    const waiting = failureOf(lanes.wait({ issue: 7, signal: interrupt.signal }));
    const following = failureOf(
      lanes.logs({ issue: 7, follow: true, signal: interrupt.signal }, () => interrupt.abort("enough")),
    );
    expect(await Promise.all([waiting, following])).to.deep.equal(["enough", "enough"]);
    expect(await lanes.poll({ issue: 7, suffix: null })).to.include({ status: "running", instance_status: "RUNNING" });
  });

  scenario("hold a plan at an invalid sentinel, which may have been a gate, until it is decided", async (rig) => {
    const lanes = lanesOn(rig);
    const pilot = { workloadCmd: `echo '{"gate": "review",}' >"$(dirname "$EPS_LOG_PATH")/issue-7-gate.json"` };
    const plan = {
      issue: 7,
      defaults: { intent: "cpu-small" },
      lanes: { pilot, sweep: { needs: "pilot", workloadCmd: "true" } },
    };
    rig.write("plan.yaml", JSON.stringify(plan));
    const held = await lanes.runPlan("plan.yaml");
    expect(held.lanes.map(({ state }) => state)).to.deep.equal(["gate", "waiting"]);
    expect(held.lanes[0].gate).to.include("invalid sentinel issue-7-gate.json");
    const decided = await lanes.decideGate("plan.yaml", { decision: "approved" });
    expect(decided.lanes.map(({ state }) => state)).to.deep.equal(["approved", "ready"]);
    const interrupt = new AbortController();
    const running = failureOf(lanes.runPlan("plan.yaml", { signal: interrupt.signal }));
    interrupt.abort("enough");
    expect(await running).to.equal("enough");
    expect(rig.events("insert")).to.have.lengthOf(1);
  });

  scenario("preview a project's set-up, check it, and serve its dashboard until that is closed", async (rig) => {
    const lanes = lanesOn(rig);
    const preview = await lanes.init({ preview: true, region: "europe-west4" });
    expect(preview).to.include({ preview: true, region: "europe-west4", settings_action: "created" });
    expect(preview.changes.map(({ kind }) => kind)).to.include("bucket");
    expect(readdirSync(rig.cwd)).to.be.empty;
    await rig.fault("disable-api", { service: "secretmanager.googleapis.com" });
    const checked = await lanes.doctor();
    expect(checked).to.include({ ok: false, reason: "checks_failed" });
    expect(checked.checks.find(({ name }) => name === "apis")).to.include({ status: "fail" });
    const { url, close } = await lanes.dashboard();
    expect(await (await fetch(url)).text()).to.include("No lanes in this period");
    close();
    expect(await failureOf(fetch(url))).to.be.instanceOf(TypeError);
    expect(await failureOf(lanes.dashboard({ port: 70_000 }))).to.include({ reason: "invalid_settings" });
  });

  it("know every duration, and every option that applies once", () => {
    const declared = /type DurationKey =([^;]*);/.exec(readFileSync(join(ROOT, "library/inputs.ts"), "utf8"))[1];
    expect(declared.match(/\w+/g)).to.have.members(OPTION_KEYS.filter((key) => infoOf(key).placeholder === "duration"));
    expect(ONE_OFF_KEYS).to.have.members(OPTION_KEYS.filter((key) => infoOf(key).once));
  });
});
