import { mkdirSync, renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { pathWith } from "../../stacks/engine/toolchain";
import { ROOT, start } from "../support/processes";
import { scenario } from "../support/scenario";

const PROGRAM = `
const pulumi = require("@pulumi/pulumi");
const { Command } = require("@pulumi/command/local/command");
const { Lane } = require("issue-lanes");
const data = new Command("data", { create: "echo from-another-resource" });
const hidden = process.env.AS_SECRET ? pulumi.secret : (value) => value;
const lane = new Lane(process.env.NAME ?? "train", {
  issue: 7,
  intent: "cpu-small",
  env: { DATA: hidden(data.stdout) },
  workloadCmd: "echo $DATA; until [ -e " + __dirname + "/go ]; do sleep 0.2; done",
  requestId: "once",
});
exports.outcome = lane.outcome;
exports.attemptId = lane.attemptId;
`;

describe("the Lane component, in another program", () => {
  scenario("takes outputs, refuses secrets, survives a move and a rename, and runs a request once", async (rig) => {
    rig.write("Pulumi.yaml", "name: own\nruntime: { name: nodejs, options: { typescript: false } }\n");
    rig.write("package.json", "{}");
    rig.write("index.js", PROGRAM);
    mkdirSync(join(rig.cwd, "node_modules"));
    const installed = join(rig.cwd, "node_modules/issue-lanes");
    symlinkSync(ROOT, installed);
    symlinkSync(join(ROOT, "node_modules/@pulumi"), join(rig.cwd, "node_modules/@pulumi"));
    const pulumi = async (words, more = {}) => {
      const env = {
        ...rig.session.env,
        PATH: pathWith(rig.toolchain, rig.env),
        GOOGLE_APPLICATION_CREDENTIALS: undefined,
        ...more,
      };
      const run = await start(rig.toolchain.pulumi, [...words.split(" "), "--non-interactive"], {
        cwd: rig.cwd,
        env,
      });
      expect(run.code === 0, run.stdout + run.stderr).to.equal(!more.AS_SECRET);
      return run.stdout;
    };
    await pulumi("stack init dev");
    expect(await pulumi("up --yes --skip-preview", { AS_SECRET: "1" })).to.include("is a Pulumi secret");
    expect(await pulumi("up --yes --skip-preview")).to.match(/outcome *: "created"/);
    mkdirSync(join(rig.folder, "node_modules"));
    renameSync(installed, join(rig.folder, "node_modules/issue-lanes"));
    expect(await pulumi("up --yes --skip-preview", { NAME: "fit" })).to.include('"reconnected"');
    expect(await rig.poll()).to.include({ status: "running", instance_status: "RUNNING" });
    rig.write("go", "");
    const ended = await rig.gone();
    expect(ended).to.include({ status: "done", log_tail_excerpt: "from-another-resource" });
    expect(rig.events("insert")[0].body.scheduling.maxRunDuration).to.deep.equal({ seconds: "604800" });

    expect(await pulumi("up --yes --skip-preview"))
      .to.include('"reconnected"')
      .and.include(ended.attempt_id);
    const { resources } = JSON.parse(await pulumi("stack export")).deployment;
    expect(resources.find(({ urn }) => urn.includes("lane-lease")).dependencies.join()).to.include("::data");
    await pulumi("destroy --yes --skip-preview");
    expect(rig.events("insert")).to.have.lengthOf(1);
    expect(JSON.parse((await rig.bucket.read("issue-7/lease.json")).body.toString())).to.include({ held: false });
  });
});
