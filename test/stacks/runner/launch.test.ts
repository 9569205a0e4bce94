import { existsSync, rmSync } from "node:fs";
import { expect } from "chai";
import { insertBody } from "../../support/guest";
import { readExecutions } from "../../support/ledger";
import { atRest, finished, SECRET, submit, submittedSecrets, webhook } from "../../support/runner";
import { scenario } from "../../support/scenario";
import { until } from "../../support/until";

/** Each try takes one step, and only the third ends by itself. */
const TRAIN = `
step=$(( $(cat ckpt/step 2>/dev/null || echo 0) + 1 ))
mkdir -p ckpt; echo $step > ckpt/step
echo "step $step of $(cat "$EPS_INPUTS_DIR/data/name") with \${#API_KEY}"
touch "$1-$step"
[ $step = 3 ] || sleep 600`;
const QUEUED = { status: "running", phase: "queued", final: false, detached: true };

describe("launch --detach", () => {
  scenario("a Spot lane is preempted twice, and finishes from its checkpoint with no client alive", async (rig) => {
    rig.write("code/train.sh", TRAIN);
    rig.write("data/name", "first");
    const flags =
      "--issue 7 --spot-tolerant --retries 2 --checkpoint ckpt --workdir code --input data=./data --secret API_KEY";
    const submitted = await submit(rig, flags, `bash train.sh ${rig.folder}/step`, { env: SECRET });
    expect(submitted).to.include({ outcome: "submitted", attempt_id: null });
    expect(submitted.note).to.include("NO WORKLOAD HAS STARTED");
    for (const folder of ["code", "data"]) rmSync(`${rig.cwd}/${folder}`, { recursive: true });
    const elsewhere = { env: rig.asSeenFromAnotherMachine() };
    const [waiting, following] = [
      rig.lanes("wait --issue 7", [], elsewhere),
      rig.lanes("logs --issue 7 --follow", [], elsewhere),
    ];

    for (const step of [1, 2]) {
      const live = await rig.pollUntil(
        `step ${step}`,
        ({ status, phase }) => status === "running" && phase === "workload",
      );
      await until(`the end of step ${step}`, () => existsSync(`${rig.folder}/step-${step}`));
      // Nothing stays up to watch a healthy VM.
      await atRest(rig);
      await rig.fault("preempt", { instance: "eps-issue-7" });
      const next = await rig.pollUntil("the retry", (result) => {
        const isLast = result.status === "done" && step === 2;
        expect(result.final && !isLast, JSON.stringify(result)).to.be.false;
        return ![null, live.attempt_id].includes(result.attempt_id) && result.phase !== null;
      });
      expect(next.owner).to.equal("you@sandbox.invalid");
    }
    const { code, json, stderr } = await waiting;
    expect([code, json.status, json.log_tail_excerpt], stderr).to.deep.equal([0, "done", "step 3 of first with 16"]);
    expect((await following).stdout.match(/^step \d/gm)).to.deep.equal(["step 1", "step 2", "step 3"]);
    await finished(rig);
    const models = rig.events("insert").map(({ body }) => body.scheduling.provisioningModel);
    expect(models).to.deep.equal(["SPOT", "SPOT", "STANDARD"]);
    expect(rig.events("execution").map(({ by }) => by))
      .to.include("guest")
      .and.not.include("schedule");
    expect(readExecutions(rig.sandbox)).not.to.include(SECRET.API_KEY);
    expect((await rig.succeeds("runner logs --tail 500")).lines.map(({ text }) => text)).to.include("issue-7: done.");
  });

  scenario("is refused at once as a launch is, and the same one again changes nothing", async (rig) => {
    const refusals = { "--secret ABSENT_KEY": "missing_secret", "--input data=./absent": "input_not_found" };
    for (const [flags, reason] of Object.entries(refusals)) {
      const { code, json } = await rig.launch(`--issue 7 --detach ${flags}`, "true");
      expect([code, json.reason, json.workload_dispatched]).to.deep.equal([2, reason, false]);
    }
    expect(rig.events("execution")).to.be.empty;

    await rig.fault("stockout");
    const flags = "--issue 7 --queue-timeout 1h --zone us-central1-a";
    await submit(rig, flags, "echo first");
    expect(await submit(rig, flags, "echo first")).to.include({ outcome: "reconnected" });
    expect((await rig.launch(`${flags} --detach`, "echo second")).json).to.include({ reason: "lane_busy" });
    const other = { env: { LANES_SANDBOX_USER: "other" } };
    expect((await rig.launch(`${flags} --detach --replace`, "true", other)).json).to.include({
      reason: "owned_by_another",
    });
    expect((await rig.lanes("cancel --issue 7", [], other)).json).to.include({ reason: "owned_by_another" });
    await rig.pollUntil("the wait for capacity", ({ waits_for }) => waits_for === "capacity");
    expect(await rig.poll()).to.include(QUEUED);
    expect((await rig.succeeds("list")).lanes[0]).to.include({ phase: "queued", detached: true });
    expect((await rig.lanes("finalize --issue 7")).code).to.equal(3);

    expect(await submit(rig, `${flags} --replace`, "echo second")).to.include({ outcome: "submitted" });
    await until("the new submission's turn", () => readExecutions(rig.sandbox).split("issue-7: ready").length > 2);
    await rig.fault("clear");
    expect(await rig.succeeds("wait --issue 7")).to.include({ status: "done", log_tail_excerpt: "second" });
    await finished(rig);
    expect(rig.events("boot")).to.have.length(1);
  });

  scenario(
    "a launch that the runner gives up on is dead in every report, and not the lane's earlier attempt",
    async (rig) => {
      const { url, posts } = await webhook(rig);
      const first = await rig.launch("--issue 7 --detach --wait", "echo earlier");
      expect(first.json, first.stderr).to.include({ status: "done", detached: true, workload_dispatched: true });
      await finished(rig);
      await rig.fault("stockout");
      const run = await rig.launch("--issue 7 --zone us-central1-a --notify HOOK --detach --wait", "true", {
        env: { HOOK: url },
      });
      const dead = { status: "dead", reason: "no_compute_available", attempt_id: null };
      expect(run.code).to.equal(1);
      expect(run.json).to.include({ ...dead, final: true, workload_dispatched: false });
      await finished(rig);
      expect(posts).to.have.length(1);
      expect(posts[0]).to.include({ ...dead, lane: "issue-7" });
      expect(readExecutions(rig.sandbox)).not.to.include("t0ken");
      expect((await rig.succeeds("list")).lanes[0]).to.include(dead);
      const logs = await rig.lanes("logs --issue 7");
      expect([logs.stdout, logs.stderr.includes("The runner did not launch it")]).to.deep.equal(["", true]);
      expect(await rig.succeeds("finalize --issue 7")).to.include({ attempt_id: null });
      expect((await rig.succeeds("list")).lanes).to.be.empty;
    },
  );

  scenario("a VM that goes without a word is retried at the next tick, and the webhook hears of it", async (rig) => {
    const { url, posts } = await webhook(rig);
    const latch = rig.latch();
    await submit(rig, `--issue 7 --spot-tolerant --retries 1 --secret API_KEY --notify ${url}`, latch.wait, {
      env: SECRET,
    });
    const { attempt_id } = await rig.pollUntil("the workload", ({ phase }) => phase === "workload");
    await atRest(rig);
    await rig.fault("network-loss", { instance: "eps-issue-7" });
    await rig.fault("broken-python");
    await rig.fault("preempt", { instance: "eps-issue-7" });
    await rig.event("poweroff");
    await rig.fault("clear");
    expect(await rig.pollUntil("the wait for a retry", ({ phase }) => phase === "queued")).to.include({
      ...QUEUED,
      waits_for: "runner",
    });
    expect(await rig.poll("issue-7", attempt_id)).to.include({ final: true, reason: "preempted" });
    expect(await submittedSecrets(rig)).to.have.length(1);
    latch.open();
    await rig.succeeds("sandbox fault tick");
    expect(await rig.succeeds("wait --issue 7")).to.include({ status: "done" });
    await finished(rig);
    await until("the guest's message", () => posts.some(({ status }) => status === "done"));
    expect(posts.filter((post) => post.attempt_id === attempt_id).map(({ reason }) => reason)).to.include("preempted");
  });

  scenario("a replacement that is refused does not pass the old VM's verdict off as its own", async (rig) => {
    const latch = rig.latch();
    await rig.launched("--issue 7", latch.wait);
    await rig.fault("api-error", { path: ":run", status: 403, count: 1 });
    await submit(rig, "--issue 7 --replace --secret API_KEY", "true", { env: SECRET });
    await rig.session.cloud.secrets.delete((await submittedSecrets(rig))[0]);
    await rig.fault("tick");
    await finished(rig);
    const waiting = rig.lanes("wait --issue 7");
    await waiting.printed(/issue-7: workload/);
    latch.open();
    expect((await waiting).json).to.include({ status: "dead", reason: "missing_secret", attempt_id: null });
  });

  scenario("may snapshot and delete a disk that was left under its VM's name", async (rig) => {
    const body = insertBody("eps-issue-7");
    body.disks[0].autoDelete = false;
    const url = `${rig.address.url}/compute/v1/projects/lanes-sandbox/zones/us-central1-a/instances`;
    await rig.session.cloud.credentials.send({ method: "POST", url, json: body });
    await rig.event("boot");
    await rig.session.cloud.credentials.send({ method: "DELETE", url: `${url}/eps-issue-7` });
    await rig.event("delete");
    await submit(rig, "--issue 7 --zone us-central1-a", "true");
    expect(await rig.succeeds("wait --issue 7")).to.include({ status: "done" });
    await finished(rig);
    expect(rig.events("snapshot").map(({ name }) => name.slice(0, 11))).to.deep.equal(["lanes-disk-"]);
  });
});
