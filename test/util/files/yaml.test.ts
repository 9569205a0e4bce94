import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { fileLayer, resolveSettings } from "../../../lanes/settings/sources";
import { compilePlan } from "../../../stacks/plan/compile";
import { parseYaml } from "../../../util/files/yaml";

const HEAD = "issue: 7\ndefaults: &all\n  intent: eval\n  workloadCmd: run\nlanes:\n";
const times = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join("");

describe("parsing YAML", function () {
  // The largest of these files take the parser a second or two, and many times that on a busy machine.
  this.timeout(120_000);
  const parse = (text) => parseYaml(text, "my.yaml", "invalid_plan");

  const bomb = (item) => `a0: &a0 {k: v}\n${times(9, (n) => `a${n + 1}: &a${n + 1} ${item(`*a${n},`.repeat(9))}\n`)}`;
  const MISTAKES = {
    "deep lists in brackets": [`env: ${"[a, ".repeat(50_000)}`, "nested more than 20 deep"],
    "deep mappings in braces": [`env: ${"{a: ".repeat(50_000)}`, "nested more than 20 deep"],
    "deep lists with dashes": [`env:\n${"- ".repeat(100_000)}a`, "nested more than 20 deep at line 2"],
    "deep indented mappings": [times(500, (n) => `${" ".repeat(n)}a:\n`), "nested more than 20 deep at line 21"],
    "thousands of stray brackets": [
      `project: a\n${"]".repeat(200_000)}`,
      'Unexpected flow-seq-end token in YAML stream: "]" at line 2',
    ],
    "deep lists with a key after them": [`env:\n${"- ".repeat(100_000)}a\nb: c`, "nested more than 20 deep"],
    "a repeated key among thousands": [`${times(20_000, (n) => `k${n}:\n`)}k0:`, "must be unique at line 20001"],
    "a merge of something that is not a mapping": ["env: {<<: a}", "my.yaml: Merge sources must be maps"],
    "an alias in its own anchor": ["env: &a {<<: *a}", "nested more than 20 deep"],
    "an alias bomb": [bomb((uses) => `[${uses}]`), "more than 50000 keys and values"],
    "a merge bomb": [bomb((uses) => `{<<: [${uses}]}`), "more than 50000 keys and values"],
    "a long text that is used often": [`a: &a ${"x".repeat(100_000)}\nb: [${"*a,".repeat(50)}]`, "larger than 4 MiB"],
    "a command that starts with !": ["setupCmd: ! grep -q x y", "value that starts with !"],
    "a glob that starts with !": ["\nexclude: !keep.txt", "as a tag at line 2"],
    "a glob that starts with *": ["exclude: *.tmp", "value that starts with *"],
    "a template": ["env: {{ values }}", "value that starts with {"],
    "a colon in a command": ["setupCmd: echo a: b", 'a value that holds ": "'],
    "a no-break space after a key": [
      "project: a\nbucket:\u00A0b\nintent: c",
      "no-break space stands for a plain one at line 2",
    ],
    "no-break spaces as indentation": ["env:\n\u00A0\u00A0A: b", "no-break space"],
    "a Markdown fence": ["```yaml\nproject: a\n```", "Markdown fence"],
    "two documents": ["project: a\n---\nproject: b", "a second document begins at line 2"],
    "a key that would be dropped": ["env: {__proto__: a}", "__proto__ cannot be a key"],
  };
  for (const [form, [text, cause]] of Object.entries(MISTAKES))
    it(`refuses ${form}`, () => void expect(() => parse(text)).to.throw(cause));

  it("allows 20 levels and no more, whether they are written out or come from an alias", () => {
    const nest = (levels, inner) => `${"[".repeat(levels)}${inner}${"]".repeat(levels)}`;
    for (const file of [(n) => `a: ${nest(n, "x")}`, (n) => `a: &a ${nest(9, "x")}\nb: ${nest(n - 9, "*a")}`]) {
      expect(parse(file(19)).values).to.have.property("a");
      expect(() => parse(file(20))).to.throw("nested more than 20 deep");
    }
  });

  it("allows 50,000 keys and values and no more, with aliases expanded", () => {
    const file = (more) => `a: &a [${"x,".repeat(999)}]\nb: [${"*a,".repeat(48)}${"x,".repeat(more)}]`;
    expect(parse(file(996)).values.b).to.have.length(1044);
    expect(() => parse(file(997))).to.throw("more than 50000 keys and values at line 2");
  });

  it("reads a file that is nearly all aliases", () => {
    expect(parse(`a: &a x\nb: [${"*a,".repeat(49_000)}]`).values.b).to.deep.equal(Array(49_000).fill("x"));
  });

  it("takes an empty file for an empty mapping", () => {
    for (const text of ["", "# nothing yet\n", "---\n"]) expect(parse(text).values).to.deep.equal({});
  });

  it("follows an alias to find a key's line, and whether its value is quoted", () => {
    const file = parse('a: &a\n  b: &b "null"\nc: *a\nd: *b\n');
    expect(file.locate("c", "b")).to.equal("my.yaml, line 2");
    expect(file.values.d).to.equal("null");
  });
});

describe("YAML as settings and as a plan", () => {
  let folder;
  beforeEach(() => (folder = mkdtempSync(join(tmpdir(), "lanes-test-"))));
  afterEach(() => rmSync(folder, { recursive: true }));

  function settings(text) {
    writeFileSync(join(folder, "lanes.yaml"), text);
    return resolveSettings([fileLayer(folder)]).options;
  }

  function plan(text) {
    writeFileSync(join(folder, "plan.yaml"), text);
    return compilePlan({ namePrefix: "eps", given: {} }, join(folder, "plan.yaml")).lanes;
  }

  it("takes stray spaces, other letter case and other spellings", () => {
    const clean = "zone: [us-east1-b, us-east1-c]\nmachineType: e2-standard-2\nprovisioningModel: FLEX_START\n";
    const typed = "zone: US-East1-B , us-east1-c\nmachineType : E2-Standard-2 \n\uFEFFprovisioningModel: Flex Start\n";
    expect(settings(`${typed}linger: 90\u00A0MIN\nsaveTimeout: .5h\nsetupCmd: NULL\n`)).to.deep.equal(
      settings(`${clean}linger: 1h30m\nsaveTimeout: 30m\n`),
    );
    expect(plan(`${HEAD}  a: ~\n  b:\n  c:\n    needs: a, b\n`)[2].needs).to.deep.equal(["a", "b"]);
  });

  it("keeps text that only looks like syntax", () => {
    const brackets = "[".repeat(30);
    expect(settings(`repoBranch: "null"\nsetupCmd: echo '${brackets}'`)).to.include({
      repoBranch: "null",
      setupCmd: `echo '${brackets}'`,
    });
    expect(plan(`${HEAD}  a:\n    repoBranch: "null"\n`)[0].settings.options.repoBranch).to.equal("null");
  });

  it("lets every lane of a full plan use an anchor", () => {
    const all = plan(HEAD + times(256, (n) => `  l${n}: {<<: *all, intent: debug, env: {A: &v v${n}, B: *v}}\n`));
    expect(all).to.have.length(256);
    expect(all[255].settings.options).to.deep.include({ intent: "debug", env: { A: "v255", B: "v255" } });
  });

  it("refuses deep JSON in a text, and a mapping in place of a choice", () => {
    expect(() => settings(`env: "${"[".repeat(50_000)}${"]".repeat(50_000)}"`)).to.throw(
      "must have the form KEY=VALUE",
    );
    expect(() => settings("provisioningModel: {toString: a}")).to.throw("must be one of");
  });

  it("refuses a plan with a huge matrix, or with too many lanes", () => {
    const matrix = (count, values) => `${HEAD}  a:\n    matrix: {${times(count, (n) => `V${n}: [${values}], `)}}\n`;
    expect(() => plan(matrix(2_000, "1"))).to.throw("line 7: a matrix may have 32 variables at most");
    expect(() => plan(matrix(30, "1,2,3,4,5,6,7,8,9"))).to.throw("line 7: a plan may have 256 lanes at most");
    expect(() => plan(HEAD + times(257, (n) => `  l${n}:\n`))).to.throw("line 262: a plan may have 256 lanes at most");
  });
});
