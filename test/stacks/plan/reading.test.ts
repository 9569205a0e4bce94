import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import Ajv from "ajv";
import { expect } from "chai";
import fc from "fast-check";
import { parse } from "yaml";
import { laneId, tryParseStackName } from "../../../lanes/names";
import { jsonSchema } from "../../../library/json-schemas";
import { compilePlan } from "../../../stacks/plan/compile";
import { nameCells } from "../../../stacks/plan/lane-names";
import { ROOT } from "../../support/processes";
import { holds, hostileText } from "../../support/seeded";

const HEAD = "issue: 7\ndefaults:\n  intent: eval\n  workloadCmd: run\nlanes:\n";
const session = { namePrefix: "eps", given: { maxRunDuration: "2h", env: { A: "settings", B: "settings" } } };

describe("reading a plan", () => {
  const folder = mkdtempSync(join(tmpdir(), "lanes-test-"));
  after(() => rmSync(folder, { recursive: true }));

  function read(text) {
    writeFileSync(join(folder, "plan.yaml"), text);
    return compilePlan(session, join(folder, "plan.yaml"));
  }

  it("expands a matrix, orders lanes by their needs, and layers the options", () => {
    const { lanes } = read(
      `${HEAD}  last:\n    needs: [sweep]\n    workdir: code\n  sweep:\n    env: {B: lane}\n    matrix:\n      LR: [0.10, 1e-3]\n      SEED: 1\n`,
    );
    expect(lanes.map(({ name }) => name)).to.deep.equal(["sweep-0-10-1", "sweep-1e-3-1", "last"]);
    expect(lanes[0].settings.options).to.deep.include({
      intent: "eval",
      maxRunDuration: 7200,
      env: { A: "settings", B: "lane", LR: "0.10", SEED: "1" },
    });
    expect([lanes[2].needs, lanes[2].settings.options.workdir]).to.deep.equal([
      ["sweep-0-10-1", "sweep-1e-3-1"],
      join(folder, "code"),
    ]);
  });

  it("takes any matrix value, and keeps the names that fit", () => {
    const long = "meta-llama/Meta-Llama-3.1-70B-Instruct-quantized";
    const values = ["-1", "1", "0.1", "0_1", "openai/gpt2", `${long}-w4`, `${long}-w8`, "日本語", "", "A", "a", "2"];
    const { lanes } = read(`${HEAD}  s-2:\n  s:\n    matrix: {V: ${JSON.stringify(values)}}\n`);
    expect(lanes.slice(1).map(({ settings }) => settings.options.env.V)).to.deep.equal(values);
    expect(lanes.map(({ name }) => name.replace(/-[0-9a-f]{6}$/, "-#"))).to.deep.equal([
      ...["s-2", "s-minus-1-#", "s-1", "s-0-1", "s-0-1-#", "s-openai-gpt2"],
      ...["s-meta-llama-3-1-70b-instruct-qua-#", "s-meta-llama-3-1-70b-instruct-qua-#"],
      ...["s-#", "s-#", "s-a", "s-a-#", "s-2-#"],
    ]);
  });

  it("gives every combination a valid name of its own, which is that of 0.1.0 if all of those were valid", () => {
    const slug = (text) =>
      text
        .toLowerCase()
        .replace(/[^a-z0-9]+/g, "-")
        .replace(/^-|-$/g, "");
    const values = fc.uniqueArray(fc.oneof(hostileText, fc.stringMatching(/^[a-c0-2./-]{1,30}$/)), {
      minLength: 1,
      maxLength: 3,
    });
    holds(
      fc.property(values, values, (ones, others) => {
        const cells = ones.flatMap((A) => others.map((B) => ({ group: "s", matrix: { A, B } })));
        const names = nameCells(cells, 43).map(({ name }) => laneId(7, name).suffix);
        expect(new Set(names).size).to.equal(cells.length);
        const old = cells.map(({ matrix: { A, B } }) => `s-${slug(A)}-${slug(B)}`);
        if (new Set(old).size === old.length && old.every((name) => tryParseStackName(`issue-7-${name}`)))
          expect(names).to.deep.equal(old);
      }),
    );
  });

  it("compiles to plain JSON", () => {
    const plan = read(`${HEAD}  a:\n    matrix: {N: [1, 2]}\n  b:\n    needs: a\n    linger: 90s\n`);
    expect(JSON.parse(JSON.stringify(plan))).to.deep.equal(plan);
  });

  const mistakes = [
    [`${HEAD}  a:\n    needs: b\n  b:\n    needs: a\n`, "line 7: these lanes need each other in a cycle: a → b → a"],
    [`${HEAD}  a:\n    needs: [nobody]\n`, 'line 7: a needs "nobody"'],
    [`${HEAD}  a:\n    gpus: 1\n    colour: red\n`, "line 8: colour is not an option"],
    [`${HEAD}  a:\n    project: other\n`, "line 7: project is not an option"],
    [`${HEAD}  a:\nmaxParalel: 2\n`, "line 7: maxParalel is not a key"],
    [`${HEAD}  a:\n  a:\n`, "unique at line 7"],
    [`${HEAD}  a:\n    matrix: {N: [1, 2, 1]}\n`, 'line 7: N has the value "1" twice'],
    [`${HEAD}  a:\n    gate: perhaps\n`, "line 7: lanes.a.gate must be true or false"],
    [`${HEAD}  a:\n    matrix: {N: []}\n`, "line 7: lanes.a.matrix.N must have a value"],
    [
      `${HEAD}  a:\n    matrix: {${[..."ABCDEFGHIJKLMNOPQRSTUVWXYZ"].map((key) => `${key}: [1, 2]`)}}\n`,
      "256 lanes at most",
    ],
    [`${HEAD}  Big_Name:\n`, 'line 6: The lane suffix "Big_Name"'],
    [`${HEAD}  a:\n    linger: 5\n`, "line 7: linger must be a duration"],
    [`${HEAD}  a:\n    gpus: 3\n`, "line 6: --gpus 3"],
    ["lanes:\n  a:\n", "issue is missing"],
  ];
  for (const [text, message] of mistakes)
    it(`refuses: ${message}`, () => void expect(() => read(text)).to.throw(message));

  it("has published JSON Schemas that are current, and that tell good files from bad", () => {
    for (const name of ["plan", "settings"]) {
      expect(
        JSON.parse(readFileSync(join(ROOT, `schemas/${name}.json`), "utf8")),
        "run `npm run generate`",
      ).to.deep.equal(JSON.parse(JSON.stringify(jsonSchema(name))));
    }
    const fits = (name, text) => new Ajv().validate(jsonSchema(name), parse(text));
    expect(fits("plan", readFileSync(join(ROOT, "examples/plan.yaml"), "utf8"))).to.be.true;
    expect(fits("plan", `${HEAD}  a:\n    gpus: 2\n    spotTolerant: true\n    matrix: {LR: [0.1]}\n`)).to.be.true;
    expect(fits("settings", "project: p\nbootDiskGb: 200\nenv: {A: 1}\nsecret: [KEY]\nprices: {e2-standard-2: 0.1}")).to
      .be.true;
    expect([
      fits("plan", `${HEAD}  a:\n    colour: red\n`),
      fits("plan", "issue: 7"),
      fits("settings", "replace: true"),
    ]).to.not.include(true);
  });
});
