import { createHash, randomUUID } from "node:crypto";
import {
  chmodSync,
  closeSync,
  linkSync,
  lstatSync,
  lutimesSync,
  mkdirSync,
  openSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";

/** A file's mode and time. Records of format 1, and copies on the Hub, have neither. */
export interface Attributes {
  mode?: number;
  modifiedNs?: string;
}

export interface Expected extends Attributes {
  sha256?: string;
  /** In base64, as Cloud Storage gives it. */
  md5?: string;
  executable?: boolean;
}

export class BadFile extends Error {}

export type Producer = (write: (bytes: Buffer) => void, restart: () => void) => unknown;

/** Without setuid and setgid, which would let a workload's file act as whoever fetched it. */
const PERMISSION_BITS = 0o1777;

function setTime(place: string | Buffer, { modifiedNs }: Attributes): void {
  if (!modifiedNs) return;
  // Node cuts a time down to microseconds, so half of one makes up for the rounding of the division.
  const micros = Number(BigInt(modifiedNs) / 1000n);
  // As text, because Node takes a negative number for the present.
  lutimesSync(place, new Date(), String((micros + Math.sign(micros) / 2) / 1e6));
}

function setAttributes(place: string | Buffer, attributes: Attributes): void {
  if (attributes.mode !== undefined) chmodSync(place, attributes.mode & PERMISSION_BITS);
  setTime(place, attributes);
}

/** A folder that is filled from a record. The workload wrote the record, so no name in it may lead outside. */
export class FetchFolder {
  constructor(readonly path: string) {
    mkdirSync(path, { recursive: true });
  }

  /** Makes the folders on the way. Names stay bytes, since Linux allows ones that are not UTF-8. */
  private placeFor(name: Buffer, isFolder = false): Buffer {
    const parts = name.toString("latin1").split("/");
    if (parts.some((part) => ["", ".", ".."].includes(part) || part.includes("\0")))
      throw new BadFile("its name would lead outside the folder");
    let place = Buffer.from(this.path);
    for (const [index, part] of parts.entries()) {
      place = Buffer.concat([place, Buffer.from(`/${part}`, "latin1")]);
      if (index === parts.length - 1 && !isFolder) break;
      const found = lstatSync(place, { throwIfNoEntry: false });
      if (!found) mkdirSync(place);
      else if (!found.isDirectory()) throw new BadFile(`${place.toString()} is in its way, and is a link or a file`);
      // An earlier fetch may have made it read-only. This one gives it its mode again at the end.
      else if ((found.mode & 0o700) !== 0o700) chmodSync(place, found.mode | 0o700);
    }
    return place;
  }

  /** By a rename, which replaces a link of that name instead of writing through it. */
  private async replace<T>(name: Buffer, make: (draft: string) => T | Promise<T>): Promise<T> {
    this.placeFor(name);
    const draft = join(this.path, `.lanes-fetch-${randomUUID()}`);
    try {
      const made = await make(draft);
      renameSync(draft, this.placeFor(name));
      return made;
    } finally {
      rmSync(draft, { force: true });
    }
  }

  /** The file appears only once it is whole and its checksum is right. Returns its size. */
  put(name: Buffer, expected: Expected, produce: Producer): Promise<number> {
    return this.replace(name, async (draft) => {
      const usualMode = expected.executable ? 0o777 : 0o666;
      const begin = (): { file: number; size: number; hash: ReturnType<typeof createHash> } => ({
        file: openSync(draft, "w", expected.mode === undefined ? usualMode : 0o600),
        size: 0,
        hash: createHash(expected.md5 ? "md5" : "sha256"),
      });
      let state = begin();
      const write = (bytes: Buffer): void => {
        writeFileSync(state.file, bytes);
        state.hash.update(bytes);
        state.size += bytes.length;
      };
      const restart = (): void => {
        closeSync(state.file);
        state = begin();
      };
      try {
        await produce(write, restart);
      } finally {
        closeSync(state.file);
      }
      const wanted = expected.md5 ?? expected.sha256;
      if (wanted && state.hash.digest(expected.md5 ? "base64" : "hex") !== wanted)
        throw new BadFile("its checksum is wrong");
      setAttributes(draft, expected);
      return state.size;
    });
  }

  putLink(name: Buffer, target: Buffer, attributes: Attributes): Promise<void> {
    if (target.includes(0)) throw new BadFile("its target has a NUL byte");
    return this.replace(name, (draft) => {
      symlinkSync(target, draft);
      setTime(draft, attributes);
    });
  }

  putHardLink(name: Buffer, original: Buffer): Promise<void> {
    return this.replace(name, (draft) => linkSync(this.placeFor(original), draft));
  }

  /** Comes after all that is in the folder, since writing into one changes its time. */
  finishFolder(name: Buffer, attributes: Attributes): void {
    setAttributes(this.placeFor(name, true), attributes);
  }
}

/** A producer for a download, which starts over if the connection breaks. */
export const downloading =
  (open: (consume: (bytes: AsyncIterable<Buffer>) => Promise<void>) => Promise<void>): Producer =>
  (write, restart) =>
    open(async (bytes) => {
      restart();
      for await (const chunk of bytes) write(chunk);
    });
