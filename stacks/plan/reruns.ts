// Which of a plan's ended lanes get one more try.
import type { Context } from "../../lanes/context";
import { laneError } from "../../lanes/errors";
import { laneWord } from "../../lanes/names";
import type { Plan, PlanLane } from "./document";
import { withReruns, type LaneState, type StateName } from "./state";

export interface Rerunning {
  rerunFailed: boolean;
  /** Names of lanes or of matrices. */
  rerun: string[];
}

/** Either also takes up a plan that was cancelled. */
export const asksForRerun = ({ rerunFailed, rerun }: Rerunning): boolean => rerunFailed || rerun.length > 0;

export const isNamedIn = (names: string[], { name, group }: PlanLane): boolean =>
  names.includes(name) || names.includes(group);

export function checkRerunNames({ warn }: Context, { lanes, maxCost }: Plan, { rerun }: Rerunning): void {
  const unknown = rerun.find((name) => !lanes.some((lane) => isNamedIn([name], lane)));
  if (unknown !== undefined) {
    const names = lanes.map(({ name }) => name).join(", ");
    throw laneError("usage", `--rerun: the plan has no lane ${JSON.stringify(unknown)}. Its lanes are ${names}.`);
  }
  const isNeeded = (lane: PlanLane): boolean => lanes.some(({ needs }) => needs.includes(lane.name));
  if (maxCost !== undefined && lanes.some((lane) => isNamedIn(rerun, lane) && isNeeded(lane)))
    warn(
      "What the later lanes have spent on the earlier outputs no longer counts towards the plan's maxCost.",
      "cost_cap_restarts",
    );
}

/** Their last attempts. A person who runs a plan again wants what the cloud ended to go on. A schedule must keep to the retries. */
export function chooseReruns(lanes: LaneState[], asked: Rerunning, isByPerson: boolean): string[] {
  const states: StateName[] = asked.rerunFailed ? ["lost", "failed", "rejected"] : isByPerson ? ["lost"] : [];
  // A named lane that is running is left to it, so that a command which was killed can be run again.
  const isChosen = ({ state, planned }: LaneState): boolean =>
    states.includes(state) || (state !== "running" && isNamedIn(asked.rerun, planned));
  const reruns = lanes.filter(isChosen).flatMap(({ tries }) => tries.at(-1)?.attemptId ?? []);
  const after = withReruns(lanes, reruns);
  const live = lanes.find(({ state }, index) => state === "running" && after[index]?.state !== state);
  if (!live) return reruns;
  const advice = `Wait for it, or run \`lanes cancel ${laneWord(live.planned.lane)}\` first.`;
  throw laneError("plan_busy", `--rerun: ${live.planned.name} is still running on the earlier outputs. ${advice}`);
}
