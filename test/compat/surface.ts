// Reads what a build offers to programs: the names in its type declarations and in its JSON Schemas.
import { createRequire } from "node:module";
import { join } from "node:path";
import ts from "typescript";

const ENTRIES = ["issue-lanes", "issue-lanes/operations"];
const DEPTH = 4;

/** Resolves the package's own name through its `exports`, as a program that has installed it does. */
export const requireFrom = (build: string) => createRequire(join(build, "package.json"));

/** Such as `lanes[].kept_disk.name`. A union has the members of all its parts. Other packages' members are left out. */
function membersOf(checker: ts.TypeChecker, type: ts.Type, path: string, depth: number): string[] {
  if (depth === 0) return [];
  if (type.isUnion()) return type.types.flatMap((part) => membersOf(checker, part, path, depth));
  if (checker.isArrayType(type)) return membersOf(checker, checker.getTypeArguments(type)[0], `${path}[]`, depth);
  const isOurs = ({ declarations = [], name }) =>
    !name.startsWith("#") && !declarations.some((each) => /node_modules/.test(each.getSourceFile().fileName));
  return checker
    .getPropertiesOfType(type)
    .filter(isOurs)
    .flatMap((member) => {
      const name = path ? `${path}.${member.name}` : member.name;
      return [name, ...membersOf(checker, checker.getTypeOfSymbol(member), name, depth - 1)];
    });
}

/** For each entry its exports, for each export its members, and for each method its arguments' and its result's. */
export function libraryOf(build: string): Record<string, string[]> {
  const files = ENTRIES.map((entry) => requireFrom(build).resolve(entry).replace(/\.js$/, ".d.ts"));
  const program = ts.createProgram(files, {
    strict: true,
    types: [],
    module: ts.ModuleKind.Node16,
    target: ts.ScriptTarget.ES2022,
  });
  const checker = program.getTypeChecker();
  const found = {};
  const add = (name: string, members: string[]) => (found[name] = [...new Set(members)].sort());
  for (const [index, entry] of ENTRIES.entries()) {
    const exports = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(files[index])));
    add(`${entry}: values`, Object.keys(requireFrom(build)(entry)));
    add(
      `${entry}: names`,
      exports.map(({ name }) => name),
    );
    for (const symbol of exports) {
      const type = checker.getDeclaredTypeOfSymbol(symbol);
      // An argument of the component may be an output, which mirrors its value's members and has many of its own.
      add(symbol.name, membersOf(checker, type, "", /^Lane(Args)?$/.test(symbol.name) ? 1 : DEPTH));
      if (symbol.name !== "Lanes") continue;
      for (const method of checker.getPropertiesOfType(type)) {
        for (const call of checker.getTypeOfSymbol(method).getCallSignatures()) {
          const takes = call.parameters.flatMap((each, at) => [
            `${at}`,
            ...membersOf(checker, checker.getTypeOfSymbol(each), `${at}`, 1),
          ]);
          add(`Lanes.${method.name}: arguments`, takes);
          add(`Lanes.${method.name}: result`, membersOf(checker, checker.getAwaitedType(call.getReturnType()), "", 1));
        }
      }
    }
  }
  return found;
}

/** Such as `lanes.*.needs`. */
export function keysOf(schema, root = schema, path = ""): string[] {
  const at = (key: string) => (path ? `${path}.${key}` : key);
  const referred = schema.$ref
    ?.split("/")
    .slice(1)
    .reduce((node, key) => node[key], root);
  const same = [referred, schema.items, schema.anyOf, schema.oneOf, schema.allOf].flat().filter(Boolean);
  const keys = [
    ...same.flatMap((part) => keysOf(part, root, path)),
    ...Object.entries(schema.properties ?? {}).flatMap(([key, inner]) => [at(key), ...keysOf(inner, root, at(key))]),
    ...(schema.additionalProperties ? keysOf(schema.additionalProperties, root, at("*")) : []),
  ];
  return [...new Set(keys)].sort();
}
