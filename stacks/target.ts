// The attempt that a command is about.
import type { Context } from "../lanes/context";
import { laneError } from "../lanes/errors";
import { laneWord, stackName, type LaneId } from "../lanes/names";
import { nodesOf } from "../lanes/state/nodes";
import { observeLane, type Observation } from "../lanes/state/observe";
import { LaneError } from "../util/errors";

export interface Target {
  lane: LaneId;
  /** The latest, when absent. */
  attemptId?: string;
  /** One of its nodes, for the commands that can take one. */
  node?: number;
}

export const exists = (seen: Observation | undefined): seen is Observation =>
  Boolean(seen && (seen.spec ?? seen.instance ?? seen.teardown ?? (seen.launching || seen.damaged?.length)));

/** The reason `missing_handle_sidecar` is the old dispatcher's, which knew a lane only by its handle file. */
export function unknownTargetError({ site }: Context, { lane, attemptId }: Target): LaneError {
  const where = `the project ${site.project} or the bucket ${site.bucket}`;
  if (attemptId)
    return laneError(
      "unknown_attempt",
      `${stackName(lane)} has no attempt ${attemptId} in ${where}. \`lanes poll ${laneWord(lane)}\` shows the latest.`,
    );
  return laneError(
    "missing_handle_sidecar",
    `There is no lane ${stackName(lane)} in ${where}. Check --lane-suffix, or see \`lanes list\`.`,
  );
}

export function chooseNode(seen: Observation, node = 0): Observation {
  const nodes = nodesOf(seen);
  const chosen = nodes[node];
  if (chosen) return chosen;
  const choices = nodes.length > 1 ? `Its nodes are 0 to ${nodes.length - 1}.` : "It has only node 0.";
  throw laneError("unknown_node", `${seen.attemptId} has no node ${node}. ${choices}`);
}

export async function observeTarget(context: Context, target: Target): Promise<Observation> {
  const { current } = await observeLane(context, target.lane, target);
  if (!exists(current)) throw unknownTargetError(context, target);
  return current;
}
