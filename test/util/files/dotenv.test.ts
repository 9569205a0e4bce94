import { tmpdir } from "node:os";
import { expect } from "chai";
import { readSecrets } from "../../../lanes/request/secrets";
import { resolveSettings, variableLayer } from "../../../lanes/settings/sources";
import { parseEnv } from "../../../util/files/dotenv";

describe("parsing .env", () => {
  const secret = (text) => parseEnv(text, ["KEY"], ".env").get("KEY");

  it("takes export, quotes, comments and stray spaces, and leaves other names' lines alone", () => {
    for (const line of [
      "export KEY=the-value",
      "\t export  KEY = the-value \u00A0",
      "KEY='the-value' # it's mine",
      'KEY="the-value"# "mine"',
      "KEY=the-value # mine",
      "KEY: the-value",
      "KEY=old-value\nKEY=the-value\n# KEY=no-value",
      'OTHER="open\nKEY=the-value\nLAST="${X}"\nwhat is this',
      `${"\n".repeat(250_000)}# after many blank lines\nKEY=the-value`,
    ])
      expect(secret(line), line.trim()).to.equal("the-value");
    expect(secret("KEY='${a}#b\\n\"c\\\\'")).to.equal('${a}#b\\n"c\\\\');
    expect(secret('KEY="-BEGIN-\nABC=\n-END-\\n"')).to.equal("-BEGIN-\nABC=\n-END-\n");
    expect(secret("KEY=pa$$word=$2b'")).to.equal("pa$$word=$2b'");
  });

  it("refuses, by line and without the value, an entry that tools would read differently", () => {
    for (const [line, cause] of [
      ['KEY="the-value', "not closed"],
      ["KEY='the-value\nOTHER='x'", "not closed"],
      ['KEY="the-value\nOTHER=x"', "runs on into another variable"],
      ['KEY="the-value" x', "text after its closing quote"],
      ["KEY=“the-value”", "curly quotes"],
      ["KEY=the-value#more", "may or may not begin a comment"],
      ['KEY="the-value\\"x"', "backslash"],
      ['KEY="the-value\nx\\\\n"', "backslash"],
      ['KEY="the-value\\$x"', "backslash"],
      ['KEY="the-value" "x"', "text after its closing quote"],
      ['KEY=\n"the-value"', "write it as KEY=value"],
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

  it("does not use an older entry when the last one is read as part of the line above it", () => {
    expect(() => secret("KEY=old-value\nOTHER:\nKEY=the-value")).to.throw("line 3: write it as KEY=value");
  });

  it("turns an escaped line end in double quotes into a real one, whatever follows it", () => {
    expect(secret('KEY="first\\nNAME=second"')).to.equal("first\nNAME=second");
  });

  it("has no value for a name that stands only in a comment, a value or a longer name", () => {
    expect(secret("# KEY=a\nA=KEY\nMY_KEY=b\nKEY_2=c")).to.equal(undefined);
  });
});

describe("variables that a shell took from a file with CRLF", () => {
  it("lose the carriage return", () => {
    const folder = tmpdir();
    expect(readSecrets(["KEY"], { folder, env: { KEY: "the-value\r" } }).KEY).to.equal("the-value");
    const layer = variableLayer({ LANES_REPO_BRANCH: "main\r" }, folder);
    expect(resolveSettings([layer]).options.repoBranch).to.equal("main");
  });
});
