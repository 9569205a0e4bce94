// The limits of a YAML file, and the forms that are valid YAML but would lose what their writer meant.
import type * as Yaml from "yaml";

const NESTING_LIMIT = 20;
const VALUE_LIMIT = 50_000;
const EXPANDED_LIMIT = 4 * 1024 * 1024;
/** The parser would go on, and build an error for each stray word. */
const ERROR_LIMIT = 1_000;
const TOO_DEEP = `it is nested more than ${NESTING_LIMIT} deep`;

export class YamlFault extends Error {
  constructor(
    problem: string,
    readonly offset = 0,
    readonly advice?: string,
  ) {
    super(problem);
  }
}

/** Stops at the first level too many. Building a document recurses, so this comes before it. */
export function checkNesting({ CST, Lexer, Parser }: typeof Yaml, source: string): void {
  const parser = new Parser();
  const errors: Yaml.CST.Token[] = [];
  for (const lexeme of new Lexer().lex(source)) {
    errors.push(...[...parser.next(lexeme)].filter(({ type }) => type === "error"));
    if (errors.length > ERROR_LIMIT) throw new YamlFault("it stops being YAML", errors[0]?.offset);
    if (parser.stack.filter(CST.isCollection).length > NESTING_LIMIT) throw new YamlFault(TOO_DEEP, parser.offset - 1);
  }
}

/** The parser's own search for duplicates takes quadratic time. */
function checkKeys({ isNode, isScalar }: typeof Yaml, map: Yaml.YAMLMap): void {
  const names = new Set<string>();
  for (const { key } of map.items) {
    const offset = (isNode(key) ? key : map).range?.[0];
    if (!isScalar(key))
      throw new YamlFault("a key must be text", offset, "Put quotes around a value that starts with {");
    // A merge key's value is a symbol, and there may be several.
    if (typeof key.value !== "string") continue;
    if (key.value.includes("\u00A0")) throw new YamlFault("a no-break space stands for a plain one", offset);
    // zod drops it without a word.
    if (key.value === "__proto__") throw new YamlFault("__proto__ cannot be a key", offset);
    if (names.has(key.value)) throw new YamlFault("Map keys must be unique", offset);
    names.add(key.value);
  }
}

/** Puts each alias's node in its place, so that the limits hold for what the file comes to. */
export function expandAndCheck(yaml: typeof Yaml, document: Yaml.Document): void {
  const anchors = new Map<string, Yaml.Node>();
  const seen = new Set<Yaml.Node>();
  let [values, characters, offset] = [0, 0, 0];
  const limit = (isOver: boolean, problem: string): void => {
    if (isOver) throw new YamlFault(`with its aliases expanded, ${problem}`, offset);
  };
  yaml.visit(document, {
    Node: (_, node, path) => {
      if (!seen.has(node)) {
        seen.add(node);
        offset = node.range?.[0] ?? offset;
        if (node.anchor) anchors.set(node.anchor, node);
      }
      if (yaml.isAlias(node)) {
        const target = anchors.get(node.source);
        if (target) return target;
        throw new YamlFault("an alias has no anchor", offset, "Put quotes around a value that starts with *");
      }
      if (node.tag && !node.tag.startsWith("tag:yaml.org,"))
        throw new YamlFault("YAML would drop a word as a tag", offset, "Put quotes around a value that starts with !");
      characters += yaml.isScalar(node) ? String(node.value).length : 0;
      limit(++values > VALUE_LIMIT, `it has more than ${VALUE_LIMIT} keys and values`);
      limit(characters > EXPANDED_LIMIT, `it is larger than ${EXPANDED_LIMIT / 1024 / 1024} MiB`);
      limit(yaml.isCollection(node) && path.filter(yaml.isCollection).length >= NESTING_LIMIT, TOO_DEEP);
      return undefined;
    },
  });
  // Only now, since a key may have been an alias.
  for (const node of seen) if (yaml.isMap(node)) checkKeys(yaml, node);
}

/** The parser's words, unless they would hide the cause. */
export function syntaxFault(source: string, { code, message, pos }: Yaml.YAMLError): YamlFault {
  if (code === "MULTIPLE_DOCS") return new YamlFault("a second document begins", pos[0], "Remove the ---");
  const [fence, space] = [source.search(/^```/m), source.search(/(^ *|[:-])\u00A0/m)];
  if (fence >= 0) return new YamlFault("a Markdown fence is not YAML", fence, "Remove the ```");
  if (space >= 0) return new YamlFault("a no-break space stands for a plain one", space);
  if (code === "BLOCK_AS_IMPLICIT_KEY")
    return new YamlFault(message, pos[0], 'Check the indentation, and put quotes around a value that holds ": "');
  return new YamlFault(message, pos[0]);
}
