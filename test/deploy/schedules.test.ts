import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { parse } from "yaml";
import { ROOT } from "../support/processes";

const read = (name) => readFileSync(join(ROOT, "deploy", name), "utf8");

describe("the schedules in deploy/", () => {
  it("run the sweep every hour", () => {
    expect(read("lanes-audit.service")).to.match(/^ExecStart=.*lanes audit --delete/m);
    expect(read("lanes-audit.timer")).to.include("OnCalendar=hourly");
    const workflow = parse(read("github-actions-audit.yml"));
    expect([
      workflow.on.schedule.length,
      workflow.jobs.audit.steps.at(-1).run.endsWith("audit --delete"),
    ]).to.deep.equal([1, true]);
  });

  it("run a plan once at a time", () => {
    expect(read("lanes-plan@.service")).to.include("lanes plan run %f --once");
  });
});
