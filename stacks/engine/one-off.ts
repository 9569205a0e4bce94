// Runs of the engine that belong to no lane: those of `init` and `doctor`.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { withScratch } from "../../util/scratch";
import type { Environment } from "../../util/surroundings";
import type { Session } from "../session";
import { errorsIn } from "./output";
import { Engine, type EngineRun } from "./run";

export interface EngineAnswer {
  ok: boolean;
  timedOut: boolean;
  /** Its output if it succeeded, and otherwise its errors. */
  text: string;
}

const QUESTION_SECONDS = 60;

const answerOf = ({ ok, aborted, output }: EngineRun): EngineAnswer => ({
  ok,
  timedOut: aborted,
  text: ok ? output.trim() : errorsIn(output),
});

export const askEngine = (session: Session, command: "version" | "whoami"): Promise<EngineAnswer> =>
  withScratch(async () => {
    const engine = await Engine.open(session, "doctor");
    return answerOf(await engine.run([command], { seconds: QUESTION_SECONDS, quiet: true }));
  });

export interface OneOffProgram {
  name: string;
  /** Its built entry point. */
  main: string;
  env: Environment;
  seconds: number;
}

/** Runs a program on a stack, and a backend, that last for this one update. */
export function runProgram(
  session: Session,
  { name, main, env, seconds }: OneOffProgram,
  step: "up" | "preview",
): Promise<EngineAnswer> {
  return withScratch(async () => {
    const engine = await Engine.open(session, name, {
      ...env,
      PULUMI_CONFIG_PASSPHRASE: "",
      PULUMI_CONFIG_PASSPHRASE_FILE: undefined,
    });
    const project = { name, main, runtime: { name: "nodejs", options: { typescript: false } } };
    writeFileSync(join(engine.folder, "Pulumi.yaml"), JSON.stringify(project));
    const run = (...args: string[]): Promise<EngineRun> =>
      engine.run([...args, "--stack", "project"], { seconds, env: { PULUMI_BACKEND_URL: `file://${engine.folder}` } });
    const created = await run("stack", "init", "--no-select");
    return answerOf(
      created.ok ? await (step === "up" ? run("up", "--yes", "--skip-preview") : run("preview")) : created,
    );
  });
}
