import { expect } from "chai";
import * as render from "../../../cli/render";
import { send } from "../../../cloud/http";
// From the build, because Node cannot load what it imports on demand from the source.
import { audit } from "../../../dist/stacks/janitor/audit";
import { attemptLabels, newAttemptId } from "../../../lanes/names";
import { optionsSchema } from "../../../lanes/settings/options";
import { serveDashboard } from "../../../library/dashboard/server";
import { OverviewReader } from "../../../stacks/dashboard/overview";
import { cost } from "../../../stacks/fleet/cost";
import { list } from "../../../stacks/fleet/list";
import { DEFAULT_LIMITS } from "../../../stacks/janitor/limits";
import { bootGuest, insertBody, runGuest, sentinel } from "../../support/guest";
import { scenario } from "../../support/scenario";

const [HOUR, DAY] = [3_600, 86_400];
const T4 = { machineType: "n1-standard-4", accelerator: "nvidia-tesla-t4" };
const SETTINGS = {
  prices: { "pd-ssd": 0.34, snapshot: 0.73, "e2-standard-2/SPOT": 1 },
  intents: { t4: { ...T4, hourlyUsd: 2 }, unpriced: T4 },
  bootDiskGb: 730,
};
const GATE = sentinel("g-1", { gate: "review" });

const readJson = async (rig, name) => JSON.parse((await rig.bucket.read(name)).body);
const lease = (issue, fields) => ({
  format: 2,
  attemptId: null,
  previousAttemptId: null,
  project: "lanes-sandbox",
  instanceName: `eps-issue-${issue}`,
  held: false,
  launcher: null,
  ...fields,
});

async function mixedProject(rig) {
  const now = Date.now() / 1000;
  const live = async (issue, more) => {
    const stack = `issue-${issue}`;
    const vm = await bootGuest(rig, "echo begun; sleep 600", { ...SETTINGS, heartbeat: "60s", stack, ...more });
    await rig.pollUntil("the workload", ({ phase }) => phase === "workload", stack);
    return vm;
  };
  await rig.fault("deny-self-delete");
  const [spot, , , noResult, , gate] = await Promise.all([
    live(1, { provisioningModel: "SPOT" }),
    live(2, { intent: "t4", provisioningModel: "STANDARD" }),
    live(3, { intent: "unpriced", provisioningModel: "STANDARD" }),
    ...[4, 5, 6].map((issue) => runGuest(rig, GATE, { ...SETTINGS, stack: `issue-${issue}` })),
    rig.compute.insertInstance("us-central1-a", insertBody("foreign")),
  ]);
  await rig.compute.createSnapshot(spot, "lanes-att-old", attemptLabels({ issue: 1 }, "att-old"), "us-central1");
  const damaged = [
    `issue-4/${noResult.attempt_id}/result.json`,
    "issue-5/lease.json",
    ...["decision.json", "manifest.json", "status.json"].map((name) => `issue-6/${gate.attempt_id}/${name}`),
    "sweep.json",
  ];
  for (const name of damaged) await rig.bucket.writeJson(name, "damaged");
  const queued = { host: "elsewhere", pid: 1, since: now, until: now + DAY, owner: "me", failures: 1 };
  await rig.bucket.writeJson("issue-7/lease.json", lease(7, { queued: { ...queued, machineType: "a3-highgpu-8g" } }));
  rig.write(`${rig.sandbox}/pulumi-state/.pulumi/stacks/lanes/issue-7.json`, "{}");
  await rig.bucket.writeJson("issue-8/cancelled.json", { format: 1, at: now });
  await rig.fault("slow-insert", { instance: "eps-issue-9", ms: 600_000 });
  // This VM stays PENDING, so its insert is sent without waiting for the operation.
  rig.compute.insertInstance = (zone, body) =>
    rig.session.cloud.credentials.send({
      method: "POST",
      url: `${rig.address.url}/compute/v1/projects/lanes-sandbox/zones/${zone}/instances`,
      headers: { "content-type": "application/json" },
      body: JSON.stringify(body),
    });
  await bootGuest(rig, "true", { ...SETTINGS, stack: "issue-9", intent: "lora-7b", queueTimeout: "1h" });
  return { unreadableId: noResult.attempt_id, gateId: gate.attempt_id };
}

/** A lane's status, whether it is queued, and its hourly price. A disk costs 0.34, and the snapshot 0.73. */
const EXPECTED = {
  "issue-1": ["running", false, 2.07],
  "issue-2": ["running", false, 2.34],
  "issue-3": ["running", false, null],
  "issue-4": ["stalled", false, 0.34],
  "issue-5": ["stalled", false, 0.34],
  "issue-6": ["gate", false, 0.34],
  "issue-7": ["running", true, 0],
  "issue-9": ["running", true, 0],
};
const byLane = (rows, price) =>
  Object.fromEntries(rows.map((row) => [row.lane, [row.status, row.phase === "queued", row[price]]]));
const named = (leftOut) => leftOut.map(({ kind, lane, reason }) => `${kind} ${lane} ${reason}`);

function auditedLanes({ records }) {
  return records
    .filter(({ lane_status }) => lane_status)
    .map(({ lane, lane_status: status, phase }) => {
      const prices = records.filter((each) => each.lane === lane).map(({ hourly_usd }) => hourly_usd);
      return { lane, status, phase, usd: prices.includes(null) ? null : +prices.reduce((a, b) => a + b).toFixed(4) };
    });
}

function shownLanes(page) {
  const rows = page.match(/<tr id="issue-.*?<\/tr>/gs).map((row) => {
    const [, lane, label, price] = /(issue-\d+).*?"status (\w+)".*>(unknown|\$[\d.]+\/h)<\/td><td/s.exec(row);
    const usd = price === "unknown" ? null : parseFloat(price.slice(1));
    return { lane, status: label === "queued" ? "running" : label, phase: label, usd };
  });
  return byLane(rows, "usd");
}

describe("list, audit, cost and the dashboard", () => {
  scenario("give each lane of a mixed project one state and one price, and name what totals lack", async (rig) => {
    const { unreadableId, gateId } = await mixedProject(rig);
    rig.write("lanes.yaml", JSON.stringify(SETTINGS));
    const session = { ...rig.session, options: optionsSchema.parse(SETTINGS) };
    const [listed, audited, spent] = [await rig.lanes("list"), await rig.lanes("audit"), await rig.lanes("cost")];
    const dashboard = await serveDashboard(session, { scope: { seconds: DAY }, flags: [] }, 0);
    const load = async (query = "") => String((await send({ url: dashboard.url + query })).body);
    const [page, unreadablePage, gatePage] = await Promise.all([
      load(),
      load(`?lane=issue-4&attempt=${unreadableId}`),
      load(`?lane=issue-6&attempt=${gateId}`),
    ]).finally(dashboard.close);
    const costed = spent.json.issues.flatMap(({ lanes }) => lanes);

    expect([listed.code, audited.code, spent.code]).to.deep.equal([0, 3, 0]);
    expect(byLane(listed.json.lanes, "hourly_usd"), "list").to.deep.equal(EXPECTED);
    expect(byLane(auditedLanes(audited.json), "usd"), "audit").to.deep.equal(EXPECTED);
    expect(byLane(costed, "hourly_usd_now"), "cost").to.deep.equal(EXPECTED);
    expect(shownLanes(page), "the dashboard").to.deep.equal(EXPECTED);

    const foreign = audited.json.records.find(({ name }) => name === "foreign");
    expect(spent.json.hourly_usd_now)
      .to.equal(5.43)
      .and.be.closeTo(audited.json.hourly_usd - foreign.hourly_usd, 1e-6);
    expect(named(audited.json.left_out)).to.deep.equal(["instance issue-3 unpriced"]);
    expect(named(spent.json.left_out_now)).to.deep.equal(["instance issue-3 unpriced", "instance null unmanaged"]);
    expect(named(spent.json.left_out)).to.deep.equal([
      "snapshot issue-1 unrecorded",
      "attempt issue-3 unpriced",
      "attempt issue-4 unreadable",
    ]);
    expect(costed[3].attempts[0]).to.include({ status: "stalled", usd: null });
    expect(costed[4].usd.total, "behind a damaged lease").to.be.above(0);
    const gateVm = audited.json.records.find(({ name }) => name === "eps-issue-6");
    for (const row of [listed.json.lanes[5], gateVm, costed[5].attempts[0]])
      expect(row.damaged).to.deep.equal(["status.json"]);
    expect(page).to.include("Damaged: status.json");
    expect(listed.stderr).to.include("sweep.json");
    expect(page).to.include("≥ $5.43/h").and.include("eps-issue-3 (no known price)").and.include("decision.json");
    expect(unreadablePage).to.include("result.json").and.include("workload.log");
    expect(gatePage).to.include("manifest.json could not be understood").and.include("review");

    expect(await render.lanes(listed.json))
      .to.match(/issue-3 .*unknown/)
      .and.match(/issue-7 +│ queued/);
    expect(await render.audit(audited.json))
      .to.match(/eps-issue-3 .*unknown/)
      .and.include("leaves out");
    expect(await render.cost(spent.json))
      .to.match(/issue-3 .*unknown/)
      .and.match(/issue-4 .*unreadable/);

    const { records } = await audit(session, DEFAULT_LIMITS, true);
    expect(records.find(({ kind }) => kind === "stack")).to.include({
      name: "issue-7",
      reason: null,
      action: "skipped",
    });
  });

  scenario("--since keeps what began earlier but spent, died or waited at a gate within the period", async (rig) => {
    const now = Date.now() / 1000;
    const { attempt_id } = await runGuest(rig, GATE, { stack: "issue-99" });
    const [spec, result] = await Promise.all(
      ["spec", "result"].map((name) => readJson(rig, `issue-99/${attempt_id}/${name}.json`)),
    );
    /** Times are in days before now. */
    async function plant(issue, began, ended, { phase = "done", tornDown = true, decided } = {}) {
      const [createdAt, at] = [now - began * DAY, now - ended * DAY];
      const attemptId = newAttemptId(new Date(createdAt * 1000));
      const write = (name, value) => rig.bucket.writeJson(`issue-${issue}/${attemptId}/${name}.json`, value);
      const status = { ...result.status, workloadStartedAt: createdAt, heartbeatAt: at };
      const verdict = { status: phase === "failed" ? "dead" : phase, currentPhase: "", reason: "", note: "" };
      await write("spec", { ...spec, createdAt, hourlyUsd: 1, instanceName: `eps-issue-${issue}` });
      await write("result", { ...result, status, ending: { ...result.ending, phase, endedAt: at } });
      if (tornDown) await write("teardown", { format: 1, at, swept: false, machineOffAt: at, verdict, attributes: {} });
      if (decided)
        await write("decision", {
          format: 1,
          decision: "approved",
          gate: "",
          note: "",
          by: "",
          at: now - decided * DAY,
        });
      await rig.bucket.writeJson(`issue-${issue}/lease.json`, lease(issue, { attemptId, held: !tornDown }));
    }
    await plant(1, 9, 8);
    await plant(1, 7, 6);
    await plant(2, 9, 8);
    await plant(2, 3, 0.5);
    await plant(3, 3, 0.75, { phase: "failed", tornDown: false });
    await plant(4, 3, 2, { phase: "gate" });
    await plant(5, 3, 2, { phase: "gate", decided: 1.5 });
    await plant(6, 3, 2, { phase: "gate", decided: 0.5 });
    await plant(7, 5, 4, { phase: "gate" });
    await plant(7, 3, 2, { tornDown: false });

    const read = rig.bucket.read.bind(rig.bucket);
    const names = [];
    rig.bucket.read = (name, ...rest) => (names.push(name), read(name, ...rest));
    const report = await cost(rig.session, { since: now - DAY });
    const kept = report.issues.map(({ issue, lanes }) => `${issue}: ${lanes[0].attempts.map(({ status }) => status)}`);
    expect(kept).to.deep.equal(["2: done", "3: dead", "4: gate", "6: gate", "99: gate"]);
    const readOfOldLane = () => names.splice(0).filter((name) => name.startsWith("issue-1/"));
    expect(readOfOldLane()).to.have.lengthOf(2);
    await list(rig.session, { all: false });
    expect(readOfOldLane()).to.deep.equal(["issue-1/lease.json"]);
    expect(report.usd.total).to.be.closeTo((2.5 + 2.25 + 1 + 1) * (DAY / HOUR), 0.1);
    expect(report.usd_in_period).to.be.closeTo((0.5 + 0.25) * (DAY / HOUR), 0.1);

    const { lanes, gates } = await new OverviewReader(rig.session, { seconds: DAY }).read();
    expect(lanes.map(({ lane }) => lane.issue)).to.deep.equal([2, 3, 4, 6, 99]);
    const open = [...gates.values()].filter(({ openGate }) => openGate).map(({ seen }) => seen.lane.issue);
    expect(open, "issue 4 was parked").to.deep.equal([99]);
  });
});
