// `npm start`: a day's work on the sandbox, through the CLI. A pipe gets JSON, which is printed here as a terminal has it.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { z } from "zod";
import * as attempts from "../cli/render/attempts";
import * as plans from "../cli/render/plans";
import { PACKAGE_ROOT } from "../util/package";

const home = mkdtempSync(join(tmpdir(), "lanes-demo-"));
const output = process.argv[2] ?? join(PACKAGE_ROOT, "demo-output");
const started = Date.now();
const anyResult = z.looseObject({ ok: z.boolean() });
const proposal = z.object({ rate: z.number(), accuracy: z.number() });
const planResult = z.object({
  lanes: z.array(z.object({ name: z.string(), state: z.string(), sentinels: z.array(z.object({ note: proposal })) })),
});

function show(who: string, line: string): void {
  console.log(`${((Date.now() - started) / 1000).toFixed(1).padStart(5)}s  ${who.padEnd(7)} ${line}`);
}

async function lanes(who: string, words: string, expectedExit = 0): Promise<z.infer<typeof anyResult>> {
  show(who, `$ lanes ${words}`);
  const env = { ...process.env, LANES_HOME: home, LANES_SANDBOX: "1" };
  const args = words.split(" ").map((word) => word.replace(/^demo-output/, () => output));
  const child = spawn(process.execPath, [join(__dirname, "../cli/main.js"), ...args], {
    cwd: home,
    env,
    stdio: ["ignore", "pipe", "pipe"],
  });
  createInterface(child.stderr).on("line", (line) => show(who, `  ${line}`));
  const [json] = await Promise.all([text(child.stdout), once(child, "close")]);
  if (child.exitCode !== expectedExit)
    throw new Error(`\`lanes ${words}\` exited ${child.exitCode}, not ${expectedExit}`);
  return anyResult.parse(JSON.parse(json));
}

async function printed<Result>(
  who: string,
  words: string,
  render: (result: Result) => string | Promise<string>,
): Promise<void> {
  const shown = await render((await lanes(who, words)) as Result);
  for (const line of shown.split("\n")) show(who, `  ${line}`);
}

async function dailyLoop(): Promise<void> {
  await lanes("try", "launch 8 --intent cpu-small --workdir examples --follow -- python3 train.py full 0.0002");
  await printed("try", "show 8", attempts.shown);
  await lanes("try", "rerun 8 --follow -- python3 train.py full 5");
  await printed("try", "history 8", attempts.history);
  await lanes("sweep", "plan run examples/sweep.yaml");
  await printed("sweep", "plan results examples/sweep.yaml --sort accuracy --desc", plans.results);
}

const lastLine = (path: string): string => String(readFileSync(join(output, path), "utf8").trim().split("\n").at(-1));

async function runPlan(expectedExit: number): Promise<z.infer<typeof planResult>["lanes"]> {
  const plan = planResult.parse(await lanes("plan", "plan run examples/plan.yaml", expectedExit));
  show("plan", plan.lanes.map(({ name, state }) => `${name} is ${state}`).join(", "));
  return plan.lanes;
}

async function experiment(): Promise<void> {
  // The pilot and the bootstrap run side by side. One stops at its gate and is parked; the other crashes.
  const [pilot] = await runPlan(10);
  const { rate, accuracy } = proposal.parse(pilot?.sentinels[0]?.note);
  await lanes("errors", "fetch 7-errors --to demo-output/errors");
  show("errors", `It crashed, as it is meant to: ${lastLine("errors/workload.log")}`);
  show("errors", `Its partial files: ${readdirSync(join(output, "errors/outputs/errors")).join(", ")}`);

  show("pilot", `Parked at its gate, with nothing billing. It proposes rate ${rate} (accuracy ${accuracy}).`);
  await lanes("pilot", `plan approve examples/plan.yaml pilot --note ${rate}`);
  // The crashed lane is not run again, so the plan as a whole still ends as failed.
  await runPlan(1);
  await lanes("full", "fetch 7-full --to demo-output/full");
  show("full", `Done: ${lastLine("full/workload.log")}.`);
}

async function main(): Promise<void> {
  for (const lane of ["full", "errors"]) rmSync(join(output, lane), { recursive: true, force: true });
  // A copy outside the checkout, so that the demo neither reads its lanes.yaml nor leaves handle files in it.
  cpSync(join(PACKAGE_ROOT, "examples"), join(home, "examples"), { recursive: true });
  // Ctrl-C reaches the commands too. They end, and the clean-up below still runs.
  process.on("SIGINT", () => show("demo", "Interrupted; cleaning up."));
  try {
    await lanes("sandbox", "sandbox start");
    await dailyLoop();
    await experiment();
    const { billing } = await lanes("audit", "audit");
    if (billing !== 0) throw new Error(`The audit found ${String(billing)} things billing`);
    show("audit", `Nothing is billing. The fetched records are in ${relative(process.cwd(), output)}.`);
  } finally {
    await lanes("sandbox", "sandbox stop");
    rmSync(home, { recursive: true, force: true });
  }
}

main().catch((error: Error) => {
  console.error(`The demo failed: ${error.message}.`);
  process.exitCode = 1;
});
