// Each command loads its own code when it runs, so that poll loads neither Pulumi nor anything that launch needs.
import { resolve } from "node:path";
import { Option, type Command } from "commander";
import { laneError } from "../../lanes/errors";
import { poll, wait } from "../../stacks/inspect/poll";
import { DEFAULT_LIMITS } from "../../stacks/janitor/findings";
import type { Outcome, Session } from "../../stacks/session";
import type { TeardownTarget } from "../../stacks/teardown/teardown";
import { commandLine } from "../../util/shell";
import { withWarnings } from "../../util/warnings";
import { addOptions, define, issueFlag, keysIn, secondsFlag, withLane, withSite, type Action } from "../define";
import { warn, writeOut } from "../output";
import * as render from "../render";
import { openSession, targetOf, type Flags } from "../session";

/** The old dispatcher's flags that would do nothing here. */
const MEANINGLESS_FLAGS = {
  "--skip-default-git-paths": "Lanes expects no files but those that you name with --output",
  "--strict-workload-cmd-env": "the command always runs under `bash -u`, so an unset variable always fails it",
};

const onLane =
  (work: (session: Session, target: TeardownTarget, flags: Flags) => Promise<Outcome | undefined>): Action =>
  async (flags) => {
    const target = targetOf(flags);
    return work(await openSession(flags, target), target, flags);
  };

function checkLaunchFlags(flags: Flags, argv: string[]): void {
  for (const [flag, why] of Object.entries(MEANINGLESS_FLAGS)) {
    if (flags[new Option(flag).attributeName()])
      throw laneError("unsupported_flag", `${flag} has no meaning here: ${why}. Leave it out.`);
  }
  if (flags.backend !== undefined && flags.backend !== "gcp")
    throw laneError("unsupported_flag", "--backend can only be gcp.");
  if (argv.length > 0 && process.argv.at(-argv.length - 1) !== "--") {
    throw laneError(
      "usage",
      `Unexpected argument ${JSON.stringify(argv[0])}. Put the workload's command after --, or in quotes after --workload-cmd.`,
    );
  }
  if (argv.length > 0 && flags.workloadCmd !== undefined)
    throw laneError("invalid_workload", "Give the command with --workload-cmd or after --, not both.");
  if (argv[0]?.trim() === "") throw laneError("invalid_workload", "The command after -- is empty.");
  if (flags.retries !== undefined && !flags.wait)
    throw laneError("usage", "--retries goes with --wait, since something has to stay and relaunch.");
  if (flags.timeout !== undefined && !flags.wait)
    throw laneError("usage", "--timeout goes with --wait. The VM's limit is --max-run-duration.");
}

const launch: Action = async (flags, argv) => {
  checkLaunchFlags(flags, argv);
  const { lane } = targetOf(flags);
  const [timeout, launchTimeout] = [secondsFlag(flags, "timeout"), secondsFlag(flags, "launchTimeout")];
  const session = await openSession(argv.length > 0 ? { ...flags, workloadCmd: commandLine(argv) } : flags);
  const launching = await import("../../stacks/launch/launch.js");
  if (flags.dryRun) return { result: await launching.dryRun(session, lane) };
  if (flags.wait)
    return (await import("../../stacks/launch/retries.js")).launchAndWait(session, lane, { timeout, launchTimeout });
  const result = await withWarnings(session, (own) => {
    if (own.options.retries > 0) own.warn("The setting retries has no effect without --wait.", "retries_without_wait");
    return launching.launch(own, lane, launchTimeout);
  });
  return { result };
};

function defineLaunch(program: Command): void {
  const command = withLane(
    program.command("launch").description("start a workload on a new VM, or reconnect to the same one"),
    { existing: false },
  );
  addOptions(command.argument("[argv...]", "the workload, after --"), keysIn("launch"))
    .option("--dry-run", "print the ladder, its prices and the worst-case cost, and create nothing")
    .option("--wait", "then wait for the verdict, and exit as `wait` does")
    .option("--timeout <duration>", "the limit for --wait")
    .option("--launch-timeout <duration>", "exit 75 if a create takes longer (default: 300s)")
    .addOption(new Option("--backend <name>").hideHelp());
  for (const flag of Object.keys(MEANINGLESS_FLAGS)) command.addOption(new Option(flag).hideHelp());
  const examples = [
    "lanes launch --issue 7 --lane-suffix gpu --intent lora-7b --max-run-duration 6h -- python train.py",
    "lanes launch --issue 7 --intent eval --secret HF_TOKEN --output scores.json --workload-cmd 'make eval'",
    "lanes launch --issue 7 --intent lora-7b --spot-tolerant --checkpoint ckpt --retries 2 --wait -- python train.py",
    "lanes launch --issue 7 --intent ft-7b --max-cost 100 --dry-run -- python train.py  # only the ladder and its prices",
    "lanes launch --sandbox --issue 7 --intent cpu-small --wait -- echo hello  # a rehearsal, with no cloud account",
  ];
  define(withSite(command), examples, launch, { render: render.launched, onFailure: { workload_dispatched: false } });
}

function defineReading(program: Command): void {
  const lane = (name: string, description: string): Command => withLane(program.command(name).description(description));
  const asVerdict = { render: render.verdict };
  define(
    withSite(lane("poll", "print one verdict")),
    ["lanes poll --issue 7 --lane-suffix gpu", "lanes poll --handle-file .claude/cache/issue-7-handle.json --json"],
    onLane(async (session, target) => ({ result: await poll(session, target) })),
    asVerdict,
  );
  define(
    withSite(
      lane("wait", "block for a final verdict; exit 0 for done, 10 for gate, 1 for dead, 75 on timeout").option(
        "--timeout <duration>",
        "default: until the VM's deadline",
      ),
    ),
    "lanes wait --issue 7 --timeout 2h",
    onLane(async (session, target, flags) => {
      const outcome = await wait(session, target, secondsFlag(flags, "timeout"));
      if (outcome.result.kept_disk) warn(String(outcome.result.note));
      return outcome;
    }),
    asVerdict,
  );
  define(
    withSite(
      lane("logs", "print the workload's output, unchanged")
        .option("-f, --follow", "go on until the lane ends")
        .option("--setup", "print the setup's output instead"),
    ),
    ["lanes logs --issue 7 --follow", "lanes logs --issue 7 --setup"],
    onLane(async (session, target, { follow, setup }) => {
      await (
        await import("../../stacks/inspect/logs.js")
      ).logs(session, target, { follow: follow === true, setup: setup === true }, writeOut);
      return undefined;
    }),
    { ownStream: true },
  );
  const source = new Option("--from <source>", "where to read").choices(["record", "hub"]).default("record");
  define(
    withSite(
      addOptions(
        lane("fetch", "download an attempt's record, and verify it")
          .requiredOption("--to <dir>", "the folder to fill")
          .addOption(source),
        ["hubRepo"],
      ),
    ),
    ["lanes fetch --issue 7 --to results/", "lanes fetch --issue 7 --attempt att-20260102-030405-k3x9q --to earlier/"],
    onLane(async (session, target, { to, from }) =>
      (await import("../../stacks/inspect/fetch.js")).fetchRecord(
        session,
        target,
        resolve(to as string),
        from as "record" | "hub",
      ),
    ),
    { render: render.fields("attempt_id", "to", "files", "bytes", "complete") },
  );
}

function defineEnding(program: Command): void {
  const lane = (name: string, description: string): Command =>
    addOptions(withLane(program.command(name).description(description)), ["force", "discardEvidence"]);
  const teardown = (): Promise<typeof import("../../stacks/teardown/teardown.js")> =>
    import("../../stacks/teardown/teardown.js");
  const asVerdict = { render: render.verdict };
  define(
    withSite(lane("park", "at a blocking gate: print the sentinels, and destroy the stack")),
    "lanes park --issue 7",
    onLane(async (session, target) => ({ result: await (await teardown()).park(session, target) })),
    asVerdict,
  );
  define(
    withSite(
      lane("finalize", "verify an ended lane's record, and destroy its stack").option(
        "--skip-confirm-artifacts",
        "do not verify; a live lane is stopped and saved",
      ),
    ),
    "lanes finalize --issue 7 --lane-suffix gpu",
    onLane(async (session, target, flags) => ({
      result: await (await teardown()).finalize(session, target, flags.skipConfirmArtifacts === true),
    })),
    asVerdict,
  );
  define(
    withSite(lane("cancel", "stop a live lane, save its evidence, and destroy its stack")),
    "lanes cancel --issue 7",
    onLane(async (session, target) => ({ result: await (await teardown()).cancel(session, target) })),
    asVerdict,
  );
  define(
    withSite(
      addOptions(
        withLane(
          program.command("rescue").description("finish a failed save from the kept disk, on a small CPU machine"),
        ),
        ["saveTimeout"],
      ),
    ),
    "lanes rescue --issue 7",
    onLane(async (session, target) => (await import("../../stacks/teardown/rescue.js")).rescue(session, target)),
    asVerdict,
  );
}

function numberFlag(flags: Flags, key: string, flag: string): number {
  if (/^\d+(\.\d+)?$/.test(String(flags[key]))) return Number(flags[key]);
  throw laneError("invalid_settings", `${flag} must be a number, but is ${JSON.stringify(flags[key])}.`);
}

function defineProjectWide(program: Command): void {
  define(
    withSite(
      program
        .command("list")
        .description("list the lanes")
        .option("--issue <number>", "only this issue's")
        .option("--all", "also those that were torn down"),
    ),
    "lanes list --issue 7",
    async (flags) => {
      const issue = issueFlag(flags);
      return {
        result: await (
          await import("../../stacks/fleet/list.js")
        ).list(await openSession(flags), { issue, all: flags.all === true }),
      };
    },
    { render: render.lanes },
  );
  const audit = program
    .command("audit")
    .description("report all that bills in the project, and what of it should not")
    .option("--delete", "delete what is ours and stale; unsaved evidence is kept until it expires")
    .option("--max-age-hours <hours>", "the age limit for VMs without a run limit", String(DEFAULT_LIMITS.maxAgeHours))
    .option(
      "--terminal-phase-max-age-min <minutes>",
      "the grace for the old dispatcher's finished VMs",
      String(DEFAULT_LIMITS.terminalPhaseMaxAgeMin),
    );
  define(
    withSite(audit),
    ["lanes audit", "lanes audit --delete"],
    async (flags) => {
      const limits = {
        maxAgeHours: numberFlag(flags, "maxAgeHours", "--max-age-hours"),
        terminalPhaseMaxAgeMin: numberFlag(flags, "terminalPhaseMaxAgeMin", "--terminal-phase-max-age-min"),
      };
      return (await import("../../stacks/janitor/audit.js")).audit(
        await openSession(flags),
        limits,
        flags.delete === true,
      );
    },
    { render: render.audit },
  );
}

export function defineLaneCommands(program: Command): void {
  defineLaunch(program);
  defineReading(program);
  defineEnding(program);
  defineProjectWide(program);
}
