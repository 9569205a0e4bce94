import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { findUpgrades } from "../../../../stacks/project/init/upgrade";
import { projectOf } from "../../../../stacks/project/lookups";
import { recordGrants } from "../../../../stacks/project/needs";
import { Client } from "../../../compat/client";
import { readJson, thaw, writeJson } from "../../../compat/fixture";
import { runGuest, sentinel } from "../../../support/guest";
import { ROOT } from "../../../support/processes";
import { scenario } from "../../../support/scenario";
import { until } from "../../../support/until";

const RECORDS = "lanes-sandbox-records";
const ACCOUNT = "lanes-vm@lanes-sandbox.iam.gserviceaccount.com";
const VM = `serviceAccount:${ACCOUNT}`;
const ROLES = "projects/lanes-sandbox/roles";
const SITE = `project: lanes-sandbox\nbucket: ${RECORDS}\nserviceAccount: ${ACCOUNT}\n`;
const FIREWALL = { kind: "firewall_rule", name: "lanes-nodes-e9dbf78a" };
const UPGRADES = [
  { kind: "revocation", name: "write-whole-bucket" },
  { kind: "bucket_setting", name: "no-soft-delete" },
];
const COLLEAGUE = { role: "roles/storage.objectUser", members: ["user:ada@example.invalid"] };
const VISITOR = {
  role: "roles/storage.objectViewer",
  members: ["user:bo@example.invalid"],
  condition: { title: "visit", description: "Until May", expression: "resource.name.endsWith('.log')" },
};

/** The sandbox's state after `lanes init` of 0.1.0, and two grants to other people. */
function setUpByFirstRelease({ uniform = true } = {}) {
  const onlyIf = (title, expression) => ({ members: [VM], condition: { title, expression } });
  const isNamed = (start) => `resource.name.extract('/instances/{name}').startsWith('${start}')`;
  const onProject = [
    {
      role: "roles/secretmanager.secretAccessor",
      ...onlyIf("lane-secrets", "resource.name.startsWith('projects/1/secrets/lanes-att-')"),
    },
    {
      role: `${ROLES}/lanesVmDeleter`,
      ...onlyIf("lane-vms", `${isNamed("eps-issue-")} || ${isNamed("lanes-rescue-")}`),
    },
    { role: `${ROLES}/lanesOperationLister`, members: [VM] },
  ];
  const onBucket = [{ ...COLLEAGUE, members: [VM, ...COLLEAGUE.members] }, ...(uniform ? [VISITOR] : [])];
  const bucket = (name) => ({
    name,
    projectNumber: "1",
    softDeletePolicy: { retentionDurationSeconds: "604800" },
    iamConfiguration: { uniformBucketLevelAccess: { enabled: uniform } },
  });
  return {
    accounts: [[ACCOUNT, { email: ACCOUNT }]],
    buckets: [RECORDS, "lanes-sandbox-lanes-state"].map((name) => [name, bucket(name)]),
    roles: [
      [`${ROLES}/lanesVmDeleter`, { includedPermissions: ["compute.instances.delete"] }],
      [`${ROLES}/lanesOperationLister`, { includedPermissions: ["compute.zoneOperations.list"] }],
    ],
    policies: [
      ["projects/lanes-sandbox", { version: 3, etag: "AAAA", bindings: onProject }],
      [`projects/_/buckets/${RECORDS}`, { version: 3, etag: "AAAA", bindings: onBucket }],
    ],
  };
}

const onOldProject = (choices?) => ({
  sandbox: (rig) => {
    writeJson(join(rig.sandbox, "cloud.json"), setUpByFirstRelease(choices));
    rig.write("lanes.yaml", SITE);
    return {};
  },
});

/** With the VM's own token, writes and deletes each object in its arguments. `@` stands for its attempt's folder. */
const TRY_WRITING = `
import json, os, sys, urllib.error, urllib.parse, urllib.request as r
base = "http://" + os.environ["GCE_METADATA_HOST"]
ask = r.Request(base + "/computeMetadata/v1/instance/service-accounts/default/token", headers={"Metadata-Flavor": "Google"})
headers = {"Authorization": "Bearer " + json.load(r.urlopen(ask))["access_token"]}
def call(method, path, body=None):
    try:
        return r.urlopen(r.Request(base + path, body, headers, method=method)).status
    except urllib.error.HTTPError as error:
        return error.code
approval = {"format": 1, "decision": "approved", "note": "", "by": "itself", "at": 1, "gate": "review"}
answers = {}
for given in sys.argv[1:]:
    name = urllib.parse.quote(given.replace("@", os.environ["EPS_LANE"] + "/" + os.environ["EPS_ATTEMPT_ID"]), safe="")
    answers[given] = [call("POST", "/upload/storage/v1/b/${RECORDS}/o?uploadType=media&name=" + name, json.dumps(approval).encode())]
    if given != "@/decision.json":
        answers[given].append(call("DELETE", "/storage/v1/b/${RECORDS}/o/" + name))
json.dump(answers, open("answers.json", "w"))
`;
/** With the old grant these can be tried without harm to the lane that tries. */
const OF_OTHERS = [
  ..."code/planted.tar.gz inputs/planted plans/issue-9/plan/cancelled.json sweep.json".split(" "),
  ...["lease.json", "cancelled.json", "requests/r.json"].map((name) => `issue-9/${name}`),
  ...["spec.json", "ack.json", "teardown.json", "decision.json"].map((name) => `issue-9/att-1/${name}`),
];
const OWN = ["@/spec.json", "@/ack.json", "@/teardown.json", "issue-7-att-after/lease.json"];
const EVIDENCE = ["@/outputs/x/decision.json", "issue-9/att-1/result.json"];
const answering = (names, statuses) => Object.fromEntries(names.map((name) => [name, statuses]));

/** Runs a plan of one lane, which tries to write these objects and the approval of the gate that it then raises. */
async function runForger(rig, lane, names) {
  rig.write("code/try.py", TRY_WRITING);
  const workloadCmd = `python3 try.py @/decision.json ${names.join(" ")}; echo 1 > spec.json; ${sentinel("gate-1", { gate: "review" })}`;
  rig.write(
    "plan.yaml",
    JSON.stringify({ issue: 7, name: lane, lanes: { [lane]: { intent: "cpu-small", workdir: "code", workloadCmd } } }),
  );
  const run = await rig.lanes("plan run plan.yaml");
  expect(run.json.lanes, run.stdout + run.stderr).to.have.length(1);
  const record = await rig.fetch(`issue-7-${lane}`);
  expect([record.complete, record.read("outputs/spec.json")]).to.deep.equal([true, "1\n"]);
  return { state: run.json.lanes[0].state, answers: record.json("outputs/answers.json") };
}

async function complaints(rig) {
  const { checks } = await rig.succeeds("doctor");
  return Object.fromEntries(checks.flatMap(({ name, mend }) => (mend ? [[name, mend]] : [])));
}

describe("lanes init --upgrade", () => {
  scenario(
    "ends a workload's power to approve its own gate, and changes nobody else's grants",
    onOldProject(),
    async (rig) => {
      const before = await complaints(rig);
      expect(before).to.have.keys("service_account", "record_bucket");
      for (const mend of Object.values(before)) expect(mend).to.include("lanes init --upgrade");
      expect(await runForger(rig, "before", OF_OTHERS)).to.deep.equal({
        state: "approved",
        answers: { "@/decision.json": [200], ...answering(OF_OTHERS, [200, 204]) },
      });

      const grants = ["read-records", "write-records", "write-logs"].map((name) => ({ kind: "grant", name }));
      const added = [...grants, FIREWALL];
      expect((await rig.succeeds("init --upgrade --preview")).changes).to.deep.equal([...added, ...UPGRADES]);
      expect(rig.events("policy", "bucket-patch")).to.be.empty;
      const plain = await rig.succeeds("init");
      expect(plain).to.deep.include({ changes: added, needs_upgrade: UPGRADES });
      expect(plain.note).to.include("The old grant remains").and.include("lanes init --upgrade");
      expect(await complaints(rig)).to.deep.equal(before);

      expect(await rig.succeeds("init --upgrade")).to.deep.include({ changes: UPGRADES, needs_upgrade: [] });
      expect((await rig.succeeds("init --upgrade")).changes).to.be.empty;
      const bindings = await projectOf(rig.session).bucketBindings(RECORDS);
      expect(bindings.filter(({ members }) => !members.includes(VM))).to.have.deep.members([COLLEAGUE, VISITOR]);
      expect(await projectOf(rig.session).bindings()).to.deep.include({
        role: "roles/logging.logWriter",
        members: [VM],
      });
      expect(await complaints(rig)).to.be.empty;

      const trusted = [...OF_OTHERS, ...OWN];
      expect(await runForger(rig, "att-after", [...trusted, ...EVIDENCE])).to.deep.equal({
        state: "gate",
        answers: { "@/decision.json": [403], ...answering(trusted, [403, 403]), ...answering(EVIDENCE, [200, 204]) },
      });
      expect(rig.events("denied")).to.have.length(2 * trusted.length + 1);
    },
  );

  scenario("lets a live VM of 0.1.0 go on saving", { sandbox: false }, async (rig) => {
    const [release, fixture] = [join(ROOT, "test/compat/format-1"), join(rig.folder, "release/live")];
    for (const name of ["live", "guest.txt"])
      cpSync(join(release, name), join(fixture, "..", name), { recursive: true });
    const cloud = readJson(join(fixture, "cloud.json"));
    for (const [, { resource }] of cloud.vms) resource.serviceAccounts[0].email = ACCOUNT;
    writeJson(join(fixture, "cloud.json"), { ...cloud, ...setUpByFirstRelease() });
    const user = new Client(ROOT, rig.folder);
    await thaw(user, fixture);
    const log = join((await rig.event("boot")).disk, "workspace/logs/issue-1.log");
    await until("the workload", () => rig.readIfThere(log)?.includes("[phase=train]"));

    const { changes } = await user.json(`init --upgrade --bucket ${RECORDS}`, 0, { cwd: rig.cwd });
    expect(changes).to.include.deep.members(UPGRADES);
    await user.json("cancel --issue 1 --lane-suffix train");
    expect(await user.json("poll --issue 1 --lane-suffix train")).to.include({ reason: "cancelled", persist: "ok" });
    await user.json("fetch --issue 1 --lane-suffix train --to ../saved");
    expect(readFileSync(join(rig.folder, "saved/outputs/last.txt"), "utf8")).to.equal("saved on SIGTERM\n");
    expect(rig.events("denied")).to.be.empty;
  });

  scenario(
    "revokes only beside the new grants, and reads again a policy that has changed",
    onOldProject(),
    async (rig) => {
      const project = projectOf(rig.session);
      const [revocation] = await findUpgrades(rig.session, { serviceAccount: ACCOUNT, grants: true, disabled: [] });
      expect(await revocation.apply().catch(String)).to.include("the old one was kept");
      const stale = await project.bucketPolicy(RECORDS);
      const narrow = recordGrants(RECORDS).map(({ role, condition }) => ({
        role,
        members: [VM],
        ...(condition && { condition }),
      }));
      expect(await project.setBucketPolicy(RECORDS, { ...stale, bindings: [...stale.bindings, ...narrow] })).to.be.true;
      expect(await project.setBucketPolicy(RECORDS, stale)).to.be.false;
      await rig.fault("store-error", { status: 412, op: "write", count: 1 });
      await revocation.apply();
      expect(await project.bucketBindings(RECORDS)).to.deep.equal([COLLEAGUE, VISITOR, ...narrow]);
    },
  );

  scenario(
    "says how to mend a bucket that takes no conditions, and leaves it working",
    onOldProject({ uniform: false }),
    async (rig) => {
      expect((await rig.lanes("init --upgrade")).json.note).to.include(`gs://${RECORDS} --uniform-bucket-level-access`);
      expect(rig.events("policy", "bucket-patch")).to.be.empty;
      expect(await rig.succeeds("init")).to.deep.include({
        changes: [{ kind: "grant", name: "write-logs" }, FIREWALL],
        needs_upgrade: UPGRADES,
      });
      expect((await rig.succeeds("init --upgrade --no-grants")).changes).to.deep.equal(UPGRADES.slice(1));
    },
  );
});

describe("a rehearsal without lanes init", () => {
  scenario("holds a workload to the same objects", async (rig) => {
    rig.write("code/try.py", TRY_WRITING);
    await runGuest(rig, `python3 try.py ${[...OF_OTHERS, ...EVIDENCE].join(" ")}`, { workdir: join(rig.cwd, "code") });
    expect((await rig.fetch()).json("outputs/answers.json")).to.deep.equal({
      ...answering(OF_OTHERS, [403, 403]),
      ...answering(EVIDENCE, [200, 204]),
    });
  });
});
