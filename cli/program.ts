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

/** The whole tree of commands. A usage error is thrown, not printed. */
export function buildProgram(): Command {
  const program = new Command("lanes")
    .description("Run ML experiments on disposable Compute Engine VMs, one Pulumi stack for each lane of an issue.")
    .version(TOOL_VERSION)
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({ outputError: () => undefined });
  defineLaunch(program);
  defineInspectCommands(program);
  defineTeardownCommands(program);
  defineFleetCommands(program);
  definePlanCommands(program);
  defineProjectCommands(program);
  defineRunnerCommands(program);
  defineSandboxCommands(program);
  defineCompletionCommands(program);
  return withExamples(program, [
    "lanes launch --sandbox --issue 7 --intent cpu-small -- echo hello  # a rehearsal, with no cloud account",
    "lanes wait --sandbox --issue 7",
    "lanes fetch --sandbox --issue 7 --to results",
    "lanes finalize --sandbox --issue 7",
  ]);
}
