// What a source has to offer: the record, the Hub or the code. Nothing of it has been written to the folder yet.
import type { OpenRange } from "../../../cloud/download";
import type { Missing, Tree, TreeEntry } from "../../../startup/contract/reports";
import type { Expected, Producer } from "./folder";

export const CODE_FOLDER = "code";
export const SNAPSHOT_FOLDER = "checkpoint";

export interface OfferedFile extends TreeEntry, Expected {
  /** Files with the same value, and the same content, are hard links to each other. */
  inode?: string;
  /** Gives its bytes in one stream. */
  produce: Producer;
  /** For a source that can serve a large file in ranges. It pins the file's version. */
  inRanges?: () => Promise<OpenRange>;
  /** Its place in a pack of small files in the bucket, so that neighbours can share a request. */
  pack?: { object: string; offset: number };
  /** `produce` reads this machine's disk. */
  isLocal?: boolean;
}

export type RangedFile = OfferedFile & Required<Pick<OfferedFile, "size" | "inRanges">>;

export interface Listing extends Pick<Tree, "links" | "folders"> {
  files: OfferedFile[];
  /** What the source says that it lacks. Absent when it has no manifest. */
  missing?: Missing[];
}

export const exact = (text: string, raw: string | undefined): Buffer =>
  raw ? Buffer.from(raw, "base64") : Buffer.from(text);
export const nameOf = ({ path, rawPath }: TreeEntry): Buffer => exact(path, rawPath);

/** The same listing, one level down. `folder` is empty, or ends with a slash. */
export function inFolder(folder: string, listing: Listing): Listing {
  if (!folder) return listing;
  const moved = <Entry extends TreeEntry & { inode?: string }>(entry: Entry): Entry => ({
    ...entry,
    path: folder + entry.path,
    rawPath: entry.rawPath && Buffer.concat([Buffer.from(folder), nameOf(entry)]).toString("base64"),
    // Files of different machines are no hard links to each other.
    inode: entry.inode && folder + entry.inode,
  });
  return {
    files: listing.files.map(moved),
    links: listing.links.map(moved),
    folders: listing.folders.map(moved),
    missing: listing.missing?.map((entry) => ({ ...entry, path: folder + entry.path })),
  };
}

/** The folders on the way to a path, outermost first. */
export const ancestorsOf = (path: string): string[] =>
  [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index));
