// Runs project/train.py, with and without Lanes, and reads what it did.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { expect } from "chai";
import { BASE_ENV } from "../support/processes";

export const PROJECT = join(__dirname, "project");
export const LAST_STEP = 40;
/** One thread adds in the same order every time. Gloo would look for this machine's name, which loopback lacks. */
export const TRAINER_ENV = { OMP_NUM_THREADS: "1", GLOO_SOCKET_IFNAME: "lo" };
export const TORCHRUN = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2";

const scratch = mkdtempSync(join(tmpdir(), "lanes-training-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));
const newFolder = (name: string) => mkdtempSync(join(scratch, `${name}-`));

export async function run(command: string, args: string[], cwd = scratch) {
  return (await promisify(execFile)(command, args, { cwd, env: { ...BASE_ENV, ...TRAINER_ENV } })).stdout;
}

/** Runs `make` when it is first needed, and never again. */
export function shared<T>(make: () => Promise<T>) {
  let made: Promise<T>;
  return () => (made ??= make());
}

export const tinyModel = shared(async () => {
  const folder = newFolder("model");
  await run("python", [join(__dirname, "make_model.py"), folder]);
  return folder;
});

/** The largest difference between two models' weights. */
export const distance = async (first: string, second: string) =>
  Number(await run("python", [join(__dirname, "distance.py"), first, second]));

/** What one run of the trainer printed. Loader workers and progress bars may write on the same lines. */
export function readLog(log: string) {
  const numbers = (pattern: RegExp) => [...log.matchAll(pattern)].map((match) => Number(match[1]));
  return {
    processes: numbers(/trainer: has (\d+) processes/g)[0],
    startsAfter: numbers(/trainer: starts after step (\d+)/g)[0],
    steps: numbers(/trainer: did step (\d+)/g),
  };
}

export const stepsAfter = (start: number, last: number) =>
  Array.from({ length: last - start }, (_, i) => start + i + 1);

/** Points at which the trainer waits for SIGTERM, once each. Guests see the host's files. */
export class Holds {
  readonly folder = newFolder("holds");

  constructor(points: string[]) {
    for (const point of points) writeFileSync(join(this.folder, point), "");
  }

  /** `running` is whatever runs the trainer. Should it end first, this fails with what it gave. */
  async reached(point: string, running: Promise<unknown>) {
    let ending;
    running.then(
      (result) => (ending = { result }),
      (error) => (ending = { error }),
    );
    while (!existsSync(join(this.folder, `${point}.reached`))) {
      if (ending) expect.fail(`The trainer ended before ${point}: ${JSON.stringify({ ...ending, bytes: undefined })}`);
      await sleep(20);
    }
  }
}

function copyOfProject() {
  const folder = newFolder("project");
  cpSync(PROJECT, folder, { recursive: true });
  return folder;
}

/**
 * Trains without Lanes, and returns the folder of the final model. The trainer is ended at each of `stopsAt` and
 * started again. `meanwhile` gets its output folder between two runs.
 */
export async function trainHere(launcher: string, stopsAt: number[] = [], meanwhile?: (out: string) => void) {
  const cwd = copyOfProject();
  const points = stopsAt.map((step) => `step-${step}`);
  const holds = new Holds(points);
  const [command, ...args] = [
    ...launcher.split(" "),
    "train.py",
    "--model",
    await tinyModel(),
    "--holds",
    holds.folder,
  ];
  for (const point of points) {
    const trainer = spawn(command, args, { cwd, env: { ...BASE_ENV, ...TRAINER_ENV }, stdio: "ignore" });
    const ended = once(trainer, "exit");
    await holds.reached(point, ended);
    trainer.kill("SIGTERM");
    await ended;
    meanwhile?.(join(cwd, "out"));
  }
  const { startsAfter } = readLog(await run(command, args, cwd));
  expect(startsAfter > 0, "it resumed").to.equal(stopsAt.length > 0);
  return join(cwd, "final");
}
