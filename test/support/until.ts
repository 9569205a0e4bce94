import { setTimeout as sleep } from "node:timers/promises";

/** It only keeps a broken test from hanging, and is far more than a busy machine needs. */
const LIMIT_SECONDS = 240;

/** Calls `probe` until it returns something truthy, and returns that. */
export async function until(what: string, probe, seconds = LIMIT_SECONDS) {
  for (const limit = Date.now() + seconds * 1000; Date.now() < limit; await sleep(300)) {
    const found = await probe();
    if (found) return found;
  }
  throw new Error(`Still waiting for ${what} after ${seconds} s`);
}
