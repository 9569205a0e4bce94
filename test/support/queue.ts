// Decides when the next scenario starts. One that waits for a guest needs almost no CPU, and one that runs Pulumi needs
// a whole core, so no fixed number of them both fills the machine and leaves the guests time for their deadlines.
import { availableParallelism, cpus } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

const CORES = availableParallelism();
const FIXED = Number(process.env.LANES_TEST_JOBS);
/** This many run however busy the machine is, so that the tests also end on a machine that others use. */
const FEWEST = FIXED || Math.min(3 * CORES, 16);
const MOST = FIXED || Math.min(16 * CORES, 48);
const SAMPLE_MS = 250;
const SPARE_CORES = 0.3;

const busyMs = () => cpus().reduce((sum, { times }) => sum + times.user + times.nice + times.sys + times.irq, 0);

async function hasSpareCpu() {
  const [began, before] = [performance.now(), busyMs()];
  await sleep(SAMPLE_MS);
  const elapsed = performance.now() - began;
  // A late timer shows what the counters do not: that this process is blocked, or its container's quota is spent.
  return elapsed < 1.2 * SAMPLE_MS && CORES - (busyMs() - before) / elapsed > SPARE_CORES;
}

export class Queue {
  private running = 0;
  private lastTurn: Promise<unknown> = Promise.resolve();

  /** Runs `job` after those that were added before it have started. After an exclusive job, the next waits for its end. */
  add<T>(job: () => Promise<T>, exclusive = false): Promise<T> {
    const turn = this.lastTurn.then(() => this.takeSlot());
    const result = turn.then(job).finally(() => this.running--);
    // A failure is for the caller to report, and that may be much later.
    const settled = result.catch(() => undefined);
    this.lastTurn = exclusive ? settled : turn;
    return result;
  }

  private async takeSlot() {
    while (this.running >= FEWEST) if ((await hasSpareCpu()) && this.running < MOST) break;
    this.running++;
  }
}
