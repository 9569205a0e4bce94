// Reads named values from a `.env`. dotenv never refuses a line, so what it would read otherwise than a shell is refused here.
import { parse } from "dotenv";
import { LaneError } from "../errors";
import { lineAt, readUserText } from "./text";

/** A name, and then a value in quotes, which may span lines, or else the rest of the line. */
const ENTRY =
  /(?<![^\n])[^\S\n]*(?:export[^\S\n]+)?([\w.-]+)(?:[^\S\n]*=|:(?=\s))[^\S\n]*(?:('[^']*'|`[^`]*`|"(?:\\[^]|[^"\\])*")[^\S\n]*(?:#[^\n]*)?(?![^\n])|([^\n]*))/g;

const EXPANSION = /\$\{\w+[}:]|\$\([a-z]+ |^"?\$[A-Z_][A-Z0-9_]*"?$/;
const USE_QUOTES = "If the value is meant as it stands, put it in single quotes";

const wordsBeforeValue = (line: string): string[] => line.replace(/[#=].*/s, "").split(/\W+/);

/** No message shows any part of a value. */
function faultIn(value: string, isQuoted: boolean): string | undefined {
  if (!isQuoted && /^["'`]/.test(value)) return "has a quote that is not closed, or text after its closing quote";
  if (!isQuoted && /^[‘’“”„]/.test(value)) return "is in curly quotes. Use straight ones";
  if (!isQuoted && /\S#/.test(value)) return `has a # that may or may not begin a comment. ${USE_QUOTES}`;
  if (/\n(export )?[A-Z_][A-Z0-9_]*=[^=\s]./.test(value)) return "has a quote that runs on into another variable";
  if (/[\u200B\u2060\uFEFF]/.test(value)) return "holds an invisible character. Type or copy it again";
  if (/^['`]/.test(value)) return undefined;
  if (EXPANSION.test(value)) return `refers to a variable or a command, and Lanes expands neither. ${USE_QUOTES}`;
  if (isQuoted && /\\["\\$]/.test(value)) return "has a backslash escape. Put the value in single quotes, without it";
  return undefined;
}

/** As in a shell, a name's last entry counts. Other names' entries belong to other tools, and are not judged. */
export function readEnvFile(path: string, names: string[]): Map<string, string> {
  const text = readUserText(path, "missing_secret");
  const entries = new Map([...text.matchAll(ENTRY)].map((entry) => [entry[1], entry]));
  const values = new Map<string, string>();
  for (const name of names) {
    const entry = entries.get(name);
    if (!entry) {
      const near = text
        .toUpperCase()
        .split("\n")
        .findIndex((line) => wordsBeforeValue(line).includes(name.toUpperCase()));
      if (near < 0) continue;
      const problem = `write it as ${name}=value, in that letter case, and close any quote above it`;
      throw new LaneError("missing_secret", `No value for the secret ${name}. ${path}, line ${near + 1}: ${problem}.`);
    }
    const [, , quoted, bare = ""] = entry;
    const value = quoted ?? bare.replace(/(^|\s)#.*/s, "").trim();
    const fault = faultIn(value, quoted !== undefined);
    if (fault) throw new LaneError("invalid_secret", `${path}, line ${lineAt(text, entry.index)}: ${name} ${fault}.`);
    values.set(name, parse(`VALUE=${value}`).VALUE ?? "");
  }
  return values;
}
