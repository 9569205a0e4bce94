import { readFileSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { expect } from "chai";
import { ROOT } from "../support/processes";
import { Client } from "./client";
import { filesIn, readJson } from "./fixture";
import { afterUpgrade, fieldsOf, lostFields, RELEASES } from "./releases";
import { digestsOf } from "./requests";
import { keysOf, libraryOf, requireFrom } from "./surface";

const missing = (frozen: string[], today: string[] = []) => frozen.filter((name) => !today.includes(name));

function flagsIn(help: string) {
  return [...help.matchAll(/^ {2}(?:(-\w), )?(--[\w-]+)( <| \[)?/gm)].flatMap(([, short, long, value]) => {
    // A flag whose value is optional takes both forms.
    const forms = value === " [" ? ["", " VALUE"] : [value ? " VALUE" : ""];
    return [short, long].filter(Boolean).flatMap((flag) => forms.map((form) => flag + form));
  });
}

async function expectCommand(client: Client, command: string, { operands, flags, choices }) {
  const { stdout: help } = await client.exits(0, `${command} --help`);
  const [usage] = help.split("\n");
  // Help for a command that does not exist is its parent's.
  expect(usage).to.match(new RegExp(`^Usage: ${`lanes ${command}`.trim()}\\b`));
  const taken = usage.match(/<.*?>|\[(?!options|command).*?\]/g) ?? [];
  const required = operands.filter((each) => each === "required");
  expect(taken.length, usage).to.be.at.least(operands.length);
  expect(taken.filter((each) => each.startsWith("<")).length, usage).to.be.at.most(required.length);
  if (operands.includes("any number")) expect(usage).to.include("...");
  for (const choice of choices) expect(help).to.match(new RegExp(`\\b${choice}\\b`));
  const hidden = missing(flags, flagsIn(help)).map((flag) => flag.replace(" ", "="));
  if (hidden.length === 0) return;
  // The parser names the first flag that it does not know, and runs nothing.
  const { note } = await client.json(`${command} ${hidden.join(" ")} --zzzzzzzz`, 2);
  expect(note, `lanes ${command}`).to.include("--zzzzzzzz");
}

for (const release of RELEASES) {
  describe(`what ${basename(release)} offered:`, function () {
    this.timeout(300_000);
    const surface = readJson(join(release, "surface.json"));
    let client: Client;
    before(async () => (client = new Client(ROOT, await mkdtemp(join(tmpdir(), "lanes-test-")))));
    after(() => rm(client.folder, { recursive: true }));

    it("every command, with its operands, flags and choices", async () => {
      for (const [command, frozen] of Object.entries(surface.commands)) await expectCommand(client, command, frozen);
    });

    it("every key of lanes.yaml and of a plan", () => {
      for (const [kind, keys] of Object.entries(surface.schemas))
        expect(missing(keys, keysOf(requireFrom(ROOT)(`issue-lanes/schemas/${kind}.json`))), kind).to.deep.equal([]);
    });

    it("every setting, by its key and by its variable", async () => {
      const { Lanes } = requireFrom(ROOT)("issue-lanes/operations");
      // No setting takes this value. The refusal shows that it was read, and comes before any lookup.
      const bad = "\0";
      const refusal = (args, processEnv) =>
        new Lanes({ folder: client.project, processEnv: { LANES_HOME: client.home, ...processEnv } })
          .dryRun({ issue: 1, ...args })
          .then(
            () => "accepted",
            ({ message }) => message,
          );
      for (const [key, variable] of Object.entries(surface.settings)) {
        expect(await refusal({ [key]: bad }, {}))
          .to.include(key)
          .and.not.include("is not a setting");
        expect(await refusal({}, { [variable]: bad })).to.match(new RegExp(`\\b${variable}\\b`));
      }
    });

    it("every export, type, member and method of the library", () => {
      const today = libraryOf(ROOT);
      const lost = Object.entries(surface.library).flatMap(([name, members]) =>
        missing(members, today[name]).map((member) => `${name}: ${member}`),
      );
      expect(lost).to.deep.equal([]);
      const { Lanes } = requireFrom(ROOT)("issue-lanes");
      expect(surface.library.Lanes.filter((method) => typeof Lanes.prototype[method] !== "function")).to.deep.equal([]);
    });

    afterUpgrade(release, "finished", "the variables that are no setting's", async (user) => {
      expect(user.exported).to.include.keys(surface.sandboxVariables);
      const dist = join(ROOT, "dist");
      const code = filesIn(dist)
        .filter((name) => name.endsWith(".js"))
        .map((name) => readFileSync(join(dist, name), "utf8"));
      expect(surface.otherVariables.filter((name) => !code.some((text) => text.includes(name)))).to.deep.equal([]);
    });

    for (const [name, request] of Object.entries(readJson(join(release, "requests.json")))) {
      afterUpgrade(release, "finished", `the same digests for ${name}`, async (user) => {
        expect(await digestsOf(user, 100, request)).to.deep.equal(request.digests);
      });
    }
  });
}

describe("comparing a result's fields with a release's", () => {
  it("finds those that are gone or have another type, and allows new ones and nulls", () => {
    const frozen = fieldsOf({ gone: null, count: 1, note: "a", lanes: [{ disk: null }, { disk: { name: "a" } }] });
    const today = fieldsOf({ added: 1, count: "1", note: null, lanes: [{ disk: { id: "a" } }] });
    expect(lostFields(frozen, today)).to.deep.equal(["gone", "count", "lanes[].disk.name"]);
  });
});
