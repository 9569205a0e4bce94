// Whether an attempt holds anything up, as seen from the attempt and not from a plan's file.
import type { Context } from "../../lanes/context";
import { RECORD, requestsFolder, type PlanId } from "../../lanes/record/objects";
import type { Circumstances } from "../../lanes/state/next-step";
import type { Observation } from "../../lanes/state/observe";
import { awaitsPark, classify } from "../../lanes/state/verdict";
import { orError } from "../fleet/or-error";
import { gateOf } from "./state";
import { listStoredPlans, readUnlessDamaged, type StoredPlan } from "./stored";

/** The plan that launched the attempt, which its request id names. */
export function planIdOf({ lane, spec }: Observation): PlanId | undefined {
  const [, name] = /^plan\/([a-z0-9-]+)\//.exec(spec?.requestId ?? "") ?? [];
  return name ? { issue: lane.issue, name } : undefined;
}

/** Of these plans, the attempt's own. Format 1 does not name it, so there any plan with that lane is taken. */
export function ownPlan(seen: Observation, plans: StoredPlan[]): StoredPlan | undefined {
  const { lane, spec } = seen;
  return plans.find(
    ({ issue, name, lanes }) =>
      issue === lane.issue &&
      lanes.some((each) => each.name === lane.suffix) &&
      (spec?.format === 1 || planIdOf(seen)?.name === name),
  );
}

/** The gate at which the attempt ended, decided or not. Outside a plan, only a blocking sentinel is one. */
export function gateName(seen: Observation, plan: StoredPlan | undefined): string | undefined {
  const verdict = classify(seen);
  const planned = plan?.lanes.find(({ name }) => name === seen.lane.suffix);
  return planned || verdict.status === "gate" ? gateOf(planned ?? {}, seen, verdict) : undefined;
}

/** A plan of version 0.1.0 launched each lane with a suffix and a request id, and tore it down at its gate. */
async function mayBeOfOldPlan({ cloud }: Context, { lane, spec, teardown }: Observation): Promise<boolean> {
  if (spec?.format !== 1 || !lane.suffix || !teardown) return false;
  return (await cloud.bucket.list(requestsFolder(lane))).length > 0;
}

/** A plan's gate is open until it is decided, and any other until its lane is parked. A later launch closes both. */
export async function circumstancesOf(
  context: Context,
  seen: Observation,
  stored: StoredPlan | undefined,
  isLatest: boolean,
): Promise<Circumstances> {
  const name = gateName(seen, stored);
  if (name === undefined) return { isLatest, plan: stored };
  const { found: decision, error } = await orError(RECORD.decision.read(context.cloud.bucket, seen));
  const plan = stored ?? ((await mayBeOfOldPlan(context, seen)) ? "unknown" : undefined);
  const isParked = !plan && !awaitsPark(seen);
  return {
    isLatest,
    plan,
    decision,
    unreadableDecision: error?.message,
    openGate: isLatest && !decision && !isParked ? name : undefined,
  };
}

export async function planOfAttempt(context: Context, seen: Observation): Promise<StoredPlan | undefined> {
  const ids = seen.spec?.format === 1 ? await listStoredPlans(context, seen.lane.issue) : [planIdOf(seen) ?? []].flat();
  const plans = await Promise.all(ids.map((id) => readUnlessDamaged(context, id)));
  return ownPlan(
    seen,
    plans.flatMap((plan) => plan ?? []),
  );
}
