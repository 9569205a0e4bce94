// The ways to write the SOURCE of --input NAME=SOURCE.
import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";

export type InputSource =
  | { kind: "bucket"; bucket: string; name: string }
  | { kind: "hub"; repo: string; revision: string }
  | { kind: "local"; path: string }
  | { kind: "lane"; stack: string; attempt: string };

export const SOURCE_RULE =
  "gs://BUCKET/PREFIX, hf://[datasets/]OWNER/NAME[@REVISION], a local path that starts with . or /, or LANE/ATTEMPT such as 7-gpu/last";

const BUCKET = /^gs:\/\/([a-z0-9][-a-z0-9_.]{1,220}[a-z0-9])(?:\/([^\r\n]*))?$/;
const HUB = /^hf:\/\/((?:datasets\/|(?!datasets\/))\w[\w.-]*\/\w[\w.-]*)\/?(?:@(\w\S*))?$/;
const LANE = /^(issue-[a-z0-9-]+|\d+(?:-[a-z0-9-]+)?)\/(att-[a-z0-9-]+|last)$/;
/** Most shells leave a `~` after `NAME=` as it is. */
const LOCAL = /^([./]|~(\/|$))/;

export const isLocalSource = (text: string): boolean => LOCAL.test(text);

/** Nothing for text that is no source. */
export function parseSource(text: string): InputSource | undefined {
  const [, bucket, name = ""] = BUCKET.exec(text) ?? [];
  if (bucket) return { kind: "bucket", bucket, name };
  const [, repo, revision = "main"] = HUB.exec(text) ?? [];
  if (repo) return { kind: "hub", repo, revision };
  const [, stack, attempt] = LANE.exec(text) ?? [];
  if (stack && attempt) return { kind: "lane", stack: stack.replace(/^(?=\d)/, "issue-"), attempt };
  return isLocalSource(text) ? { kind: "local", path: text } : undefined;
}

/** A local path is made absolute, so that it means the same wherever the options go. Any other source stays. */
export function sourceFrom(folder: string, text: string): string {
  if (!isLocalSource(text) || isAbsolute(text)) return text;
  return text.startsWith("~") ? join(homedir(), text.slice(1)) : resolve(folder, text);
}
