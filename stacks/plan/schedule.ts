// What a plan does next. These are pure functions of the plan, its lanes' states and what this run has under way.
import { sampleLadder } from "../../lanes/capacity/ladder";
import { isRetried } from "../../lanes/reasons";
import type { Observation } from "../../lanes/state/observe";
import { worstCaseUsd } from "../../lanes/state/summary";
import { isLastRetry } from "../launch/retry-policy";
import type { Plan } from "./document";
import type { PlanView } from "./report";
import type { LaneState } from "./state";

export type Action =
  | {
      kind: "launch";
      lane: LaneState;
      /** Which try it is, from 0. */ index: number;
      budget?: number;
      isLast: boolean;
      afresh: boolean;
    }
  | { kind: "tearDown"; lane: LaneState; attemptId: string }
  | { kind: "refuseForCost"; lane: LaneState };

/** What one run of the plan knows beyond the records. Lanes go by their names in the plan. */
export interface RunState {
  /** The lanes with a launch or a teardown under way, and the money that each has been promised. */
  busy: Map<string, { isLaunch: boolean; budget: number }>;
  /** Those that were busy when the records were read. Their states may be out of date. */
  wereBusy: Set<string>;
  /** A failed launch leaves no record. */
  failedLaunches: Map<string, number>;
  /** The attempts whose teardown has been tried. */
  tornDown: Set<string>;
}

/** What a live try costs if it runs to its limit. */
function reservedUsd({ state, tries }: LaneState): number {
  const { spec } = tries.at(-1) ?? {};
  return state === "running" && spec ? (worstCaseUsd(spec.hourlyUsd, spec.guest.seconds.maxRun) ?? 0) : 0;
}

/** For a machine whose price is not known. */
const LEAST_HOURLY_USD = 0.06;

/** A minute of the lane's cheapest machine. */
function leastUsefulBudget({ settings }: LaneState): number {
  const rates = sampleLadder(settings.options).map(({ hourlyUsd }) => hourlyUsd ?? LEAST_HOURLY_USD);
  return (rates.length > 0 ? Math.min(...rates) : LEAST_HOURLY_USD) / 60;
}

/** What is left of the cap if every live VM runs to its limit, shared among the lanes that could start next. */
function nextBudget({ maxCost }: Plan, lanes: LaneState[], busy: RunState["busy"], slots: number): number | undefined {
  if (maxCost === undefined) return undefined;
  const committed = lanes.reduce(
    (sum, lane) => sum + lane.spentUsd + Math.max(reservedUsd(lane), busy.get(lane.planned.name)?.budget ?? 0),
    0,
  );
  const unstarted = lanes.filter(
    ({ state, planned }) => ["ready", "waiting"].includes(state) && !busy.get(planned.name)?.isLaunch,
  );
  return (maxCost - committed) / Math.max(1, Math.min(slots, unstarted.length));
}

/** A disk with unsaved evidence stays, for a rescue. */
function teardownOf(lane: LaneState, cancelled: boolean, { tornDown }: RunState): Action[] {
  const last = lane.tries.at(-1);
  if (!last || !lane.verdict || last.teardown || tornDown.has(last.attemptId)) return [];
  // A launch that was under way may have slipped past the cancellation, so then a live attempt is ended too.
  if (lane.verdict.stage !== "ended" && !cancelled) return [];
  if (lane.verdict.unsaved && last.instance?.status !== "RUNNING") return [];
  return [{ kind: "tearDown", lane, attemptId: last.attemptId }];
}

/** A running try that was never acknowledged is launched again under its own id, which adopts it. */
export const earlierTries = ({ state, tries }: LaneState): Observation[] =>
  state === "running" ? tries.slice(0, -1) : tries;

function launchOf(lane: LaneState, budget: number | undefined, { failedLaunches }: RunState): Action {
  const failures = failedLaunches.get(lane.planned.name) ?? 0;
  const index = earlierTries(lane).length + failures;
  const wasInterrupted = isRetried(lane.verdict?.reason);
  const isRetry = wasInterrupted || (!lane.verdict && failures > 0);
  const isLast = isRetry && isLastRetry(index, lane.settings.options.retries);
  // After the user's own failure the code may have been mended, and the outputs are not to be trusted.
  return { kind: "launch", lane, index, budget, isLast, afresh: lane.state === "ready" && !wasInterrupted };
}

export function nextActions(plan: Plan, { lanes, cancelled, refusals }: PlanView, run: RunState): Action[] {
  const { wereBusy } = run;
  const busy = new Map(run.busy);
  const takesSlot = ({ state, planned }: LaneState): boolean =>
    state === "running" || (state === "ready" && wereBusy.has(planned.name));
  let slots = plan.maxParallel - lanes.filter(takesSlot).length;
  // Work that ended while the records were read may have spent money that they do not show yet.
  const isOutOfDate = [...wereBusy].some((name) => !busy.has(name));
  const actions: Action[] = [];
  const launch = (lane: LaneState, budget: number | undefined): void => {
    actions.push(launchOf(lane, budget, run));
    busy.set(lane.planned.name, { isLaunch: true, budget: budget ?? 0 });
  };
  for (const lane of lanes) {
    if (wereBusy.has(lane.planned.name) || refusals?.has(lane.planned.name)) continue;
    const last = lane.tries.at(-1);
    if (cancelled || !["ready", "running"].includes(lane.state)) {
      actions.push(...teardownOf(lane, cancelled, run));
    } else if (lane.state === "running") {
      if (last && !last.ack && !last.launching) launch(lane, plan.maxCost && reservedUsd(lane));
    } else if (slots > 0 && !isOutOfDate) {
      const budget = nextBudget(plan, lanes, busy, slots);
      if (budget === undefined || budget >= leastUsefulBudget(lane)) {
        launch(lane, budget);
        slots--;
      } else if (slots === plan.maxParallel) {
        // No other lane runs, so none will give back a part of its budget.
        actions.push({ kind: "refuseForCost", lane });
      }
    }
  }
  return actions;
}
