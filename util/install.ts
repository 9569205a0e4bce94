import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { lock } from "proper-lockfile";

export const INSTALL_LIMIT_MS = 900_000;

/** Runs `work` while no other process does so for the same path. */
export async function withFileLock(path: string, work: () => Promise<void>): Promise<void> {
  mkdirSync(dirname(path), { recursive: true });
  const release = await lock(path, {
    realpath: false,
    retries: { retries: INSTALL_LIMIT_MS / 500, minTimeout: 500, maxTimeout: 500 },
  });
  await work().finally(release);
}

/** Runs `work` once, however many commands need it at the same time. An interrupted run is started over. */
export async function installOnce(folder: string, work: () => Promise<void>): Promise<void> {
  const marker = join(folder, ".installed");
  if (existsSync(marker)) return;
  await withFileLock(folder, async () => {
    if (existsSync(marker)) return;
    rmSync(folder, { recursive: true, force: true });
    await work();
    mkdirSync(folder, { recursive: true });
    writeFileSync(marker, "");
  });
}
