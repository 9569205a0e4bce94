import type { Command } from "commander";
import { addOptions, define, withExamples, withSite } from "../define";
import { exitCodeOfReason } from "../exit-codes";
import * as render from "../render";

export function defineRunnerCommands(program: Command): void {
  const runner = program.command("runner").description("look at, update or remove the Cloud Run job behind --detach");
  withExamples(runner, ["lanes runner status", "lanes runner logs", "lanes runner update"]);
  const command = (name: string, description: string): Command => runner.command(name).description(description);

  define(withSite(command("status", "show its version, its last execution and its work; exit 0 only if it is ready")), {
    examples: ["lanes runner status"],
    run: (lanes) => lanes.runnerStatus(),
    render: render.runner,
    exitCode: exitCodeOfReason,
  });

  const logs = command("logs", "print what its executions have printed")
    .option("--tail <lines>", "that many of the last lines (default: 200)")
    .option("--since <duration>", "how far back to look (default: 7d)");
  define(withSite(logs), {
    examples: ["lanes runner logs", "lanes runner logs --since 1h --tail 1000"],
    run: (lanes, args) => lanes.runnerLogs(args),
    render: ({ lines }) => lines.map(({ time, execution, text }) => `${time} ${execution ?? "-"} ${text}`).join("\n"),
  });

  define(withSite(command("update", "give it this version of Lanes, and mend its job, schedule and grants")), {
    examples: ["lanes runner update"],
    run: (lanes) => lanes.updateRunner(),
    render: render.runner,
  });

  define(withSite(addOptions(command("remove", "delete its job, schedule and account"), ["force"])), {
    examples: ["lanes runner remove"],
    run: (lanes, args) => lanes.removeRunner(args),
    render: (result) => render.fields(result, ["removed", "abandoned", "note"]),
  });
}
