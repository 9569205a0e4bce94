// What git needs on the VM to answer as it does in the checkout. `guest/prepare/sent_git.py` makes a .git of it.
// It is built up from nothing, and never copied from the user's .git, which holds credentials and every old file.
import { createHash } from "node:crypto";
import { lstatSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import {
  askGit,
  entriesOf,
  git,
  GitError,
  MODES,
  overHttps,
  parseEntries,
  readObjects,
  runGit,
  type GitEntry,
} from "../../util/git";
import type { Surroundings } from "../../util/surroundings";

/** A commit is a few hundred bytes. `git describe` counts them. */
const MOST_COMMITS = 10_000;
/** For the committed versions of files that have changed since. */
const MOST_BLOB_BYTES = 32 << 20;
/** The settings that change git's answers about the files. No other is copied. */
const SETTINGS = "^core\\.(autocrlf|eol|filemode|symlinks|abbrev)$";

/** To find what HEAD renamed, even `git show --no-patch` would read the files of its parent. */
const NO_RENAMES = Object.entries({ "diff.renames": "false", "status.renames": "true" });

interface Repository {
  /** Within the code. */
  folder: string;
  head: string;
  branch: string | null;
  settings: [string, string][];
  refs: [string, string][];
  /** The commits whose parents are left out. */
  shallow: string[];
  /** Lines for `git update-index --index-info`. */
  index: string[];
  /** The files that differ from the index. Any other that differs on the VM was filtered by git, or not sent. */
  changed: string[];
  /** The files of `git add --intent-to-add`. */
  intended: string[];
  /** The files whose bytes are their blobs, which the guest can therefore store by itself. */
  unchanged: string[];
  /** The blobs that `git diff` would read, but that are not sent. */
  withheld: string[];
  /** The ids of all that goes in the pack. */
  objects: string[];
}

type HoldsSecret = (bytes: Buffer) => boolean;

/** Commits and tags alone: no earlier version of any file. It ends before a message that holds a secret. */
function history(folder: string, holdsSecret: HoldsSecret): { commits: Map<string, Buffer>; isCut: boolean } {
  const ids = runGit(folder, ["rev-list", `--max-count=${MOST_COMMITS}`, "HEAD", "--"]).output.split("\n");
  const all = [...readObjects(folder, ids)];
  const firstWithSecret = all.findIndex(([, bytes]) => holdsSecret(bytes));
  if (firstWithSecret === 0) throw new GitError("the message of its last commit holds the value of a secret");
  const commits = new Map(firstWithSecret < 0 ? all : all.slice(0, firstWithSecret));
  return { commits, isCut: firstWithSecret > 0 || ids.length === MOST_COMMITS };
}

function headerValues(commit: Buffer | undefined, key: string): string[] {
  const lines = commit?.toString("latin1", 0, commit.indexOf("\n\n")).split("\n") ?? [];
  return lines.filter((line) => line.startsWith(`${key} `)).map((line) => line.slice(key.length + 1));
}

function tagsOf(folder: string, commits: Map<string, Buffer>, holdsSecret: HoldsSecret): [string, string][] {
  const format = "--format=%(refname) %(objectname) %(*objectname)";
  const rows = runGit(folder, ["for-each-ref", format, "refs/tags"]).output.split("\n");
  const tags = rows
    .map((row) => row.split(" "))
    .filter(([, id = "", target]) => commits.has(target || id))
    .map(([name = "", id = ""]): [string, string] => [name, id]);
  const texts = readObjects(folder, Object.values(Object.fromEntries(tags)));
  return tags.filter(([, id]) => texts.has(id) && !holdsSecret(texts.get(id) ?? Buffer.alloc(0)));
}

/** Experiment trackers record it. Only a network address is kept, and never its user, password or query. */
function publicOrigin(folder: string, holdsSecret: HoldsSecret): [string, string][] {
  const given = overHttps(askGit(folder, "config", "remote.origin.url") ?? "");
  if (!/^(https?|git):\/\//.test(given) || !URL.canParse(given)) return [];
  const { protocol, host, pathname } = new URL(given);
  const url = `${protocol}//${host}${pathname}`;
  const fetch = "+refs/heads/*:refs/remotes/origin/*";
  return holdsSecret(Buffer.from(url))
    ? []
    : Object.entries({ "remote.origin.url": url, "remote.origin.fetch": fetch });
}

function settingsOf(folder: string): [string, string][] {
  return entriesOf(git(folder, ["config", "-z", "--get-regexp", SETTINGS])).map((entry) => {
    const [key = "", value = "true"] = entry.split("\n");
    return [key, value];
  });
}

/** The tree that a commit has for `folder`, with all that is in it. */
function treeOf(folder: string, commit: string, prefix: string): { id: string; entries: GitEntry[] } {
  const id = askGit(folder, "--no-replace-objects", "rev-parse", "--verify", `${commit}:${prefix}`);
  const listing = id === undefined ? undefined : git(folder, ["ls-tree", "--full-tree", "-r", "-t", "-z", id]);
  if (id !== undefined && listing?.ok) return { id, entries: parseEntries(listing) };
  return { id: runGit(folder, ["hash-object", "-t", "tree", "--stdin"], []).output, entries: [] };
}

/** Decides for each blob of the index and of HEAD whether the guest makes it, is sent it, or goes without it. */
function filesOf(
  folder: string,
  prefix: string,
  committed: GitEntry[],
  isSent: (path: string) => boolean,
  holdsSecret: HoldsSecret,
): Pick<Repository, "index" | "changed" | "intended" | "unchanged" | "withheld" | "objects"> {
  const query = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules", "."];
  const status = entriesOf(runGit(folder, query)).map((row) => ({ mark: row[1], path: row.slice(3 + prefix.length) }));
  const pathsWith = (isWanted: (mark?: string) => boolean): Set<string> =>
    new Set(status.filter(({ mark }) => isWanted(mark)).map(({ path }) => path));
  const [differing, intended] = [pathsWith(() => true), pathsWith((mark) => mark === "A")];
  const changed = pathsWith((mark) => mark !== " ");
  const index = parseEntries(runGit(folder, ["ls-files", "--stage", "-z"])).filter(({ path }) => !intended.has(path));
  const isBlob = ({ mode }: GitEntry): boolean => mode !== MODES.folder && mode !== MODES.submodule;
  const blobs = [...index, ...committed].filter(isBlob);

  const sendable = [...new Set(blobs.filter(({ path }) => isSent(path)).map(({ id }) => id))];
  const rows = runGit(folder, ["cat-file", "--batch-check=%(objectname) %(objectsize)"], sendable).output.split("\n");
  const sizes = new Map(rows.map((row) => [row.split(" ")[0], Number(row.split(" ")[1])]));
  const unchanged = index.filter(({ path, id }) => {
    const found = isSent(path) && !changed.has(path) ? lstatSync(join(folder, path)) : undefined;
    return found?.isFile() && found.size === sizes.get(id);
  });
  const available = new Set(unchanged.map(({ id }) => id));
  const sizeOf = (id: string): number => sizes.get(id) ?? NaN;
  let room = MOST_BLOB_BYTES;
  const fitting: string[] = [];
  const smallestFirst = sendable
    .filter((id) => !available.has(id) && sizeOf(id) >= 0)
    .sort((a, b) => sizeOf(a) - sizeOf(b));
  for (const id of smallestFirst) {
    room -= sizeOf(id);
    if (room >= 0) fitting.push(id);
  }
  const objects = [...readObjects(folder, fitting)].filter(([, bytes]) => !holdsSecret(bytes)).map(([id]) => id);
  for (const id of objects) available.add(id);
  const withheld = blobs.filter(({ path, id }) => differing.has(path) && !available.has(id)).map(({ id }) => id);
  return {
    index: index.map(({ line }) => line),
    changed: [...changed],
    intended: [...intended].filter(isSent),
    unchanged: unchanged.map(({ path }) => path),
    withheld: [...new Set(withheld)],
    objects,
  };
}

function describeRepository(
  top: string,
  within: string,
  sent: Set<string>,
  holdsSecret: HoldsSecret,
  warn: Surroundings["warn"],
): Repository | undefined {
  const folder = join(top, within);
  const head = askGit(folder, "rev-parse", "--verify", "HEAD");
  if (!head) return undefined;
  const prefix = askGit(folder, "rev-parse", "--show-prefix") ?? "";
  const { commits, isCut } = history(folder, holdsSecret);
  const tags = tagsOf(folder, commits, holdsSecret);
  if (isCut && tags.length === 0 && askGit(folder, "describe", "--tags")) {
    const problem = `Only the last ${commits.size} commits of ${folder} are sent, and none has a tag`;
    warn(`${problem}, so \`git describe\` will fail on the VM. Tag a recent commit, or use --repo.`, "git_history_cut");
  }
  const parentsOf = (id: string): string[] => headerValues(commits.get(id), "parent");
  // Even `git show --no-patch` compares HEAD's tree with its parents'. A tree holds names, and no file's content.
  const trees = [head, ...parentsOf(head).filter((id) => commits.has(id))].map((commit) => ({
    root: headerValues(commits.get(commit), "tree").join(),
    ...treeOf(folder, commit, prefix),
  }));
  const subtrees = trees.flatMap(({ entries }) => entries.filter(({ mode }) => mode === MODES.folder));
  // When only a folder of the checkout is sent, that folder's tree stands in for the whole.
  const replacements = trees.filter(({ root, id }) => root !== id).map(({ root, id }) => [`refs/replace/${root}`, id]);
  const isSent = (path: string): boolean => sent.has(within ? `${within}/${path}` : path);
  const files = filesOf(folder, prefix, trees[0]?.entries ?? [], isSent, holdsSecret);
  const paths = new Set(trees[0]?.entries.map(({ path }) => path));
  const mayRename = trees.some(({ entries }) => entries.some(({ path }) => !paths.has(path)));
  const objects = [...commits.keys(), ...tags.map(([, id]) => id), ...[...trees, ...subtrees].map(({ id }) => id)];
  return {
    folder: within,
    head,
    branch: askGit(folder, "branch", "--show-current") ?? null,
    settings: [...settingsOf(folder), ...publicOrigin(folder, holdsSecret), ...(mayRename ? NO_RENAMES : [])],
    refs: Object.entries(Object.fromEntries([...tags, ...replacements]) as Record<string, string>),
    shallow: [...commits.keys()].filter((id) => parentsOf(id).some((parent) => !commits.has(parent))),
    ...files,
    objects: [...new Set([...objects, ...files.objects])],
  };
}

/**
 * Writes the data of each repository to `file`, and returns its digest, or nothing if there is none.
 * `repositories` are folders within `top`, and `sent` has the paths of the files that go to the VM.
 */
export function packGitData(
  file: string,
  { top, repositories, sent }: { top: string; repositories: string[]; sent: Set<string> },
  secrets: Record<string, string>,
  warn: Surroundings["warn"],
): string | undefined {
  const holdsSecret: HoldsSecret = (bytes) => Object.values(secrets).some((value) => bytes.includes(value));
  const hash = createHash("sha256");
  const packed = repositories.flatMap((within) => {
    try {
      const repository = describeRepository(top, within, sent, holdsSecret, warn);
      if (!repository) return [];
      const { objects, ...described } = repository;
      const pack = runGit(join(top, within), ["pack-objects", "--stdout", "--quiet", "--window=0"], objects).bytes;
      // Not of the pack, whose bytes depend on how this checkout happens to store its objects.
      hash.update(JSON.stringify(repository));
      return [{ ...described, pack: pack.toString("base64") }];
    } catch (error) {
      if (!(error instanceof GitError)) throw error;
      const problem = `${join(top, within)} is sent without its git data, because ${error.message}`;
      warn(`${problem}. \`git rev-parse HEAD\` will fail on the VM, unless you use --repo.`, "git_data_not_sent");
      return [];
    }
  });
  if (packed.length === 0) return undefined;
  writeFileSync(file, gzipSync(JSON.stringify(packed), { level: 3 }));
  return hash.digest("hex");
}
