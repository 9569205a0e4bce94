// Usage: npm run chaos -- [--lives 500] [--nodes 200] [--interleavings 500] [--seed 1] [--jobs 12] [--only NUMBER,…]
import { parseArgs } from "node:util";
import { speedUpStarts } from "../support/processes";
import { runInterleavings } from "./interleavings";
import { runLives, runLivesOfNodes } from "./lives";

const text = (value?) => ({ type: "string", default: value });
const { values } = parseArgs({
  options: {
    lives: text("500"),
    nodes: text("200"),
    interleavings: text("500"),
    seed: text("1"),
    jobs: text("12"),
    only: text(),
  },
});

async function main() {
  speedUpStarts();
  const choice = { seed: Number(values.seed), jobs: Number(values.jobs), only: values.only?.split(",").map(Number) };
  for (const [name, run] of Object.entries({
    lives: runLives,
    nodes: runLivesOfNodes,
    interleavings: runInterleavings,
  })) {
    if (Number(values[name]) === 0) continue;
    const started = Date.now();
    const { passed, failures } = await run({ ...choice, count: Number(values[name]) });
    const repeat = failures.length > 0 ? ` Repeat them with --only ${failures.join()}.` : "";
    console.log(`Seed ${values.seed}, ${Math.round((Date.now() - started) / 1000)} s.${repeat}`);
    console.log(`${name}: ${passed} passed, ${failures.length} failed`);
    if (failures.length > 0) process.exitCode = 1;
  }
}

void main();
