// Finds and reads the text files that people write. docs/files.md has the rules.
import { execFileSync } from "node:child_process";
import { closeSync, constants, existsSync, fstatSync, lstatSync, openSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { LaneError } from "../errors";

const SIZE_LIMIT = 256 * 1024;
const PIPE_SECONDS = 30;
const TOO_LARGE = `it is larger than ${SIZE_LIMIT / 1024} KiB`;
const SYSTEM_PROBLEMS: Record<string, string> = {
  ENOENT: "it does not exist, or is a link to nothing",
  EISDIR: "it is a folder",
  ENOBUFS: TOO_LARGE,
  ETIMEDOUT: `it is a pipe that has not ended in ${PIPE_SECONDS} s`,
};
const UTF16_MARKS: Record<string, string> = { fffe: "UTF-16LE", feff: "UTF-16BE" };

/**
 * The nearest path with that name, in `folder` or above it, but not above the first folder that `isTop`. A folder or a
 * broken link is found too, so that the reader reports it and does not quietly use a file farther up.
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

function readBytes(path: string): Buffer {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer for ever.
  const file = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const stats = fstatSync(file);
    if (stats.isFile() && stats.size > SIZE_LIMIT) throw new Error(TOO_LARGE);
    if (stats.isFile() || stats.isDirectory()) return readFileSync(file);
    // A pipe or a device may never end. Node can limit the time and the size of a child's output, but not of a read.
    const limits = { timeout: PIPE_SECONDS * 1000, maxBuffer: SIZE_LIMIT };
    const bytes = execFileSync("/usr/bin/env", ["cat"], { stdio: [file, "pipe", "pipe"], ...limits });
    if (bytes.length === 0 && stats.isFIFO()) throw new Error("it is a pipe that nothing writes to");
    return bytes;
  } finally {
    closeSync(file);
  }
}

/** Text is UTF-8, unless it starts with a byte-order mark of UTF-16. */
export const encodingOf = (bytes: Buffer): string => UTF16_MARKS[bytes.toString("hex", 0, 2)] ?? "UTF-8";

/** The text, with LF for every line end. Throws, with the line, when the bytes are in another encoding. */
export function decodeText(bytes: Buffer): string {
  const encoding = encodingOf(bytes);
  // Joining two files leaves the second one's byte-order mark at the start of a line.
  const decode = (fatal: boolean): string =>
    new TextDecoder(encoding, { fatal })
      .decode(bytes)
      .replace(/\r\n?/g, "\n")
      .replace(/^\uFEFF+/gm, "");
  const text = decode(false);
  const refusal = (character: string, problem: string): Error =>
    new Error(`line ${lineAt(text, text.indexOf(character))} ${problem}. Save it as UTF-8`);
  if (text.includes("\0"))
    throw refusal("\0", "has NUL bytes, as in UTF-32, in UTF-16 without a byte-order mark, or after PowerShell's >>");
  try {
    return decode(true);
  } catch {
    throw refusal("\uFFFD", `is not valid ${encoding}, and may be Latin-1 or another code page`);
  }
}

/** Reads a file or a pipe that a person wrote. When it cannot, it throws a `LaneError` with the given reason. */
export function readUserText(path: string, reason: string): string {
  try {
    return decodeText(readBytes(path));
  } catch (error) {
    const { code = "", message } = error as NodeJS.ErrnoException;
    throw new LaneError(reason, `${path} cannot be read: ${SYSTEM_PROBLEMS[code] ?? message}.`);
  }
}
