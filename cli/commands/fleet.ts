import type { Command } from "commander";
import { laneError } from "../../lanes/errors";
import { epochSeconds } from "../../util/clock";
import { define, issueFlag, secondsFlag, withLane, withSite } from "../define";
import * as render from "../render";
import { openSession, targetOf } from "../session";

export function defineSeeingCommands(program: Command): void {
  const command = (name: string, description: string): Command =>
    program.command(name).description(description).option("--issue <number>", "only this issue's lanes");
  define(
    withSite(
      command("cost", "estimate what each issue, lane and attempt has cost").option(
        "--since <duration>",
        "only attempts begun within that time",
      ),
    ),
    "lanes cost --issue 7",
    async (flags) => {
      const since = epochSeconds() - (secondsFlag(flags, "since") ?? epochSeconds());
      return {
        result: await (
          await import("../../stacks/fleet/cost.js")
        ).cost(await openSession(flags), { issue: issueFlag(flags), since }),
      };
    },
    { render: render.cost },
  );
  const dashboard = command("dashboard", "serve a read-only page on loopback, until interrupted")
    .option("--since <duration>", "how far back the timeline goes", "7d")
    .option("--port <number>", "default: a free one", "0");
  define(
    withSite(dashboard),
    "lanes dashboard --since 24h",
    async (flags) => {
      const port = /^\d{1,5}$/.test(flags.port as string) ? Number(flags.port) : Infinity;
      if (port > 65_535) throw laneError("invalid_settings", "--port must be a number up to 65535.");
      const scope = { issue: issueFlag(flags), seconds: Number(secondsFlag(flags, "since")) };
      const { serveDashboard } = await import("../../library/dashboard/server.js");
      return { result: { ok: true, url: await serveDashboard(await openSession(flags), scope, port) } };
    },
    { render: ({ url }) => `The dashboard is at ${String(url)}\nPress Ctrl-C to stop it.` },
  );
  define(
    withSite(
      withLane(
        program
          .command("ssh")
          .description("open a shell on the lane's VM, through gcloud")
          .argument("[argv...]", "a command to run instead, after --"),
      ),
    ),
    "lanes ssh --issue 7 -- nvidia-smi",
    async (flags, argv) => {
      const target = targetOf(flags);
      const session = await openSession(flags, target);
      if (session.toolchain.adapters)
        throw laneError(
          "sandbox_error",
          "The sandbox's VMs have no SSH. Each `boot` event names the folder that is its VM's disk.",
        );
      process.exitCode = await (await import("../../stacks/inspect/ssh.js")).ssh(session, target, argv);
      return undefined;
    },
    { ownStream: true },
  );
}
