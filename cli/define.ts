// What every command has in common: its flags, and how its result or failure is printed.
import { Option, type Command } from "commander";
import { interruptedError } from "../lanes/errors";
import { flagOf, infoOf, keysIn, type OptionKey } from "../lanes/settings/options";
import { Lanes } from "../library/operations";
import { HEADINGS } from "./help";
import { takeLaneWord } from "./lane-word";
import { catchingSignals, libraryFor, type Flags } from "./library";
import { print, printFailure, type Printing } from "./output";

export const collect = (value: string, earlier: string[] = []): string[] => [...earlier, value];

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

export function withSite(command: Command): Command {
  return addOptions(command.optionsGroup(HEADINGS.site), keysIn("site"))
    .option("--sandbox", "use the local sandbox, and start it if need be")
    .option("--json", "print JSON even on a terminal")
    .option("--debug", "show the Pulumi engine's output");
}

export function withLane(command: Command, { existing = true } = {}): Command {
  command
    .argument("[lane]", "such as 7, 7-gpu or issue-7-gpu")
    .option("--issue <number>", "the lane's issue, in place of the word")
    .option("--lane-suffix <suffix>", "tells an issue's lanes apart");
  if (existing)
    command
      .option("--attempt <id>", "an earlier attempt")
      .option("--handle-file <path>", "name the lane by its handle file");
  for (const option of command.options) option.helpGroup(HEADINGS.lane);
  return command;
}

export function withExamples(command: Command, examples: string[]): Command {
  return command.addHelpText(
    "after",
    ["", examples.length > 1 ? "Examples:" : "Example:", ...examples.map((each) => `  ${each}`)].join("\n"),
  );
}

export interface Definition<Result, Args> extends Printing<Result> {
  examples: string[];
  /** A command that prints its own stream gives nothing. */
  run: (lanes: Lanes, args: Args, operands: string[]) => Promise<Result | undefined>;
  /** Its standard output is not JSON, so neither is a failure. */
  ownStream?: boolean;
  /** It works without a lane too. */
  laneIsOptional?: boolean;
  /** More fields for a failure's result. */
  onFailure?: object;
}

export function define<Result extends object, Args = never>(
  command: Command,
  definition: Definition<Result, Args>,
): void {
  withExamples(command, definition.examples).action(async () => {
    let flags: Flags = command.opts();
    const json = !definition.ownStream && wantsJson(flags.json);
    const run = async (): Promise<void> => {
      let operands = command.args;
      if (command.options.some(({ long }) => long === "--lane-suffix"))
        ({ flags, operands } = takeLaneWord(command, { optional: definition.laneIsOptional }));
      const { lanes, args } = libraryFor<Args>(flags);
      const result = await definition.run(lanes, args, operands);
      if (result) await print(result, json, definition);
    };
    const issue = (): number | null => (/^\d+$/.test(String(flags.issue)) ? Number(flags.issue) : null);
    const onFailure = (error: unknown): Promise<void> =>
      printFailure(error, { issue: issue(), ...definition.onFailure }, json);
    // A command that is cut off cannot know those fields, such as whether a workload was dispatched.
    const unknown = Object.fromEntries(Object.keys(definition.onFailure ?? {}).map((key) => [key, null]));
    const onInterrupted = (isLate: boolean): Promise<void> =>
      onFailure(
        isLate
          ? interruptedError("What it had begun may go on, and bill. Run it again, or see `lanes list`.", unknown)
          : interruptedError(),
      );
    await (definition.ownStream ? run().catch(onFailure) : catchingSignals(run, onFailure, onInterrupted));
  });
}
