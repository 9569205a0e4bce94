// Many guests, each with an ending and a fault.
import pLimit from "p-limit";
import { Rig } from "../support/rig";
import { live as liveAlone, plans as plansAlone } from "./life";
import { liveAsNodes, plansOfNodes } from "./nodes";

/** A fresh sandbox for each batch keeps its ledger and its disks small. */
const BATCH = 25;

export const runLives = (choice) => runMany(plansAlone, liveAlone, choice);

/** Each has up to three guests, so fewer run at once. */
export const runLivesOfNodes = ({ jobs = 12, ...choice }) =>
  runMany(plansOfNodes, liveAsNodes, { ...choice, jobs: Math.ceil(jobs / 3) });

async function runMany(plans, live, { seed, count, jobs = 12, only }) {
  const all = plans(seed, count).map((plan, index) => ({ plan, number: index + 1 }));
  const chosen = all.filter(({ number }) => !only || only.includes(number));
  const inTurn = pLimit(jobs);
  const results = [];
  const failures = [];

  async function runBatch(lives) {
    let opening;
    await Promise.all(
      lives.map(({ plan, number }) =>
        inTurn(async () => {
          const rig = await (opening ??= Rig.create());
          try {
            results.push({ ...plan, ...(await live(rig, number, plan)) });
          } catch (error) {
            failures.push(number);
            console.error(
              `Life ${number} (${plan.ending}, ${plan.fault}): ${error.message}\n${rig.serial(`eps-issue-${number}.`)}`,
            );
          }
        }),
      ),
    );
    await (await opening).dispose();
    console.error(`${results.length + failures.length} of ${chosen.length}`);
  }
  await Promise.all(
    Array.from({ length: Math.ceil(chosen.length / BATCH) }, (_, index) =>
      runBatch(chosen.slice(index * BATCH, (index + 1) * BATCH)),
    ),
  );

  const rows = [...new Set(results.map(({ evidence }) => evidence))].map((evidence) => {
    const seconds = results.filter((each) => each.evidence === evidence).map((each) => each.seconds);
    seconds.sort((a, b) => a - b);
    return {
      evidence,
      lives: seconds.length,
      "median s until off": seconds[seconds.length >> 1],
      "most s": seconds.at(-1),
    };
  });
  console.table(rows);
  return { passed: results.length, failures };
}
