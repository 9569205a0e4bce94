// The parameters of the dashboard's addresses.
import { z } from "zod";
import { laneError } from "../../lanes/errors";
import { ATTEMPT_ID, tryParseStackName } from "../../lanes/names";

const whole = z
  .string()
  .regex(/^\d{1,15}$/)
  .transform(Number);

/** `refresh` is set when a page that is open asks for itself again. */
export const pageQuery = z.object({
  refresh: z.string().optional(),
  filter: z.string().default(""),
  page: whole.default(1),
});
export type PageQuery = z.infer<typeof pageQuery>;

export const attemptQuery = pageQuery.extend({
  lane: z.string().transform((name, context) => {
    const lane = tryParseStackName(name);
    if (!lane) context.addIssue("names no lane");
    return lane ?? z.NEVER;
  }),
  attempt: z.string().regex(ATTEMPT_ID),
  node: whole.optional(),
  log: z.enum(["workload", "setup"]).optional(),
});
export type AttemptQuery = z.infer<typeof attemptQuery>;

export const logQuery = attemptQuery.extend({ position: whole.optional(), lastChunk: whole.default(0) });
export const searchQuery = attemptQuery.extend({ text: z.string().min(1) });
export const fileQuery = attemptQuery.extend({ path: z.string() });

export const planQuery = pageQuery.extend({
  issue: whole,
  plan: z.string().regex(/^[a-z0-9-]+$/),
  sort: z.string().optional(),
  desc: z.string().optional(),
});
export type PlanQuery = z.infer<typeof planQuery>;

export function parseQuery<Query>(schema: z.ZodType<Query>, query: URLSearchParams): Query {
  const parsed = schema.safeParse(Object.fromEntries(query));
  if (parsed.success) return parsed.data;
  throw laneError("usage", `That address has no valid ${String(parsed.error.issues[0]?.path[0])}.`);
}

/** An address within the dashboard. Its first page is at the empty path. */
export function linkTo(path: string, query: Record<string, string | number | undefined> = {}): string {
  const given = Object.entries(query).flatMap(([key, value]) =>
    value === undefined || value === "" ? [] : [[key, String(value)]],
  );
  return `./${path}${given.length > 0 ? `?${String(new URLSearchParams(given as [string, string][]))}` : ""}`;
}
