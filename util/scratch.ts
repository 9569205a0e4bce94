import { AsyncLocalStorage } from "node:async_hooks";
import { mkdtempSync, rmSync } from "node:fs";

const all = new Set<string>();
const scope = new AsyncLocalStorage<string[]>();
let removesAtExit = false;

function remove(folder: string): void {
  rmSync(folder, { recursive: true, force: true });
  all.delete(folder);
}

/** A new folder that lasts until the enclosing `withScratch` ends, or else this process. */
export function scratchFolder(prefix: string): string {
  if (!removesAtExit) process.once("exit", () => all.forEach(remove));
  removesAtExit = true;
  const folder = mkdtempSync(prefix);
  all.add(folder);
  scope.getStore()?.push(folder);
  return folder;
}

/** For a process that outlives its operations, and would otherwise pile up their workspaces and packed code. */
export async function withScratch<T>(work: () => T | Promise<T>): Promise<T> {
  const own: string[] = [];
  try {
    return await scope.run(own, work);
  } finally {
    own.forEach(remove);
  }
}
