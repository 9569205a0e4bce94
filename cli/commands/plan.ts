import { Argument, type Command } from "commander";
import { laneError } from "../../lanes/errors";
import { flagOf } from "../../lanes/settings/options";
import type { PlanName, PlanRunOptions } from "../../library/inputs";
import type { SchemaName } from "../../library/json-schemas";
import type { PlanDryRun } from "../../stacks/plan/dry-run";
import type { PlanResult } from "../../stacks/plan/report";
import type { Sorting } from "../../stacks/plan/results";
import { EXIT } from "../../util/errors";
import { addOptions, collect, define, withExamples, withSite } from "../define";
import { exitCodeOfPlan, exitCodeOfReason, exitCodeOfSubmission } from "../exit-codes";
import { showProgress, writeOut } from "../output";
import * as render from "../render/plans";

type Naming = { issue?: number; name?: string };
type RunFlags = PlanRunOptions & { detach?: boolean; dryRun?: boolean };

/** With --issue there is no file, so a lane's name is then the first operand. */
function planIn({ issue, name }: Naming, operands: string[], takesLane = false): { plan: PlanName; lane?: string } {
  const [file, lane] = operands;
  if (issue === undefined && (file === undefined || name !== undefined))
    throw laneError("usage", "Give the plan's file, or --issue and --name of a plan that was run or submitted.");
  if (issue === undefined) return { plan: String(file), lane };
  if (operands.length > Number(takesLane))
    throw laneError("usage", "Give either the plan's file or --issue, not both.");
  return { plan: { issue, name }, lane: operands[0] };
}

export function definePlanCommands(program: Command): void {
  const plans = program.command("plan").description("run a whole experiment from a YAML file");
  withExamples(plans, [
    "lanes plan run experiment.yaml",
    "lanes plan status experiment.yaml",
    "lanes plan approve experiment.yaml pilot",
  ]);
  const command = (name: string, description: string): Command =>
    plans
      .command(name)
      .description(description)
      .argument("[file]", "the plan")
      .option("--issue <number>", "in place of the file, the issue of a plan that was run or submitted")
      .option("--name <name>", "that plan's name (default: plan)");
  const running = plans
    .command("run")
    .description("go on from the records; exit 0 when done, 10 at a gate, 1 on failure, 75 if lanes still run")
    .argument("<file>", "the plan")
    .option("--detach", "hand the plan to the runner, and exit")
    .option("--dry-run", "print what would run and its price, and create nothing")
    .option("--rerun <name>", "run this lane or matrix again, and then the lanes that need it; repeatable", collect)
    .option("--once", "start what can start, and return; for a schedule")
    .option("--rerun-failed", "also run again what crashed, was rejected or was cancelled")
    .option("--wait-at-gates", "stay for decisions, instead of exiting 10")
    .option("--timeout <duration>", "return after that long, leaving the lanes running");
  const onProgress = async (result: PlanResult): Promise<unknown> =>
    process.stderr.isTTY && showProgress(await render.planTable(result));
  define(withSite(running), {
    examples: [
      "lanes plan run experiment.yaml",
      "lanes plan run experiment.yaml --detach  # and close the laptop",
      "lanes plan run experiment.yaml --once  # from a schedule",
      "lanes plan run experiment.yaml --rerun pilot --dry-run",
    ],
    run: (lanes, { detach, dryRun, ...args }: RunFlags, [file = ""]): Promise<PlanResult | PlanDryRun> => {
      if (dryRun) return lanes.dryRunPlan(file, args);
      if (!detach) return lanes.runPlan(file, { ...args, onProgress });
      const key = (["once", "waitAtGates", "timeout"] as const).find((each) => args[each] !== undefined);
      if (key) throw laneError("usage", `${flagOf(key)} does not go with --detach, which returns at once.`);
      return lanes.runPlanDetached(file, args);
    },
    render: (result) => ("dry_run" in result ? render.dryRun(result) : render.plan(result)),
    exitCode: (result) =>
      "dry_run" in result ? EXIT.ok : "outcome" in result ? exitCodeOfSubmission(result) : exitCodeOfPlan(result),
  });

  const results = command("results", "one table of matrix values, states, metrics and costs")
    .option("--sort <key>", "by a metric, a variable of the matrix, name, state or usd")
    .option("--desc", "the highest first")
    .option("--csv", "print CSV");
  define(withSite(results), {
    examples: ["lanes plan results sweep.yaml --sort eval_loss", "lanes plan results sweep.yaml --csv > sweep.csv"],
    run: async (lanes, { csv, sort, desc, ...naming }: Naming & Sorting & { csv?: boolean }, operands) => {
      const { plan } = planIn(naming, operands);
      if (!csv) return lanes.planResults(plan, { sort, desc });
      await writeOut(await lanes.planResultsCsv(plan, { sort, desc }));
      return undefined;
    },
    render: render.results,
  });

  const fetch = command("fetch", "download each lane's record into a folder with its name")
    .requiredOption("--to <dir>", "the folder to fill")
    .option("--only <glob>", "only these paths of each lane's folder; repeatable", collect)
    .option("--code", "also the code that each lane ran");
  define(withSite(fetch), {
    examples: ["lanes plan fetch sweep.yaml --to results/ --only 'outputs/*.json'"],
    run: (lanes, { issue, name, ...args }: Naming & { to: string }, operands) =>
      lanes.fetchPlan(planIn({ issue, name }, operands).plan, args),
    render: render.fetched,
    exitCode: exitCodeOfReason,
  });

  define(withSite(command("status", "show each lane's state")), {
    examples: ["lanes plan status experiment.yaml", "lanes plan status --issue 7 --name sweep  # a submitted plan"],
    run: (lanes, args: Naming, operands) => lanes.planStatus(planIn(args, operands).plan),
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
      run: (lanes, args: Naming & { note?: string }, operands) => {
        const { plan, lane } = planIn(args, operands, true);
        return lanes.decideGate(plan, { lane, decision, note: args.note });
      },
      render: render.plan,
    });
  }

  define(withSite(addOptions(command("cancel", "stop and save the live lanes, and start no more"), ["force"])), {
    examples: ["lanes plan cancel experiment.yaml"],
    run: (lanes, args: Naming & { force?: boolean }, operands) => lanes.cancelPlan(planIn(args, operands).plan, args),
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
