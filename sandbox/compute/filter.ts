import { invalid } from "../http";

const TERM = /^([\w.-]+)\s*(:\*|!=|=|\seq\s|\sne\s)\s*(.*)$/;

function holds(term: string, resource: object): boolean {
  const [, field, operator, operand] = TERM.exec(term.trim()) ?? [];
  if (!field || !operator)
    throw invalid(`Invalid value for field 'filter': '${term}'. Invalid list filter expression.`);
  const found = field
    .split(".")
    .reduce<unknown>((value, key) => (value as Record<string, unknown> | undefined)?.[key], resource);
  const actual = typeof found === "string" ? found : JSON.stringify(found ?? "");
  const wanted = (operand ?? "").replace(/^(["'])(.*)\1$/, "$2");
  if (operator === ":*") return found !== undefined;
  if (operator.endsWith("=")) return (actual === wanted) === (operator === "=");
  return new RegExp(`^(?:${wanted})$`).test(actual) === (operator.trim() === "eq");
}

/** Compute Engine's list filter, as far as one term, or parenthesised terms joined by one operator. */
export function applyFilter<T extends object>(resources: T[], filter: string | null): T[] {
  if (!filter) return resources;
  const terms = filter.startsWith("(") ? filter.slice(1, -1).split(/\)\s*(?:AND|OR)?\s*\(/) : [filter];
  const isRegex = terms.map((term) => /^\s*[\w.-]+\s+(eq|ne)\s/.test(term));
  if (new Set(isRegex).size > 1)
    throw invalid("Invalid value for field 'filter': it mixes eq or ne with other operators.");
  const quantifier = /\)\s*OR\s*\(/.test(filter) ? "some" : "every";
  return resources.filter((resource) => terms[quantifier]((term) => holds(term, resource)));
}
