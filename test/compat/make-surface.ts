// The list of what a release offers. This alone reads a build's insides, because help leaves hidden flags out.
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Client } from "./client";
import { keysOf, libraryOf, requireFrom } from "./surface";

/** Those that are no setting's, and that `sandbox env` does not print. */
const OTHER_VARIABLES = [
  "LANES_HOME",
  "LANES_SANDBOX_USER",
  "LANES_SANDBOX_NAMESPACES",
  "LANES_SANDBOX_GPU_UTILIZATION",
];

/** Where each release keeps its options, newest first. */
const OPTIONS_FILES = ["./dist/lanes/settings/options.js", "./dist/lanes/options.js"];

function commandsOf(command, words: string[]) {
  const flags = command.options.flatMap(({ short, long, required }) =>
    [short, long].filter(Boolean).map((flag) => (required ? `${flag} VALUE` : flag)),
  );
  const choices = [...command.options, ...command.registeredArguments].flatMap(({ argChoices = [] }) => argChoices);
  const operands = command.registeredArguments.map(({ required, variadic }) =>
    variadic ? "any number" : required ? "required" : "optional",
  );
  const inner = command.commands.flatMap((each) => commandsOf(each, [...words, each.name()]));
  return [[words.join(" "), { operands, flags, choices }], ...inner];
}

export async function surfaceOf(client: Client) {
  const load = requireFrom(client.build);
  const { OPTION_KEYS, variableOf } = load(OPTIONS_FILES.find((file) => existsSync(join(client.build, file))));
  const schemaKeys = async (kind: string) => keysOf(JSON.parse((await client.exits(0, `schema ${kind}`)).stdout));
  return {
    commands: Object.fromEntries(commandsOf(load("./dist/cli/program.js").buildProgram(), [])),
    settings: Object.fromEntries(OPTION_KEYS.map((key) => [key, variableOf(key)])),
    sandboxVariables: Object.keys(client.exported).filter((name) => name.startsWith("LANES_")),
    otherVariables: OTHER_VARIABLES,
    schemas: { settings: await schemaKeys("settings"), plan: await schemaKeys("plan") },
    library: libraryOf(client.build),
  };
}
