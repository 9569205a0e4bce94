import { execFileSync } from "node:child_process";
import { chmodSync, copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { PROGRAMS } from "../../../support/processes";
import { scenario } from "../../../support/scenario";

const HOST = "projects/lanes-sandbox-host/regions";
const SMALL = ["smoke_success", "smoke_crash"];
const ON_INTENT = ["smoke_python", "smoke_gpus", "smoke_save", "smoke_poweroff", "smoke_container"];

async function doctor(rig, flags = "", env = {}) {
  const { code, json, stderr } = await rig.lanes(`doctor ${flags}`.trim(), [], { env });
  for (const check of json.checks) expect(check.mend === null, check.name).to.equal(check.status === "ok");
  const having = (status) => json.checks.filter((check) => check.status === status).map(({ name }) => name);
  const statuses = (names) => names.map((name) => json.checks.find((check) => check.name === name).status).join(" ");
  return {
    code,
    json,
    stderr,
    having,
    statuses,
    ...Object.fromEntries(json.checks.map((check) => [check.name, check])),
  };
}

async function expectNothingLeft(rig) {
  const { compute, secrets } = rig.session.cloud;
  const left = await Promise.all([
    compute.listInstances(),
    compute.listDisks(),
    compute.listSnapshots(),
    secrets.list(),
  ]);
  expect([...left.flat(), ...rig.pulumi.stacks()]).to.be.empty;
}

/** The VMs have Docker's stand-in, and a Python without PyTorch. */
const WITH_DOCKER = {
  sandbox: (rig) => {
    const bin = join(rig.folder, "image/bin");
    execFileSync("python3", ["-m", "venv", "--without-pip", join(rig.folder, "image")]);
    copyFileSync(join(PROGRAMS, "docker.sh"), join(bin, "docker"));
    chmodSync(join(bin, "docker"), 0o755);
    return { PATH: `${bin}:/usr/bin:/bin` };
  },
};

/** Runs the smoke test with faults that hit only the first VM on the intent's machine. */
async function withFaults(rig, flags, faults, env = {}) {
  const running = doctor(rig, `--smoke ${flags}`, env);
  const { instance } = await rig.event("insert");
  for (const [name, fields] of Object.entries(faults))
    await rig.fault(name, { ...fields, instance: instance.replace(/(success|crash)$/, "machine") });
  const found = await running;
  expect(found.statuses(SMALL)).to.equal("ok ok");
  await expectNothingLeft(rig);
  return found;
}

const machinesOf = (rig) => rig.events("insert").map(({ body }) => body.machineType.split("/").at(-1));

describe("lanes doctor", () => {
  scenario("names each failure with its fix, and then spends nothing on a smoke test", async (rig) => {
    const settings = `project: lanes-sandbox\nbucket: absent\nstateBackend: gs://absent-too\nexternalIp: false
subnet: ${HOST}/us-central1/subnetworks/closed\nimage: projects/debian-cloud/global/images/family/debian-3
serviceAccount: nobody@lanes-sandbox.iam.gserviceaccount.com\n`;
    rig.write("lanes.yaml", settings);
    await rig.fault("disable-api", { service: "secretmanager.googleapis.com" });
    await rig.fault("report-no-permission", { permission: "compute.instances.create" });
    await rig.fault("report-quota", { metric: "GPUS_ALL_REGIONS", limit: 0 });
    const found = await doctor(rig, "--intent lora-7b --smoke");
    expect(found.code).to.equal(1);
    expect(found.having("ok")).to.deep.equal(["credentials", "subnet", "toolchain"]);
    expect(found.having("unknown")).to.deep.equal(["runner", ...SMALL, ...ON_INTENT]);
    expect(found.permissions.mend).to.include(
      "--member user:you@sandbox.invalid --role roles/compute.instanceAdmin.v1",
    );
    expect(found.quota.detail).to.include("needs 1 of GPUS_ALL_REGIONS");
    expect(found.route.mend).to.include("closed --region us-central1 --project lanes-sandbox-host --enable-private-ip");
    expect(rig.events("insert")).to.be.empty;
  });

  scenario("a check that could not be made is unknown", async (rig) => {
    const env = { LANES_SUBNET: `${HOST}/us-east1/subnetworks/nat`, LANES_ZONE: "us-east1-b", LANES_EXTERNAL_IP: "no" };
    const well = await doctor(rig, "", env);
    expect([well.code, well.having("warn")]).to.deep.equal([0, ["service_account"]]);
    expect(well.route.detail).to.include("Cloud NAT");
    await rig.fault("api-error", { status: 403, path: "/compute/" });
    const blind = await doctor(rig, "", env);
    expect([blind.code, blind.having("fail")]).to.deep.equal([3, []]);
    expect(blind.having("unknown")).to.deep.equal(["permissions", "quota", "image", "subnet", "route"]);
  });

  scenario("looks where a launch would go, by the setting region or by the subnet", async (rig) => {
    for (const env of [
      { LANES_REGION: "europe-west4" },
      { LANES_SUBNET: `${HOST}/europe-west4/subnetworks/private` },
    ]) {
      const found = await doctor(rig, "--intent eval", env);
      expect(found.statuses(["quota", "subnet", "route"]), JSON.stringify(found.json)).to.equal("ok ok ok");
      for (const { detail } of [found.quota, found.subnet, found.route]) expect(detail).to.include("europe-west4");
    }
    expect((await doctor(rig, "--region mars-north1")).quota.detail).to.include("no region mars-north1");
  });

  scenario("checks the state backend of `pulumi login`", async (rig) => {
    const env = { ...rig.asSeenFromAnotherMachine(), LANES_STATE_BACKEND: undefined, PULUMI_BACKEND_URL: undefined };
    const login = join(env.HOME, ".pulumi/credentials.json");
    rig.write(login, JSON.stringify({ current: "gs://lanes-sandbox-records/state" }));
    const found = await doctor(rig, "", env);
    expect(found.state_bucket.detail).to.include("The state is in the record bucket");
    expect(found.state_backend.detail).to.include("gs://lanes-sandbox-records/state");
    rig.write(login, "{");
    expect((await doctor(rig, "", env)).state_backend.detail).to.include("credentials.json could not be understood");
  });

  scenario("--smoke runs a success and a crash, and tears both down even when one goes wrong", async (rig) => {
    rig.write("lanes.yaml", "setupCmd: exit 9\nhubRepo: not/ours\nintent: sweep-8g-a100\nregion: us-east1\n");
    await rig.fault("deny-self-delete", { count: 1 });
    const found = await doctor(rig, "--smoke", { LANES_SETUP_CMD: "exit 8" });
    const trials = [found.smoke_success, found.smoke_crash];
    expect(trials.map(({ status }) => status)).to.have.members(["ok", "fail"]);
    expect(trials.find(({ status }) => status === "fail").detail).to.include("saved all, but did not delete itself");
    expect(found.code).to.equal(1);
    expect(rig.events("insert").map(({ zone }) => zone)).to.deep.equal(["us-east1-b", "us-east1-b"]);
    expect(found.json).to.have.keys("ok", "project", "checks", "reason", "note");
    expect(found.json.checks.slice(-3).map(({ name }) => name)).to.deep.equal(["state_backend", ...SMALL]);
    await expectNothingLeft(rig);
  });
});

describe("lanes doctor --smoke --intent", () => {
  scenario(
    "states its price, and tries the image and a container on that machine, one VM at a time",
    { ...WITH_DOCKER, needsNamespaces: true },
    async (rig) => {
      rig.write("lanes.yaml", "container: lab/huge\nsetupCmd: exit 9\nmaxRunDuration: 7d\n");
      const quoted = await doctor(rig, "--intent ft-7b");
      // Twice 20 minutes of four A100s at $5.07 with a disk of 300 GB, and twice 15 minutes of a small lane.
      expect(quoted.json.smoke_price).to.include({ machine_type: "a2-ultragpu-4g", worst_case_cost_usd: 13.62 });
      expect(rig.events("insert")).to.be.empty;

      const found = await doctor(rig, "--smoke --intent ft-7b");
      expect(found.statuses([...SMALL, ...ON_INTENT]), JSON.stringify(found.json)).to.equal("ok ok ok ok ok ok ok");
      expect([found.code, found.json.smoke_price]).to.deep.equal([0, quoted.json.smoke_price]);
      expect(found.stderr).to.match(/--smoke costs at most \$13\.62.*Running issue-/s);
      expect(found.smoke_python.detail).to.include("no PyTorch");
      for (const check of [found.smoke_gpus, found.smoke_container]) expect(check.detail).to.include("4 of 4 GPUs");
      expect(readFileSync(join(rig.folder, "image/bin/calls"), "utf8")).to.match(/--gpus all .*ubuntu:24\.04/);

      const [first, second] = rig.events("insert").slice(2);
      expect(machinesOf(rig).slice(2)).to.deep.equal(["a2-ultragpu-4g", "a2-ultragpu-4g"]);
      for (const { body } of [first, second]) expect(Number(body.scheduling.maxRunDuration.seconds)).to.equal(1200);
      expect(rig.events("delete").find(({ instance }) => instance === first.instance).t).to.be.below(second.t);
      await expectNothingLeft(rig);
    },
  );

  scenario(
    "fails an image whose PyTorch is broken, and a container that cannot be pulled",
    WITH_DOCKER,
    async (rig) => {
      const site = execFileSync(join(rig.folder, "image/bin/python"), [
        "-c",
        "import site; print(*site.getsitepackages()[:1], end='')",
      ]);
      rig.write(join(String(site), "torch.py"), 'raise ImportError("libcudnn.so.9: cannot open shared object file")\n');
      const found = await withFaults(rig, "--intent eval --container missing", {});
      expect([found.code, found.statuses(ON_INTENT)]).to.deep.equal([1, "fail ok ok ok fail"]);
      expect(found.smoke_python.detail).to.include("libcudnn.so.9");
      expect(found.smoke_container.mend).to.include("--setup").and.include("--container");
    },
  );

  scenario("fails GPUs that do not work, and pays for no second such machine", async (rig) => {
    const found = await withFaults(rig, "--intent ft-7b", { "broken-gpus": { working: 3 } }, { LANES_HEARTBEAT: "1s" });
    expect([found.code, found.statuses(ON_INTENT)]).to.deep.equal([1, "unknown fail unknown ok unknown"]);
    expect(found.smoke_gpus.detail).to.include("3 of 4");
    expect(rig.events("insert")).to.have.length(3);
  });

  scenario("fails a save that loses its file, and removes the disk that was kept for it", WITH_DOCKER, async (rig) => {
    const found = await withFaults(rig, "--intent cpu-mid", { "store-error": { status: 403, path: "random.bin" } });
    expect([found.code, found.statuses(ON_INTENT)]).to.deep.equal([1, "ok ok fail ok unknown"]);
  });

  scenario("fails a VM that stays on, and ends it", WITH_DOCKER, async (rig) => {
    const found = await withFaults(rig, "--intent eval", { "deny-self-delete": {}, "ignore-poweroff": {} });
    expect([found.code, found.statuses(ON_INTENT)]).to.deep.equal([1, "ok ok ok fail unknown"]);
    expect(found.smoke_poweroff.detail).to.include("still running");
  });

  scenario("takes no other machine when the intent's is sold out, and says that nothing is known", async (rig) => {
    await rig.fault("stockout", { machine: "g2-standard-4" });
    const found = await withFaults(rig, "--intent eval --zone us-central1-a --provisioning-model SPOT", {});
    expect([found.code, found.having("unknown")]).to.deep.equal([3, ON_INTENT]);
    expect(machinesOf(rig)).not.to.include("a2-highgpu-1g");
  });

  scenario("starts no machine whose price it cannot state, and refuses bad input before any", async (rig) => {
    const refusals = {
      "--smoke --intent absent": "unknown_intent",
      "--smoke --intent eval --gpus 3": "gpus_machine_mismatch",
      "--smoke --intent eval --container $(id)": "invalid_settings",
      "--smoke --container ubuntu": "usage",
    };
    for (const [flags, reason] of Object.entries(refusals)) {
      const { code, json } = await rig.lanes(`doctor ${flags}`);
      expect([code, json.reason], flags).to.deep.equal([2, reason]);
    }
    expect((await doctor(rig, "--intent absent")).having("fail")).to.deep.equal(["quota"]);
    expect(rig.events("insert")).to.be.empty;

    rig.write("lanes.yaml", "intents:\n  big: { machineType: g2-custom-8-32768 }\n");
    const found = await doctor(rig, "--smoke --intent big");
    expect([found.code, found.having("unknown")]).to.deep.equal([3, ON_INTENT]);
    expect(found.json.smoke_price.worst_case_cost_usd).to.be.null;
    expect(machinesOf(rig)).to.deep.equal(["e2-standard-2", "e2-standard-2"]);
  });
});
