// What an attempt's record in the bucket has to offer.
import type { OpenRange } from "../../../cloud/download";
import type { Bucket, StoredObject } from "../../../cloud/storage";
import { RECORD, recordPath } from "../../../lanes/record/objects";
import type { Observation } from "../../../lanes/state/observe";
import { OBJECT_NAMES } from "../../../startup/contract/constants";
import type { StoredFile, TreeEntry } from "../../../startup/contract/reports";
import type { Session } from "../../session";
import { LogReader } from "../log-reader";
import { BadFile } from "./checksum";
import { downloading, type Producer } from "./folder";
import { nameOf, SNAPSHOT_FOLDER, type Listing, type OfferedFile, type RangedFile } from "./listing";
import { readRange } from "./packs";

/** Objects that are read through a manifest, the log reader or another node's listing, or not at all, and never by their own names. */
const INTERNAL = [
  OBJECT_NAMES.logChunks,
  OBJECT_NAMES.setupChunks,
  OBJECT_NAMES.checkpointFiles,
  OBJECT_NAMES.parts,
  OBJECT_NAMES.peers,
  OBJECT_NAMES.nodes,
];

/** The snapshot goes into `checkpoint/`, in place of `outputs/` or `external/`. Its files are no hard links to those. */
function inCheckpointFolder<Entry extends TreeEntry & { inode?: string }>(entry: Entry): Entry {
  const move = (name: string): string => name.replace(/^[^/]+/, SNAPSHOT_FOLDER);
  const rawPath = entry.rawPath && btoa(move(nameOf(entry).toString("latin1")));
  return { ...entry, path: move(entry.path), rawPath, inode: entry.inode && `snapshot ${entry.inode}` };
}

/** `known` spares a lookup of the object's generation. */
function readersOf(
  bucket: Bucket,
  name: string,
  known?: StoredObject,
): Required<Pick<OfferedFile, "produce" | "inRanges">> {
  const inRanges = async (): Promise<OpenRange> => {
    const { generation } = known ?? (await bucket.stat(name)) ?? {};
    if (!generation) throw new BadFile(`its object ${name} is not in the bucket`);
    return (range, consume) => bucket.stream(name, consume, { generation, range });
  };
  return { produce: downloading((consume) => bucket.stream(name, consume)), inRanges };
}

/** An object as a file, verified by the service's own checksum. */
export function offerObject(bucket: Bucket, object: StoredObject, path: string): RangedFile {
  const { name, size, md5Hash: md5, crc32c } = object;
  return { path, size, md5, crc32c, ...readersOf(bucket, name, object) };
}

function offerListed(bucket: Bucket, record: string, file: StoredFile): OfferedFile {
  const { offset, size } = file;
  const object = (file.record ?? record) + file.object;
  if (offset === undefined) return { ...file, ...readersOf(bucket, object) };
  const produce: Producer = async (write) => write(await readRange(bucket, object, offset, offset + size));
  return { ...file, pack: { object, offset }, produce };
}

/** For an object whose listed checksum does not apply to what is read. */
function offerUnchecked(bucket: Bucket, name: string, path: string): OfferedFile {
  const produce: Producer = async (write) => {
    const found = await bucket.read(name);
    if (!found) throw new BadFile("it has gone from the record");
    write(found.body);
  };
  return { path, produce };
}

export async function listRecord(
  session: Session,
  seen: Observation,
): Promise<Listing & { snapshotAt: number | null }> {
  const { bucket } = session.cloud;
  const record = recordPath(seen);
  const [manifest, checkpoint, objects] = await Promise.all([
    RECORD.manifest.read(bucket, seen),
    RECORD.checkpoint.read(bucket, seen),
    bucket.list(record),
  ]);
  const pathOf = ({ name }: StoredObject): string => name.slice(record.length);
  const listed = new Set(manifest?.files.flatMap(({ object, path }) => [object, path]));
  // Without a manifest, packs are all there is of their files. They are plain tar archives.
  const hidden = manifest ? [...INTERNAL, OBJECT_NAMES.packs] : INTERNAL;
  const others = await bucket.withChecksums(
    objects.filter((each) => !listed.has(pathOf(each)) && !hidden.some((folder) => pathOf(each).startsWith(folder))),
  );
  const offerOther = (object: StoredObject): OfferedFile => {
    // A live guest may rewrite these between the listing and the download. Gzip has a checksum of its own.
    const isRewritten = [RECORD.status, RECORD.sentinelList, RECORD.curves, RECORD.checkpoint].some(
      ({ path }) => object.name === path(seen),
    );
    return isRewritten || object.contentEncoding === "gzip"
      ? offerUnchecked(bucket, object.name, pathOf(object))
      : offerObject(bucket, object, pathOf(object));
  };
  const logSoFar: OfferedFile = {
    path: "workload_so_far.log",
    produce: (write) => new LogReader(session, seen, (bytes) => Promise.resolve(write(bytes))).readChunks(),
  };
  const hasOnlyChunks =
    !objects.some((each) => pathOf(each) === OBJECT_NAMES.workloadLog) &&
    objects.some((each) => pathOf(each).startsWith(OBJECT_NAMES.logChunks));
  const ofBoth = <Entry extends TreeEntry>(saved: Entry[] = [], snapshot: Entry[] = []): Entry[] => [
    ...saved,
    ...snapshot.map(inCheckpointFolder),
  ];
  return {
    files: [
      ...ofBoth(manifest?.files, checkpoint?.files).map((file) => offerListed(bucket, record, file)),
      ...others.map(offerOther),
      ...(hasOnlyChunks ? [logSoFar] : []),
    ],
    links: ofBoth(manifest?.links, checkpoint?.links),
    folders: ofBoth(manifest?.folders, checkpoint?.folders),
    missing: manifest?.missing,
    snapshotAt: checkpoint?.takenAt ?? null,
  };
}
