import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { lock } from "proper-lockfile";

export const INSTALL_LIMIT_MS = 900_000;

/** Runs `work` once, however many commands need it at the same time. An interrupted run is started over. */
export async function installOnce(folder: string, work: () => Promise<void>): Promise<void> {
  const marker = join(folder, ".installed");
  if (existsSync(marker)) return;
  mkdirSync(dirname(folder), { recursive: true });
  const release = await lock(folder, {
    realpath: false,
    retries: { retries: INSTALL_LIMIT_MS / 500, minTimeout: 500, maxTimeout: 500 },
  });
  try {
    if (existsSync(marker)) return;
    rmSync(folder, { recursive: true, force: true });
    await work();
    mkdirSync(folder, { recursive: true });
    writeFileSync(marker, "");
  } finally {
    await release();
  }
}
