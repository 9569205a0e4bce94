// A compiled plan as it is stored: for the runner, and beside the records, where any machine and the dashboard find it.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { DamagedError } from "../../cloud/storage";
import type { Context } from "../../lanes/context";
import { JsonObject, planFolder, type PlanId } from "../../lanes/record/objects";
import { resolveSettings } from "../../lanes/settings/sources";
import { formatVersion } from "../../startup/contract/reports";
import type { Plan } from "./document";

const laneSchema = z.object({
  name: z.string(),
  group: z.string(),
  lane: z.object({ issue: z.number(), suffix: z.string().optional() }),
  needs: z.array(z.string()),
  matrix: z.record(z.string(), z.string()).optional(),
  gate: z.boolean().optional(),
  place: z.string(),
  requestId: z.string().optional(),
  /** The options as they were given, so that a later version parses them by its own rules. */
  given: z.record(z.string(), z.unknown()),
  origins: z.record(z.string(), z.object({ source: z.string(), overrides: z.array(z.string()) })),
});

export const storedPlanSchema = z.object({
  folder: z.string(),
  file: z.string().optional(),
  issue: z.number(),
  name: z.string(),
  maxParallel: z.number(),
  maxCost: z.number().optional(),
  lanes: z.array(laneSchema),
  warnings: z.array(z.object({ code: z.string(), note: z.string() })).optional(),
});
export type StoredPlan = z.infer<typeof storedPlanSchema>;

export const toStored = ({ lanes, ...head }: Plan): StoredPlan => ({
  ...head,
  lanes: lanes.map(({ settings: { given, origins }, ...lane }) => ({ ...lane, given, origins })),
});

/** `site` takes the place of the writer's own values. */
export function fromStored(plan: StoredPlan, site: Record<string, unknown> = {}): Plan {
  const lanes = plan.lanes.map(({ given, origins, ...lane }) => {
    const describe = (key: string): string => `${lane.place}: ${key}`;
    return {
      ...lane,
      settings: resolveSettings([{ values: { ...given, ...site }, origins, describe, folder: plan.folder }]),
    };
  });
  return { ...plan, lanes };
}

const NAME = "plan.json";
const STORED = new JsonObject(
  (id: PlanId) => planFolder(id) + NAME,
  z.object({ format: formatVersion, plan: storedPlanSchema }),
  1,
);

export const readStoredPlan = async ({ cloud }: Context, id: PlanId): Promise<StoredPlan | undefined> =>
  (await STORED.read(cloud.bucket, id))?.plan;

/** For work that can do without it. The next run of the plan writes it anew. */
export const readUnlessDamaged = (context: Context, id: PlanId): Promise<StoredPlan | undefined> =>
  readStoredPlan(context, id).catch((error: unknown) => {
    if (!(error instanceof DamagedError)) throw error;
    context.warn(error.message, "record_damaged");
    return undefined;
  });

/** Notes the plan as it was last run. One that a schedule runs again and again is only read. */
export async function storePlan(context: Context, compiled: Plan): Promise<void> {
  const plan = JSON.parse(JSON.stringify(toStored(compiled))) as StoredPlan;
  const stored = await readUnlessDamaged(context, plan);
  if (!isDeepStrictEqual(stored, plan)) await STORED.write(context.cloud.bucket, plan, { plan });
}

/** `generation` changes when the plan does. */
export async function listStoredPlans(
  { cloud }: Context,
  issue?: number,
): Promise<(PlanId & { generation: string })[]> {
  const objects = await cloud.bucket.list(issue === undefined ? "plans/" : `plans/issue-${issue}/`);
  return objects.flatMap(({ name: path, generation }) => {
    const [, number, name, file] = /^plans\/issue-(\d+)\/([^/]+)\/(.*)$/.exec(path) ?? [];
    return name && file === NAME ? { issue: Number(number), name, generation } : [];
  });
}
