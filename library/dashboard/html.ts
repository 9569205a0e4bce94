/** Markup that is known to be safe. Only `html` makes it. */
export class Html {
  constructor(readonly markup: string) {}
}

export type Value = Html | string | number | null | undefined | false | Value[];

function markupOf(value: Value): string {
  if (value instanceof Html) return value.markup;
  if (Array.isArray(value)) return value.map(markupOf).join("");
  return value === null || value === undefined || value === false
    ? ""
    : String(value).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** Every value is escaped, so that logs, notes and file names stay text. */
export const html = (parts: TemplateStringsArray, ...values: Value[]): Html =>
  new Html(parts.map((part, index) => part + markupOf(values[index])).join(""));
