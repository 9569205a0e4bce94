import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { scenario } from "../../../support/scenario";

const [RECORDS, STATE] = ["lanes-sandbox-lanes-records", "lanes-sandbox-lanes-state"];
const ACCOUNT = "lanes-vm@lanes-sandbox.iam.gserviceaccount.com";
const NETWORK = "projects/lanes-sandbox-host/global/networks/shared";
const SUBNET = "projects/lanes-sandbox-host/regions/europe-west4/subnetworks/private";
const EXISTING = "--bucket lanes-sandbox-records --service-account 1-compute@developer.gserviceaccount.com --no-grants";
const changes = (rig) =>
  rig.events().filter(({ event }) => ["api-enable", "bucket", "account", "role", "policy"].includes(event));

/** Asks, with the VM's own identity, for three things that are not a lane's. */
const REACH = `
import json, os, urllib.error, urllib.request as r
base = "http://" + os.environ["GCE_METADATA_HOST"]
ask = r.Request(base + "/computeMetadata/v1/instance/service-accounts/default/token", headers={"Metadata-Flavor": "Google"})
headers = {"Authorization": "Bearer " + json.load(r.urlopen(ask))["access_token"]}
for method, path in [
    ("POST", "/upload/storage/v1/b/${STATE}/o?uploadType=media&name=planted"),
    ("GET", "/secretmanager/v1/projects/lanes-sandbox/secrets/payroll/versions/latest:access"),
    ("DELETE", "/compute/v1/projects/lanes-sandbox/zones/europe-west4-a/instances/database"),
]:
    try:
        r.urlopen(r.Request(base + path, headers=headers, method=method))
    except urllib.error.HTTPError as error:
        print(method, error.code)
print(os.environ["https_proxy"], len(os.environ["API_KEY"]))
`;

describe("lanes init", () => {
  scenario("prepares a company's project, where a lane then runs on the bucket backend", async (rig) => {
    const proxy = rig.address.url;
    const flags = `--network ${NETWORK} --subnet ${SUBNET} --external-ip false --tags ml,egress --labels team=vision --proxy ${proxy}`;
    await rig.fault("disable-api", { service: "secretmanager.googleapis.com" });
    const made = await rig.succeeds(`init ${flags}`);
    expect(made).to.include({ bucket: RECORDS, state_backend: `gs://${STATE}`, service_account: ACCOUNT });
    expect(made.changes).to.have.length(12);
    expect(rig.events("api-enable").map(({ name }) => name)).to.deep.equal(["secretmanager.googleapis.com"]);
    for (const { body } of rig.events("bucket")) {
      expect(body.location).to.equal("EUROPE-WEST4");
      expect(body.iamConfiguration).to.include({ publicAccessPrevention: "enforced" });
    }
    const retention = rig
      .events("bucket")
      .map(({ name, body }) => [name, body.softDeletePolicy.retentionDurationSeconds]);
    expect(Object.fromEntries(retention)).to.deep.equal({ [RECORDS]: "0", [STATE]: "604800" });
    expect(readFileSync(made.settings_file, "utf8")).to.match(/^# .*\nsubnet: projects/m);
    expect(await rig.succeeds("init")).to.deep.include({ changes: [], needs_upgrade: [], settings_action: "kept" });
    const { checks } = (await rig.lanes("doctor")).json;
    expect(checks.filter(({ status }) => status !== "ok").map(({ name }) => name)).to.deep.equal(["route"]);

    rig.write("code/reach.py", REACH);
    const env = { API_KEY: "0123456789" };
    const run = await rig.launch("--issue 7 --workdir code --secret API_KEY --wait", "python3 reach.py", { env });
    expect(run.json, run.stderr).to.include({ status: "done", persist: "ok", zone: "europe-west4-a" });
    expect(run.json.log_tail_excerpt).to.equal(`POST 403\nGET 403\nDELETE 403\n${proxy} 10`);
    expect(rig.events("denied")).to.have.length(3);
    const [{ body }] = rig.events("insert");
    const [{ network, subnetwork, accessConfigs = [] }] = body.networkInterfaces;
    expect([network, subnetwork, accessConfigs]).to.deep.equal([NETWORK, SUBNET, []]);
    expect(body.tags.items).to.have.members(["ml", "egress"]);
    expect(body.labels).to.include({ team: "vision" });
    expect(body.serviceAccounts[0].email).to.equal(ACCOUNT);
    expect(await rig.event("delete")).to.include({ by: "guest" });

    const isState = ({ bucket, name }) => bucket === STATE && name === ".pulumi/stacks/lanes/issue-7.json";
    const writes = rig.events("object").filter(isState);
    expect(writes.length).to.be.above(1);
    for (const [index, { t }] of writes.slice(1).entries()) expect(t - writes[index].t).to.be.at.least(990);
    expect(rig.pulumi.stacks()).to.be.empty;
    expect(await rig.succeeds("finalize --issue 7")).to.include({ stack_removed: true });
    expect(rig.events("object-delete").some(isState)).to.be.true;
  });

  scenario("a preview has Google's provider validate every resource, and changes nothing", async (rig) => {
    await rig.fault("disable-api", { service: "iam.googleapis.com" });
    const run = await rig.lanes("init --preview --debug");
    expect(run.json, run.stderr).to.include({ ok: true, preview: true });
    // The stack itself is one more, and the firewall rule has an update of its own.
    expect(run.stderr).to.include(`+ ${run.json.changes.length} to create`).and.include("+ 2 to create");
    expect(new Set(run.json.changes.map(({ kind }) => kind))).to.have.length(6);
    expect(changes(rig)).to.be.empty;
    expect(existsSync(join(rig.cwd, "lanes.yaml"))).to.be.false;
  });

  scenario("uses what exists, and changes a value in lanes.yaml only when told to", async (rig) => {
    const create = {
      method: "POST",
      url: `${rig.address.url}/storage/v1/b?project=lanes-sandbox`,
      json: { name: STATE },
    };
    await rig.session.cloud.credentials.send(create);
    const path = rig.write("lanes.yaml", "# Ours.\nintent: eval\ntags: [old]\n");
    expect((await rig.lanes(`init ${EXISTING} --tags new`)).json).to.include({ reason: "settings_exist" });
    expect(readFileSync(path, "utf8")).to.equal("# Ours.\nintent: eval\ntags: [old]\n");
    const result = await rig.succeeds(`init ${EXISTING} --tags new --external-ip false --overwrite`);
    expect(result).to.deep.include({ changes: [], settings_action: "updated" });
    expect(readFileSync(path, "utf8"))
      .to.include("# Ours.\nintent: eval\ntags:\n  - new\n")
      .and.match(/^# .*\nbucket: lanes-sandbox-records$/m)
      .and.include("externalIp: false");
  });

  scenario("follows the region in lanes.yaml, and never leaves zones beside it", async (rig) => {
    const path = rig.write("lanes.yaml", "region: europe-west4\n");
    const words = `init ${EXISTING}`;
    expect(await rig.succeeds(words)).to.include({ region: "europe-west4" });
    expect(rig.events("bucket")[0].body.location).to.equal("EUROPE-WEST4");
    expect(readFileSync(path, "utf8"))
      .to.include("region: europe-west4")
      .and.not.match(/^zone:/m);
    expect((await rig.lanes(`${words} --region us-east1`)).json).to.include({ reason: "settings_exist" });
    await rig.succeeds(`${words} --region us-east1 --overwrite`);
    expect(readFileSync(path, "utf8"))
      .to.include("- us-east1-b")
      .and.not.match(/^region:/m);
  });

  scenario("refuses what would be unsafe or could not work, before it changes anything", async (rig) => {
    await rig.fault("foreign-bucket", { bucket: STATE });
    const url = `${rig.address.url}/storage/v1/b?project=lanes-sandbox`;
    await rig.session.cloud.credentials.send({ method: "POST", url, json: { name: STATE } });
    const refused = async (words, note) => {
      const run = await rig.lanes(words);
      expect([run.code, run.json.ok], words).to.deep.equal([2, false]);
      expect(run.json.note).to.include(note);
    };
    await refused("init", "belongs to another project");
    await refused("init --bucket both --state-backend gs://both/state", "a bucket of its own");
    await refused(`init --subnet ${SUBNET} --zone us-central1-a`, "none of the zones");
    await refused("init --subnet absent", "There is no subnet");
    rig.write("lanes.yaml", "project: production\n");
    await refused("init --overwrite", "is for the project production");
    expect(changes(rig)).to.have.length(1);
  });
});
