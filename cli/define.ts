// What every command has in common: its flags, and how its result or failure is printed.
import { Option, type Command } from "commander";
import { checkIssue } from "../lanes/names";
import { flagOf, infoOf, OPTION_KEYS, type OptionKey } from "../lanes/settings/options";
import type { Outcome } from "../stacks/session";
import { secondsIn } from "../util/duration";
import { failureOutcome, print, say, type Render } from "./output";
import type { Flags } from "./session";

/** A command that prints its own stream returns nothing. */
export type Action = (flags: Flags, args: string[]) => Promise<Outcome | undefined>;

const collect = (value: string, earlier: string[] = []): string[] => [...earlier, value];

export const wantsJson = (asked: unknown): boolean => Boolean(asked) || !process.stdout.isTTY;

export function addOptions(command: Command, keys: OptionKey[]): Command {
  for (const key of keys) {
    const { help, placeholder, repeatable } = infoOf(key);
    const option = new Option(
      placeholder ? `${flagOf(key)} <${placeholder}>` : flagOf(key),
      repeatable ? `${help}; repeatable` : help,
    );
    command.addOption(repeatable ? option.argParser(collect) : option);
  }
  return command;
}

export const keysIn = (scope: string): OptionKey[] => OPTION_KEYS.filter((key) => infoOf(key).scope === scope);

export function withSite(command: Command): Command {
  return addOptions(command.optionsGroup("Where:"), keysIn("site"))
    .option("--sandbox", "use the local sandbox, and start it if need be")
    .option("--json", "print JSON even on a terminal")
    .option("--debug", "show the Pulumi engine's output");
}

export function withLane(command: Command, { existing = true } = {}): Command {
  command
    .option("--issue <number>", "the lane's issue")
    .option("--lane-suffix <suffix>", "tells an issue's lanes apart");
  if (existing)
    command
      .option("--attempt <id>", "an earlier attempt")
      .option("--handle-file <path>", "name the lane by its handle file");
  return command;
}

export const secondsFlag = (flags: Flags, key: string): number | undefined =>
  secondsIn(flagOf(key), flags[key] as string | undefined);

export const issueFlag = ({ issue }: Flags): number | undefined => checkIssue(issue as string | undefined);

export function withExamples(command: Command, examples: string[]): Command {
  return command.addHelpText(
    "after",
    ["", examples.length > 1 ? "Examples:" : "Example:", ...examples.map((each) => `  ${each}`)].join("\n"),
  );
}

export function define(
  command: Command,
  examples: string | string[],
  action: Action,
  more: { render?: Render; ownStream?: boolean; onFailure?: object } = {},
): void {
  withExamples(command, [examples].flat()).action(async () => {
    const flags: Flags = command.opts();
    const issue = /^\d+$/.test(String(flags.issue)) ? Number(flags.issue) : null;
    const outcome = await action(flags, command.args).catch((error: unknown) =>
      failureOutcome(error, { issue, ...more.onFailure }),
    );
    if (outcome?.result.reason === "unexpected") say(String(outcome.result.detail));
    if (outcome) await print(outcome, !more.ownStream && wantsJson(flags.json), more.render);
  });
}
