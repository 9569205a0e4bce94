import { Option, type Command } from "commander";
import type { NodeArgs } from "../../library/inputs";
import { addOptions, collect, define, withLane, withSite } from "../define";
import { exitCodeOfReason, exitCodeOfWait } from "../exit-codes";
import { writeOut } from "../output";
import * as render from "../render";

export function defineInspectCommands(program: Command): void {
  const lane = (name: string, description: string): Command => withLane(program.command(name).description(description));

  const verdict = (name: string, description: string): Command =>
    lane(name, description).option("--max-sentinels <count>", "list only the newest sentinels (default: all)");

  define(withSite(lane("show", "tell what an attempt ran, what it left, and the next step")), {
    examples: ["lanes show 7-gpu", "lanes show 7-gpu --attempt att-20260102-030405-k3x9q"],
    run: (lanes, args) => lanes.show(args),
    render: async (result) => (await import("../render/attempts.js")).shown(result),
  });

  const history = withLane(
    program.command("history").description("list a lane's attempts, or those of all lanes, newest first"),
    { existing: false },
  ).option("--since <duration>", "only those that were active within that time (default: all, and 7d without a lane)");
  define(withSite(history), {
    examples: ["lanes history 7-gpu", "lanes history --since 2d  # of all lanes"],
    run: (lanes, args) => lanes.history(args),
    render: async (result) => (await import("../render/attempts.js")).history(result),
    laneIsOptional: true,
  });

  define(withSite(verdict("poll", "print one verdict")), {
    examples: ["lanes poll 7-gpu", "lanes poll --handle-file .claude/cache/issue-7-handle.json --json"],
    run: (lanes, args) => lanes.poll(args),
    render: render.verdict,
  });

  const wait = verdict("wait", "block for a final verdict; exit 0 for done, 10 for gate, 1 for dead, 75 on timeout");
  define(withSite(wait.option("--timeout <duration>", "default: until the VM's deadline")), {
    examples: ["lanes wait 7 --timeout 2h"],
    run: (lanes, args) => lanes.wait(args),
    render: render.verdict,
    exitCode: exitCodeOfWait,
  });

  const logs = lane("logs", "print the workload's output, unchanged")
    .option("-f, --follow", "go on until the lane ends")
    .option("--tail <lines>", "print only the last lines, and with --follow go on from there")
    .option("--node <number>", "of several nodes, this one's (default: 0)")
    .option("--setup", "print the setup's output instead");
  define(withSite(logs), {
    examples: ["lanes logs 7 --tail 100 --follow", "lanes logs 7 --setup"],
    run: (lanes, args) => lanes.logs(args, writeOut).then(() => undefined),
    ownStream: true,
  });

  const fetch = lane("fetch", "download an attempt's record, and verify it")
    .requiredOption("--to <dir>", "the folder to fill")
    .option("--only <glob>", "only these paths of the folder, and all below them; repeatable", collect)
    .option("--node <number>", "of several nodes, only this one's (default: all, with the others in nodes/)")
    .option("--code", "also the code that ran, in code/")
    .addOption(new Option("--from <source>", "where to read").choices(["record", "hub"]).default("record"));
  define(withSite(addOptions(fetch, ["hubRepo"])), {
    examples: [
      "lanes fetch 7 --to results/",
      "lanes fetch 7 --to results/ --only 'outputs/**/*.json' --only workload.log --code",
      "lanes fetch 7 --attempt att-20260102-030405-k3x9q --to earlier/",
    ],
    run: (lanes, args) => lanes.fetch(args),
    render: (result) => render.fields(result, ["attempt_id", "to", "files", "bytes", "complete"]),
    exitCode: exitCodeOfReason,
  });

  const ssh = lane("ssh", "open a shell on the lane's VM, through gcloud")
    .option("--node <number>", "of several nodes, this one (default: 0)")
    .argument("[argv...]", "a command to run instead, after --");
  define(withSite(ssh), {
    examples: ["lanes ssh 7 -- nvidia-smi"],
    run: async (lanes, args: NodeArgs, command) => {
      process.exitCode = await lanes.ssh({ ...args, command });
      return undefined;
    },
    ownStream: true,
  });
}
