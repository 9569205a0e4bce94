import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect } from "chai";
import { connect } from "../../../lanes/context";
import { RECORD } from "../../../lanes/record/objects";
import { projectOf } from "../../../stacks/project/lookups";
import { officialToolchain } from "../../../stacks/runner/bundle/official";
import { jobOf } from "../../../stacks/runner/installation";
import { atRest, SECRET, submit } from "../../support/runner";
import { scenario } from "../../support/scenario";

const SITE = { project: "lanes-sandbox", bucket: "lanes-sandbox-lanes-records" };

/** Asks, with the VM's own identity, for what would give it the runner's rights. */
const REACH = `
import json, os, sys, urllib.error, urllib.request as r
base = "http://" + os.environ["GCE_METADATA_HOST"]
ask = r.Request(base + "/computeMetadata/v1/instance/service-accounts/default/token", headers={"Metadata-Flavor": "Google"})
headers = {"Authorization": "Bearer " + json.load(r.urlopen(ask))["access_token"]}
upload = "/upload/storage/v1/b/lanes-sandbox-lanes-%s/o?uploadType=media&name=%s"
for path in [upload % ("state", "lanes-runner/x"), upload % ("records", "runner.json"), upload % ("records", "detached/issue-7.json")]:
    try:
        r.urlopen(r.Request(base + path, headers=headers, method="POST"))
    except urllib.error.HTTPError as error:
        print(error.code, end=" ")
print(len(os.environ["API_KEY"]))
`;

describe("the runner's set-up", () => {
  scenario(
    "init makes it through Google's provider, with rights that work, and remove takes all of it away",
    async (rig) => {
      await rig.fault("disable-api", { service: "run.googleapis.com" });
      const made = await rig.succeeds("init --runner");
      expect(made.changes.map(({ kind, name }) => `${kind} ${name}`)).to.include.members([
        "api run.googleapis.com",
        "role lanesRunnerWriter",
      ]);
      const status = await rig.succeeds("runner status");
      expect(status).to.include({ status: "ready", version: "0.1.0", last_execution: null });

      rig.write("code/reach.py", REACH);
      await submit(rig, "--issue 7 --workdir code --secret API_KEY", "python3 reach.py", { env: SECRET });
      expect(await rig.succeeds("wait --issue 7")).to.include({ status: "done", log_tail_excerpt: "403 403 403 16" });
      await rig.event("execution", ({ by }) => by === "guest");
      const { checks } = await rig.succeeds("doctor --smoke --detach");
      expect(checks.map(({ name }) => name)).to.include.members(["runner", "smoke_success", "smoke_crash"]);
      await atRest(rig);
      expect(rig.events("denied").map(({ instance }) => instance)).to.deep.equal(Array(3).fill("eps-issue-7"));

      const mismatch = await rig.launch("--issue 8 --detach --name-prefix other", "true");
      expect([mismatch.code, mismatch.json.note]).to.satisfy(
        ([code, note]) => code === 2 && note.includes("namePrefix"),
      );
      await rig.fault("api-error", { path: ":run", status: 403 });
      expect((await submit(rig, "--issue 8 --secret API_KEY", "true", { env: SECRET })).warnings[0].code).to.equal(
        "runner_not_woken",
      );
      expect((await rig.lanes("runner remove")).json).to.include({ reason: "runner_busy" });
      expect(await rig.succeeds("runner remove --force")).to.deep.include({ removed: true, abandoned: ["issue-8"] });
      expect(await rig.succeeds("poll --issue 8")).to.include({ status: "dead", reason: "runner_absent" });
      expect(["job-delete", "schedule-delete", "account-delete"].map((kind) => rig.events(kind).length)).to.deep.equal([
        1, 1, 1,
      ]);
      const policies = new Map(rig.events("policy").map(({ resource, bindings }) => [resource, bindings]));
      expect(JSON.stringify([...policies.values()])).not.to.include("serviceAccount:lanes-runner");
      expect((await rig.session.cloud.secrets.list()).filter(({ name }) => name.startsWith("lanes-work-"))).to.be.empty;

      const refused = await rig.launch("--issue 9 --detach", "true");
      expect([refused.code, refused.json.reason]).to.deep.equal([2, "runner_absent"]);
      expect(refused.json.note).to.include("lanes init --runner");
    },
  );

  scenario(
    "update mends an older version, a paused schedule and a deleted job, unless VMs may write its work",
    async (rig) => {
      await rig.succeeds("init --runner");
      const context = connect(rig.session, SITE, "eps");
      const { bucket, credentials } = context.cloud;
      const installation = await RECORD.runner.read(bucket);
      const statusOf = async () => (await rig.lanes("runner status")).json.status;

      await RECORD.runner.write(bucket, undefined, { ...installation, version: "0.0.9" });
      expect(await statusOf()).to.equal("outdated");
      expect((await rig.launch("--issue 7 --detach", "true")).json).to.include({ reason: "runner_outdated" });
      await credentials.send({
        method: "POST",
        url: `${rig.address.url}/cloudscheduler/v1/${installation.job}:pause`,
        json: {},
      });
      expect(await statusOf()).to.equal("failing");
      rig.write("lanes.yaml", `${readFileSync(join(rig.cwd, "lanes.yaml"), "utf8")}labels: {team: vision}\n`);
      expect(await rig.succeeds("runner update")).to.include({ status: "ready", version: "0.1.0" });
      expect(rig.events("job").map(({ generation }) => generation)).to.deep.equal(["1", "2"]);

      await atRest(rig);
      await jobOf(context, installation.job).delete();
      expect(await statusOf()).to.equal("absent");
      expect(await rig.succeeds("runner update")).to.include({ status: "ready" });
      await rig.fault("tick");
      await atRest(rig);
      expect(rig.events("execution-end").at(-1)).to.include({ failure: null });
      expect(rig.events("execution").at(-1)).to.include({ by: "schedule" });

      const state = "lanes-sandbox-lanes-state";
      const policy = await projectOf(context).bucketPolicy(state);
      const wide = { role: "roles/storage.objectUser", members: [`serviceAccount:${installation.vmAccount}`] };
      await projectOf(context).setBucketPolicy(state, { ...policy, bindings: [...policy.bindings, wide] });
      expect((await rig.lanes("runner update")).json.note).to.include(`roles/storage.objectUser on all of ${state}`);
    },
  );

  scenario(
    "the sandbox's own runner can be updated and removed, and a new one needs a bucket as its backend",
    async (rig) => {
      expect(await rig.succeeds("runner update")).to.include({ status: "ready" });
      await rig.succeeds("runner remove");
      const status = await rig.lanes("runner status");
      expect([status.code, status.json.status]).to.deep.equal([2, "absent"]);
      const before = rig.events().length;
      const { code, json } = await rig.lanes("init --runner --state-backend https://api.pulumi.com");
      expect([code, json.note.includes("needs a gs:// backend")]).to.deep.equal([2, true]);
      expect(rig.events()).to.have.length(before);
    },
  );

  scenario("takes Pulumi's Linux programs, and no others, from its releases", { sandbox: false }, async (rig) => {
    const asked = [];
    const origin = await rig.serve(({ url }, response) => {
      if (!url.startsWith("/assets/"))
        return void (asked.push(url), response.writeHead(302, { location: `/assets/${basename(url)}` }).end());
      const plugin = /pulumi-resource-[a-z]+/.exec(url)?.[0];
      const names = plugin
        ? [plugin, "README.md"]
        : ["pulumi", "pulumi-language-nodejs", "pulumi-language-go"].map((name) => `pulumi/${name}`);
      for (const name of names) rig.write(name, name);
      response.end(execFileSync("tar", ["-cz", ...names], { cwd: rig.cwd }));
    });
    const folder = join(rig.folder, "toolchain");
    mkdirSync(folder);
    await officialToolchain({ env: { LANES_PULUMI_RELEASES: origin }, say: () => undefined }).copyTo(folder);
    expect(readdirSync(folder)).to.have.members([
      "pulumi",
      "pulumi-language-nodejs",
      "pulumi-resource-gcp",
      "pulumi-resource-command",
    ]);
    expect(asked)
      .to.have.length(3)
      .and.satisfy((urls) => urls.every((url) => /-linux-(x64|amd64)\.tar\.gz$/.test(url)));
  });
});
