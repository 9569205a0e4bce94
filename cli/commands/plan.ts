import { Argument, type Command } from "commander";
import type { PlanRunOptions } from "../../library/inputs";
import type { SchemaName } from "../../library/json-schemas";
import type { PlanResult } from "../../stacks/plan/report";
import { addOptions, define, withExamples, withSite } from "../define";
import { exitCodeOfPlan } from "../exit-codes";
import { showProgress, writeOut } from "../output";
import * as render from "../render";

export function definePlanCommands(program: Command): void {
  const plans = program.command("plan").description("run a whole experiment from a YAML file");
  withExamples(plans, [
    "lanes plan run experiment.yaml",
    "lanes plan status experiment.yaml",
    "lanes plan approve experiment.yaml pilot",
  ]);
  const command = (name: string, description: string): Command =>
    plans.command(name).description(description).argument("<file>", "the plan");
  const running = command(
    "run",
    "go on from the records; exit 0 when done, 10 at a gate, 1 on failure, 75 if lanes still run",
  )
    .option("--once", "start what can start, and return; for a schedule")
    .option("--rerun-failed", "also run again what crashed, was rejected or was cancelled")
    .option("--wait-at-gates", "stay for decisions, instead of exiting 10")
    .option("--timeout <duration>", "return after that long, leaving the lanes running");
  const onProgress = async (result: PlanResult): Promise<unknown> =>
    process.stderr.isTTY && showProgress(await render.planTable(result));
  define(withSite(running), {
    examples: ["lanes plan run experiment.yaml", "lanes plan run experiment.yaml --once  # from a schedule"],
    run: (lanes, args: PlanRunOptions, [file = ""]) => lanes.runPlan(file, { ...args, onProgress }),
    render: render.plan,
    exitCode: exitCodeOfPlan,
  });

  define(withSite(command("status", "show each lane's state")), {
    examples: ["lanes plan status experiment.yaml"],
    run: (lanes, _, [file = ""]) => lanes.planStatus(file),
    render: render.plan,
  });

  for (const [name, decision] of [
    ["approve", "approved"],
    ["reject", "rejected"],
  ] as const) {
    const gate = command(name, `${name} a lane's gate`)
      .argument("[lane]", "its name in the plan, unless only one gate is open")
      .option("--note <text>", "for the record, and for the next lanes");
    define(withSite(gate), {
      examples: [`lanes plan ${name} experiment.yaml pilot --note 'the loss curve'`],
      run: (lanes, { note }: { note?: string }, [file = "", lane]) => lanes.decideGate(file, { lane, decision, note }),
      render: render.plan,
    });
  }

  define(withSite(addOptions(command("cancel", "stop and save the live lanes, and start no more"), ["force"])), {
    examples: ["lanes plan cancel experiment.yaml"],
    run: (lanes, args, [file = ""]) => lanes.cancelPlan(file, args),
    render: render.plan,
  });

  const schema = program
    .command("schema")
    .description("print the JSON Schema of a plan or of lanes.yaml")
    .addArgument(new Argument("<kind>").choices(["plan", "settings"]));
  define(schema, {
    examples: ["lanes schema plan > plan.schema.json", "lanes schema settings > lanes.schema.json"],
    run: async (_lanes, _args, [kind]) => {
      const { jsonSchema } = await import("../../library/json-schemas.js");
      await writeOut(`${JSON.stringify(jsonSchema(kind as SchemaName), null, 2)}\n`);
      return undefined;
    },
  });
}
