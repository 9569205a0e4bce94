import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { formatDuration, parseDuration } from "../../../util/duration";
import { readSecrets } from "../../../lanes/request/secrets";
import { fileLayer, flagLayer, resolveSettings, variableLayer } from "../../../lanes/settings/sources";

const YAML = "project: my-lab\nmaxRunDuration: 90m\nprovisioningModel: SPOT\nrepoBranch: 1.10\nenv:\n  MODE: no\n";
const SAVED_AS = {
  "a byte-order mark": (text) => `\uFEFF${text}`,
  CRLF: (text) => text.replaceAll("\n", "\r\n"),
  "UTF-16": (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
  "big-endian UTF-16": (text) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
};

describe("settings", () => {
  let folder;
  beforeEach(() => (folder = mkdtempSync(join(tmpdir(), "lanes-test-"))));
  afterEach(() => rmSync(folder, { recursive: true }));

  function optionsFrom(file, env = {}, flags = {}) {
    writeFileSync(join(folder, "lanes.yaml"), file);
    const below = join(folder, "a/b");
    mkdirSync(below, { recursive: true });
    return resolveSettings([flagLayer(flags, below), variableLayer(env, below), fileLayer(below)]).options;
  }

  it("come from flags, then variables, then the nearest lanes.yaml", () => {
    const options = optionsFrom(
      `${YAML}linger: 1m\n`,
      { LANES_PROJECT: "other", LANES_LINGER: "2m" },
      { linger: "3m", env: ["B=a=b"] },
    );
    expect(options).to.deep.include({
      project: "other",
      linger: 180,
      maxRunDuration: 5400,
      repoBranch: "1.10",
      env: { MODE: "no", B: "a=b" },
    });
  });

  it("let a flag choose where the code comes from, and take a file's paths from that file", () => {
    expect(optionsFrom(YAML, {}, { workdir: "x" }))
      .to.include({ workdir: join(folder, "a/b/x") })
      .and.not.have.property("repoBranch");
    expect(optionsFrom("workdir: x").workdir).to.equal(join(folder, "x"));
  });

  it("take other spellings of durations and choices", () => {
    expect(optionsFrom(YAML.replace("90m", "1.5 Hours").replace("SPOT", '" spot "'))).to.deep.equal(optionsFrom(YAML));
  });

  for (const [form, save] of Object.entries(SAVED_AS)) {
    it(`and .env are the same with ${form}`, () => {
      expect(optionsFrom(save(YAML))).to.deep.equal(optionsFrom(YAML));
      writeFileSync(join(folder, ".env"), save("export A='first value'\n B = \"second#value\" \n"));
      expect(readSecrets(["A", "B"], { folder, env: {} })).to.deep.equal({ A: "first value", B: "second#value" });
    });
  }

  const mistakes = {
    "project: a\nmax_run_duration: 1h": "line 2: max_run_duration is not a setting. Write maxRunDuration.",
    "\nlinger: 10": "line 2: linger must be a duration with units",
    "project: a\nproject: b": "Map keys must be unique at line 2",
    "- project": "it must be a mapping",
    "project: [": "lanes.yaml: ",
    "replace: true": "applies to one command",
    "intents:\n  big:\n    machine: x": "intents.big.machineType",
    [`project: ${"[".repeat(5000)}`]: "nested more than 20 deep",
    [`# ${"x".repeat(300_000)}`]: "larger than 256 KiB",
  };
  for (const [file, message] of Object.entries(mistakes))
    it(`name the mistake: ${message}`, () => void expect(() => optionsFrom(file)).to.throw(message));

  it("read durations only with units", () => {
    expect(["30h", "1d12h", "90 min", "1.5h", " 45S "].map(parseDuration)).to.deep.equal([
      108_000, 129_600, 5_400, 5_400, 45,
    ]);
    expect(["", "30", "h", "-1h", "1h30", "1w", "1,5h", "1ms"].map(parseDuration).filter((each) => each !== undefined))
      .to.be.empty;
    expect([0, 61, 129_600].map(formatDuration)).to.deep.equal(["0s", "1m1s", "1d12h"]);
  });
});
