// What may come next on a command line, read from the tree of commands.
import type { Argument, Command, Option } from "commander";
import { INTENTS } from "../lanes/capacity/machines";
import { laneWord, stackName } from "../lanes/names";
import { flagOf, keysIn, PROVISIONING_MODELS } from "../lanes/settings/options";
import { fileLayer, resolveSettings } from "../lanes/settings/sources";
import { knownLanes } from "../library/lane-names";
import { FAULT_SCHEMAS } from "../sandbox/faults";
import { LaneError } from "../util/errors";

interface Candidate {
  word: string;
  help: string;
}

export interface Completion {
  /** Paths are left to the shell, which knows how to quote them. */
  kind: "words" | "files" | "folders";
  candidates: Candidate[];
  /** Set where a lane may come. Only the cloud knows which there are. */
  takesLane?: boolean;
}

const described = (pairs: [word: string, help: string][]): Completion => ({
  kind: "words",
  candidates: pairs.map(([word, help]) => ({ word, help })),
});
const words = (list: readonly string[]): Completion => described(list.map((word) => [word, ""]));
const paths = (kind: "files" | "folders"): Completion => ({ kind, candidates: [] });

function ownIntents(): Record<string, string> {
  try {
    const { intents = {} } = resolveSettings([fileLayer(process.cwd())]).options;
    return Object.fromEntries(Object.entries(intents).map(([name, { machineType }]) => [name, machineType]));
  } catch (error) {
    // A prompt is no place for a mistake in lanes.yaml. The command itself will name it.
    if (error instanceof LaneError) return {};
    throw error;
  }
}

function valuesOfOption({ argChoices, long, flags }: Option): Completion {
  if (long === "--intent") return described(Object.entries({ ...INTENTS, ...ownIntents() }));
  if (long === "--provisioning-model") return words(PROVISIONING_MODELS);
  if (flags.endsWith("<boolean>")) return words(["true", "false"]);
  if (flags.endsWith("<dir>")) return paths("folders");
  return /<(path|glob)>$/.test(flags) ? paths("files") : words(argChoices ?? []);
}

function valuesOfArgument(argument: Argument | undefined, [fault = ""]: string[]): Completion {
  if (argument?.name() === "file") return paths("files");
  if (argument?.name() === "fault") return words(Object.keys(FAULT_SCHEMAS));
  if (argument?.name() === "key=value")
    return words(Object.keys(FAULT_SCHEMAS[fault]?.shape ?? {}).map((key) => `${key}=`));
  return words(argument?.argChoices ?? []);
}

const optionOf = ({ options }: Command, flag: string): Option | undefined =>
  options.find(({ long, short }) => flag === long || flag === short);

function flagsOf(command: Command): Completion {
  const options = command.createHelp().visibleOptions(command);
  return described(options.map(({ long, flags, description }) => [long ?? flags, description]));
}

function allFor(program: Command, earlier: string[], current: string): Completion {
  let command = program;
  let awaited: Option | undefined;
  const operands: string[] = [];
  for (const word of earlier) {
    if (awaited) awaited = undefined;
    else if (word === "--") return words([]);
    else if (word.startsWith("-")) awaited = [optionOf(command, word)].find((option) => option?.required);
    else if (command.commands.length === 0) operands.push(word);
    else if (word !== "help") {
      const next = command.commands.find((each) => each.name() === word);
      if (!next) return words([]);
      command = next;
    }
  }
  if (awaited) return valuesOfOption(awaited);
  const [, flag] = /^(--[^=]+)=/.exec(current) ?? [];
  if (flag) {
    const option = optionOf(command, flag);
    const { kind, candidates } = option?.required ? valuesOfOption(option) : words([]);
    return { kind, candidates: candidates.map(({ word, help }) => ({ word: `${flag}=${word}`, help })) };
  }
  if (current.startsWith("-")) return flagsOf(command);
  const subcommands = command.createHelp().visibleCommands(command);
  if (subcommands.length > 0) return described(subcommands.map((each) => [each.name(), each.description()]));
  const namesLane = earlier.some((word) => /^--(issue|handle-file)(=|$)/.test(word));
  if (optionOf(command, "--lane-suffix") && operands.length === 0 && !namesLane)
    return { ...words([]), takesLane: true };
  const argument = command.registeredArguments.find(({ variadic }, index) => variadic || index === operands.length);
  const values = valuesOfArgument(argument, operands);
  return values.kind === "words" && values.candidates.length === 0 && !argument?.required ? flagsOf(command) : values;
}

/** `line` has the words after `lanes`. The last is the one being typed, and may be empty. */
export function complete(program: Command, line: string[]): Completion {
  const current = line.at(-1) ?? "";
  const all = allFor(program, line.slice(0, -1), current);
  return { ...all, candidates: all.candidates.filter(({ word }) => word.startsWith(current)) };
}

/** The same, with the lanes of the project that the line or the settings name. */
export async function completeWithLanes(program: Command, line: string[]): Promise<Completion> {
  const completion = complete(program, line);
  if (!completion.takesLane) return completion;
  const parts = line.flatMap((word) => (word.startsWith("--") ? word.split("=") : word));
  const given = keysIn("site").flatMap((key): [string, string | undefined][] =>
    parts.includes(flagOf(key)) ? [[key, parts[parts.indexOf(flagOf(key)) + 1]]] : [],
  );
  const lanes = await knownLanes({ sandbox: line.includes("--sandbox"), settings: Object.fromEntries(given) });
  const current = line.at(-1) ?? "";
  const names = lanes.map(current.startsWith("i") ? stackName : laneWord).filter((word) => word.startsWith(current));
  return words(names);
}
