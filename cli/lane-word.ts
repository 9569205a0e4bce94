// A lane as one word, in place of --issue and --lane-suffix.
import type { Command } from "commander";
import { laneError } from "../lanes/errors";
import { parseLane } from "../lanes/names";
import type { Flags } from "./library";

/** Commander drops the `--`, so it is looked for on the command line. */
export const followsDashes = (operands: string[]): boolean =>
  operands.length > 0 && process.argv.at(-operands.length - 1) === "--";

/** The first word before `--` is a lane only if no flag names one. */
export function takeLaneWord(command: Command, { optional = false } = {}): { flags: Flags; operands: string[] } {
  const flags: Flags = command.opts();
  const [word, ...rest] = command.args;
  const isNamed = flags.issue !== undefined || flags.handleFile !== undefined;
  const takesCommand = command.registeredArguments.some(({ variadic }) => variadic);
  if (word !== undefined && isNamed && !takesCommand)
    throw laneError("usage", `Unexpected argument ${JSON.stringify(word)}, since a flag already names the lane.`);
  if (word === undefined || isNamed || (takesCommand && followsDashes(command.args))) {
    if (isNamed || (optional && flags.laneSuffix === undefined)) return { flags, operands: command.args };
    throw laneError("usage", "--issue is missing. Give it, or name the lane by a word such as 7 or 7-gpu.");
  }
  const { issue, suffix = flags.laneSuffix } = parseLane(word);
  if (suffix !== (flags.laneSuffix ?? suffix))
    throw laneError("usage", `${word} and --lane-suffix name different lanes. Leave one out.`);
  return { flags: { ...flags, issue: String(issue), laneSuffix: suffix }, operands: rest };
}
