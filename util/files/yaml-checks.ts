// What Lanes refuses in a YAML file: the limits of docs/files.md, and valid YAML that would lose what its writer meant.
import type * as Yaml from "yaml";
import { lineAt } from "./text";

const MOST_LEVELS = 20;
const MOST_VALUES = 50_000;
const MOST_MIB = 4;
const TOO_DEEP = `it is nested more than ${MOST_LEVELS} deep`;
const NO_BREAK_SPACE = "a no-break space stands for a plain one";
const quoteIt = (start: string): string => `Put quotes around a value that starts with ${start}`;

class Refusal extends Error {
  constructor(
    problem: string,
    readonly node: Pick<Yaml.Node, "range">,
    readonly advice?: string,
  ) {
    super(problem);
  }
}

/** The package's own `uniqueKeys` takes quadratic time: six seconds for 30,000 keys. */
function checkKeys({ isNode, isScalar }: typeof Yaml, map: Yaml.YAMLMap): void {
  const names = new Set<string>();
  for (const { key } of map.items) {
    if (!isScalar(key)) throw new Refusal("a key must be text", isNode(key) ? key : map, quoteIt("{"));
    // The value of the merge key `<<` is a symbol, and a mapping may have several.
    if (typeof key.value !== "string") continue;
    if (key.value.includes("\u00A0")) throw new Refusal(NO_BREAK_SPACE, key);
    // zod would silently drop this key.
    if (key.value === "__proto__") throw new Refusal("__proto__ cannot be a key", key);
    if (names.has(key.value)) throw new Refusal("Map keys must be unique", key);
    names.add(key.value);
  }
}

/**
 * Throws at the first mistake, and puts each anchor's node in place of its aliases. The package cannot do that within the
 * limits: `maxAliasCount` counts uses and not size, and its search for anchors takes a minute for 49,000 aliases.
 */
export function checkDocument(yaml: typeof Yaml, document: Yaml.Document): void {
  if (document.errors[0]) throw document.errors[0];
  const anchors = new Map<string, Yaml.Node>();
  const seen = new Set<Yaml.Node>();
  let [values, characters] = [0, 0];
  // The last node that was read from the file itself, and not through an alias.
  let place: Pick<Yaml.Node, "range"> = {};
  const overLimit = (problem: string): Refusal => new Refusal(`with its aliases expanded, ${problem}`, place);
  yaml.visit(document, {
    Node: (_, node, path) => {
      if (!seen.has(node)) {
        seen.add(node);
        place = node;
        if (node.anchor) anchors.set(node.anchor, node);
      }
      if (yaml.isAlias(node)) {
        if (!anchors.has(node.source)) throw new Refusal("an alias has no anchor", node, quoteIt("*"));
        return anchors.get(node.source);
      }
      if (node.tag && !node.tag.startsWith("tag:yaml.org,"))
        throw new Refusal("YAML would drop a word as a tag", node, quoteIt("!"));
      if (yaml.isScalar(node)) characters += String(node.value).length;
      else if (path.filter(yaml.isCollection).length >= MOST_LEVELS)
        throw place === node ? new Refusal(TOO_DEEP, node) : overLimit(TOO_DEEP);
      if (++values > MOST_VALUES) throw overLimit(`it has more than ${MOST_VALUES} keys and values`);
      if (characters > MOST_MIB * 1024 * 1024) throw overLimit(`it is larger than ${MOST_MIB} MiB`);
      return undefined;
    },
  });
  // Keys are checked last, because a key may have been an alias.
  for (const node of seen) if (yaml.isMap(node)) checkKeys(yaml, node);
  const root = document.contents;
  if (root && !yaml.isMap(root) && !(yaml.isScalar(root) && !root.value))
    throw new Refusal("it must be a mapping, with lines of the form `key: value`", root);
}

/** The message for an error of the parser or of `checkDocument`. It is the parser's own, unless that hides the cause. */
export function describeError(error: Error, source: string): string {
  const at = (problem: string, offset = 0, advice?: string): string =>
    `${problem} at line ${lineAt(source, offset)}.${advice ? ` ${advice}.` : ""}`;
  if (error instanceof Refusal) return at(error.message, error.node.range?.[0], error.advice);
  // Thousands of levels overflow the parser's stack, which it reports either as a RangeError or with a code.
  if (error instanceof RangeError) return `${TOO_DEEP}.`;
  const { code, message, pos } = error as Partial<Yaml.YAMLError>;
  if (!pos) return `${message}.`;
  if (code === "RESOURCE_EXHAUSTION") return at(TOO_DEEP, pos[0]);
  if (code === "MULTIPLE_DOCS") return at("a second document begins", pos[0], "Remove the ---");
  const [fence, space] = [source.search(/^```/m), source.search(/(^ *|[:-])\u00A0/m)];
  if (fence >= 0) return at("a Markdown fence is not YAML", fence, "Remove the ```");
  if (space >= 0) return at(NO_BREAK_SPACE, space);
  const colon = 'Check the indentation, and put quotes around a value that holds ": "';
  return at(error.message, pos[0], code === "BLOCK_AS_IMPLICIT_KEY" ? colon : undefined);
}
