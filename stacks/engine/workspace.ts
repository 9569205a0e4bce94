import { mkdirSync, readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { stopwatch } from "../../util/clock";
import { scratchFolder, withScratch } from "../../util/scratch";
import { lanesHome, type Surroundings } from "../../util/surroundings";

const ABANDONED_SECONDS = 86_400;

/** A killed command leaves its workspace behind. */
function removeAbandoned(workspaces: string): void {
  for (const path of readdirSync(workspaces).map((name) => join(workspaces, name))) {
    const modified = statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? Infinity;
    if (stopwatch(modified)() > ABANDONED_SECONDS) rmSync(path, { recursive: true, force: true });
  }
}

/** A scratch folder for the engine to run in. */
export function newWorkspace({ env }: Surroundings, name: string): string {
  const workspaces = join(lanesHome(env), "workspaces");
  mkdirSync(workspaces, { recursive: true });
  removeAbandoned(workspaces);
  return scratchFolder(join(workspaces, `${name}-`));
}

/** Runs `work` in a new folder, and removes the folder afterwards. */
export const inWorkspace = <T>(where: Surroundings, name: string, work: (folder: string) => Promise<T>): Promise<T> =>
  withScratch(() => work(newWorkspace(where, name)));
