// One file of a record, for a download.
import { buffer } from "node:stream/consumers";
import { RANGE_BYTES } from "../../cloud/download";
import { nodeFolder } from "../../lanes/record/objects";
import { nodesOf } from "../../lanes/state/nodes";
import type { Observation } from "../../lanes/state/observe";
import { mapAhead } from "../../util/map-ahead";
import { Verifier } from "../inspect/fetch/checksum";
import { listRecord } from "../inspect/fetch/from-record";
import type { OfferedFile } from "../inspect/fetch/listing";
import type { Session } from "../session";

const RANGES_AHEAD = 4;

/** `path` is where a fetch of all nodes puts it. Only what the record lists can be named. */
export async function findFile(session: Session, seen: Observation, path: string): Promise<OfferedFile | undefined> {
  const node = nodesOf(seen).findLast((each) => path.startsWith(nodeFolder(each.node))) ?? seen;
  const { files } = await listRecord(session, node);
  return files.find((file) => nodeFolder(node.node) + file.path === path);
}

async function* piecesOf({ size = 0, inRanges, produce }: OfferedFile): AsyncGenerator<Buffer> {
  if (!inRanges || size <= RANGE_BYTES) {
    const pieces: Buffer[] = [];
    await produce(
      (bytes) => pieces.push(bytes),
      () => (pieces.length = 0),
    );
    yield Buffer.concat(pieces);
    return;
  }
  const open = await inRanges();
  const starts = Array.from({ length: Math.ceil(size / RANGE_BYTES) }, (_, index) => index * RANGE_BYTES);
  yield* mapAhead(starts, RANGES_AHEAD, async (start) => {
    let bytes: Buffer = Buffer.alloc(0);
    await open(
      `${start}-${Math.min(start + RANGE_BYTES, size) - 1}`,
      async (body) => void (bytes = await buffer(body)),
    );
    return bytes;
  });
}

/** The last piece comes only if the checksum is right, so that a damaged file never looks whole. */
export async function* verifiedBytes(file: OfferedFile): AsyncGenerator<Buffer> {
  const verifier = new Verifier(file);
  let held: Buffer | undefined;
  for await (const piece of piecesOf(file)) {
    verifier.update(piece);
    if (held) yield held;
    held = piece;
  }
  verifier.check();
  if (held) yield held;
}
