// Mocha runs one test at a time, but a lane mostly waits. So scenarios start early and run side by side, each with a
// sandbox of its own, and the test that Mocha runs only collects the result.
import { availableParallelism } from "node:os";
import pLimit from "p-limit";
import { Rig } from "./rig";

type Body = (rig: Rig) => Promise<void>;

const LIMIT_MS = 900_000;
const inTurn = pLimit(Number(process.env.LANES_TEST_JOBS) || Math.min(3 * availableParallelism(), 16));
const entries: { test: Mocha.Test; body: Body; crowded: boolean; result?: Promise<void> }[] = [];

function isChosen(test: Mocha.Test) {
  const at = process.argv.findIndex((word) => word === "-g" || word === "--grep");
  return at < 0 || new RegExp(process.argv[at + 1]).test(test.fullTitle());
}

async function run(body: Body) {
  const rig = await Rig.create();
  let timer;
  const late = new Promise((_, reject) => (timer = setTimeout(() => reject(new Error("ran too long")), LIMIT_MS)));
  try {
    await Promise.race([body(rig), late]);
  } catch (error) {
    error.stack += `\n${rig.diagnostics()}`;
    throw error;
  } finally {
    clearTimeout(timer);
    await rig.dispose();
  }
}

/** The long ones go first, so that the run does not end with one of them on an idle machine. */
const rank = ({ crowded, test }) => (crowded ? 0 : /test\/stacks\/plan\//.test(test.file) ? 1 : 2);

function startAll() {
  const chosen = entries.filter(({ test, result }) => !result && isChosen(test));
  let room: Promise<unknown> = Promise.resolve();
  for (const entry of chosen.toSorted((a, b) => rank(a) - rank(b))) {
    entry.result = room.then(() => inTurn(run, entry.body));
    // A failure waits for its own test to report it.
    const settled = entry.result.catch(() => undefined);
    if (entry.crowded) room = settled;
  }
}

function define(title: string, body: Body, crowded: boolean) {
  const test = it(title, () => {
    startAll();
    return entry.result ?? run(body);
  }).timeout(0);
  const entry = { test, body, crowded };
  entries.push(entry);
}

export const scenario = (title: string, body: Body) => define(title, body, false);

/** One that fills the machine by itself. It runs first, and alone. */
export const crowdedScenario = (title: string, body: Body) => define(title, body, true);
