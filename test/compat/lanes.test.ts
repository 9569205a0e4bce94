import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { createInterface } from "node:readline";
import { expect } from "chai";
import { quote } from "shlex";
import { parse } from "yaml";
import { until } from "../support/until";
import { BUCKET, COMPUTE, SECRET } from "./client";
import { readJson, STACKS } from "./fixture";
import { type Upgraded, afterUpgrade, RELEASES } from "./releases";

const LIVE = "--issue 1 --lane-suffix train";
const LIVE_LOG = `[phase=train] the key is ${"*".repeat(SECRET.length)}\n`;
const CHANGES_TO_A_VM = ["insert", "delete", "set-metadata", "poweroff"];
const ROWS = Array.from({ length: 200 }, (_, index) => index + 1);

const latest = (user: Upgraded) => Object.values(user.attempts)[0];
const handleFile = (stack: string) => `../home/handles/${stack}-handle.json`;
const launching = (flags: string, command: string) => `launch ${flags} --wait --workload-cmd ${quote(command)}`;

/** Poll by name and by handle file, wait, list and cost all tell of the same attempt. */
async function expectOpens(user: Upgraded, stack: string, flags: string, verdict) {
  const expected = { attempt_id: user.attempts[stack], ...verdict };
  const polled = await user.frozen(`poll ${flags}`);
  expect(polled).to.include(expected);
  expect(await user.json(`poll --handle-file ${handleFile(stack)}`)).to.include(expected);
  const { lanes } = await user.frozen("list");
  expect(lanes).to.have.lengthOf(1);
  expect(lanes[0]).to.include({ lane: stack, attempt_id: expected.attempt_id, status: verdict.status });
  const [{ attempts }] = (await user.frozen("cost")).issues[0].lanes;
  expect(attempts.find(({ attempt_id }) => attempt_id === expected.attempt_id).usd.total).to.be.above(0);
  return polled;
}

async function expectTornDown(user: Upgraded, stack: string) {
  expect(existsSync(join(user.sandbox, STACKS, `${stack}.json`)), "the stack").to.be.false;
  for (const kind of ["instances", "disks"])
    expect(String(await user.api(`${COMPUTE}/aggregated/${kind}`))).to.not.include(`eps-${stack}`);
  const { lanes } = await user.json("list --all");
  expect(lanes.find(({ lane }) => lane === stack)).to.include({ torn_down: true });
}

async function destroy(user: Upgraded, stack: string) {
  await user.pulumi(`destroy --yes --skip-preview --remove --stack ${stack}`);
  await expectTornDown(user, stack);
}

/** The release's own guest has booted from the stored script, and has reported its workload. */
async function oldGuestRuns(user: Upgraded) {
  const { disk } = await until("the boot", () => user.events("boot")[0]);
  const log = join(disk, "workspace/logs/issue-1.log");
  await until("the workload", () => existsSync(log) && readFileSync(log, "utf8").includes("[phase=train]"));
  const since = Date.now();
  const isHeartbeat = ({ t, instance, name }) => t > since && instance && name.endsWith("/status.json");
  const { name } = await until("a heartbeat", () => user.events("object").find(isHeartbeat));
  // That heartbeat may have been made before the workload began, and only stored afterwards.
  const url = `/storage/v1/b/${BUCKET}/o/${encodeURIComponent(name)}?alt=media`;
  await until("the workload's heartbeat", async () => JSON.parse(await user.api(url)).progress === "train");
}

async function expectDrained(user: Upgraded) {
  const verdict = { status: "dead", reason: "cancelled", persist: "ok", attempt_id: latest(user) };
  expect(await user.json(`poll ${LIVE}`)).to.include(verdict);
  const { result, read } = await user.fetch(LIVE, "drained");
  expect(result.complete).to.be.true;
  expect(read("outputs/last.txt")).to.equal("saved on SIGTERM\n");
  expect(read("workload.log")).to.equal(`${LIVE_LOG}stopping\n`);
  expect(String(await user.api("/secretmanager/v1/projects/lanes-sandbox/secrets"))).to.not.include("API_KEY");
}

function liveLane(test) {
  test("opens, a launch reconnects to it, cancel drains its guest, and it resumes", async (user: Upgraded) => {
    await oldGuestRuns(user);
    await expectOpens(user, "issue-1-train", LIVE, { status: "running", phase: "workload", progress: "train" });
    expect(await user.logs(LIVE)).to.equal(LIVE_LOG);
    expect((await user.fetch(LIVE, "so-far", "frozen")).read("workload_so_far.log")).to.equal(LIVE_LOG);
    expect(await user.frozen(`wait ${LIVE} --timeout 1s`, 75)).to.include({ timed_out: true });

    const reconnect = { outcome: "reconnected", workload_dispatched: false, attempt_id: latest(user) };
    expect(await user.frozen(`launch ${LIVE}`)).to.include(reconnect);
    const { extra, ...handle } = readJson(join(user.fixture, "handles/issue-1-train-handle.json"));
    const rewritten = readJson(join(user.project, handleFile("issue-1-train")));
    expect(rewritten).to.include(handle);
    expect(rewritten.extra).to.deep.include({ ...extra, reconnected: true });
    expect(await user.frozen(`launch ${LIVE} --env SEED=2`, 2)).to.include({ reason: "lane_busy" });
    const asAnother = { env: { LANES_SANDBOX_USER: "another" } };
    expect(await user.frozen(`cancel ${LIVE} --json`, 2, asAnother)).to.include({ reason: "owned_by_another" });
    expect(await user.frozen("audit --delete")).to.include({ billing: 1 });
    expect(user.events(...CHANGES_TO_A_VM)).to.deep.equal([]);

    expect(await user.frozen(`cancel ${LIVE}`)).to.include({ stack_removed: true });
    await expectTornDown(user, "issue-1-train");
    await expectDrained(user);
    await user.json(launching(`${LIVE} --resume-from last`, "cat partial.txt last.txt"));
    expect(await user.logs(LIVE)).to.equal("seed 1\nsaved on SIGTERM\n");
  });

  test("plain pulumi up reconnects to it, and destroy then drains its guest", async (user: Upgraded) => {
    await oldGuestRuns(user);
    await user.pulumi("stack select issue-1-train");
    const before = JSON.parse(await user.pulumi("stack output --json"));
    const settings = { ...parse(readFileSync(join(user.project, "lanes.yaml"), "utf8")), workdir: user.project };
    const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
    const config = Object.entries(settings).flatMap(([key, value]) => ["--plaintext", `${key}=${asText(value)}`]);
    await user.pulumi("config set-all", config);
    await user.pulumi("up --yes --skip-preview");
    const outputs = user.expectFields("pulumi stack output", JSON.parse(await user.pulumi("stack output --json")));
    const { deadline } = await user.json(`poll ${LIVE}`);
    expect(outputs).to.include({
      ...before,
      outcome: "reconnected",
      workloadDispatched: false,
      phase: "workload",
      deadline,
    });
    expect(user.events(...CHANGES_TO_A_VM)).to.deep.equal([]);
    await destroy(user, "issue-1-train");
    await expectDrained(user);
  });

  test("plain pulumi destroy drains its guest, from the stack as it was left", async (user: Upgraded) => {
    await oldGuestRuns(user);
    await destroy(user, "issue-1-train");
    await expectDrained(user);
  });
}

function expectFinishedOutputs({ read, path }, folder: string) {
  expect(readdirSync(path(`${folder}/rows`))).to.have.lengthOf(ROWS.length);
  for (const row of ROWS) expect(read(`${folder}/rows/${row}.txt`)).to.equal(`row ${row}\n`);
  const files = { "model.bin": "\0\x01\xff", "naïve name.txt": "spaced\n", "two\nlines": "broken\n" };
  for (const [name, content] of Object.entries(files)) expect(read(`${folder}/${name}`), name).to.equal(content);
  expect(statSync(path(`${folder}/serve`)).mode & 0o100, "the executable bit").to.not.equal(0);
}

function finishedLane(test) {
  test("opens, answers its request id, is finalized, and serves a resume and an input", async (user: Upgraded) => {
    const polled = await expectOpens(user, "issue-2", "--issue 2", { status: "done", persist: "ok", exit_code: 0 });
    expect(polled.sentinels[0]).to.include({ note: "loss is 0.3", blocks_pipeline: false });
    expect(await user.frozen("wait --issue 2")).to.include({ status: "done" });
    expect([await user.logs("--issue 2"), await user.logs("--issue 2 --setup")]).to.deep.equal([
      "trained\n",
      "prepared\n",
    ]);
    const fetched = await user.fetch("--issue 2", "old", "frozen");
    expect(fetched.result.complete).to.be.true;
    expectFinishedOutputs(fetched, "outputs");
    expect(fetched.read("external/workspace/report.txt")).to.equal("outside\n");
    const replayed = await user.frozen("launch --issue 2 --request-id first");
    expect(replayed).to.include({ replayed: true, attempt_id: latest(user) });

    expect(await user.frozen(`finalize --handle-file ${handleFile("issue-2")}`)).to.include({ stack_removed: true });
    await expectTornDown(user, "issue-2");
    expect(readdirSync(join(user.home, "handles"))).to.deep.equal(["issue-2-handle.json.finalized"]);
    expect(user.events("insert")).to.be.empty;

    const flags = `--issue 2 --resume-from ${latest(user)} --input old=issue-2/${latest(user)}`;
    const command = 'cp -a . ../seen; mv ../seen resumed; cp -a "$EPS_INPUTS_DIR/old" input; compgen -e';
    expect(await user.frozen(launching(flags, command))).to.include({ status: "done", persist: "ok" });
    const variables = (await user.logs("--issue 2"))
      .match(/^(EPS_\w+|\w+_ROOT)$/gm)
      .filter((name) => !/^(LANES|GCE)_/.test(name));
    user.expectFields("a workload's variables", Object.fromEntries(variables.sort().map((name) => [name, ""])));
    const next = await user.fetch("--issue 2", "new");
    for (const folder of ["outputs", "outputs/resumed", "outputs/input"]) expectFinishedOutputs(next, folder);
  });

  test("is shown, listed in its history, and run again from its record", async (user: Upgraded) => {
    const { guest, workloadDigest } = readJson(join(user.fixture, "bucket/issue-2", latest(user), "spec.json"));
    expect(await user.json("show 2")).to.deep.include({ status: "done", command: guest.command, metrics: {} });
    const again = await user.json("rerun 2 --wait");
    expect(again).to.deep.include({ status: "done", workload_dispatched: true, code: guest.code });
    const { read } = await user.fetch("2", "again");
    expect(JSON.parse(read("spec.json")).workloadDigest).to.equal(workloadDigest);
    const { attempts } = await user.json("history 2");
    expect(attempts.map(({ attempt_id }) => attempt_id)).to.deep.equal([again.attempt_id, latest(user)]);
  });

  test("fetch and finalize notice a damaged pack, and plain pulumi destroy ends it", async (user: Upgraded) => {
    const packs = `issue-2/${latest(user)}/packs`;
    const [name] = readdirSync(join(user.fixture, "bucket", packs)).map((pack) => `${packs}/${pack}`);
    const body = readFileSync(join(user.fixture, "bucket", name));
    body.write("ROW 100", body.indexOf("row 100"));
    // The store takes one write a second to an object.
    const { t: writtenAt } = user.events("object").find((event) => event.name === name);
    await until("the pack to be writable", () => Date.now() > writtenAt + 1000);
    await user.api(`/upload/storage/v1/b/${BUCKET}/o?uploadType=media&name=${name}`, { method: "POST", body });
    expect((await user.frozen("fetch --issue 2 --to ../damaged", 3)).ok).to.be.false;
    expect((await user.frozen("finalize --issue 2", 3)).ok).to.be.false;
    await destroy(user, "issue-2");
    expect(await user.json("poll --issue 2")).to.include({ status: "done" });
  });
}

function checkpointedLane(test) {
  test("opens, and a launch over its stack resumes from the snapshot and not the torn file", async (user: Upgraded) => {
    const polled = await expectOpens(user, "issue-3", "--issue 3", { status: "dead", persist: "ok", exit_code: 1 });
    expect(polled.checkpoint_at).to.be.a("string");
    const [first] = readdirSync(join(user.fixture, "bucket/issue-3")).sort();
    expect(await user.logs("--issue 3")).to.equal("saved step 2\n");
    expect(await user.logs(`--issue 3 --attempt ${first}`)).to.equal("saved step 1\n");
    const { result, read } = await user.fetch("--issue 3", "old", "frozen");
    expect(result.complete).to.be.true;
    expect([read("checkpoint/ckpt/weights"), read("outputs/ckpt/weights")]).to.deep.equal(["weights 2\n", "torn\n"]);
    expect([read("checkpoint/ckpt/config"), read("outputs/vocabulary.txt")]).to.deep.equal(
      Array(2).fill("from the first attempt\n"),
    );

    await user.json(launching("--issue 3 --resume-from last", 'echo "$EPS_RESUMED_FROM"; cat ckpt/* vocabulary.txt'));
    const lines = [latest(user), "from the first attempt", "optimizer 2", "weights 2", "from the first attempt", ""];
    expect(await user.logs("--issue 3")).to.equal(lines.join("\n"));
    expect((await user.fetch("--issue 3", "new")).read("outputs/ckpt/weights")).to.equal("weights 2\n");
  });

  test("finalize ends it", async (user: Upgraded) => {
    expect(await user.frozen("finalize --issue 3")).to.include({ status: "dead", stack_removed: true });
    await expectTornDown(user, "issue-3");
  });

  test("plain pulumi destroy ends it", (user: Upgraded) => destroy(user, "issue-3"));
}

async function expectRescued(user: Upgraded, run: string) {
  const rescued = { rescued: true, status: "done", persist: "ok", kept_disk: null, attempt_id: latest(user) };
  expect(await user[run]("rescue --issue 4")).to.include(rescued);
  const { result, read, path } = await user.fetch("--issue 4", "rescued");
  expect(result.complete).to.be.true;
  const contents = ["outputs/model.bin", "outputs/metrics.txt", "workload.log"].map(read);
  expect(contents).to.deep.equal(["precious\n", "stored\n", "trained\n"]);
  expect(existsSync(path("outputs/job")), "the code, which the old journal says is no output").to.be.false;
  expect(String(await user.api(`${COMPUTE}/global/snapshots`))).to.not.include("lanes-att");
}

function keptDisk(test) {
  test("opens, is guarded until a rescue, and then serves a resume", async (user: Upgraded) => {
    const polled = await expectOpens(user, "issue-4", "--issue 4", { status: "done", missing_count: 1 });
    expect(polled.kept_disk).to.include({ kind: "disk", name: "eps-issue-4" });
    expect(await user.logs("--issue 4")).to.equal("trained\n");
    const { result, read } = await user.fetch("--issue 4", "partial", "frozen");
    expect([result.complete, result.missing[0].path]).to.deep.equal([false, "outputs/model.bin"]);
    expect(read("outputs/metrics.txt")).to.equal("stored\n");
    await user.frozen("finalize --issue 4", 3);
    await user.frozen("audit --delete");
    expect(user.events(...CHANGES_TO_A_VM)).to.deep.equal([]);

    await expectRescued(user, "frozen");
    expect(await user.json("finalize --issue 4")).to.include({ stack_removed: true });
    await expectTornDown(user, "issue-4");
    await user.json(launching("--issue 4 --resume-from last", "cat model.bin metrics.txt"));
    expect(await user.logs("--issue 4")).to.equal("precious\nstored\n");
  });

  test("plain pulumi destroy keeps a snapshot, which a rescue reads", async (user: Upgraded) => {
    await destroy(user, "issue-4");
    expect((await user.json("poll --issue 4")).kept_disk).to.include({ kind: "snapshot" });
    await expectRescued(user, "json");
  });
}

const statesOf = ({ lanes }) => Object.fromEntries(lanes.map(({ name, state }) => [name, state]));
const DATA_DONE = { "data-a": "done", "data-b": "done" };

function planAtGate(test) {
  test("stays held, and after approval runs only the lane that waited", async (user: Upgraded) => {
    const held = { ...DATA_DONE, pilot: "gate", full: "waiting" };
    expect(statesOf(await user.frozen("plan status plan.yaml"))).to.deep.equal(held);
    expect(statesOf(await user.frozen("plan run plan.yaml", 10))).to.deep.equal(held);
    const atGate = { status: "gate", gate: "review", attempt_id: user.attempts["issue-5-pilot"] };
    expect(await user.frozen(`wait --handle-file ${handleFile("issue-5-pilot")}.finalized`, 10)).to.include(atGate);
    expect((await user.frozen("park --issue 5 --lane-suffix pilot")).sentinels[0]).to.include({ note: "loss is 0.3" });
    expect((await user.fetch("--issue 5 --lane-suffix pilot", "pilot")).read("outputs/pilot.txt")).to.equal(
      "pilot in tokens\n",
    );
    expect((await user.frozen("list --all")).lanes).to.have.lengthOf(3);
    expect((await user.frozen("cost --issue 5")).issues[0].lanes).to.have.lengthOf(3);

    await user.frozen("plan approve plan.yaml pilot --note 'go on'");
    const ended = await user.frozen("plan run plan.yaml --timeout 6m");
    expect(statesOf(ended)).to.deep.equal({ ...DATA_DONE, pilot: "approved", full: "done" });
    expect(user.events("insert").map(({ instance }) => instance)).to.deep.equal(["eps-issue-5-full"]);
    expect(await user.logs("--issue 5 --lane-suffix full")).to.equal("part a\npart b\npilot in tokens\ngo on\n");
    await expectTornDown(user, "issue-5-full");
  });

  test("is shown as waiting for a decision, and has results and a dry run", async (user: Upgraded) => {
    const commands = async () => (await user.json("show 5-pilot")).next_step.commands;
    expect(await commands()).to.include("lanes plan approve FILE pilot");
    expect(statesOf(await user.json("plan results plan.yaml"))).to.deep.equal({
      ...DATA_DONE,
      pilot: "gate",
      full: "waiting",
    });
    const { lanes } = await user.json("plan run plan.yaml --dry-run");
    expect(lanes.filter(({ would_run }) => would_run).map(({ name }) => name)).to.deep.equal(["full"]);
    await user.json("plan run plan.yaml", 10);
    expect((await commands())[0]).to.match(/^lanes plan approve --issue 5 --name \w+ pilot$/);
  });

  test("can be rejected and cancelled, and then starts nothing", async (user: Upgraded) => {
    const rejected = { ...DATA_DONE, pilot: "rejected", full: "skipped" };
    expect(statesOf(await user.frozen("plan reject plan.yaml"))).to.deep.equal(rejected);
    await user.frozen("plan cancel plan.yaml");
    expect(statesOf(await user.json("plan run plan.yaml", 1))).to.deep.equal(rejected);
    expect(user.events("insert")).to.be.empty;
  });
}

async function otherCommands(user: Upgraded) {
  expect(await user.frozen("launch --issue 6 --dry-run")).to.include({ dry_run: true });
  expect(await user.frozen("launch --issue 0", 2)).to.include({ reason: "invalid_issue" });
  expect((await user.frozen("doctor")).checks).to.not.be.empty;
  expect(await user.frozen("init --preview")).to.include({ ok: true });
  const dashboard = user.lanes("dashboard");
  const [line] = await Promise.race([
    once(createInterface(dashboard.child.stdout), "line"),
    dashboard.then(({ stderr }) => [stderr]),
  ]);
  dashboard.child.kill();
  await dashboard;
  expect(user.expectFields("dashboard", JSON.parse(line))).to.include({ ok: true });
  await user.frozen("sandbox start");
  await user.frozen("sandbox fault api-error status=403");
  expect(await user.frozen("poll --issue 2 --json")).to.include({ ok: false, retryable: true });
  expect(await user.frozen("sandbox stop")).to.include({ stopped: true });
}

for (const release of RELEASES) {
  describe(`what ${basename(release)} left:`, () => {
    const on = (fixture: string) => (title: string, body) => afterUpgrade(release, fixture, title, body);
    describe("a live lane", () => liveLane(on("live")));
    describe("a finished lane with packed files", () => finishedLane(on("finished")));
    describe("a lane with a checkpoint snapshot", () => checkpointedLane(on("checkpoint")));
    describe("a lane with a kept disk", () => keptDisk(on("kept-disk")));
    describe("a plan at a gate", () => planAtGate(on("gate")));
    describe("a project", () => on("finished")("gives the same fields for the other commands", otherCommands));
  });
}
