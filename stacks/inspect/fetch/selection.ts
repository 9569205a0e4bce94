// --only: the part of a record that is wanted, by its paths in the target folder.
import { Minimatch } from "minimatch";
import { laneError } from "../../../lanes/errors";
import { ancestorsOf, type Listing } from "./listing";

const MOST_GLOB_LENGTH = 4096;
const MOST_NAMES_SHOWN = 20;

class Glob {
  readonly text: string;
  private readonly pattern: Minimatch;
  /** Many files share their folders. */
  private readonly folders = new Map<string, boolean>();

  constructor(readonly given: string) {
    this.text = given.replace(/^(\.\/+)+/, "").replace(/\/$/, "");
    this.pattern = new Minimatch(this.text, { dot: true, nonegate: true, nocomment: true, braceExpandMax: 1000 });
  }

  /** A name such as `run[1]` also stands for itself. */
  private names(path: string): boolean {
    return path === this.text || this.pattern.match(path);
  }

  takes(path: string): boolean {
    const folder = path.slice(0, Math.max(0, path.lastIndexOf("/")));
    if (folder && !this.folders.has(folder)) this.folders.set(folder, this.takes(folder));
    return this.folders.get(folder) === true || this.names(path);
  }

  mayTakeBelow(folder: string): boolean {
    return this.takes(folder) || this.text.startsWith(`${folder}/`) || this.pattern.match(folder, true);
  }
}

export class Selection {
  private readonly globs: Glob[];

  /** With no globs, it takes everything. */
  constructor(only: string[]) {
    const bad = only.find((glob) => glob.length > MOST_GLOB_LENGTH || /^$|^\/|(^|\/)\.\.(\/|$)/.test(glob));
    if (bad !== undefined)
      throw laneError("usage", `--only ${JSON.stringify(bad.slice(0, 200))} is not a path within the target folder.`);
    this.globs = only.map((glob) => new Glob(glob));
  }

  /** Only its globs that begin with this folder. */
  within(folder: string): Selection {
    return new Selection(this.globs.map(({ text }) => text).filter((text) => text.startsWith(`${folder}/`)));
  }

  takes(path: string): boolean {
    return this.globs.length === 0 || this.globs.some((glob) => glob.takes(path));
  }

  /** A folder's entry stands for files that are not named, so it counts if any of them could be wanted. */
  missingIn({ missing }: Listing): Listing["missing"] {
    return missing?.filter((entry) => this.globs.length === 0 || this.globs.some((glob) => concerns(glob, entry)));
  }

  /** The folders that are wanted themselves, or that lead to something wanted. */
  foldersIn({ files, links, folders }: Listing): Listing["folders"] {
    if (this.globs.length === 0) return folders;
    const taken = [...files, ...links, ...folders].filter(({ path }) => this.takes(path));
    const needed = new Set(taken.flatMap(({ path }) => [path, ...ancestorsOf(path)]));
    return folders.filter(({ path }) => needed.has(path));
  }

  /** The globs that match nothing, not even a file that is named as missing. */
  unmatchedIn(listings: Listing[]): Glob[] {
    if (this.globs.length === 0) return [];
    const paths = pathsIn(listings);
    const missing = listings.flatMap((listing) => listing.missing ?? []);
    return this.globs.filter(
      (glob) => !paths.some((path) => glob.takes(path)) && !missing.some((entry) => concerns(glob, entry)),
    );
  }

  /** A glob that matches nothing is probably a mistake, and a script must not go on as if it had its files. */
  check(listings: Listing[], remark: string): void {
    const [idle] = this.unmatchedIn(listings);
    if (!idle) return;
    const paths = pathsIn(listings);
    const tops = [...new Set(paths.map((path) => path.replace(/\/.*/s, "/")))].sort().slice(0, MOST_NAMES_SHOWN);
    const isCode = /^code(\/|$)/.test(idle.text) && !tops.includes("code/");
    const rule = `A glob is a path in the target folder, such as 'outputs/**/*.json', and that would hold ${tops.join(", ")}.`;
    const advice = isCode ? "The code comes only with --code." : rule;
    throw laneError("nothing_selected", `--only ${idle.given} matches nothing. ${advice} ${remark}`.trim());
  }
}

const pathsIn = (listings: Listing[]): string[] =>
  listings.flatMap(({ files, links, folders }) => [...files, ...links, ...folders]).map(({ path }) => path);

function concerns(glob: Glob, { path }: { path: string }): boolean {
  if (path === "*") return true;
  return path.endsWith("/") ? glob.mayTakeBelow(path.slice(0, -1)) : glob.takes(path);
}
