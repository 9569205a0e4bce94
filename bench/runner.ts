// The runner: how soon it retries, how long a tick with nothing to do takes, and its memory with many lanes.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import type { Rig } from "../test/support/rig";
import { atRest, submit, writePlan } from "../test/support/runner";
import { until } from "../test/support/until";
import { fill } from "./fleet";
import { inTurn, onSandbox, secondsSince, type Benchmark } from "./measure";

const LIVE_LANES = 20;
const GIB_IN_MB = 2 ** 30 / 1e6;

async function retry(rig: Rig): Promise<number> {
  await submit(
    rig,
    "--issue 7 --spot-tolerant --retries 2 --checkpoint ckpt",
    "mkdir -p ckpt; date >ckpt/at; sleep 600",
  );
  await rig.pollUntil("the workload", ({ phase }) => phase === "workload");
  await atRest(rig);
  await rig.fault("preempt", { instance: "eps-issue-7" });
  const off = await rig.event("poweroff");
  return secondsSince(off.t, (await rig.event("insert", ({ t }) => t > off.t)).t);
}

export const runnerRetry: Benchmark = async (runs = 5) => {
  const [lanes] = await inTurn(runs, [() => onSandbox(retry)]);
  return [{ what: "a preempted VM's end, to the next insert", unit: "s", lanes, target: 15 }];
};

async function tick(rig: Rig): Promise<number> {
  await rig.fault("tick");
  await atRest(rig);
  const [began, ended] = [rig.events("execution").at(-1), rig.events("execution-end").at(-1)];
  if (ended.failure) throw new Error(`The tick failed: ${ended.failure}`);
  return secondsSince(began.t, ended.t);
}

export const runnerTick: Benchmark = async (runs = 5) => {
  const prepare = (rig: Rig): Promise<void> => fill(rig, "torn-down", 1_000).then(() => rig.succeeds("runner status"));
  const [lanes] = await onSandbox((rig) => inTurn(runs, [() => tick(rig)]), prepare);
  return [{ what: "a tick among 1,000 ended lanes", unit: "s", lanes, target: 5 }];
};

/** Of the execution that has most: its processes' own pages, and its files, which Cloud Run keeps in memory. */
function executionMb(rig: Rig): number {
  const kbByHome = new Map<string, number>();
  for (const pid of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    try {
      const environ = readFileSync(`/proc/${pid}/environ`, "utf8");
      if (!environ.includes("CLOUD_RUN_EXECUTION=") || !environ.includes(rig.address.url)) continue;
      const home = String(/(?:^|\0)HOME=([^\0]*)/.exec(environ)?.[1]);
      const kb = Number(/RssAnon:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? 0);
      kbByHome.set(home, (kbByHome.get(home) ?? 0) + kb);
    } catch (error) {
      if (!["ENOENT", "ESRCH", "EACCES"].includes(error.code)) throw error;
    }
  }
  // `du` fails when a file goes while it counts, and still prints the sum.
  const filesKb = (home: string): number =>
    parseInt(execFileSync("sh", ["-c", 'du -sk "$0" 2>/dev/null || true', dirname(home)], { encoding: "utf8" })) || 0;
  return (Math.max(0, ...[...kbByHome].map(([home, kb]) => kb + filesKb(home))) * 1024) / 1e6;
}

async function peakMb(rig: Rig): Promise<number> {
  const matrix = { N: Array.from({ length: LIVE_LANES }, (_, index) => index) };
  writePlan(rig, { sweep: { matrix, workloadCmd: "sleep 3600" } }, { maxParallel: LIVE_LANES });
  await rig.succeeds("plan run plan.yaml --detach");
  let peak = 0;
  const isOver = (): boolean => {
    peak = Math.max(peak, executionMb(rig));
    return rig.events("execution-end").length > 0;
  };
  await until("the execution's end", isOver, 1_200);
  if (rig.events("boot").length !== LIVE_LANES) throw new Error(`Only ${rig.events("boot").length} lanes are live`);
  return peak;
}

export const runnerMemory: Benchmark = async (runs = 2) => {
  const [lanes] = await inTurn(runs, [() => onSandbox(peakMb)], { warmUp: false });
  return [{ what: `an execution with ${LIVE_LANES} live lanes`, unit: "MB", lanes, target: Math.floor(2 * GIB_IN_MB) }];
};
