import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { scratchFolder, withScratch } from "../../util/scratch";
import { lanesHome, type Surroundings } from "../../util/surroundings";

/** A scratch folder for the engine to run in. */
export function newWorkspace({ env }: Surroundings, name: string): string {
  const workspaces = join(lanesHome(env), "workspaces");
  mkdirSync(workspaces, { recursive: true });
  return scratchFolder(join(workspaces, `${name}-`));
}

/** Runs `work` in a new folder, and removes the folder afterwards. */
export const inWorkspace = <T>(where: Surroundings, name: string, work: (folder: string) => Promise<T>): Promise<T> =>
  withScratch(() => work(newWorkspace(where, name)));
