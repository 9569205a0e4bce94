import type * as Yaml from "yaml";
import { LaneError } from "../errors";
import { lineAt, readUserText } from "./text";
import { checkNesting, expandAndCheck, syntaxFault, YamlFault } from "./yaml-checks";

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

function parseMapping(yaml: typeof Yaml, source: string): { root?: Yaml.YAMLMap; values: object } {
  checkNesting(yaml, source);
  const options = { schema: "failsafe", merge: true, uniqueKeys: false, prettyErrors: false };
  const document = yaml.parseDocument(source, options);
  const [error] = document.errors;
  if (error) throw syntaxFault(source, error);
  expandAndCheck(yaml, document);
  const root = document.contents;
  if (!root || (yaml.isScalar(root) && !root.value)) return { values: {} };
  if (!yaml.isMap(root))
    throw new YamlFault("it must be a mapping, with lines of the form `key: value`", root.range[0]);
  return { root, values: document.toJS() as object };
}

/** Reads a mapping that a person wrote. Every scalar stays text, so that a branch `1.10` or a value `no` is not changed. */
export function readYamlFile(path: string, reason: string): YamlFile {
  const source = readUserText(path, reason);
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- loaded only when there is a file, to keep poll quick
  const yaml = require("yaml") as typeof Yaml;
  const { isMap, isScalar } = yaml;
  let parsed: ReturnType<typeof parseMapping>;
  try {
    parsed = parseMapping(yaml, source);
  } catch (error) {
    const place = error instanceof YamlFault ? ` at line ${lineAt(source, error.offset)}` : "";
    const advice = error instanceof YamlFault && error.advice ? ` ${error.advice}.` : "";
    throw new LaneError(reason, `${path}: ${(error as Error).message}${place}.${advice}`);
  }
  const find = (keys: PropertyKey[]): { node: unknown; offset: number } => {
    let [node, offset]: [unknown, number] = [parsed.root, 0];
    for (const key of keys) {
      const pair = isMap(node) ? node.items.find((item) => isScalar(item.key) && item.key.value === key) : undefined;
      [node, offset] = [pair?.value, (isScalar(pair?.key) ? pair.key.range?.[0] : undefined) ?? offset];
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
