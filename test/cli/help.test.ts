import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { split } from "shlex";
import { complete } from "../../cli/completion";
import { buildProgram } from "../../cli/program";
import { OPTION_KEYS } from "../../lanes/settings/options";
import { flagLayer, resolveSettings } from "../../lanes/settings/sources";
import { FAULT_SCHEMAS } from "../../sandbox/faults";
import { BASE_ENV, CLI } from "../support/processes";

const pathOf = (command) => (command.parent ? [...pathOf(command.parent), command.name()] : []);
const treeOf = (command) => [
  command,
  ...command.commands.filter((each) => each.name() !== "__complete").flatMap(treeOf),
];

function examplesOf(command) {
  let help = "";
  command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
  const lines =
    help
      .split(/^Examples?:\n/m)[1]
      ?.trim()
      .split("\n") ?? [];
  // Without the shell's part: a substitution around it, a redirection or a comment.
  return lines.map((line) => split(/lanes (.*?)(?=\)"| +[>#] |$)/.exec(line)[1]));
}

/** Parses with the real tree, and runs no action. */
function parse(words) {
  const program = buildProgram();
  let chosen;
  for (const leaf of treeOf(program).filter(({ commands }) => commands.length === 0))
    leaf.action(() => (chosen = leaf));
  program.parse(words, { from: "user" });
  return chosen;
}

describe("--help", () => {
  for (const command of treeOf(buildProgram())) {
    const path = pathOf(command);
    it(`of ${["lanes", ...path].join(" ")} has examples that parse`, () => {
      const examples = examplesOf(command);
      expect(examples).to.have.length.above(command.name() === "launch" ? 1 : 0);
      for (const words of examples) {
        const chosen = parse(words);
        expect(pathOf(chosen).slice(0, path.length)).to.deep.equal(path);
        resolveSettings([flagLayer(Object.fromEntries(OPTION_KEYS.map((key) => [key, chosen.opts()[key]])), "/")]);
        const [fault, ...pairs] = chosen.args;
        if (chosen.name() === "fault")
          FAULT_SCHEMAS[fault].parse(Object.fromEntries(pairs.map((pair) => pair.split("="))));
      }
    });
  }
});

describe("the options in --help", () => {
  it("are in groups, with the common ones first", () => {
    const help = buildProgram().commands[0].helpInformation();
    const headings = help.match(/^\w.*:$/gm);
    expect([headings[1], headings.at(-1)]).to.deep.equal(["Common options:", "Where, and output:"]);
    expect(headings).to.include.members(["The machine:", "Time limits:"]);
    expect(/^ {2}-.*/m.exec(help)[0]).to.include("--intent");
  });
});

describe("completion", () => {
  const program = buildProgram();
  const offered = (line) => complete(program, line.split(" ")).candidates.map(({ word }) => word);

  it("offers every command and every flag that help shows", () => {
    for (const command of treeOf(program)) {
      const path = pathOf(command);
      if (command.parent) expect(offered([...path.slice(0, -1), ""].join(" "))).to.include(command.name());
      const flags = command.options.filter(({ hidden }) => !hidden).map(({ long }) => long);
      expect(offered([...path, "--"].join(" "))).to.have.members([...flags, "--help"]);
    }
    expect(offered("")).to.not.include("__complete");
  });

  const LINES = {
    "help plan ap": ["approve"],
    "launch --wait --provisioning-model S": ["STANDARD", "SPOT"],
    "launch --workload-cmd -- --dry": ["--dry-run"],
    "launch --issue ": [],
    "launch -- python --dry": [],
    "ssh --issue 7 -- ": [],
    "fetch --from ": ["record", "hub"],
    "init --external-ip f": ["false"],
    "schema ": ["plan", "settings"],
    "sandbox fault --json pree": ["preempt"],
    "sandbox fault age ": ["instance=", "hours="],
    "nonsense ": [],
  };
  for (const [line, words] of Object.entries(LINES))
    it(`of "lanes ${line}"`, () => void expect(offered(line)).to.deep.equal(words));

  it("works in bash", () => {
    const folder = mkdtempSync(join(tmpdir(), "lanes-test-"));
    try {
      for (const name of ["bin", "my results"]) mkdirSync(join(folder, name));
      symlinkSync(CLI, join(folder, "bin/lanes"));
      writeFileSync(join(folder, "my plan.yaml"), "");
      writeFileSync(join(folder, "lanes.yaml"), "intents: {cpu-mine: {machineType: e2-standard-4}}");
      const script = `set -u; eval "$(lanes completion bash)"; read -r _ _ handler _ <<<"$(complete -p lanes)"
        tab() { COMP_WORDS=(lanes "$@"); COMP_CWORD=$#; "$handler"; printf '%s\\n' "\${COMPREPLY[@]}" | sort | paste -sd,; }
        tab pl; tab launch --env A = b --intent = cpu-m; tab plan run my; tab fetch --to = my; tab launch -- ""`;
      const env = { ...BASE_ENV, LC_ALL: "C", LANES_HOME: folder, PATH: `${join(folder, "bin")}:${process.env.PATH}` };
      expect(execFileSync("bash", ["-c", script], { cwd: folder, env, encoding: "utf8" })).to.equal(
        "plan\ncpu-mid,cpu-mine\nmy plan.yaml,my results\nmy results\n\n",
      );
    } finally {
      rmSync(folder, { recursive: true });
    }
  });
});
