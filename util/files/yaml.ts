// Reads lanes.yaml and plans, and tells on which line a key stands.
import type * as Yaml from "yaml";
import { LaneError } from "../errors";
import { lineAt, readUserText } from "./text";
import { checkDocument, describeError } from "./yaml-checks";

export interface YamlFile {
  values: Record<string, unknown>;
  /** The file and the line of the key at that path, or of the nearest one above it. */
  locate: (...keys: PropertyKey[]) => string;
  isQuoted: (...keys: PropertyKey[]) => boolean;
}

const NULLS: unknown[] = ["~", "null", "Null", "NULL"];

/** A key without a value counts as absent. */
export const withoutUnset = (
  values: object,
  isQuoted: (key: string) => boolean = () => false,
): Record<string, unknown> =>
  Object.fromEntries(
    Object.entries(values).filter(
      ([key, value]) => value !== null && value !== "" && !(NULLS.includes(value) && !isQuoted(key)),
    ),
  );

function parseMapping(yaml: typeof Yaml, source: string): { document: Yaml.Document; values: object } {
  const options = { schema: "failsafe", merge: true, uniqueKeys: false, prettyErrors: false };
  const document = yaml.parseDocument(source, options);
  checkDocument(yaml, document);
  return { document, values: (document.toJS() || {}) as object };
}

/**
 * Parses a mapping that a person wrote. Every scalar stays text, so that a branch `1.10` or a value `no` is not changed.
 * `path` is only for messages.
 */
export function parseYaml(source: string, path: string, reason: string): YamlFile {
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- loaded only when there is a file, to keep poll quick
  const yaml = require("yaml") as typeof Yaml;
  const { isMap, isScalar } = yaml;
  let parsed: ReturnType<typeof parseMapping>;
  try {
    parsed = parseMapping(yaml, source);
  } catch (error) {
    throw new LaneError(reason, `${path}: ${describeError(error as Error, source)}`);
  }
  const find = (keys: PropertyKey[]): { node: unknown; offset: number } => {
    let [node, offset]: [unknown, number] = [parsed.document.contents, 0];
    for (const key of keys) {
      const pair = isMap(node) ? node.items.find((item) => isScalar(item.key) && item.key.value === key) : undefined;
      node = pair?.value;
      offset = (isScalar(pair?.key) ? pair.key.range?.[0] : undefined) ?? offset;
    }
    return { node, offset };
  };
  const isQuoted = (...keys: PropertyKey[]): boolean => {
    const { node } = find(keys);
    return isScalar(node) && node.type !== "PLAIN";
  };
  const locate = (...keys: PropertyKey[]): string => `${path}, line ${lineAt(source, find(keys).offset)}`;
  return { values: withoutUnset(parsed.values, isQuoted), locate, isQuoted };
}

export const readYamlFile = (path: string, reason: string): YamlFile =>
  parseYaml(readUserText(path, reason), path, reason);
