import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { readSecrets } from "../../../lanes/request/secrets";
import { fileLayer, resolveSettings } from "../../../lanes/settings/sources";
import { compilePlan } from "../../../stacks/plan/compile";
import { decodeText, readUserText } from "../../../util/files/text";
import { readYamlFile } from "../../../util/files/yaml";
import { ENCODINGS, utf32 } from "../../support/saved-as";

const UNMARKED_UTF16 = ["UTF-16LE", "UTF-16BE"];
const COMMAND = "echo café \\\n  --lr 1\necho two\n";
const BLOCK = "|\n    echo café \\\n      --lr 1\n    echo two\n";

describe("reading a text file", () => {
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
      read: () => lanes()[0].settings.options,
      expected: { intent: "eval", workloadCmd: COMMAND },
    },
    ".env": {
      clean: `# café\nA=first-value\nB='${COMMAND}'\n`,
      read: () => readSecrets(["A", "B"], { folder, env: {} }),
      expected: { A: "first-value", B: COMMAND },
    },
  };
  const write = (name, content) => writeFileSync(join(folder, name), content);
  const lanes = () => compilePlan({ namePrefix: "eps", given: {} }, join(folder, "plan.yaml")).lanes;

  for (const [name, { clean, read, expected }] of Object.entries(KINDS)) {
    it(`${name} is the same in UTF-8 and in UTF-16 with a byte-order mark, with any line ends`, () => {
      for (const [form, save] of Object.entries(ENCODINGS)) {
        if (UNMARKED_UTF16.includes(form)) continue;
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
        [Buffer.from(`\uFEFF${clean}`, "utf16le").subarray(0, -1), "not valid UTF-16LE"],
        ...UNMARKED_UTF16.map((form) => [ENCODINGS[form](clean), /without a byte-order mark.*Save it as UTF-8/]),
        [clean.padEnd(256 * 1024, "\n"), "larger than 256 KiB"],
      ]) {
        write(name, content);
        expect(read).to.throw(cause);
      }
    });

    it(`${name} is refused when it is not a file, and one farther up is not used instead`, () => {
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

  it("waits for the rest of a plan that comes through a pipe", async () => {
    const path = join(folder, "plan.yaml");
    execFileSync("mkfifo", [path]);
    // The blank lines are more than a pipe holds, so the writer cannot finish before the reader has begun.
    const script = 'exec 3<>"$0"; echo open; yes "" | head -c 200000 >&3; sleep 0.3; echo "issue: 7" >&3';
    await once(spawn("bash", ["-c", script, path]).stdout, "data");
    expect(readYamlFile(path, "invalid_plan").values).to.deep.equal({ issue: "7" });
  });

  it("accepts a file of exactly 256 KiB", () => {
    write("notes", "x".repeat(256 * 1024));
    expect(readUserText(join(folder, "notes"), "invalid_plan")).to.have.length(256 * 1024);
  });

  it("drops the byte-order mark of a file that was appended, and keeps a replacement character", () => {
    expect(decodeText(Buffer.from("\uFEFFa\r\n\uFEFFb \uFFFD"))).to.equal("a\nb \uFFFD");
  });
});
