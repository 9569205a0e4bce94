import { dirname, resolve } from "node:path";
import { Argument, type Command } from "commander";
import type { SchemaName } from "../../library/json-schemas";
import type { Plan } from "../../stacks/plan/read";
import type { Outcome, Session } from "../../stacks/session";
import { addOptions, define, secondsFlag, withExamples, withSite, type Action } from "../define";
import { showProgress, writeOut } from "../output";
import * as render from "../render";
import { openSession, type Flags } from "../session";

const onPlan =
  (work: (session: Session, plan: Plan, flags: Flags, lane?: string) => Promise<Outcome>): Action =>
  async (flags, [file = "", lane]) => {
    const path = resolve(file);
    // Settings shape the lanes, so they must be the plan's own wherever the command is run.
    const session = await openSession(flags, undefined, dirname(path));
    return work(session, (await import("../../stacks/plan/read.js")).readPlan(session, path), flags, lane);
  };

const run = onPlan(async (session, plan, flags) =>
  (await import("../../stacks/plan/run.js")).runPlan(session, plan, {
    once: flags.once === true,
    rerunFailed: flags.rerunFailed === true,
    waitAtGates: flags.waitAtGates === true,
    timeoutSeconds: secondsFlag(flags, "timeout"),
    onProgress: async (result) => process.stderr.isTTY && showProgress(await render.planTable(result)),
  }),
);

export function definePlanCommands(program: Command): void {
  const plans = program.command("plan").description("run a whole experiment from a YAML file");
  withExamples(plans, [
    "lanes plan run experiment.yaml",
    "lanes plan status experiment.yaml",
    "lanes plan approve experiment.yaml pilot",
  ]);
  const command = (name: string, description: string): Command =>
    plans.command(name).description(description).argument("<file>", "the plan");
  const deciding = (): Promise<typeof import("../../stacks/plan/decide.js")> => import("../../stacks/plan/decide.js");
  const asPlan = { render: render.plan };
  const running = command(
    "run",
    "go on from the records; exit 0 when done, 10 at a gate, 1 on failure, 75 if lanes still run",
  )
    .option("--once", "start what can start, and return; for a schedule")
    .option("--rerun-failed", "also run again what crashed, was rejected or was cancelled")
    .option("--wait-at-gates", "stay for decisions, instead of exiting 10")
    .option("--timeout <duration>", "return after that long, leaving the lanes running");
  define(
    withSite(running),
    ["lanes plan run experiment.yaml", "lanes plan run experiment.yaml --once  # from a schedule"],
    run,
    asPlan,
  );
  const status = onPlan(async (session, plan) => (await deciding()).planStatus(session, plan));
  define(withSite(command("status", "show each lane's state")), "lanes plan status experiment.yaml", status, asPlan);
  for (const [name, decision] of [
    ["approve", "approved"],
    ["reject", "rejected"],
  ] as const) {
    const gate = command(name, `${name} a lane's gate`)
      .argument("[lane]", "its name in the plan, unless only one gate is open")
      .option("--note <text>", "for the record, and for the next lanes");
    const action = onPlan(async (session, plan, { note = "" }, lane) =>
      (await deciding()).decideGate(session, plan, lane, decision, note as string),
    );
    define(withSite(gate), `lanes plan ${name} experiment.yaml pilot --note 'the loss curve'`, action, asPlan);
  }
  const cancel = onPlan(async (session, plan) => (await deciding()).cancelPlan(session, plan));
  define(
    withSite(addOptions(command("cancel", "stop and save the live lanes, and start no more"), ["force"])),
    "lanes plan cancel experiment.yaml",
    cancel,
    asPlan,
  );

  const schema = program
    .command("schema")
    .description("print the JSON Schema of a plan or of lanes.yaml")
    .addArgument(new Argument("<kind>").choices(["plan", "settings"]));
  define(
    schema,
    ["lanes schema plan > plan.schema.json", "lanes schema settings > lanes.schema.json"],
    async (_, [kind]) => {
      await writeOut(
        `${JSON.stringify((await import("../../library/json-schemas.js")).jsonSchema(kind as SchemaName), null, 2)}\n`,
      );
      return undefined;
    },
  );
}
