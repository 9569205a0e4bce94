import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { readSecrets } from "../../../lanes/request/secrets";
import { fileLayer, resolveSettings, variableLayer } from "../../../lanes/settings/sources";
import { readYamlFile } from "../../../util/files/yaml";
import { readPlan } from "../../../stacks/plan/read";
import { ENCODINGS, utf32 } from "../../support/saved-as";

const COMMAND = "echo café \\\n  --lr 1\necho two\n";
const BLOCK = "|\n    echo café \\\n      --lr 1\n    echo two\n";
const HEAD = "issue: 7\ndefaults: &all\n  intent: eval\n  workloadCmd: run\nlanes:\n";
const times = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join("");

describe("files as people save them", () => {
  let top, folder;
  beforeEach(() => {
    top = mkdtempSync(join(tmpdir(), "lanes-test-"));
    mkdirSync((folder = join(top, "below")));
  });
  afterEach(() => rmSync(top, { recursive: true }));

  const KINDS = {
    "lanes.yaml": {
      clean: `# café\nmaxRunDuration: 90m\nsetupCmd: ${BLOCK}`,
      read: () => resolveSettings([fileLayer(folder)]).options,
      expected: { maxRunDuration: 5400, setupCmd: COMMAND },
    },
    "plan.yaml": {
      clean: `# café\nissue: 7\nlanes:\n a:\n  intent: eval\n  workloadCmd: ${BLOCK}`,
      read: () => lanes()[0].session.options,
      expected: { intent: "eval", workloadCmd: COMMAND },
    },
    ".env": {
      clean: `# café\nA=first-value\nB='${COMMAND}'\n`,
      read: () => readSecrets(["A", "B"], { folder, env: {} }),
      expected: { A: "first-value", B: COMMAND },
    },
  };
  const write = (name, content) => writeFileSync(join(folder, name), content);
  const lanes = () => readPlan({ namePrefix: "eps", given: {} }, join(folder, "plan.yaml")).lanes;
  const settings = (text) => (write("lanes.yaml", text), KINDS["lanes.yaml"].read());
  const plan = (text) => (write("plan.yaml", text), lanes());
  const secret = (text, env = {}) => (write(".env", text), readSecrets(["KEY"], { folder, env }).KEY);

  for (const [name, { clean, read, expected }] of Object.entries(KINDS)) {
    it(`${name} is the same in every encoding, with any line ends`, () => {
      for (const [form, save] of Object.entries(ENCODINGS)) {
        for (const end of ["\n", "\r\n", "\r"]) {
          write(name, save(clean.replaceAll("\n", end)));
          expect(read(), `${form}, ${JSON.stringify(end)}`).to.deep.include(expected);
        }
      }
    });

    it(`${name} is refused, with the cause, in another encoding or over its size`, () => {
      for (const [content, cause] of [
        [Buffer.from(`\n${clean}`, "latin1"), "line 2 is not valid UTF-8, and may be Latin-1"],
        [utf32(`\uFEFF${clean}`), "UTF-32"],
        [utf32(clean).swap32(), "UTF-32"],
        [Buffer.concat([Buffer.from(clean), Buffer.from("# more\r\n", "utf16le")]), "PowerShell"],
        [Buffer.from(clean, "utf16le").subarray(0, -1), "not valid UTF-16LE"],
        [clean.padEnd(256 * 1024, "\n"), "larger than 256 KiB"],
      ]) {
        write(name, content);
        expect(read).to.throw(cause);
      }
    });

    it(`${name} that is no file is named, and a farther one does not stand in`, () => {
      const path = join(folder, name);
      writeFileSync(join(top, name), clean);
      execFileSync("mkfifo", [path]);
      expect(read).to.throw("a pipe that nothing writes to");
      for (const [target, cause] of [
        ["gone", "a link to nothing"],
        ["/dev/zero", "larger than 256 KiB"],
      ]) {
        rmSync(path);
        symlinkSync(target, path);
        expect(read).to.throw(cause);
      }
      rmSync(path);
      mkdirSync(path);
      // A folder named .env is a Python environment.
      if (name === ".env") expect(read()).to.deep.equal(expected);
      else expect(read).to.throw("it is a folder");
    });
  }

  it("a plan may come slowly through a pipe", async () => {
    const path = join(folder, "plan.yaml");
    execFileSync("mkfifo", [path]);
    const writer = spawn("bash", ["-c", 'exec 3<>"$0"; echo open; read -r; sleep 0.3; echo "issue: 7" >&3', path]);
    await once(writer.stdout, "data");
    await new Promise((resolve) => writer.stdin.end("\n", resolve));
    expect(readYamlFile(path, "invalid_plan").values).to.deep.equal({ issue: "7" });
  });

  it("YAML takes stray spaces, other letter case and other spellings", () => {
    const clean = "zone: [us-east1-b, us-east1-c]\nmachineType: e2-standard-2\nprovisioningModel: FLEX_START\n";
    const typed = "zone: US-East1-B , us-east1-c\nmachineType : E2-Standard-2 \n\uFEFFprovisioningModel: Flex Start\n";
    expect(settings(`${typed}linger: 90\u00A0MIN\nsaveTimeout: .5h\nsetupCmd: NULL\n`)).to.deep.equal(
      settings(`${clean}linger: 1h30m\nsaveTimeout: 30m\n`),
    );
    expect(plan(`${HEAD}  a: ~\n  b:\n  c:\n    needs: a, b\n`)[2].needs).to.deep.equal(["a", "b"]);
  });

  it("YAML keeps text that only looks like syntax", () => {
    const brackets = "[".repeat(30);
    expect(settings(`repoBranch: "null"\nsetupCmd: echo '${brackets}'`)).to.include({
      repoBranch: "null",
      setupCmd: `echo '${brackets}'`,
    });
    expect(plan(`${HEAD}  a:\n    repoBranch: "null"\n`)[0].session.options.repoBranch).to.equal("null");
  });

  it("every lane of a full plan may use an anchor", () => {
    const all = plan(HEAD + times(256, (n) => `  l${n}: {<<: *all, intent: debug, env: {A: &v v${n}, B: *v}}\n`));
    expect(all).to.have.length(256);
    expect(all[255].session.options).to.deep.include({ intent: "debug", env: { A: "v255", B: "v255" } });
  });

  const bomb = (item) => `a0: &a0 {k: v}\n${times(9, (n) => `a${n + 1}: &a${n + 1} ${item(`*a${n},`.repeat(9))}\n`)}`;
  const YAML_MISTAKES = {
    "lists in flow": [`env: ${"[a, ".repeat(50_000)}`, "nested more than 20 deep"],
    "maps in flow": [`env: ${"{a: ".repeat(50_000)}`, "nested more than 20 deep"],
    "lists in blocks": [`env:\n${"- ".repeat(100_000)}a`, "nested more than 20 deep at line 2"],
    "maps in blocks": [times(500, (n) => `${" ".repeat(n)}a:\n`), "nested more than 20 deep at line 21"],
    "JSON in a text": [`env: "${"[".repeat(50_000)}${"]".repeat(50_000)}"`, "must have the form KEY=VALUE"],
    "a mapping for a choice": ["provisioningModel: {toString: a}", "must be one of"],
    "stray words without end": [`project: a\n${"]".repeat(200_000)}`, "stops being YAML at line 2"],
    "an alias in its own anchor": ["env: &a {<<: *a}", "nested more than 20 deep"],
    "an alias bomb": [bomb((uses) => `[${uses}]`), "more than 50000 keys and values"],
    "a merge bomb": [bomb((uses) => `{<<: [${uses}]}`), "more than 50000 keys and values"],
    "a long text, often": [`a: &a ${"x".repeat(100_000)}\nb: [${"*a,".repeat(50)}]`, "larger than 4 MiB"],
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
  for (const [form, [text, cause]] of Object.entries(YAML_MISTAKES))
    it(`YAML is refused for ${form}`, () => void expect(() => settings(text)).to.throw(cause));

  it("a plan is refused for a huge matrix, or too many lanes", () => {
    const matrix = (count, values) => `${HEAD}  a:\n    matrix: {${times(count, (n) => `V${n}: [${values}], `)}}\n`;
    expect(() => plan(matrix(2_000, "1"))).to.throw("line 7: a matrix may have 32 variables at most");
    expect(() => plan(matrix(30, "1,2,3,4,5,6,7,8,9"))).to.throw("line 7: a plan may have 256 lanes at most");
    expect(() => plan(HEAD + times(257, (n) => `  l${n}:\n`))).to.throw("line 262: a plan may have 256 lanes at most");
  });

  it(".env takes export, quotes, comments and stray spaces, and leaves other names' lines alone", () => {
    for (const line of [
      "export KEY=the-value",
      "\t export  KEY = the-value \u00A0",
      "KEY='the-value' # it's mine",
      'KEY="the-value"# "mine"',
      "KEY=the-value # mine",
      "KEY: the-value",
      "KEY=old-value\nKEY=the-value\n# KEY=no-value",
      'OTHER="open\nKEY=the-value\nLAST="${X}"\nwhat is this',
      `${"\n".repeat(250_000)}# blank lines once took quadratic time\nKEY=the-value`,
    ])
      expect(secret(line), line.trim()).to.equal("the-value");
    expect(secret("KEY='${a}#b\\n\"c\\\\'")).to.equal('${a}#b\\n"c\\\\');
    expect(secret('KEY="-BEGIN-\nABC=\n-END-\\n"')).to.equal("-BEGIN-\nABC=\n-END-\n");
    expect(secret("KEY=pa$$word=$2b'")).to.equal("pa$$word=$2b'");
  });

  it(".env is refused, by line and without the value, where tools would read it differently", () => {
    for (const [line, cause] of [
      ['KEY="the-value', "not closed"],
      ["KEY='the-value\nOTHER='x'", "not closed"],
      ['KEY="the-value\nOTHER=x"', "runs on into another variable"],
      ['KEY="the-value" x', "text after its closing quote"],
      ["KEY=“the-value”", "curly quotes"],
      ["KEY=the-value#more", "may or may not begin a comment"],
      ['KEY="the-value\\"x"', "backslash"],
      ["KEY=the-value-${OTHER}", "expands neither"],
      ["KEY=$OTHER_NAME", "expands neither"],
      ['KEY="$(cat the-value)"', "expands neither"],
      ["KEY=the-value\u200B", "invisible"],
      ['$env:KEY = "the-value"', "write it as KEY=value"],
      ["key=the-value", "in that letter case"],
    ]) {
      const error = expect(() => secret(`A=b\n${line}\n`), line).to.throw(cause);
      error.with.property("message").that.includes(".env, line 2: ").and.not.include("the-value");
    }
    expect(() => secret('A="open\nKEY=the-value\nB=shut"')).to.throw("close any quote above it");
  });

  it("variables that a shell took from a file with CRLF lose the carriage return", () => {
    expect(secret("", { KEY: "the-value\r" })).to.equal("the-value");
    expect(resolveSettings([variableLayer({ LANES_REPO_BRANCH: "main\r" }, folder)]).options.repoBranch).to.equal(
      "main",
    );
  });
});
