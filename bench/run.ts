// `npm run bench [-- NAME… --runs N]`. docs/performance.md has the method.
import { availableParallelism } from "node:os";
import { parseArgs } from "node:util";
import Table from "cli-table3";
import { endedOverview, logLine, runningOverview } from "./dashboard";
import { endedFleet, runningFleet } from "./fleet";
import { largeFile, logging, poweroff, smallFiles } from "./guest";
import { insert, plan, poll, whole } from "./launch";
import { longRun } from "./long-run";
import { manyFiles, millionFiles } from "./many-files";
import { LATENCY_MS, median, type Benchmark, type Row } from "./measure";
import { nodesInsert, nodesOff, nodesPoll } from "./nodes";
import { runnerMemory, runnerRetry, runnerTick } from "./runner";
import { stageGrowth, stageLarge, stageMany } from "./staging";
import { fetchLarge, sendLarge } from "./transfer";

const BENCHMARKS: Record<string, Benchmark> = {
  insert,
  whole,
  poll,
  plan,
  "nodes-insert": nodesInsert,
  "nodes-poll": nodesPoll,
  "nodes-off": nodesOff,
  "running-fleet": runningFleet,
  "ended-fleet": endedFleet,
  "ended-overview": endedOverview,
  "running-overview": runningOverview,
  "log-line": logLine,
  "runner-retry": runnerRetry,
  "runner-tick": runnerTick,
  "runner-memory": runnerMemory,
  poweroff,
  "large-file": largeFile,
  "small-files": smallFiles,
  "many-files": manyFiles,
  "million-files": millionFiles,
  logging,
  "stage-large": stageLarge,
  "stage-many": stageMany,
  "stage-growth": stageGrowth,
  "long-run": longRun,
  "fetch-large": fetchLarge,
  "send-large": sendLarge,
};

function cellsOf({ what, unit, lanes, baseline, target }: Row): string[] {
  const digits = unit === "s" ? 2 : 0;
  const shown = (values: number[]): string =>
    `${median(values).toFixed(digits)} ${unit} (${Math.min(...values).toFixed(digits)}–${Math.max(...values).toFixed(digits)})`;
  const figure = median(lanes) / (baseline ? median(baseline) : 1);
  const compared = baseline ? [shown(baseline), `${figure.toFixed(2)}×`] : ["", ""];
  const judged =
    target !== undefined
      ? [`${target}${baseline ? "×" : ` ${unit}`}`, figure <= target ? "holds" : "MISSED"]
      : ["", ""];
  return [what, shown(lanes), ...compared, ...judged];
}

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({ options: { runs: { type: "string" } }, allowPositionals: true });
  const unknown = positionals.find((name) => !Object.hasOwn(BENCHMARKS, name));
  if (unknown) throw new Error(`There is no benchmark ${unknown}. Choose from: ${Object.keys(BENCHMARKS).join(", ")}`);
  if (values.runs !== undefined && !/^[1-9]\d*$/.test(values.runs)) throw new Error("--runs must be 1 or more");
  const table = new Table({
    head: ["What", "Lanes: median (range)", "Baseline", "Ratio", "Target", ""],
    style: { head: [], border: [], compact: true },
  });
  for (const name of positionals.length > 0 ? positionals : Object.keys(BENCHMARKS)) {
    console.error(`Measuring ${name}`);
    const rows = (await BENCHMARKS[name](values.runs === undefined ? undefined : Number(values.runs))).map(cellsOf);
    for (const row of rows) console.error(`  ${row.filter(Boolean).join(" | ")}`);
    table.push(...rows);
  }
  console.log(`${availableParallelism()} processors, Node ${process.version}, ${LATENCY_MS} ms of API latency`);
  console.log(table.toString());
}

main().catch((error: unknown) => {
  console.error(error);
  process.exit(1);
});
