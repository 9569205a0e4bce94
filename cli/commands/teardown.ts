import type { Command } from "commander";
import type { OptionKey } from "../../lanes/settings/options";
import { addOptions, define, withLane, withSite } from "../define";
import * as render from "../render";

export function defineTeardownCommands(program: Command): void {
  const lane = (name: string, description: string, keys: OptionKey[] = ["force", "discardEvidence"]): Command =>
    addOptions(withLane(program.command(name).description(description)), keys);

  define(withSite(lane("park", "at a blocking gate: print the sentinels, and destroy the stack")), {
    examples: ["lanes park 7"],
    run: (lanes, args) => lanes.park(args),
    render: render.verdict,
  });

  const finalize = lane("finalize", "verify an ended lane's record, and destroy its stack");
  define(withSite(finalize.option("--skip-confirm-artifacts", "do not verify; a live lane is stopped and saved")), {
    examples: ["lanes finalize 7-gpu"],
    run: (lanes, args) => lanes.finalize(args),
    render: render.verdict,
  });

  define(withSite(lane("cancel", "stop a live lane, save its evidence, and destroy its stack")), {
    examples: ["lanes cancel 7"],
    run: (lanes, args) => lanes.cancel(args),
    render: render.verdict,
  });

  define(withSite(lane("rescue", "finish a failed save from the kept disk, on a small CPU machine", ["saveTimeout"])), {
    examples: ["lanes rescue 7"],
    run: (lanes, args) => lanes.rescue(args),
    render: render.verdict,
  });
}
