import { existsSync, lstatSync, readFileSync, realpathSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Code } from "../../startup/contract/input";
import { askGit, entriesOf, git } from "../../util/git";
import { scratchFolder } from "../../util/scratch";
import { lanesHome, type Surroundings } from "../../util/surroundings";
import { laneError } from "../errors";
import { codeArchivePath, gitDataPath } from "../record/objects";
import { contentsOfFolder, type CodeContents } from "./code-contents";
import { packOrShare } from "./code-sharing";
import { listOf } from "./code-warnings";
import { packGitData } from "./git-data";
import { ENV_FILE } from "./secrets";

const SIZE_LIMIT = 1 << 30;
/** The list shares the VM's metadata with the user's command. */
const MOST_CHANGES = 20;
/** The tool's own files, which change between two launches of one workload, and `.env`, which holds secrets. */
const NEVER_SENT = [
  /(^|\/)\.claude\/cache\/issue-[^/]*-handle\.json[^/]*$/,
  /(^|\/)(lanes\.yaml|Pulumi\.issue-[^/]*\.yaml)$/,
  ENV_FILE,
];

const LFS_POINTER = "version https://git-lfs.github.com/spec/v1\n";
const LFS_POINTER_LIMIT = 1024;

/** Paths within the code's folder. */
interface Listing {
  files: string[];
  /** The folder itself, as "", if git tracks it, and each submodule or other checkout in it. */
  repositories: string[];
  uninitialised: string[];
}

function isTracked(folder: string): boolean {
  return askGit(folder, "rev-parse", "--show-toplevel") !== undefined && !git(folder, ["check-ignore", "-q", "."]).ok;
}

/** Git reads .gitignore for us. Outside a checkout it is given an empty repository to do so. */
function listFiles(top: string, scratch: string, within: string, listing: Listing): void {
  const folder = join(top, within);
  const gitDirArgs = isTracked(folder) ? [] : ["--git-dir", join(scratch, "empty.git"), "--work-tree", "."];
  if (gitDirArgs.length > 0) git(scratch, ["init", "-q", "--bare", "empty.git"]);
  else if (within === "" || existsSync(join(folder, ".git"))) listing.repositories.push(within);
  const listed = git(folder, [...gitDirArgs, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
  if (!listed.ok) throw laneError("invalid_workdir", `The files in ${folder} cannot be listed: ${listed.error}.`);
  for (const name of new Set(entriesOf(listed).map((entry) => entry.replace(/\/$/, "")))) {
    // That is all that git lists within a submodule that has no checkout.
    if (name === ".") {
      listing.uninitialised.push(within);
      continue;
    }
    const path = within ? `${within}/${name}` : name;
    const found = lstatSync(join(folder, name), { throwIfNoEntry: false });
    if (!found && name.includes("\uFFFD"))
      throw laneError("invalid_workdir", `The name ${name} is not UTF-8. Rename or ignore it.`);
    // A folder in the listing is a submodule or another checkout.
    if (found?.isDirectory()) listFiles(top, scratch, path, listing);
    else if (found?.isFile() || found?.isSymbolicLink()) listing.files.push(path);
  }
}

function listCode(
  folder: string,
  scratch: string,
  { env }: Surroundings,
): Listing & { isSent: (name: string) => boolean } {
  if (!statSync(folder, { throwIfNoEntry: false })?.isDirectory())
    throw laneError("invalid_workdir", `--workdir ${folder} is not a folder.`);
  const home = statSync(lanesHome(env), { throwIfNoEntry: false }) ? realpathSync(lanesHome(env)) : lanesHome(env);
  const top = realpathSync(folder);
  const isSent = (name: string): boolean =>
    !NEVER_SENT.some((pattern) => pattern.test(name)) &&
    !(home.startsWith(`${top}/`) && join(top, name).startsWith(`${home}/`));
  const listing: Listing = { files: [], repositories: [], uninitialised: [] };
  listFiles(folder, scratch, "", listing);
  return { ...listing, files: [...new Set(listing.files)].filter(isSent).sort(), isSent };
}

export function isLfsPointer(place: string): boolean {
  const found = lstatSync(place);
  return found.isFile() && found.size < LFS_POINTER_LIMIT && readFileSync(place, "latin1").startsWith(LFS_POINTER);
}

/** What the checkout itself lacks, and so cannot send. */
function warnOfGaps(
  top: string,
  { repositories, uninitialised }: Listing,
  sent: Set<string>,
  { warn }: Surroundings,
): void {
  if (uninitialised.length > 0) {
    const note = `The submodule ${listOf(uninitialised)} is not checked out here, so it will be empty on the VM.`;
    warn(`${note} Run \`git submodule update --init --recursive\`.`, "submodule_not_initialised");
  }
  const pointers = repositories
    .flatMap((within) =>
      entriesOf(git(join(top, within), ["ls-files", "-z", ":(attr:filter=lfs)"])).map((name) => join(within, name)),
    )
    .filter((path) => sent.has(path) && isLfsPointer(join(top, path)));
  if (pointers.length > 0) {
    const note = `Git LFS has not fetched ${listOf(pointers)} here, so the VM will get only pointers.`;
    warn(`${note} Run \`git lfs pull\`, or pass --repo-branch to have the VM fetch the files.`, "lfs_pointers");
  }
}

function checkSize(folder: string, files: string[]): void {
  const sizes = files
    .map((name) => ({ name, size: lstatSync(join(folder, name)).size }))
    .sort((a, b) => b.size - a.size);
  if (sizes.reduce((sum, { size }) => sum + size, 0) <= SIZE_LIMIT) return;
  const largest = sizes.slice(0, 3).map(({ name }) => name);
  throw laneError(
    "code_too_large",
    `The code in ${folder} is over 1 GiB. List data in .gitignore, and pass it with --input NAME=./path. The largest files are ${largest.join(", ")}.`,
  );
}

/** Such as ` M train.py`. */
function changesIn(folder: string, isSent: (name: string) => boolean): string[] {
  const status = git(folder, ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "."]);
  return entriesOf(status).filter((change) => isSent(change.slice(3)));
}

const newScratch = (): string => scratchFolder(join(tmpdir(), "lanes-code-"));

/** What `codeFromFolder` would send. */
export const folderContents = (folder: string, surroundings: Surroundings): CodeContents =>
  contentsOfFolder(folder, listCode(folder, newScratch(), surroundings).files);

/** Packs a folder. `uploads` leads from names in the bucket to files, which are in scratch folders. */
export async function codeFromFolder(
  folder: string,
  secrets: Record<string, string>,
  surroundings: Surroundings,
): Promise<{ code: Code; contents: CodeContents; uploads?: Record<string, string> }> {
  const scratch = newScratch();
  const listing = listCode(folder, scratch, surroundings);
  const { files, repositories, isSent } = listing;
  const contents = contentsOfFolder(folder, files);
  warnOfGaps(folder, listing, contents.files, surroundings);
  if (files.length === 0) return { code: { kind: "empty" }, contents };
  checkSize(folder, files);
  const { archive, digest } = await packOrShare({ folder, files }, secrets, surroundings.signal);
  const gitData = join(scratch, "git.json.gz");
  const gitDigest = packGitData(
    gitData,
    { top: folder, repositories, sent: contents.files },
    secrets,
    surroundings.warn,
  );
  const gitObject = gitDigest && gitDataPath(gitDigest);
  const commit = repositories.includes("") ? askGit(folder, "rev-parse", "--verify", "HEAD") : undefined;
  const changes = commit ? changesIn(folder, isSent) : [];
  const code: Code = {
    kind: "archive",
    digest,
    object: codeArchivePath(digest),
    ...(gitObject && { gitObject }),
    commit: commit ?? null,
    branch: (commit && askGit(folder, "branch", "--show-current")) ?? null,
    localChanges: changes.length > 0,
    ...(changes.length > 0 && { changedFiles: changes.slice(0, MOST_CHANGES), changedFileCount: changes.length }),
  };
  return { code, contents, uploads: { [code.object]: archive, ...(gitObject && { [gitObject]: gitData }) } };
}
