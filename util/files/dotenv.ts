// Reads named values from a `.env`. The dotenv package parses the file, but it never refuses a line. So the entries that
// were asked for are then checked for the forms that a shell would read differently. No message shows part of a value.
import { parse } from "dotenv";
import { LaneError } from "../errors";
import { lineAt, readUserText } from "./text";

const EXPANSION = /\$\{\w+[}:]|\$\([a-z]+ |^\$[A-Z_][A-Z0-9_]*"?$/;
const USE_QUOTES = "If the value is meant as it stands, put it in single quotes";

const onOneLine = (text: string): string => text.replaceAll("\n", "\\n").replaceAll("\r", "\\r");

/** `written` is the value as it stands in the file, less its quotes or its comment. `value` is what dotenv made of it. */
function ambiguityIn(quote: string | undefined, written: string, value: string): string | undefined {
  if (quote === '"' && /\\(["\\$]|$)/.test(written))
    return "has a backslash escape. Put the value in single quotes, without it";
  if (quote && value.includes(quote)) return "has a quote that is not closed, or text after its closing quote";
  if (!quote && /^[‘’“”„]/.test(written)) return "is in curly quotes. Use straight ones";
  if (!quote && written.includes("#")) return `has a # that may or may not begin a comment. ${USE_QUOTES}`;
  if (/\n(export )?[A-Z_][A-Z0-9_]*=[^=\s]/.test(written)) return "has a quote that runs on into another variable";
  if (/[\u200B\u2060\uFEFF]/.test(written)) return "holds an invisible character. Type or copy it again";
  if ((!quote || quote === '"') && EXPANSION.test(written))
    return `refers to a variable or a command, and Lanes expands neither. ${USE_QUOTES}`;
  return undefined;
}

/** The values of those names that the text has. Other entries belong to other tools, and are not checked. */
export function parseEnv(text: string, names: string[], path: string): Map<string, string> {
  // dotenv's default parser takes minutes over a long run of blank lines.
  const parsed = new Map(Object.entries(parse(text, { fast: true })));
  const values = new Map<string, string>();
  for (const name of names) {
    const unread = (line: number): LaneError => {
      const advice = `write it as ${name}=value, in that letter case, and close any quote above it`;
      return new LaneError("missing_secret", `No value for the secret ${name}. ${path}, line ${line}: ${advice}.`);
    };
    const value = parsed.get(name);
    const start = new RegExp(`^[^\\S\\n]*(export[^\\S\\n]+)?${name}[^\\S\\n]*[=:][^\\S\\n]*`, "gm");
    const entry = value === undefined ? undefined : [...text.matchAll(start)].at(-1);
    if (value === undefined || !entry) {
      const mention = text.search(new RegExp(`^[^#=\\n]*\\b${name}\\b`, "im"));
      if (mention < 0) continue;
      throw unread(lineAt(text, mention));
    }
    const line = lineAt(text, entry.index);
    const rest = text.slice(entry.index + entry[0].length);
    const quote = /^["'`]/.exec(rest)?.[0];
    const written = (quote ? rest.split(quote, 2)[1] : rest.split(/\n|(?:^|\s)#/, 1)[0]?.trim()) ?? "";
    const ambiguity = ambiguityIn(quote, written, value);
    if (ambiguity) throw new LaneError("invalid_secret", `${path}, line ${line}: ${name} ${ambiguity}.`);
    // The two differ when dotenv took the value from another line, as it does if a quote above is still open.
    if (onOneLine(written) !== onOneLine(value)) throw unread(line);
    values.set(name, value);
  }
  return values;
}

/** `names` must be names of variables: letters, digits and underscores. */
export const readEnvFile = (path: string, names: string[]): Map<string, string> =>
  parseEnv(readUserText(path, "missing_secret"), names, path);
