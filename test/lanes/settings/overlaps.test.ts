import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import fc from "fast-check";
import { buildLadder } from "../../../lanes/capacity/ladder";
import { withSampleZones } from "../../../lanes/capacity/zones";
import { commandOf, variablesOf } from "../../../lanes/request/workload";
import { infoOf, OPTION_KEYS, variableOf } from "../../../lanes/settings/options";
import { fileLayer, flagLayer, layerOf, resolveSettings, variableLayer } from "../../../lanes/settings/sources";
import { compilePlan } from "../../../stacks/plan/compile";
import { holds } from "../../support/seeded";

const rungs = (options) => buildLadder(withSampleZones(options));
const machines = (options) => rungs(options).map(({ machine }) => machine.machineType);

/** Each subject has the ways to say it, and what comes of them for a launch. */
const SUBJECTS = {
  machine: {
    effect: machines,
    ways: [
      { intent: "cpu-small" },
      { intent: "lora-7b" },
      { intent: "eval" },
      { intent: "ft-7b", gpus: "8" },
      { machineType: "a2-ultragpu-8g" },
      { machineType: "a2-ultragpu-2g", gpus: "2" },
      { intent: "debug", machineType: "g2-standard-24" },
    ],
  },
  place: {
    effect: (options) => rungs(options).map(({ zone }) => zone),
    ways: [{ zone: "us-central1-c" }, { zone: "us-east4-a" }, { region: "europe-west4" }, { region: "us-east1" }],
  },
  model: {
    effect: (options) => rungs(options)[0].model,
    ways: [
      { spotTolerant: "true" },
      { spotTolerant: "false" },
      { provisioningModel: "STANDARD" },
      { provisioningModel: "SPOT" },
    ],
  },
  variable: {
    effect: (options) => variablesOf(options).MODE,
    ways: [{ env: "MODE=a" }, { env: "MODE=b" }, { envPin: "MODE=c" }, { envPin: "MODE=d" }],
  },
  command: { effect: commandOf, ways: [{ workloadCmd: "a" }, { workloadCmd: "b" }, { hydra: "lr=1" }] },
  code: {
    effect: ({ workdir, repo }) => [workdir, repo],
    ways: [{ workdir: "/a" }, { workdir: "/b" }, { repo: "https://example.invalid/c" }],
  },
  network: {
    effect: ({ network, subnet }) => [network, subnet],
    ways: [
      { network: "a", subnet: "a1" },
      { network: "b", subnet: "b1" },
    ],
  },
  limit: { effect: ({ maxRunDuration }) => maxRunDuration, ways: [{ maxRunDuration: "1h" }, { maxRunDuration: "2h" }] },
};
/** What a launch needs besides, from the weakest source of all. */
const REST = { intent: "cpu-mid", workloadCmd: "true", hydraCommand: "train" };

describe("the stronger source wins:", () => {
  let folder;
  before(() => (folder = mkdtempSync(join(tmpdir(), "lanes-test-"))));
  after(() => rmSync(folder, { recursive: true }));

  function below({ variables = {}, file = {} }) {
    writeFileSync(join(folder, "lanes.yaml"), JSON.stringify(file));
    const env = Object.fromEntries(Object.entries(variables).map(([key, value]) => [variableOf(key), value]));
    return [variableLayer(env, folder), fileLayer(folder), flagLayer(REST, folder)];
  }

  /** Each way in has its sources, strongest first. A stack's config and a library's arguments stand where flags do. */
  const WAYS_IN = [
    {
      sources: ["flags", "variables", "file"],
      resolve: (given) => resolveSettings([flagLayer(given.flags ?? {}, folder), ...below(given)]),
    },
    {
      sources: ["lane", "defaults", "variables", "file"],
      resolve: ({ lane = {}, defaults = {}, ...rest }) => {
        const path = join(folder, "plan.yaml");
        writeFileSync(path, JSON.stringify({ issue: 1, defaults, lanes: { a: lane } }));
        return compilePlan({ ...resolveSettings(below(rest)), namePrefix: "eps" }, path).lanes[0].settings;
      },
    },
  ];

  for (const { sources, resolve } of WAYS_IN)
    for (const [index, stronger] of sources.entries())
      for (const weaker of sources.slice(index + 1))
        it(`${stronger} over ${weaker}, in whatever words either says it`, () => {
          const cases = fc
            .constantFrom(...Object.values(SUBJECTS))
            .chain(({ effect, ways }) =>
              fc.tuple(fc.constant(effect), fc.constantFrom(...ways), fc.constantFrom(...ways)),
            );
          holds(
            fc.property(cases, ([effect, strong, weak]) => {
              const both = resolve({ [stronger]: strong, [weaker]: weak });
              expect(effect(both.options)).to.deep.equal(effect(resolve({ [stronger]: strong }).options));
              // Retries and plans merge the result again.
              expect(resolveSettings([layerOf(both, folder)])).to.deep.equal(both);
            }),
            80,
          );
        });

  const merged = (...values) => resolveSettings(values.map((each) => flagLayer(each, "/")));

  it("and what a weaker source adds to it still holds", () => {
    expect(machines(merged({ intent: "lora-7b" }, { gpus: 2 }).options)[0]).to.equal("a2-ultragpu-2g");
    expect(merged({ envPin: "A=1" }, { env: ["A=2", "B=3"] }).options).to.deep.include({
      env: { B: "3" },
      envPin: { A: "1" },
    });
    expect(merged({ network: "a" }, { subnet: "a1" }).options).to.include({ subnet: "a1" });
  });

  it("and takes no leave that was given for something else", () => {
    expect(merged({ intent: "cpu-small" }, { gpus: 8 }).options).to.not.have.property("gpus");
    expect(merged({ network: "b" }, { network: "a", subnet: "a1" }).options).to.not.have.property("subnet");
    expect(merged({ hubRepo: "a/b" }, { hubRepo: "a/c", hubAllowPublic: true }).options.hubAllowPublic).to.be.false;
    expect(merged({ prices: "a=2" }, { prices: "a/SPOT=1" }).options.prices).to.deep.equal({ a: 2 });
    expect(merged({ secret: "TOKEN" }, { env: "TOKEN=x" }).options.env).to.deep.equal({});
  });

  it("over a file, for every option that a file can hold", () => {
    const SAMPLES = [
      "true",
      "false",
      "1",
      "2",
      "1m",
      "2m",
      "a",
      "b",
      "a/b",
      "a/c",
      "a=issue-1/att-a",
      "a=issue-1/att-b",
      "a=1",
      "a=2",
    ];
    const MORE = {
      compat: ["none", "dispatcher"],
      doneWhen: ["all", "leader"],
      bucket: ["one", "two"],
      notify: ["A", "B"],
      zone: ["us-east1-a", "us-east1-b"],
      region: ["us-east1", "us-east4"],
      provisioningModel: ["SPOT", "STANDARD"],
      proxy: ["http://a:1", "http://a:2"],
      intents: [{ a: { machineType: "b" } }, { a: { machineType: "c" } }],
    };
    const parses = (key) => (value) => {
      try {
        return Boolean(merged({ [key]: value }));
      } catch {
        return false;
      }
    };
    for (const key of OPTION_KEYS.filter((each) => !infoOf(each).once)) {
      const [strong, weak] = MORE[key] ?? SAMPLES.filter(parses(key));
      expect(weak, key).to.exist;
      expect(merged({ [key]: strong }, { [key]: weak }).options, key).to.deep.equal(merged({ [key]: strong }).options);
    }
  });
});
