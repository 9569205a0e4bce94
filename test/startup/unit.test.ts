import { join } from "node:path";
import { expect } from "chai";
import { ROOT, start } from "../support/processes";

describe("the guest's logic", () => {
  it("passes its Python unit tests", async () => {
    const env = { ...process.env, PYTHONPATH: join(ROOT, "startup") };
    const { code, stderr } = await start("python3", ["-B", "-m", "unittest"], { cwd: join(__dirname, "unit"), env });
    expect(code, stderr).to.equal(0);
    expect(stderr).to.match(/Ran [1-9]\d* tests/);
  }).timeout(300_000);
});
