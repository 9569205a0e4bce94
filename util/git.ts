import { spawnSync } from "node:child_process";
import type { Environment } from "./surroundings";

const LIMIT_MS = 60_000;

export interface GitResult {
  ok: boolean;
  bytes: Buffer;
  output: string;
  error: string;
}

export class GitError extends Error {}

export function git(folder: string, args: string[], env: Environment = process.env, input?: string): GitResult {
  const result = spawnSync("git", args, {
    cwd: folder,
    // Without the last, a question about a partial clone could start a download.
    env: { ...env, GIT_TERMINAL_PROMPT: "0", GIT_OPTIONAL_LOCKS: "0", LC_ALL: "C", GIT_NO_LAZY_FETCH: "1" },
    input,
    timeout: LIMIT_MS,
    maxBuffer: 1 << 30,
  });
  if (result.error) return { ok: false, bytes: Buffer.alloc(0), output: "", error: result.error.message };
  return {
    ok: result.status === 0,
    bytes: result.stdout,
    output: result.stdout.toString().replace(/\n$/, ""),
    error: result.stderr.toString().trim(),
  };
}

/** The answer to a question that may have none, such as the current branch on a detached HEAD. */
export function askGit(folder: string, ...args: string[]): string | undefined {
  const { ok, output } = git(folder, args);
  return ok && output ? output : undefined;
}

/** For a command that must succeed. It sees objects as they are stored, whatever `git replace` has been told. */
export function runGit(folder: string, args: string[], inputLines?: string[]): GitResult {
  const input = inputLines?.map((line) => `${line}\n`).join("");
  const result = git(folder, ["--no-replace-objects", ...args], process.env, input);
  if (!result.ok) throw new GitError(`git ${args[0]} failed: ${result.error}`);
  return result;
}

/** The entries of a listing that was made with `-z`. */
export const entriesOf = ({ output }: GitResult): string[] => output.split("\0").filter(Boolean);

export const MODES = { folder: "040000", link: "120000", submodule: "160000" };

export interface GitEntry {
  mode: string;
  id: string;
  path: string;
  /** As git printed it. */
  line: string;
}

/** Of `ls-tree -z` or of `ls-files --stage -z`. */
export const parseEntries = (listing: GitResult): GitEntry[] =>
  entriesOf(listing).map((line) => {
    const [, mode = "", id = "", path = ""] = /^(\d+) (?:[a-z]+ )?(\w+)(?: \d)?\t(.*)$/s.exec(line) ?? [];
    return { mode, id, path, line };
  });

/** The contents of these objects, by id. One that the repository lacks is left out. */
export function readObjects(folder: string, ids: string[]): Map<string, Buffer> {
  const objects = new Map<string, Buffer>();
  if (ids.length === 0) return objects;
  const { bytes } = runGit(folder, ["cat-file", "--batch"], ids);
  for (let at = 0; at < bytes.length;) {
    const start = bytes.indexOf("\n", at) + 1;
    const [id = "", , size] = bytes.toString("latin1", at, start - 1).split(" ");
    if (size !== undefined) objects.set(id, bytes.subarray(start, start + Number(size)));
    at = size === undefined ? start : start + Number(size) + 1;
  }
  return objects;
}

/** The VM has no SSH key, so it reaches the same repository over HTTPS. */
export const overHttps = (url: string): string =>
  url.replace(/^(?:git@([^:/]+):|ssh:\/\/git@([^:/]+)\/)/, "https://$1$2/");
