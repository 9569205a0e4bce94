// Schemas for values that arrive as text: from flags, variables, lanes.yaml or a stack's config.
import { z } from "zod";
import { formatDuration, parseDuration } from "../../util/duration";

function jsonIfAny(value: unknown): unknown {
  if (typeof value !== "string" || !/^\s*[[{]/.test(value)) return value;
  try {
    return JSON.parse(value);
  } catch {
    // Such as the glob `[ab].txt`.
    return value;
  }
}

/** `pulumi config set --path` turns text that looks like a number or a boolean into one. */
const scalar = (value: unknown): unknown => (["number", "boolean"].includes(typeof value) ? String(value) : value);
/** Empty for a list or a mapping, which String() would have to walk. */
export const textOf = (value: unknown): string => (typeof scalar(value) === "string" ? String(value) : "");
const trimmed = (value: unknown): unknown => (typeof value === "string" ? value.trim() : scalar(value));

export const text = z.preprocess(
  scalar,
  z.string("must be text").refine((value) => !value.includes("\0"), "must not hold a NUL character"),
);
export const filled = text.refine((value) => value.trim() !== "", "must not be empty");
export const matching = (pattern: RegExp, rule: string): z.ZodType<string> =>
  z.preprocess(trimmed, z.string("must be text").regex(pattern, `must be ${rule}`));
/** For names that Google spells in lower case only. */
export const anyCase = (name: z.ZodType<string>): z.ZodType<string> =>
  z.preprocess((given) => (typeof given === "string" ? given.toLowerCase() : given), name);
export const yesOrNo = z.preprocess(trimmed, z.stringbool("must be true or false"));

export const choice = <const T extends string>(values: readonly [T, ...T[]]): z.ZodType<T> => {
  const fold = (value: unknown): string =>
    textOf(Array.isArray(value) && value.length === 1 ? value[0] : value)
      .trim()
      .toLowerCase()
      .replace(/[- ]/g, "_");
  return z.preprocess(
    (value) => values.find((each) => fold(each) === fold(value)),
    z.enum(values, `must be one of ${values.join(", ")}`),
  );
};

export const amount = matching(/^\d+(\.\d+)?$/, "a number")
  .transform(Number)
  .refine((value) => value > 0, "must be more than 0");
export const usd = z.preprocess((given) => (typeof given === "string" ? given.replace(/^\s*\$/, "") : given), amount);
export const count = matching(/^\d{1,9}$/, "a whole number").transform(Number);

export function duration(least: number, most = 120 * 86_400): z.ZodType<number> {
  return text.transform((value, context) => {
    const seconds = parseDuration(value);
    if (seconds !== undefined && seconds >= least && seconds <= most) return seconds;
    const range = `must be between ${formatDuration(least)} and ${formatDuration(most)}`;
    context.addIssue(seconds === undefined ? "must be a duration with units, such as 90m, 30h or 1d12h" : range);
    return z.NEVER;
  });
}

export const list = <T>(item: z.ZodType<T>): z.ZodType<T[]> =>
  z.preprocess((value) => [jsonIfAny(value)].flat(), z.array(item));

/** A list of names, which may also be joined by commas. */
export const names = (item: z.ZodType<string>): z.ZodType<string[]> =>
  z.preprocess(
    (value) =>
      [jsonIfAny(value)].flat().flatMap((each) => (typeof each === "string" ? each.split(",").map(trimmed) : each)),
    z.array(item),
  );

export const mapOf = <T>(key: RegExp, keyRule: string, item: z.ZodType<T>): z.ZodType<Record<string, T>> =>
  z
    .preprocess(
      (value, context) => {
        const given = jsonIfAny(value);
        if (typeof given !== "string" && !Array.isArray(given)) return given;
        const pairs = [given].flat().map((pair) => /^([^=]*)=(.*)$/s.exec(textOf(pair))?.slice(1));
        if (pairs.includes(undefined)) context.addIssue("must have the form KEY=VALUE");
        return Object.fromEntries(pairs.filter((pair) => pair !== undefined)) as unknown;
      },
      z.record(z.string(), item, "must be a mapping"),
    )
    .superRefine((map, context) => {
      const bad = Object.keys(map).find((name) => !key.test(name));
      if (bad !== undefined) context.addIssue(`has the key ${JSON.stringify(bad)}, but keys must be ${keyRule}`);
    });
