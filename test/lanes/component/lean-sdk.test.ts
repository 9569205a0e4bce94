import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect } from "chai";

const LEAN = 'require("./dist/lanes/component/lean-sdk");';
const SDK = 'const pulumi = require("@pulumi/pulumi");';
const HAS_TYPESCRIPT = 'Object.keys(require.cache).some((path) => path.endsWith("/typescript.js"))';

/** Each case needs a process of its own, because the stand-ins live in Node's cache of modules. */
function evaluate(setup: string, expression: string) {
  const script = `${setup} Promise.resolve(${expression}).then((value) => console.log(JSON.stringify(value)));`;
  const cwd = join(__dirname, "../../..");
  return JSON.parse(execFileSync(process.execPath, ["-e", script], { cwd, encoding: "utf8" }));
}

describe("loading Pulumi's SDK without its function serializer", function () {
  this.timeout(120_000);

  it("does not load TypeScript with the installed version of the SDK", () => {
    expect(evaluate(LEAN + SDK, HAS_TYPESCRIPT), "after an upgrade, update TESTED_VERSION").to.equal(false);
  });

  it("offers every export of the modules that it defers", () => {
    const names = `["serializeClosure", "codePaths"].map((file) =>
      Object.keys(require("@pulumi/pulumi/runtime/closure/" + file)).sort())`;
    expect(evaluate(LEAN + SDK, names)).to.deep.equal(evaluate(SDK, names));
  });

  it("still serializes a function when asked to", () => {
    expect(evaluate(LEAN + SDK, "pulumi.runtime.serializeFunction(() => 6 * 7)").text).to.include("6 * 7");
  });

  it("leaves any other version of the SDK alone", () => {
    const otherVersion = 'require("@pulumi/pulumi/version").version = "3.999.0";';
    expect(evaluate(otherVersion + LEAN + SDK, HAS_TYPESCRIPT)).to.equal(true);
  });
});
