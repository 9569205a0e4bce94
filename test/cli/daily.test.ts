import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { release } from "../../lanes/lifecycle/release";
import { parseLane } from "../../lanes/names";
import { bootGuest, metric, runGuest, sentinel } from "../support/guest";
import { scenario } from "../support/scenario";

describe("a lane as one word", () => {
  it("has three forms", () => {
    expect(["7", "7-gpu", "issue-7-gpu", "7-1e-3"].map(parseLane)).to.deep.equal([
      { issue: 7 },
      { issue: 7, suffix: "gpu" },
      { issue: 7, suffix: "gpu" },
      { issue: 7, suffix: "1e-3" },
    ]);
    for (const word of ["", "gpu", "0", "7-", "7-GPU", "7/gpu", "-7", "issue-"])
      expect(() => parseLane(word), word).to.throw();
  });

  scenario("names the lane only before -- and only when no flag does, and is completed", async (rig) => {
    const dryRun = (words) => rig.lanes(`launch --dry-run --intent cpu-small ${words}`);
    const commandOf = async (words) => {
      const { lane, sources } = (await dryRun(words)).json;
      return [lane, sources.find(({ option }) => option === "workloadCmd").value];
    };
    expect(await commandOf("7-gpu -- 8 -- 9")).to.deep.equal(["issue-7-gpu", "8 -- 9"]);
    expect(await commandOf("--issue 7 -- 8")).to.deep.equal(["issue-7", "8"]);
    expect(await commandOf("7 --lane-suffix a --workload-cmd x")).to.deep.equal(["issue-7-a", "x"]);
    for (const [words, note] of Object.entries({
      "-- 7 x": "name the lane by a word",
      "--issue 7 8 -- x": 'Unexpected argument "8"',
      "7 python train.py": 'Unexpected argument "python"',
      "python train.py": '"python" names no lane',
      "7-a --lane-suffix b -- x": "different lanes",
    })) {
      const { code, json } = await dryRun(words);
      expect([code, json.workload_dispatched], words).to.deep.equal([2, false]);
      expect(json.note).to.include(note);
    }
    expect((await rig.lanes("cancel 8 --issue 7")).json.note).to.include("a flag already names the lane");

    await Promise.all(["issue-7-gpu", "issue-8"].map((stack) => runGuest(rig, "echo hello", { stack })));
    expect((await rig.lanes("logs issue-7-gpu")).stdout).to.equal("hello\n");
    const offered = async (words, env = {}) => (await rig.lanes("__complete --", words, { env })).stdout;
    expect(await offered(["logs", ""])).to.equal("words\n7-gpu\t\n8\t\n");
    expect(await offered(["show", "--json", "issue-7"])).to.equal("words\nissue-7-gpu\t\n");
    expect(await offered(["logs", ""], { LANES_SANDBOX: "" })).to.equal("words\n");
    expect(await offered(["logs", ""], { LANES_HOME: join(rig.folder, "no-sandbox") })).to.equal("words\n");
  });
});

describe("launch --follow", () => {
  scenario("prints setup and the log as they happen, through a retry, and ends as wait does", async (rig) => {
    const [setup, work] = [rig.latch("setup"), rig.latch("work")];
    const run = rig.lanes("launch 7 --intent cpu-small --spot-tolerant --retries 1 --follow --setup-cmd", [
      `echo installing; ${setup.wait}; echo installed`,
      "--workload-cmd",
      `echo training; ${work.wait}; printf 'the end'; exit 3`,
    ]);
    await run.printed(/installing\n/);
    expect((await rig.lanes("logs 7 --setup")).stdout).to.include("installing\n");
    setup.open();
    await run.printed(/training\n/);
    await rig.fault("preempt", { instance: "eps-issue-7" });
    await run.printed(/Retry 1 of 1/);
    work.open();
    const { code, json, stderr } = await run;
    expect([code, json.exit_code, json.attempts.length], stderr).to.deep.equal([1, 3, 2]);
    const output = stderr.split("\n").filter((line) => /^(install|training|the end)/.test(line));
    const once = ["installing", "installed", "training"];
    expect(output).to.deep.equal([...once, ...once, "the end"]);
    // The last retry was on demand, which is not what was asked for.
    expect((await rig.succeeds("rerun 7 --dry-run")).ladder[0].provisioning_model).to.equal("SPOT");
  });

  scenario("leaves the lane running at Ctrl-C, and says what it costs and how to stop it", async (rig) => {
    const run = rig.lanes("launch 7-gpu --intent eval --follow --workload-cmd", ["echo training; sleep 600"]);
    await run.printed(/training\n/);
    run.child.kill("SIGINT");
    const { code, json } = await run;
    expect([code, json.workload_dispatched]).to.deep.equal([130, true]);
    expect(json.note).to.match(/STILL RUNS .* \$\d+\.\d\d an hour.* `lanes cancel 7-gpu`/);
    expect(await rig.poll("issue-7-gpu")).to.include({ status: "running", instance_status: "RUNNING" });
  });

  scenario("shows a failed setup on a terminal, and follows a detached launch", async (rig) => {
    const { stdout } = await rig.onTerminal("launch 7 --intent cpu-small -f --setup-cmd", [
      "echo no-such-package; false",
      "--",
      "true",
    ]);
    expect(stdout)
      .to.match(/no-such-package\r\n.*reason +setup_failed/s)
      .and.not.include('"ok"');
    const detached = await rig.lanes("launch 8 --intent cpu-small --detach --follow -- echo from-the-runner");
    expect([detached.code, detached.json.status], detached.stderr).to.deep.equal([0, "done"]);
    expect(detached.stderr).to.include("from-the-runner\n");
  });
});

describe("show, history and rerun", () => {
  scenario("tell what ran, and run the same again on another machine, with flags that override", async (rig) => {
    const job = `echo "$(cat word) $(cat "$EPS_INPUTS_DIR"/data/*) $SEED \${ADDED:-} \${#API_KEY}" | tee out.txt; ${metric({ loss: 0.25 })}`;
    rig.checkout({ word: "committed", job, ".gitignore": "data\n" });
    rig.write("word", "edited");
    rig.write("data", "first");
    const env = { API_KEY: "0123456789" };
    const first = await rig.succeeds(
      "launch 7-gpu --gpu L4 --max-run-duration 90m --input data=./data --env SEED=1 --secret API_KEY --output out.txt --wait -- bash job",
      [],
      { env },
    );
    await rig.gone("issue-7-gpu");
    const shown = await rig.succeeds("show 7-gpu");
    expect(shown).to.deep.include({ status: "done", command: "bash job", env: { SEED: "1" }, secrets: ["API_KEY"] });
    expect(shown).to.deep.include({ machine_type: "g2-standard-4", metrics: { loss: 0.25 } });
    expect(shown.code).to.deep.include({ commit: rig.git("rev-parse HEAD"), changedFiles: [" M word"] });
    expect(shown.files).to.deep.include({ path: "outputs/out.txt", size: "edited first 1  10\n".length });
    expect(shown.usd).to.equal((await rig.succeeds("cost")).usd.total);
    expect(shown.next_step.commands).to.deep.equal(["lanes fetch 7-gpu --to results/7-gpu"]);
    const { stdout: text } = await rig.onTerminal("show 7-gpu");
    for (const line of [
      /command +bash job/,
      /uncommitted +M word/,
      /inputs +data: /,
      /variables +SEED=1/,
      /loss = 0.25/,
      /launched +20/,
    ])
      expect(text).to.match(line);
    expect(JSON.stringify(shown) + text).to.not.include(env.API_KEY);

    rmSync(rig.cwd, { recursive: true });
    mkdirSync(rig.cwd);
    rig.write("lanes.yaml", "intent: cpu-small\nsetupCmd: 'false'\nenv: {ADDED: by-settings}\n");
    const elsewhere = { env: { ...rig.asSeenFromAnotherMachine(), ...env } };
    expect((await rig.lanes("rerun 7-gpu")).json).to.include({ reason: "missing_secret", workload_dispatched: false });
    const second = await rig.succeeds("rerun 7-gpu --wait", [], elsewhere);
    expect(second).to.deep.include({ log_tail_excerpt: "edited first 1  10", code: first.code, warnings: [] });
    expect(second).to.include({ machine_type: "g2-standard-4", worst_case_cost_usd: first.worst_case_cost_usd });

    rig.write("other", "second");
    const overrides = "--env SEED=2 --input data=./other --intent cpu-small";
    const third = await rig.succeeds(`rerun 7-gpu --attempt ${first.attempt_id} ${overrides} --detach --wait`, [], {
      env,
    });
    expect(third).to.include({ log_tail_excerpt: "edited second 2  10", machine_type: "e2-standard-2" });

    const { attempts } = await rig.succeeds("history 7-gpu");
    expect(attempts.map(({ attempt_id }) => attempt_id)).to.deep.equal(
      [third, second, first].map(({ attempt_id }) => attempt_id),
    );
    expect(attempts[0]).to.deep.include({ status: "done", env: { SEED: "2" }, metrics: { loss: 0.25 } });
    expect((await rig.onTerminal("history")).stdout).to.include("SEED=2 bash job");
    expect((await rig.lanes("history 7")).code).to.equal(2);

    await rig.bucket.delete(first.code.object);
    expect((await rig.lanes("rerun 7-gpu", [], { env })).json).to.include({ reason: "cannot_rerun" });
    const mended = await rig.succeeds("rerun 7-gpu --workdir . --output other --wait -- touch other", [], { env });
    expect(mended.code.digest).to.not.equal(first.code.digest);
  });

  scenario("show gives the next step of a gate, a crash, unsaved evidence and a live lane", async (rig) => {
    await rig.fault("store-error", { instance: "eps-issue-3", path: "outputs", status: 403 });
    const [gate, , unsaved] = await Promise.all([
      runGuest(rig, sentinel("g", { gate: "review" }), { stack: "issue-1" }),
      runGuest(rig, "false", { stack: "issue-2" }),
      runGuest(rig, "echo 1 > out", { stack: "issue-3", saveTimeout: "10s" }),
      bootGuest(rig, "sleep 600", { stack: "issue-4" }),
    ]);
    await Promise.all([rig.gone("issue-1"), rig.gone("issue-2")]);
    const commands = async (lane) => (await rig.succeeds(`show ${lane}`)).next_step.commands;
    expect(await Promise.all([1, 2, 3, 4].map(commands))).to.deep.equal([
      ["lanes park 1"],
      ["lanes logs 2 --tail 50", "lanes rerun 2"],
      [`lanes rescue 3 --attempt ${unsaved.attempt_id}`],
      ["lanes logs 4 --follow", "lanes cancel 4"],
    ]);
    await release(rig.session, { issue: 1 }, gate.attempt_id, { swept: true });
    expect(await commands(1), "after the janitor").to.deep.equal(["lanes park 1"]);
    await rig.succeeds("park 1");
    expect(await commands(1)).to.deep.equal(["lanes fetch 1 --to results/1"]);
  });
});
