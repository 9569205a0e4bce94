import { setTimeout as sleep } from "node:timers/promises";

/** Calls `probe` until it returns something truthy, and returns that. */
export async function until(what: string, probe, seconds = 240) {
  for (const limit = Date.now() + seconds * 1000; Date.now() < limit; await sleep(600)) {
    const found = await probe();
    if (found) return found;
  }
  throw new Error(`Still waiting for ${what} after ${seconds} s`);
}
