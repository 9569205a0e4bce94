// What the VM's copy of the code will hold, for the checks that are made before a VM is paid for.
import { existsSync, lstatSync, readFileSync, readlinkSync } from "node:fs";
import { join, posix } from "node:path";
import { encodingOf } from "../../util/files/text";
import { git, MODES, parseEntries } from "../../util/git";

const TEXT_LIMIT = 256 << 10;
/** To follow in a row, and to read from a commit, where each costs a process. */
const MOST_LINKS = 40;

interface Source {
  /** Links are among them. */
  files: string[];
  /** From a link's path to its target. */
  links: Map<string, string>;
  /** Folders whose contents are not known here, such as the submodules of a commit. */
  unknown: string[];
  /** The user's own copy, which also has what git ignores. */
  checkout?: string;
  read: (path: string) => Buffer | undefined;
}

/** Where a path leads on the VM, once links are followed. */
export interface Place {
  kind: "file" | "folder" | "missing" | "outside" | "unknown";
  path: string;
}

export class CodeContents {
  readonly files: Set<string>;
  readonly folders = new Set(["."]);
  readonly links: Source["links"];
  readonly checkout?: string;

  constructor(private readonly source: Source) {
    this.files = new Set(source.files);
    this.links = source.links;
    this.checkout = source.checkout;
    for (const file of [...source.files, ...source.unknown])
      for (let up = posix.dirname(file); !this.folders.has(up); up = posix.dirname(up)) this.folders.add(up);
  }

  /** `given` is relative to the code's root. */
  locate(given: string, linksFollowed = 0): Place {
    const path = posix.normalize(given).replace(/(?<=.)\/$/, "");
    if (/^(\/|\.\.(\/|$))/.test(path)) return { kind: "outside", path };
    const names = path.split("/");
    for (let depth = 1; depth <= names.length && linksFollowed < MOST_LINKS; depth++) {
      const start = names.slice(0, depth).join("/");
      if (this.source.unknown.includes(start)) return { kind: "unknown", path };
      const target = this.links.get(start);
      if (target === undefined) continue;
      const from = posix.isAbsolute(target) ? "/" : posix.dirname(start);
      return this.locate(posix.join(from, target, ...names.slice(depth)), linksFollowed + 1);
    }
    if (this.folders.has(path)) return { kind: "folder", path };
    return { kind: this.files.has(path) && !this.links.has(path) ? "file" : "missing", path };
  }

  /** Empty for anything but a small file. */
  text(given: string): string {
    const { kind, path } = this.locate(given);
    const bytes = kind === "file" ? this.source.read(path) : undefined;
    return bytes && bytes.length <= TEXT_LIMIT ? new TextDecoder(encodingOf(bytes)).decode(bytes) : "";
  }

  /** Whether the user has something at this path that the VM will lack. */
  isLeftOut(given: string): boolean {
    const { kind, path } = this.locate(given);
    return kind === "missing" && this.checkout !== undefined && existsSync(join(this.checkout, path));
  }
}

export function contentsOfFolder(checkout: string | undefined, files: string[] = []): CodeContents {
  const at = (path: string): string => join(checkout ?? "", path);
  const links = files.filter((path) => lstatSync(at(path)).isSymbolicLink());
  return new CodeContents({
    files,
    links: new Map(links.map((path) => [path, readlinkSync(at(path))])),
    unknown: [],
    checkout,
    read: (path) => (lstatSync(at(path)).size <= TEXT_LIMIT ? readFileSync(at(path)) : undefined),
  });
}

/** Nothing if the repository lacks the commit. It may lack blobs, and then has no text for their files. */
export function contentsOfCommit(repository: string, commit: string, checkout?: string): CodeContents | undefined {
  const listing = git(repository, ["ls-tree", "--full-tree", "-r", "-z", commit]);
  if (!listing.ok) return undefined;
  const entries = parseEntries(listing);
  const read = (path: string): Buffer | undefined => {
    const { ok, bytes } = git(repository, ["cat-file", "blob", `${commit}:${path}`]);
    return ok ? bytes : undefined;
  };
  const pathsOf = (wanted: string): string[] => entries.filter(({ mode }) => mode === wanted).map(({ path }) => path);
  const links = new Map<string, string>();
  for (const path of pathsOf(MODES.link).slice(0, MOST_LINKS)) {
    const target = read(path);
    if (target) links.set(path, target.toString());
  }
  return new CodeContents({
    files: entries.filter(({ mode }) => mode !== MODES.submodule).map(({ path }) => path),
    links,
    unknown: [...pathsOf(MODES.submodule), ...pathsOf(MODES.link).filter((path) => !links.has(path))],
    checkout,
    read,
  });
}
