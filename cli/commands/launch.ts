import { Option, type Command } from "commander";
import { laneError } from "../../lanes/errors";
import { keysIn } from "../../lanes/settings/options";
import type { Duration, LaunchArgs } from "../../library/inputs";
import { Lanes } from "../../library/operations";
import type { DryRunResult } from "../../stacks/launch/dry-run";
import type { LaunchResult } from "../../stacks/launch/ladder-walk";
import type { WaitedLaunch } from "../../stacks/launch/retries";
import type { DetachedLaunch, WaitedSubmission } from "../../stacks/runner/submit/launch";
import { EXIT } from "../../util/errors";
import { commandLine } from "../../util/shell";
import { addOptions, define, withLane, withSite } from "../define";
import { exitCodeOfWait } from "../exit-codes";
import type { Flags } from "../library";
import * as render from "../render";

/** The old dispatcher's switches that change nothing here. The library warns of each. */
const HIDDEN_SWITCHES = ["--no-runpod-fallback", "--execute-workload", "--skip-default-git-paths"];

function checkLaunchFlags(flags: Flags, argv: string[]): void {
  if (argv.length > 0 && process.argv.at(-argv.length - 1) !== "--") {
    throw laneError(
      "usage",
      `Unexpected argument ${JSON.stringify(argv[0])}. Put the workload's command after --, or in quotes after --workload-cmd.`,
    );
  }
  if (argv.length > 0 && flags.workloadCmd !== undefined)
    throw laneError("invalid_workload", "Give the command with --workload-cmd or after --, not both.");
  if (argv[0]?.trim() === "") throw laneError("invalid_workload", "The command after -- is empty.");
  if (flags.retries !== undefined && !flags.wait && !flags.detach)
    throw laneError("usage", "--retries goes with --wait or --detach, since something has to stay and relaunch.");
  if (flags.launchTimeout !== undefined && flags.detach)
    throw laneError("usage", "--launch-timeout does not go with --detach, which waits for no create.");
  if (flags.timeout !== undefined && !flags.wait)
    throw laneError("usage", "--timeout goes with --wait. The VM's limit is --max-run-duration.");
}

type LaunchFlags = LaunchArgs & Flags & { timeout?: Duration };
type Launched = LaunchResult | WaitedLaunch | DryRunResult | DetachedLaunch | WaitedSubmission;

function launch(lanes: Lanes, flags: LaunchFlags, argv: string[]): Promise<Launched> {
  checkLaunchFlags(flags, argv);
  const isArgument = ([key]: [string, unknown]): boolean => !["dryRun", "wait", "detach"].includes(key);
  const args = Object.fromEntries(Object.entries(flags).filter(isArgument)) as LaunchFlags;
  if (argv.length > 0) args.workloadCmd = commandLine(argv);
  if (flags.dryRun) return lanes.dryRun({ ...args, timeout: undefined, launchTimeout: undefined } as LaunchArgs);
  if (flags.detach) return flags.wait ? lanes.launchDetachedAndWait(args) : lanes.launchDetached(args);
  return flags.wait ? lanes.launchAndWait(args) : lanes.launch(args);
}

export function defineLaunch(program: Command): void {
  const command = withLane(
    program.command("launch").description("start a workload on a new VM, or reconnect to the same one"),
    { existing: false },
  );
  addOptions(command.argument("[argv...]", "the workload, after --"), keysIn("launch"))
    .option("--dry-run", "print the ladder, its prices and the worst-case cost, and create nothing")
    .option("--detach", "hand the launch and its retries to the runner, and exit")
    .option("--wait", "then wait for the verdict, and exit as `wait` does")
    .option("--timeout <duration>", "the limit for --wait")
    .option("--launch-timeout <duration>", "exit 75 if a create takes longer (default: 300s)")
    .option("--strict-workload-cmd-env", "refuse a command that reads a variable which the VM will not have")
    .addOption(new Option("--backend <name>").hideHelp());
  // Commander would take --no-runpod-fallback for the negation of another flag.
  for (const flag of HIDDEN_SWITCHES) command.addOption(Object.assign(new Option(flag).hideHelp(), { negate: false }));
  define(withSite(command), {
    examples: [
      "lanes launch --issue 7 --lane-suffix gpu --intent lora-7b --max-run-duration 6h -- python train.py",
      "lanes launch --issue 7 --intent eval --secret HF_TOKEN --output scores.json --workload-cmd 'make eval'",
      "lanes launch --issue 7 --intent lora-7b --spot-tolerant --checkpoint ckpt --retries 2 --detach -- python train.py",
      "lanes launch --issue 7 --intent ft-7b --max-cost 100 --dry-run -- python train.py  # only the ladder and its prices",
      "lanes launch --sandbox --issue 7 --intent cpu-small --wait -- echo hello  # a rehearsal, with no cloud account",
    ],
    run: launch,
    render: (result) =>
      "ladder" in result
        ? render.ladder(result)
        : "status" in result
          ? render.verdict(result)
          : render.launched(result),
    exitCode: (result) => ("status" in result ? exitCodeOfWait(result) : EXIT.ok),
    onFailure: { workload_dispatched: false },
  });
}
