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
import { addOptions, define, wantsJson, withLane, withSite } from "../define";
import { exitCodeOfWait } from "../exit-codes";
import { groupLaunchOptions, HEADINGS } from "../help";
import { followsDashes } from "../lane-word";
import type { Flags } from "../library";
import { passOn } from "../output";
import * as render from "../render";

/** The old dispatcher's switches that change nothing here. The library warns of each. */
const HIDDEN_SWITCHES = ["--no-runpod-fallback", "--execute-workload", "--skip-default-git-paths"];

function checkLaunchFlags(flags: Flags, argv: string[]): void {
  if (argv.length > 0 && !followsDashes(argv)) {
    throw laneError(
      "usage",
      `Unexpected argument ${JSON.stringify(argv[0])}. Put the workload's command after --, or in quotes after --workload-cmd.`,
    );
  }
  if (argv.length > 0 && flags.workloadCmd !== undefined)
    throw laneError("invalid_workload", "Give the command with --workload-cmd or after --, not both.");
  if (argv[0]?.trim() === "") throw laneError("invalid_workload", "The command after -- is empty.");
  const waits = flags.wait ?? flags.follow;
  if (flags.retries !== undefined && !waits && !flags.detach)
    throw laneError(
      "usage",
      "--retries goes with --wait, --follow or --detach, since something has to stay and relaunch.",
    );
  if (flags.launchTimeout !== undefined && flags.detach)
    throw laneError("usage", "--launch-timeout does not go with --detach, which waits for no create.");
  if (flags.timeout !== undefined && !waits)
    throw laneError("usage", "--timeout goes with --wait or --follow. The VM's limit is --max-run-duration.");
}

type LaunchFlags = LaunchArgs & Flags & { timeout?: Duration; attempt?: string };
type Launched = LaunchResult | WaitedLaunch | DryRunResult | DetachedLaunch | WaitedSubmission;

function launch(lanes: Lanes, flags: LaunchFlags, argv: string[], json: boolean): Promise<Launched> {
  checkLaunchFlags(flags, argv);
  const isArgument = ([key]: [string, unknown]): boolean => !["dryRun", "wait", "follow", "detach"].includes(key);
  const args = Object.fromEntries(Object.entries(flags).filter(isArgument)) as LaunchFlags;
  if (argv.length > 0) args.workloadCmd = commandLine(argv);
  if (flags.dryRun) return lanes.dryRun({ ...args, timeout: undefined, launchTimeout: undefined } as LaunchArgs);
  if (!flags.wait && !flags.follow) return flags.detach ? lanes.launchDetached(args) : lanes.launch(args);
  // A program that reads the result must find nothing else on stdout.
  const waiting = { ...args, onOutput: flags.follow ? passOn(json ? process.stderr : process.stdout) : undefined };
  return flags.detach ? lanes.launchDetachedAndWait(waiting) : lanes.launchAndWait(waiting);
}

/** `rerun` has the flags of `launch`. `adapt` gives the library's arguments for them. */
function defineLaunching(
  command: Command,
  examples: string[],
  adapt = (flags: LaunchFlags): LaunchFlags => flags,
): void {
  addOptions(command.argument("[argv...]", "the workload, after --"), keysIn("launch"))
    .option("-f, --follow", "print the output of setup and of the workload, and then end as --wait does")
    .option("--wait", "wait for the verdict, and exit as `wait` does")
    .option("--detach", "hand the launch and its retries to the runner, and exit")
    .option("--dry-run", "print the ladder, its prices and the worst-case cost, and create nothing")
    .option("--timeout <duration>", "the limit for --wait and --follow")
    .option("--launch-timeout <duration>", "exit 75 if a create takes longer (default: 300s)")
    .option("--strict-workload-cmd-env", "refuse a command that reads a variable which the VM will not have")
    .addOption(new Option("--backend <name>").hideHelp());
  // Commander would take --no-runpod-fallback for the negation of another flag.
  for (const flag of HIDDEN_SWITCHES) command.addOption(Object.assign(new Option(flag).hideHelp(), { negate: false }));
  groupLaunchOptions(command);
  define(withSite(command), {
    examples,
    run: (lanes, flags: LaunchFlags, argv) => launch(lanes, adapt(flags), argv, wantsJson(command.opts().json)),
    render: (result) => {
      if ("ladder" in result) return render.ladder(result);
      if (!("status" in result)) return render.launched(result);
      return render.verdict(command.opts().follow ? { ...result, log_tail_excerpt: "" } : result);
    },
    exitCode: (result) => ("status" in result ? exitCodeOfWait(result) : EXIT.ok),
    onFailure: { workload_dispatched: false },
  });
}

export function defineLaunch(program: Command): void {
  const command = (name: string, description: string): Command =>
    withLane(program.command(name).description(description), { existing: false });
  defineLaunching(command("launch", "start a workload on a new VM, or reconnect to the same one"), [
    "lanes launch 7-gpu --intent lora-7b --max-run-duration 6h --follow -- python train.py",
    "lanes launch 7 --intent eval --secret HF_TOKEN --output scores.json --workload-cmd 'make eval'",
    "lanes launch 7 --intent lora-7b --spot-tolerant --checkpoint ckpt --retries 2 --detach -- python train.py",
    "lanes launch 7 --intent ft-7b --max-cost 100 --dry-run -- python train.py  # only the ladder and its prices",
    "lanes launch 7 --sandbox --intent cpu-small --follow -- echo hello  # a rehearsal, with no cloud account",
  ]);
  const attempt = new Option("--attempt <id>", "an earlier attempt, in place of the latest").helpGroup(HEADINGS.lane);
  defineLaunching(
    command("rerun", "run an attempt's code, command and inputs again; flags override its options").addOption(attempt),
    [
      "lanes rerun 7-gpu --follow",
      "lanes rerun 7-gpu --env SEED=2 --gpu H100",
      "lanes rerun 7-gpu --workdir .  # with today's code",
    ],
    ({ attempt: rerunOf = "last", ...flags }) => ({ ...flags, rerunOf }),
  );
}
