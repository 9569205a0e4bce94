// A log for a page: what is new since its last request, the whole, and a search of it.
import { once } from "node:events";
import { PassThrough, type Readable } from "node:stream";
import { StringDecoder } from "node:string_decoder";
import type { Context } from "../../lanes/context";
import type { Observation } from "../../lanes/state/observe";
import { plainText } from "../../util/terminal-text";
import { LogReader, type LogCursor, type LogName } from "../inspect/log-reader";
import { lastBytes } from "../inspect/log-tail";

export interface LogPiece {
  bytes: Buffer;
  /** For the next request. */
  cursor: LogCursor;
  /** Whether the log ends here for good. */
  isWhole: boolean;
}

/** Without a `cursor` it gives the last `mostBytes`. */
export async function readLogPiece(
  context: Context,
  seen: Observation,
  { log, cursor, mostBytes }: { log: LogName; cursor?: LogCursor; mostBytes: number },
): Promise<LogPiece> {
  const pieces: Buffer[] = [];
  const choice = cursor ? { log, cursor, mostBytes } : { log, tail: lastBytes(mostBytes) };
  const reader = new LogReader(context, seen, (piece) => Promise.resolve(void pieces.push(piece)), choice);
  const isWhole = await reader.read();
  return { bytes: Buffer.concat(pieces), cursor: reader.cursor, isWhole };
}

/** All that the record has of it. The reader waits while the stream is full. */
export function streamLog(context: Context, seen: Observation, log: LogName): Readable {
  const stream = new PassThrough();
  const write = async (bytes: Buffer): Promise<void> => {
    if (!stream.write(bytes)) await once(stream, "drain", { signal: context.signal });
  };
  new LogReader(context, seen, write, { log }).read().then(
    () => stream.end(),
    (error: Error) => stream.destroy(error),
  );
  return stream;
}

export interface LogMatches {
  count: number;
  /** The first few. Lines count from 1. */
  lines: { number: number; text: string }[];
}

const MOST_MATCHES = 200;
const SHOWN_CHARACTERS = 300;
/** Of a longer line, such as that of a progress bar, only the end is searched. */
const LONGEST_LINE = 1 << 20;

/** In any case, and as the text looks without its colours. */
export async function searchLog(
  context: Context,
  seen: Observation,
  log: LogName,
  wanted: string,
): Promise<LogMatches> {
  const matches: LogMatches = { count: 0, lines: [] };
  const [decoder, needle] = [new StringDecoder(), wanted.toLowerCase()];
  let [unfinished, number] = ["", 0];
  const search = (text: string): void => {
    for (const line of plainText(text).split("\n")) {
      number++;
      const at = line.toLowerCase().indexOf(needle);
      if (at < 0 || ++matches.count > MOST_MATCHES) continue;
      const from = Math.max(0, at - SHOWN_CHARACTERS / 2);
      matches.lines.push({ number, text: line.slice(from, from + SHOWN_CHARACTERS) });
    }
  };
  const take = (bytes: Buffer): Promise<void> => {
    const text = unfinished + decoder.write(bytes);
    const end = text.lastIndexOf("\n");
    if (end >= 0) search(text.slice(0, end));
    unfinished = text.slice(end + 1).slice(-LONGEST_LINE);
    return Promise.resolve();
  };
  await new LogReader(context, seen, take, { log }).read();
  search(unfinished);
  return matches;
}
