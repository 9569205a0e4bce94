import { once } from "node:events";
import type { LogUpdate } from "log-update";
import { asLaneError } from "../lanes/errors";
import type { Outcome } from "../stacks/session";
import { formatDuration } from "../util/duration";
import { EXIT } from "../util/errors";

export type Render = (result: Record<string, unknown>) => string | Promise<string>;

/** A workload's text must not be able to move the cursor or retitle the window. */
export const printable = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, "\uFFFD");

const SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
const startedAt = Date.now();
let live: { text: string; draw: LogUpdate; timer: NodeJS.Timeout } | undefined;

function redraw(): void {
  const elapsed = Date.now() - startedAt;
  live?.draw(
    `${SPINNER[Math.floor(elapsed / 120) % SPINNER.length]} ${formatDuration(elapsed / 1000)}${live.text.startsWith("┌") ? "\n" : " "}${live.text}`,
  );
}

/** On a terminal, a region below the messages that is redrawn in place. Elsewhere it does nothing. */
export function showProgress(text: string): void {
  if (!process.stderr.isTTY) return;
  if (!live) {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- loaded only on a terminal, to keep poll quick
    const { stderr: draw } = require("log-update") as { stderr: LogUpdate };
    live = { text, draw, timer: setInterval(redraw, 120).unref() };
  }
  live.text = printable(text);
}

function endProgress(): void {
  clearInterval(live?.timer);
  live?.draw.clear();
  live?.draw.done();
  live = undefined;
}

export function say(message: string): void {
  live?.draw.clear();
  process.stderr.write(`${printable(message)}\n`);
}

export const warn = (message: string): void => say(`WARNING: ${message}`);

export async function writeOut(bytes: Buffer | string): Promise<void> {
  if (!process.stdout.write(bytes)) await once(process.stdout, "drain");
}

/** In the old dispatcher's two forms: one for what users can act on, one for a fault in the tool. */
export function failureOutcome(error: unknown, fields: Record<string, unknown>): Outcome {
  const known = asLaneError(error);
  if (known) {
    const { exitCode = EXIT.refused, failureClass = "code", fields: more } = known.details;
    return {
      result: {
        ok: false,
        ...fields,
        status: "blocked",
        failure_class: failureClass,
        reason: known.reason,
        note: known.message,
        ...more,
      },
      exitCode,
    };
  }
  const { name, message, stack } = error instanceof Error ? error : new Error(String(error));
  const note = `Lanes itself failed: ${message}. It is safe to run the command again.`;
  return {
    result: { ok: false, ...fields, reason: "unexpected", note, exception: name, detail: stack },
    exitCode: EXIT.unexpected,
  };
}

/** Exactly one JSON object, unless a person is reading. A failure's note also goes to stderr. */
export async function print({ result, exitCode = EXIT.ok }: Outcome, json: boolean, render?: Render): Promise<void> {
  endProgress();
  process.exitCode = exitCode;
  if (result.ok === false) say(`ERROR: ${String(result.note)}`);
  if (json) await writeOut(`${JSON.stringify(result)}\n`);
  else if (render && result.status !== "blocked" && result.reason !== "unexpected")
    await writeOut(`${printable(await render(result))}\n`);
}
