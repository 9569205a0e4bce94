// What the commands in a lane's stack do. Stacks keep these commands and their input, so neither may ever change in a
// way that an older stack does not fit.
import { z } from "zod";
import { formatVersion } from "../../startup/contract/reports";
import type { Environment, Surroundings } from "../../util/surroundings";
import { connect } from "../context";
import { laneError } from "../errors";
import { parseStackName } from "../names";
import { specSchema } from "../record/schemas";
import { resolveSettings, variableLayer } from "../settings/sources";
import { yesOrNo } from "../settings/values";
import { despiteDamage, observeOne } from "../state/observe";
import { classify, isFinal } from "../state/verdict";
import { marksSchema } from "./cancellation";
import { acknowledge, adopt, claim, claimSchema } from "./claim";
import { release } from "./release";

/**
 * What the release hook does if its attempt is still live. Plain Pulumi leaves it unset, and the attempt is ended.
 * Lanes' commands end their own attempt before they run the engine, so a live one is some other launch's: a later one,
 * or the same lane's in another project. `refuse` fails the step, which keeps the stack. `leave` drops only the resource.
 */
export const IF_LIVE_VARIABLE = "LANES_IF_LIVE";

/** Makes an update only read the lane and bring the stack's outputs up to date. It launches nothing, and ends nothing. */
export function onlyObserves(env: Environment): boolean {
  const parsed = yesOrNo.safeParse(env.LANES_OBSERVE || "no");
  if (parsed.success) return parsed.data;
  throw laneError("invalid_settings", `LANES_OBSERVE must be 1 or 0, but is ${JSON.stringify(env.LANES_OBSERVE)}.`);
}

const target = z.object({
  format: formatVersion,
  project: z.string(),
  bucket: z.string(),
  namePrefix: z.string(),
  lane: z.string(),
  attemptId: z.string(),
});
const creation = z.union([
  z.object({ claim: claimSchema, folder: z.string(), force: z.boolean(), discardEvidence: z.boolean() }),
  z.object({ adopt: specSchema, leaseGeneration: z.string().optional() }),
]);
const sighting = z.object({ instanceId: z.string().nullable(), marks: marksSchema.optional() });
const insert = z.object({ zone: z.string(), body: z.looseObject({ name: z.string() }) });

export type LeaseInput = z.infer<typeof target> & z.infer<typeof creation>;
export type AckInput = z.infer<typeof target> & z.infer<typeof sighting>;
export type EnqueueInput = z.infer<typeof target> & z.infer<typeof insert>;
export type HookName = "claim" | "release" | "acknowledge" | "enqueue";

export async function runHook(name: string, input: unknown, surroundings: Surroundings): Promise<void> {
  const { project, bucket, namePrefix, attemptId, ...rest } = target.parse(input);
  const lane = parseStackName(rest.lane);
  const context = connect(surroundings, { project, bucket }, namePrefix);
  if (name === "claim") {
    const wanted = creation.parse(input);
    if ("adopt" in wanted) return adopt(context, lane, wanted.adopt, wanted.leaseGeneration);
    return claim({ ...context, folder: wanted.folder }, lane, wanted.claim, wanted);
  }
  if (name === "acknowledge") {
    const { instanceId, marks } = sighting.parse(input);
    return acknowledge(context, lane, attemptId, instanceId, marks);
  }
  if (name === "enqueue") {
    const { zone, body } = insert.parse(input);
    return context.cloud.compute.enqueueInstance(zone, body);
  }
  if (name !== "release") throw new Error(`There is no hook ${name}`);
  const ending = despiteDamage(context);
  const ifLive = context.env[IF_LIVE_VARIABLE] ?? (onlyObserves(context.env) && "refuse");
  if (ifLive && !isFinal(classify(await observeOne(ending, lane, attemptId)))) {
    const live = `${attemptId}, which is live in the project ${project}`;
    if (ifLive === "refuse") throw laneError("lane_relaunched", `The stack now holds ${live}, so it is kept.`);
    return context.warn(
      `This stack no longer tracks ${live}. It runs on. Give each project its own stateBackend.`,
      "attempt_untracked",
    );
  }
  // `force` and `discardEvidence` come from today's environment, since allowing them at launch does not allow them now.
  await release(ending, lane, attemptId, resolveSettings([variableLayer(context.env, context.folder)]).options);
}
