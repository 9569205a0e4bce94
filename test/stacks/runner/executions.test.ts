import { expect } from "chai";
import { RECORD } from "../../../lanes/record/objects";
import { openHome } from "../../../stacks/runner/installation";
import { readExecutions } from "../../support/ledger";
import { alterJob, atRest, booted, finished, SECRET, submit, writePlan } from "../../support/runner";
import { scenario } from "../../support/scenario";
import { until } from "../../support/until";

/** Cloud Run starts a task four times, so each scenario has three. A kill comes just after its request has taken effect. */
const STEPS = {
  "its lease, the plan's lease and a spec": ["POST lanes-runner/lease.json", "POST plan/lease.json", "POST /spec.json"],
  "a secret, a lane's claim and the next lane's claim": [
    "GET /versions/1:access",
    "POST issue-7-a/lease.json",
    "POST issue-7-b/lease.json",
  ],
  "an insert, its acknowledgement and a lane's release": [
    "POST /instances",
    "POST /ack.json",
    "DELETE detached/issue-7-a",
  ],
  "a teardown, a secret's removal and the plan's end": ["POST /teardown.json", "DELETE /lanes-work-", "POST /ended/"],
};
const kills = (rig) => readExecutions(rig.sandbox).match(/The container exited/g)?.length ?? 0;

async function submitChain(rig) {
  writePlan(rig, { a: { workloadCmd: "echo 1 > out", secret: "API_KEY" }, b: { needs: "a", workloadCmd: "true" } });
  await rig.succeeds("plan run plan.yaml --detach", [], { env: SECRET });
}

async function expectEachRanOnce(rig) {
  await finished(rig);
  expect(await rig.succeeds("plan status plan.yaml")).to.include({ status: "done" });
  expect(booted(rig)).to.deep.equal(["a", "b"]);
  expect(await rig.compute.listInstances()).to.be.empty;
}

describe("the runner's executions", () => {
  for (const [title, steps] of Object.entries(STEPS))
    scenario(`start no lane twice and lose none, though killed after ${title}`, async (rig) => {
      for (const [method, path] of steps.map((step) => step.split(" ")))
        await rig.fault("kill-execution", { method, path });
      await submitChain(rig);
      await expectEachRanOnce(rig);
      // Two requests that are made at the same moment share one kill.
      expect(kills(rig)).to.be.within(steps.length - 1, steps.length);
    });

  scenario("act one at a time, however many are started, and however often the plan is submitted", async (rig) => {
    await rig.succeeds("runner status");
    await Promise.all([submitChain(rig), submitChain(rig)]);
    await rig.fault("tick");
    await rig.event("insert");
    await rig.fault("tick");
    await expectEachRanOnce(rig);
    expect(readExecutions(rig.sandbox)).to.include("is at work");
  });

  scenario(
    "that keep failing stall the lane in every report, until a tick takes over the lease that ran out",
    async (rig) => {
      await rig.fault("kill-execution", { method: "POST", path: "launch.issue-7/lease.json", count: 4 });
      await submit(rig, "--issue 7", "true");
      await atRest(rig);
      const stalled = { status: "stalled", reason: "runner_failing" };
      const polled = await rig.poll();
      expect(polled).to.include({ ...stalled, final: false });
      expect(polled.note).to.include("lanes runner logs");
      expect((await rig.succeeds("list")).lanes[0]).to.include(stalled);
      const status = await rig.lanes("runner status");
      expect([status.code, status.json.status, status.json.last_execution.status]).to.deep.equal([
        1,
        "failing",
        "failed",
      ]);
      expect((await rig.lanes("doctor")).json.checks.find(({ name }) => name === "runner")).to.include({
        status: "fail",
      });
      const dashboard = rig.lanes("dashboard");
      try {
        const line = new Promise((resolve) => dashboard.child.stdout.once("data", resolve));
        const page = await (await fetch(JSON.parse(String(await line)).url)).text();
        expect(page).to.include("waits for the runner").and.include("lanes runner logs");
      } finally {
        dashboard.child.kill("SIGKILL");
      }

      await rig.fault("tick");
      expect(await rig.succeeds("wait --issue 7")).to.include({ status: "done" });
      await finished(rig);
      expect(await rig.succeeds("runner status")).to.include({ status: "ready" });
      expect(rig.events("boot")).to.have.length(1);
    },
  );

  scenario("hand over before the time limit, and a request keeps its place in Compute Engine's queue", async (rig) => {
    await rig.fault("stockout");
    await submit(
      rig,
      "--issue 7 --intent ft-7b --zone us-central1-a --provisioning-model FLEX_START --queue-timeout 1d",
      "true",
    );
    const held = () => rig.events("insert").filter(({ body }) => body.params?.requestValidForDuration);
    await until(
      "the held request",
      () => readExecutions(rig.sandbox).includes("Waiting in Compute Engine") && held().length === 1,
    );
    await until("the end of the update", () => rig.pulumi.locks("issue-7").length === 0);
    await alterJob(rig, ({ env }) => {
      const variable = env.find(({ name }) => name === "LANES_RUNNER");
      variable.value = JSON.stringify({ ...JSON.parse(variable.value), seconds: 15 });
    });
    // An update of the runner also ends the execution that runs.
    await RECORD.runner.write(rig.bucket, undefined, await RECORD.runner.read(rig.bucket));
    await until("two handovers", () => rig.events("execution").filter(({ by }) => by === "runner").length >= 2);
    expect(held()).to.have.length(1);
    expect(await rig.poll()).to.include({ status: "running", phase: "queued" });
    await alterJob(rig, ({ env }) => {
      const variable = env.find(({ name }) => name === "LANES_RUNNER");
      variable.value = JSON.stringify({ ...JSON.parse(variable.value), seconds: 3_600 });
    });
    await rig.fault("age", { instance: "eps-issue-7", hours: 2 });
    await until("the renewal", () => held().length === 2);
    await rig.fault("clear");
    const { attempt_id } = await rig.succeeds("wait --issue 7");
    await finished(rig);
    expect(await rig.bucket.listFolders("issue-7/att-")).to.deep.equal([`issue-7/${attempt_id}/`]);
    expect(
      rig
        .events("execution-end")
        .map(({ failure }) => failure)
        .filter(Boolean),
    ).to.be.empty;
  });

  scenario("try a failed download again, while other work keeps the same execution up", async (rig) => {
    const latch = rig.latch();
    await rig.launched("--issue 8", latch.wait);
    await submit(rig, "--issue 8", latch.wait);
    const { bundle } = await RECORD.runner.read(rig.bucket);
    await rig.fault("store-error", { who: "client", op: "read", path: bundle.packages, status: 403, count: 1 });
    await submit(rig, "--issue 7", "true");
    expect(await rig.succeeds("wait --issue 7")).to.include({ status: "done" });
    expect(readExecutions(rig.sandbox))
      .to.include("The bundle could not be fetched")
      .and.not.include("The container exited");
    latch.open();
    await finished(rig);
  });

  for (const part of ["lanes", "packages"])
    scenario(`run nothing from a bundle whose archive of ${part} has another hash`, async (rig) => {
      await rig.succeeds("runner status");
      const { home, bundle } = await RECORD.runner.read(rig.bucket);
      const { bucket, prefix } = openHome(rig.session, home);
      const other = await bucket.read(`${prefix}bundle/${bundle[part === "lanes" ? "packages" : "lanes"]}.tar.gz`);
      await bucket.write(`${prefix}bundle/${bundle[part]}.tar.gz`, other.body);
      await submit(rig, "--issue 7", "true");
      await atRest(rig);
      expect(readExecutions(rig.sandbox)).to.include("does not have the SHA-256 that the job names");
      expect(await rig.poll()).to.include({ status: "stalled", reason: "runner_failing" });
      expect(rig.events("insert")).to.be.empty;
    });
});
