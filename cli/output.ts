import { once } from "node:events";
import type { LogUpdate } from "log-update";
import { asLaneError } from "../lanes/errors";
import { REASONS } from "../lanes/reasons";
import { stopwatch } from "../util/clock";
import { formatDuration } from "../util/duration";
import { EXIT } from "../util/errors";

export interface Printing<Result> {
  /** For a person at a terminal. */
  render?: (result: Result) => string | Promise<string>;
  /** @default 0 */
  exitCode?: (result: Result) => number;
}

/** A workload's text must not be able to move the cursor or retitle the window. */
const printable = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, "\uFFFD");

const SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
const elapsed = stopwatch();
let live: { text: string; draw: LogUpdate; timer: NodeJS.Timeout } | undefined;

function redraw(): void {
  live?.draw(
    `${SPINNER[Math.floor(elapsed() * 8) % SPINNER.length]} ${formatDuration(elapsed())}${live.text.startsWith("┌") ? "\n" : " "}${live.text}`,
  );
}

/** On a terminal, a region below the messages that is redrawn in place. Elsewhere it does nothing. */
export function showProgress(text: string): void {
  if (!process.stderr.isTTY) return;
  if (!live) {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- loaded only on a terminal, to keep poll quick
    const { stderr: draw } = require("log-update") as { stderr: LogUpdate };
    live = { text, draw, timer: setInterval(redraw, 125).unref() };
  }
  live.text = printable(text);
}

function endProgress(): void {
  clearInterval(live?.timer);
  live?.draw.clear();
  live?.draw.done();
  live = undefined;
}

/** The stream on which a workload's output stopped in the middle of a line, as a progress bar does. */
let midLine: NodeJS.WriteStream | undefined;

function endLine(): void {
  midLine?.write("\n");
  midLine = undefined;
}

/** Writes a workload's output as it is. It takes the place of the progress region. */
export const passOn =
  (stream: NodeJS.WriteStream) =>
  async (bytes: Uint8Array): Promise<void> => {
    endProgress();
    midLine = bytes.at(-1) === "\n".charCodeAt(0) ? undefined : stream;
    if (!stream.write(bytes)) await once(stream, "drain");
  };

export function say(message: string): void {
  live?.draw.clear();
  endLine();
  process.stderr.write(`${printable(message)}\n`);
}

export const warn = (message: string): void => say(`WARNING: ${message}`);

export async function writeOut(bytes: Uint8Array | string): Promise<void> {
  if (!process.stdout.write(bytes)) await once(process.stdout, "drain");
}

/** Exactly one JSON object, unless a person is reading. A failure's note also goes to stderr. */
export async function print<Result extends object>(
  result: Result,
  json: boolean,
  { render, exitCode }: Printing<Result>,
): Promise<void> {
  endProgress();
  endLine();
  process.exitCode = exitCode?.(result) ?? EXIT.ok;
  const { ok, note } = result as { ok?: boolean; note?: string };
  if (ok === false) say(`ERROR: ${note}`);
  if (json) await writeOut(`${JSON.stringify(result)}\n`);
  else if (render) await writeOut(`${printable(await render(result))}\n`);
}

/** In the old dispatcher's two forms: one for what users can act on, one for a fault in the tool. */
export function printFailure(error: unknown, fields: object, json: boolean): Promise<void> {
  const known = asLaneError(error);
  if (known) {
    const { exitCode = EXIT.refused, failureClass = "code", fields: more } = known.details;
    const refusal = { status: "blocked", failure_class: failureClass, reason: known.reason, note: known.message };
    return print({ ok: false, ...fields, ...refusal, ...more }, json, { exitCode: () => exitCode });
  }
  const { name, message, stack } = error instanceof Error ? error : new Error(String(error));
  const note = `Lanes itself failed: ${message}. It is safe to run the command again.`;
  say(String(stack));
  const result = { ok: false, ...fields, reason: "unexpected", note, exception: name, detail: stack };
  return print(result, json, { exitCode: () => REASONS.unexpected.exitCode });
}
