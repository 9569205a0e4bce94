import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import pidtree from "pidtree";
import type { Environment } from "../../util/surroundings";

export interface EngineRun {
  ok: boolean;
  /** It was stopped because `signal` fired. */
  aborted: boolean;
  output: string;
}

export interface EngineCall {
  pulumi: string;
  args: string[];
  folder: string;
  env: Environment;
  signal: AbortSignal;
  echo?: (text: string) => void;
}

/** The first interrupt asks providers to stop, which they may ignore. The second ends them. */
const ESCALATION: [NodeJS.Signals, waitMs: number][] = [
  ["SIGINT", 1_000],
  ["SIGINT", 3_000],
  ["SIGKILL", 0],
];

/** An engine that is ended in a hurry leaves its plugins running, and the command plugin would never exit. */
function killIfAlive(pid: number): void {
  try {
    process.kill(pid, "SIGKILL");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
  }
}

/** Runs the engine once. It never outlives its signal by more than a few seconds. */
export async function runEngine({ pulumi, args, folder, env, signal, echo }: EngineCall): Promise<EngineRun> {
  const child = spawn(pulumi, [...args, "--non-interactive", "--color", "never"], {
    cwd: folder,
    env,
    stdio: ["ignore", "pipe", "pipe"],
  });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (text: string) => {
      output += text;
      echo?.(text);
    });
  }
  const exited = once(child, "exit");
  const closed = new Promise((resolve) => child.once("close", resolve));
  const descendants = new Set<number>();
  const stop = (): void => {
    void (async () => {
      for (const [name, waitMs] of ESCALATION) {
        await pidtree(Number(child.pid)).then(
          (pids) => pids.forEach((pid) => descendants.add(pid)),
          (error: Error) => echo?.(`The engine's plugins could not be listed: ${error.message}\n`),
        );
        if (!child.kill(name)) return;
        await sleep(waitMs, null, { ref: false });
      }
    })();
  };
  if (signal.aborted) stop();
  signal.addEventListener("abort", stop);
  try {
    await exited;
    descendants.forEach(killIfAlive);
    // A plugin that outlives the engine would hold its pipes open.
    await Promise.race([closed, sleep(1_000, null, { ref: false })]);
  } finally {
    signal.removeEventListener("abort", stop);
    child.stdout.destroy();
    child.stderr.destroy();
  }
  return { ok: child.exitCode === 0, aborted: signal.aborted && child.exitCode !== 0, output };
}

/** The part of the engine's output that says what went wrong. */
export function errorsIn(output: string): string {
  const diagnostics = output.slice(Math.max(0, output.lastIndexOf("Diagnostics:")));
  const errors = [
    ...diagnostics.matchAll(/^ *error: (?!update failed)(.*(?:\n(?! *(?:error|warning):).*\S.*)*)/gm),
  ].map(([, text]) => String(text));
  return ([...new Set(errors)].join(" ") || output).replace(/\s+/g, " ").trim().slice(0, 1_500);
}
