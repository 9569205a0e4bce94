import { Command } from "commander";
import { TOOL_VERSION } from "../util/package";
import { defineCompletionCommands } from "./commands/completion";
import { defineFleetCommands } from "./commands/fleet";
import { defineInspectCommands } from "./commands/inspect";
import { defineLaunch } from "./commands/launch";
import { definePlanCommands } from "./commands/plan";
import { defineProjectCommands } from "./commands/project";
import { defineRunnerCommands } from "./commands/runner";
import { defineSandboxCommands } from "./commands/sandbox";
import { defineTeardownCommands } from "./commands/teardown";
import { withExamples } from "./define";
import { HELP } from "./help";

/** The whole tree of commands. A usage error is thrown, not printed. */
export function buildProgram(): Command {
  const program = new Command("lanes")
    .description("Run ML experiments on disposable Compute Engine VMs, one Pulumi stack for each lane of an issue.")
    .version(TOOL_VERSION)
    .enablePositionalOptions()
    .exitOverride()
    .configureHelp(HELP)
    .configureOutput({ outputError: () => undefined });
  defineLaunch(program.commandsGroup("Run a lane:"));
  defineInspectCommands(program.commandsGroup("Look at it:"));
  defineTeardownCommands(program.commandsGroup("End it:"));
  defineFleetCommands(program.commandsGroup("All lanes:"));
  definePlanCommands(program.commandsGroup("Experiments:"));
  defineProjectCommands(program.commandsGroup("Set-up:"));
  defineRunnerCommands(program);
  defineSandboxCommands(program);
  defineCompletionCommands(program);
  program.helpCommand(true);
  return withExamples(program, [
    "lanes launch 7 --sandbox --intent cpu-small --follow -- echo hello  # a rehearsal, with no cloud account",
    "lanes show 7 --sandbox",
    "lanes fetch 7 --sandbox --to results",
    "lanes rerun 7 --sandbox --env SEED=2",
  ]);
}
