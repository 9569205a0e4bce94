// `list` and `audit` over many lanes.
import { spawn } from "node:child_process";
import { join } from "node:path";
import { findSandbox, stopSandbox } from "../dist/sandbox/control";
import { connect } from "../lanes/context";
import { clientEnvironment } from "../sandbox/address";
import type { Rig } from "../test/support/rig";
import { until } from "../test/support/until";
import { measureCli, type Cost } from "./cli";
import { gcloud, inTurn, median, onSandbox, timed, type Benchmark, type Row } from "./measure";

type Kind = "running" | "ended";
const [SMALL, LARGE] = [1_000, 10_000];
const COMMANDS = { list: "lanes", audit: "records" };

/** Launches one lane for real, and swaps the sandbox for one that holds `count` copies of it. */
export async function fill(rig: Rig, kind: Kind | "torn-down", count: number): Promise<void> {
  // The copies send no heartbeats, so the original's last one has to stay fresh.
  await rig.launched("--issue 1 --heartbeat 5m", kind === "running" ? "sleep 3600" : "echo 1 >out.txt");
  if (kind === "running") await rig.pollUntil("the workload", ({ phase }) => phase === "workload", "issue-1");
  else await rig.gone("issue-1");
  if (kind === "torn-down") await rig.succeeds("finalize --issue 1");
  await stopSandbox(rig.sandbox);
  const args = ["--require", "tsx/cjs", join(__dirname, "fleet-server.ts"), rig.sandbox, String(count), kind];
  spawn(process.execPath, args, { stdio: ["ignore", "inherit", "inherit"] });
  rig.address = await until("the fleet", () => findSandbox(rig.sandbox), 300);
  Object.assign(rig.session.env, clientEnvironment(rig.sandbox, rig.address));
  Object.assign(rig.session, connect(rig.session, rig.session.site, rig.session.namePrefix));
}

async function run(rig: Rig, command: keyof typeof COMMANDS, kind: Kind, count: number): Promise<Cost> {
  const { result, ...cost } = await measureCli<Record<string, { phase: string }[]>>(rig, command);
  const phase = kind === "running" ? "workload" : "done";
  const found = result[COMMANDS[command]].filter((each) => each.phase === phase).length;
  if (found !== count) throw new Error(`${command} found ${found} lanes in the phase ${phase}, not ${count}`);
  return cost;
}

async function fleet(kind: Kind, runs: number): Promise<Row[]> {
  const commands = Object.keys(COMMANDS) as (keyof typeof COMMANDS)[];
  const measure = (count: number, rounds: number): Promise<Cost[][]> =>
    onSandbox(
      (rig) => {
        const baseline = async (): Promise<Cost> => ({ seconds: await timed(() => gcloud(rig, "list")), peakMb: 0 });
        const own = commands.map((command) => () => run(rig, command, kind, count));
        return inTurn(rounds, count === SMALL ? [...own, baseline] : own, { warmUp: count === SMALL });
      },
      (rig) => fill(rig, kind, count),
    );
  const [small, large] = [await measure(SMALL, runs), await measure(LARGE, 1)];
  const seconds = (costs: Cost[]): number[] => costs.map((cost) => cost.seconds);
  return commands.flatMap((command, index): Row[] => [
    {
      what: `${command}, 1,000 ${kind} lanes`,
      unit: "s",
      lanes: seconds(small[index]),
      baseline: seconds(small.at(-1)),
      target: 2,
    },
    { what: "  peak memory", unit: "MB", lanes: small[index].map(({ peakMb }) => peakMb), target: 250 },
    {
      what: "  10,000 lanes, against 1,000",
      unit: "s",
      lanes: seconds(large[index]),
      baseline: [median(seconds(small[index]))],
      target: LARGE / SMALL,
    },
  ]);
}

export const runningFleet: Benchmark = (runs = 3) => fleet("running", runs);
export const endedFleet: Benchmark = (runs = 5) => fleet("ended", runs);
