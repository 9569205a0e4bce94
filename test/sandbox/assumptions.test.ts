// Where a service is stricter than it first looks. docs/assumptions.md has the sources.
import { expect } from "chai";
import { Credentials } from "../../cloud/credentials";
import { buildLadder } from "../../lanes/capacity/ladder";
import { withZones } from "../../lanes/capacity/zones";
import { attemptVm, instanceArgs } from "../../lanes/component/vm";
import { optionsSchema } from "../../lanes/settings/options";
import { checkInsert, insertSchema } from "../../sandbox/compute/rules";
import { checkQuota } from "../../stacks/project/doctor/quota";
import { findMissing } from "../../stacks/project/init/changes";
import { catalogOf } from "../../stacks/project/lookups";
import { rescue } from "../../stacks/teardown/rescue";
import { bootGuest, insertBody } from "../support/guest";
import { scenario } from "../support/scenario";

const LANE = { issue: 7 };
const refusal = (promise) => promise.then(() => "accepted", String);
const given = (rig, options) => ({ ...rig.session, options: optionsSchema.parse({ ...rig.session.site, ...options }) });

describe("what Lanes assumes of the services", () => {
  const types =
    "a2-megagpu-16g a3-megagpu-8g a3-ultragpu-8g a4-highgpu-8g g4-standard-48 n4-standard-2 c3-standard-4-lssd";
  for (const machineType of types.split(" ")) {
    it(`every rung of ${machineType} keeps Compute Engine's rules`, () => {
      const options = optionsSchema.parse({ machineType, spotTolerant: true, zone: "us-central1-a" });
      for (const { machine, model, zone } of buildLadder(options)) {
        const guest = { attemptId: "att", nodeNames: [], seconds: { maxRun: 3600 } };
        const spec = { machineType, provisioningModel: model, owner: "you", zone, guest };
        const { scheduling, bootDisk, scratchDisks } = instanceArgs(attemptVm(LANE, spec, machine, options));
        const disks = [
          { initializeParams: { diskType: bootDisk.initializeParams.type } },
          ...scratchDisks.map(() => ({ type: "SCRATCH" })),
        ];
        const sold = checkInsert(insertSchema.parse(insertBody("probe", { machineType, scheduling, disks })), zone);
        expect(machine.gpus).to.equal(sold.gpus);
      }
    });
  }

  it("a key in GOOGLE_CREDENTIALS counts, as for the provider, and is never quoted", async () => {
    const signed = new Credentials({ GOOGLE_CREDENTIALS: "{ PRIVATE" }).sign({ url: "" });
    expect(await refusal(signed))
      .to.include("GOOGLE_CREDENTIALS is neither")
      .and.not.include("PRIVATE");
  });

  scenario("only a region's standard zones are used, and each kind of disk and GPU has its own quota", async (rig) => {
    const { options } = given(rig, { machineType: "g4-standard-48", region: "europe-west4" });
    const standard = ["a", "b", "c"].map((letter) => `europe-west4-${letter}`);
    const ladder = buildLadder(await withZones(rig.session, options));
    expect([...new Set(ladder.map(({ zone }) => zone))]).to.deep.equal(standard);
    expect((await catalogOf(rig.session).findRegion("europe-west4")).zones).to.deep.equal(standard);

    const quota = (options) => checkQuota(given(rig, options));
    await rig.fault("report-quota", { metric: "PREEMPTIBLE_NVIDIA_L4_GPUS", limit: 0 });
    expect(await quota({ intent: "eval", provisioningModel: "FLEX_START" })).to.include({ status: "ok" });
    await rig.fault("report-quota", { metric: "SSD_TOTAL_GB", limit: 50 });
    expect((await quota({ intent: "cpu-small", bootDiskGb: 20 })).detail).to.include("needs 100 of SSD_TOTAL_GB");
    await rig.fault("report-quota", { metric: "HDB_TOTAL_GB", limit: 50 });
    expect((await quota({ machineType: "n4-standard-2" })).detail).to.include("needs 300 of HDB_TOTAL_GB");
  });

  scenario("init names a missing account and a bucket that it may not read", async (rig) => {
    const survey = (serviceAccount) =>
      refusal(findMissing(rig.session, { projectNumber: "1", serviceAccount, grants: false, disabled: [] }));
    expect(await survey("nobody@elsewhere.iam.gserviceaccount.com")).to.include("There is no service account");
    await rig.fault("store-error", { status: 403, who: "client", op: "read", count: 1 });
    expect(await survey("lanes-vm@lanes-sandbox.iam.gserviceaccount.com")).to.include("Name another with --bucket");
  });

  scenario("a secret that may not be replicated everywhere is kept in the lane's region", async (rig) => {
    await rig.fault("secret-error", { status: 400, count: 1 });
    await rig.session.cloud.secrets.put("confined", "value", {}, 600, "europe-west4");
    expect(rig.events("secret")[0].replication.userManaged.replicas).to.deep.equal([{ location: "europe-west4" }]);
  });

  scenario("a disk takes no more than six snapshots at a time", async (rig) => {
    const disk = { zone: "us-central1-a", name: "probe" };
    const url = `${rig.session.env.LANES_COMPUTE_ENDPOINT}/projects/lanes-sandbox/zones/${disk.zone}/disks`;
    await rig.session.cloud.credentials.send({ method: "POST", url, json: { name: disk.name } });
    await Promise.all([..."abcdef"].map((name) => rig.compute.createSnapshot(disk, name, {}, "us-central1")));
    expect(await refusal(rig.compute.createSnapshot(disk, "g", {}, "us-central1"))).to.include(
      "RESOURCE_OPERATION_RATE_EXCEEDED",
    );
  });

  scenario("a guest reads a secret whose alias lags, and its own deletion from a later page", async (rig) => {
    rig.session.env.API_KEY = "0123456789";
    await rig.fault("page-size", { items: 1 });
    const vm = await bootGuest(rig, "echo length ${#API_KEY}; sleep 600", { secret: "API_KEY" });
    await rig.logged("length 10");
    await rig.compute.deleteInstance(vm);
    expect(await rig.poll()).to.include({ reason: "deleted_outside", persist: "ok" });
  });

  scenario("a rescue asks for an SSD, and takes a hard disk when that has no quota", async (rig) => {
    await rig.fault("store-error", { status: 403, path: "outputs/out" });
    await bootGuest(rig, "echo 1 > out");
    await rig.ended();
    await rig.fault("clear");
    await rig.fault("quota", { count: 1 });
    expect(await rescue(rig.session, { lane: LANE })).to.include({ persist: "ok" });
    const asked = rig.events("insert").map(({ body }) => body.disks[0].initializeParams.diskType.replace(/.*\//, ""));
    expect(asked).to.deep.equal(["pd-ssd", "pd-balanced", "pd-standard"]);
  });
});
