import { execFileSync } from "node:child_process";
import { expect } from "chai";
import fc from "fast-check";
import { optionsSchema } from "../../../lanes/settings/options";
import { flagLayer, resolveSettings } from "../../../lanes/settings/sources";
import { commandLine } from "../../../util/shell";
import { startupScript } from "../../../startup/script";
import { holds, hostileText } from "../../support/seeded";

const variables = fc.dictionary(fc.stringMatching(/^[A-Z_][A-Z0-9_]{0,8}$/), hostileText, { noNullPrototype: true });
const command = hostileText.filter((text) => text.trim() !== "");

describe("commands and values stay as they are", () => {
  it("Bash reads a command line as exactly its words, the first one included", () => {
    // With no PATH, every program is handed to this function, and nothing runs.
    const printWords = `PATH=/nonexistent; command_not_found_handle() { printf '%s\\0' "$@"; }\n`;
    const program = command.filter((word) => !/\/|^%|^(\.|:|\[)$/.test(word));
    holds(
      fc.property(program, fc.array(hostileText, { maxLength: 5 }), (first, rest) => {
        const printed = execFileSync("/bin/bash", ["-eu", "-c", printWords + commandLine([first, ...rest])], {
          encoding: "utf8",
        });
        expect(printed.split("\0").slice(0, -1)).to.deep.equal([first, ...rest]);
      }),
      150,
    );
  });

  it("flags give the same options after a trip through a stack's config", () => {
    holds(
      fc.property(command, variables, fc.array(command), (workloadCmd, env, output) => {
        const pairs = Object.entries(env).map(([key, value]) => `${key}=${value}`);
        const { options, given } = resolveSettings([flagLayer({ workloadCmd, env: pairs, output }, "/")]);
        expect(options).to.deep.include({ workloadCmd, env, output });
        const config = Object.entries(given).map(([key, value]) => [
          key,
          typeof value === "string" ? value : JSON.stringify(value),
        ]);
        expect(optionsSchema.parse(Object.fromEntries(config))).to.deep.equal(options);
      }),
    );
  });

  it("the script carries them as data, and its code is the same for all", () => {
    const split = (script) => /^([^]*?)readonly LANES_INPUT='([A-Za-z0-9+/=]*)'\n([^]*)$/.exec(script).slice(1);
    const [head, , code] = split(startupScript({ attemptId: "att-1" }));
    holds(
      fc.property(command, variables, (text, env) => {
        const input = { attemptId: "att-1", command: text, env };
        const parts = split(startupScript(input));
        expect(JSON.parse(Buffer.from(parts[1], "base64").toString())).to.deep.equal(input);
        expect(parts[0] === head && parts[2] === code).to.be.true;
      }),
      60,
    );
  });
});
