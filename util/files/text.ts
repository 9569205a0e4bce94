import { closeSync, constants, existsSync, fstatSync, lstatSync, openSync, readSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { LaneError } from "../errors";

const SIZE_LIMIT = 256 * 1024;
const PIPE_SECONDS = 30;
const SYSTEM_PROBLEMS: Record<string, string> = {
  ENOENT: "it does not exist, or is a link to nothing",
  EISDIR: "it is a folder",
};

/**
 * The nearest thing of that name, in `folder` or above it, but not above the first folder that `isTop`. One that is no
 * file counts too, or a farther file would quietly stand in for it.
 */
export function findUpwards(
  folder: string,
  name: string,
  isTop: (folder: string) => boolean = () => false,
  isUnrelated: (path: string) => boolean = () => false,
): string | undefined {
  for (let here = resolve(folder); ; here = dirname(here)) {
    const path = join(here, name);
    if (lstatSync(path, { throwIfNoEntry: false }) && !isUnrelated(path)) return path;
    if (here === dirname(here) || isTop(here)) return undefined;
  }
}

export const isCheckoutTop = (folder: string): boolean => existsSync(join(folder, ".git"));

export const lineAt = (text: string, offset: number): number => text.slice(0, offset).split("\n").length;

/** A shell that sources a file with Windows line ends leaves a carriage return on each variable. */
export const withoutReturn = (value: string | undefined): string | undefined => value?.replace(/\r$/, "");

/** Bounded in size and in time, since the path may be a pipe or a device. */
function readBytes(path: string): Buffer {
  const file = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const bytes = Buffer.alloc(SIZE_LIMIT + 1);
    const deadline = Date.now() + PIPE_SECONDS * 1000;
    let size = 0;
    for (let count = -1; count !== 0;) {
      try {
        size += count = readSync(file, bytes, size, bytes.length - size, null);
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code !== "EAGAIN") throw error;
        if (Date.now() > deadline) throw new Error(`it is a pipe that has not ended in ${PIPE_SECONDS} s`);
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
      }
      if (size > SIZE_LIMIT) throw new Error(`it is larger than ${SIZE_LIMIT / 1024} KiB`);
    }
    if (size === 0 && fstatSync(file).isFIFO()) throw new Error("it is a pipe that nothing writes to");
    return bytes.subarray(0, size);
  } finally {
    closeSync(file);
  }
}

export function encodingOf([first, second]: Buffer): string {
  if ((first === 0xff && second === 0xfe) || (first && second === 0)) return "utf-16le";
  return (first === 0xfe && second === 0xff) || (first === 0 && second) ? "utf-16be" : "utf-8";
}

function decode(bytes: Buffer): string {
  const encoding = encodingOf(bytes);
  // Joining two files leaves the second one's byte-order mark at the start of a line.
  const text = new TextDecoder(encoding)
    .decode(bytes)
    .replace(/\r\n?/g, "\n")
    .replace(/^\uFEFF+/gm, "");
  const refusal = (mark: string, problem: string): Error =>
    new Error(`line ${lineAt(text, text.indexOf(mark))} ${problem}. Save it as UTF-8`);
  if (text.includes("\0"))
    throw refusal("\0", "has NUL bytes, as in UTF-32, or in UTF-16 that PowerShell's >> has added to UTF-8");
  try {
    new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw refusal("\uFFFD", `is not valid ${encoding.toUpperCase()}, and may be Latin-1 or another code page`);
  }
  return text;
}

/** Reads a file that a person wrote: UTF-8 or UTF-16, with or without a byte-order mark, with any line ends. */
export function readUserText(path: string, reason: string): string {
  try {
    return decode(readBytes(path));
  } catch (error) {
    const { code = "", message } = error as NodeJS.ErrnoException;
    throw new LaneError(reason, `${path} cannot be read: ${SYSTEM_PROBLEMS[code] ?? message}.`);
  }
}
