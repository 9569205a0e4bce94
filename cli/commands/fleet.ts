import { Option, type Command } from "commander";
import { DEFAULT_LIMITS } from "../../stacks/janitor/limits";
import { define, withSite } from "../define";
import { exitCodeOfAudit } from "../exit-codes";
import * as render from "../render";

export function defineFleetCommands(program: Command): void {
  const command = (name: string, description: string): Command =>
    program.command(name).description(description).option("--issue <number>", "only this issue's lanes");

  define(withSite(command("list", "list the lanes").option("--all", "also those that were torn down")), {
    examples: ["lanes list --issue 7"],
    run: (lanes, args) => lanes.list(args),
    render: render.lanes,
  });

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
  define(withSite(audit), {
    examples: ["lanes audit", "lanes audit --delete"],
    run: (lanes, args) => lanes.audit(args),
    render: render.audit,
    exitCode: exitCodeOfAudit,
  });

  const cost = command("cost", "estimate what each issue, lane and attempt has cost").addOption(
    new Option("--by <key>", "give the totals by that key").choices(["owner", "issue", "intent"]),
  );
  define(withSite(cost.option("--since <duration>", "only attempts that were active within that time")), {
    examples: ["lanes cost --issue 7", "lanes cost --since 30d --by owner"],
    run: (lanes, args) => lanes.cost(args),
    render: render.cost,
  });

  const dashboard = command("dashboard", "serve live, read-only pages on loopback, until interrupted")
    .option("--since <duration>", "how far back the timeline goes", "7d")
    .option("--port <number>", "default: a free one", "0");
  define(withSite(dashboard), {
    examples: ["lanes dashboard --since 24h"],
    run: (lanes, args) => lanes.dashboard(args),
    render: ({ url }) => `The dashboard is at ${url}\nPress Ctrl-C to stop it.`,
  });
}
