import { spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { BASE_ENV, ROOT, start } from "../support/processes";
import { scenario } from "../support/scenario";
import { until } from "../support/until";

describe("npm start", () => {
  scenario("runs its experiment, finds nothing billing, and leaves no process behind", async (rig) => {
    const TMPDIR = join(rig.folder, "tmp");
    mkdirSync(TMPDIR);
    const run = await start(process.execPath, [join(ROOT, "dist/examples/demo.js"), rig.cwd], {
      env: { ...BASE_ENV, TMPDIR },
    });
    expect(run.code, run.stdout + run.stderr).to.equal(0);
    expect(run.stdout)
      .to.include("pilot is gate, errors is failed, full is waiting")
      .and.match(/\$ lanes show 8.*accuracy = 0\.\d+.*\$ lanes rerun 8.*│ name +│ RATE.*?│ rate-0-005 /s)
      .and.include("StatisticsError")
      .and.include("Nothing is billing");
    expect(JSON.parse(readFileSync(join(rig.cwd, "full/outputs/model.json"), "utf8")).accuracy).to.be.above(0.95);
    expect(readdirSync(join(rig.cwd, "errors/outputs/errors"))).to.have.length(4);
    const survivors = () =>
      spawnSync("bash", ["-c", 'grep -lsF "$0" /proc/[0-9]*/environ', TMPDIR], { encoding: "utf8" }).stdout;
    await until("its processes to end", () => survivors() === "");
  });
});
