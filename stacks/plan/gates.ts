// Whether an attempt holds anything up, as seen from the attempt and not from a plan's file.
import type { Context } from "../../lanes/context";
import { RECORD, type PlanId } from "../../lanes/record/objects";
import type { Circumstances } from "../../lanes/state/next-step";
import type { Observation } from "../../lanes/state/observe";
import { classify } from "../../lanes/state/verdict";
import { gateOf } from "./state";
import type { StoredPlan } from "./stored";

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

/** A plan's gate is open until it is decided, and any other until its lane is parked. A later launch closes both. */
export async function circumstancesOf(
  { cloud }: Context,
  seen: Observation,
  plan: StoredPlan | undefined,
  isLatest: boolean,
): Promise<Circumstances> {
  const name = gateName(seen, plan);
  if (name === undefined) return { isLatest };
  const decision = await RECORD.decision.read(cloud.bucket, seen);
  const isParked = !plan && seen.teardown?.swept === false;
  const openGate = { name, plan: plan && { issue: plan.issue, name: plan.name } };
  return { isLatest, decision, ...(isLatest && !decision && !isParked && { openGate }) };
}
