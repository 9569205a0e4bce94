// Runs one workload on the sandbox through the library, and fetches its outputs. Usage: orchestrator.js FOLDER
import { LaneError, Lanes } from "issue-lanes/operations";

const lanes = new Lanes({ sandbox: true, onMessage: console.error });
const lane = { issue: 7, suffix: "library" };

async function main(to: string): Promise<void> {
  const launched = await lanes.launch({
    ...lane,
    intent: "cpu-small",
    maxRunDuration: "1h",
    workloadCmd: "echo 0.97 | tee accuracy.txt",
  });
  if (!launched.workload_dispatched) console.error(`Nothing new was started: ${launched.reconnect_note}`);

  const verdict = await lanes.wait({ ...lane, timeout: "10m" });
  if (!verdict.final) throw new Error(`There is no verdict yet, and the lane runs on: ${verdict.note}`);
  const fetched = await lanes.fetch({ ...lane, to });
  await (verdict.status === "gate" ? lanes.park(lane) : lanes.finalize(lane));
  console.log(`${verdict.status}: ${fetched.files} files are in ${fetched.to}`);
}

main(process.argv[2] ?? "results").catch((error: unknown) => {
  console.error(error instanceof LaneError ? `${error.reason}: ${error.message}` : error);
  process.exitCode = 1;
});
