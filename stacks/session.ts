import type { Context } from "../lanes/context";
import { laneError } from "../lanes/errors";
import { laneFlags, stackName, type LaneId } from "../lanes/names";
import { flagLayer, resolveSettings, type Settings } from "../lanes/settings/sources";
import { observeLane, type Observation } from "../lanes/state/observe";
import { LaneError } from "../util/errors";
import type { ToolchainSearch } from "./engine/toolchain";

/** All that one command works with. */
export interface Session extends Context, Settings {
  toolchain: ToolchainSearch;
  /** A signal that fires after that long, or sooner if the user interrupts. */
  until: (ms: number) => AbortSignal;
  interrupted: () => boolean;
  /** Takes the engine's output, when the user wants to see it. */
  debug?: (text: string) => void;
}

export function withOptions(session: Session, values: Record<string, unknown>): Session {
  return { ...session, ...resolveSettings([values, session.given].map((layer) => flagLayer(layer, session.folder))) };
}

export interface Target {
  lane: LaneId;
  /** The latest, when absent. */
  attemptId?: string;
}

/** What a command prints, and its exit status. */
export interface Outcome<Result = Record<string, unknown>> {
  result: Result;
  exitCode?: number;
}

export const exists = (seen: Observation | undefined): seen is Observation =>
  Boolean(seen && (seen.spec ?? seen.instance ?? seen.teardown ?? seen.launching));

/** The reason is the old dispatcher's, which knew a lane only by its handle file. */
export function unknownTargetError({ site }: Context, { lane, attemptId }: Target): LaneError {
  const where = `the project ${site.project} or the bucket ${site.bucket}`;
  if (attemptId)
    return laneError(
      "unknown_attempt",
      `${stackName(lane)} has no attempt ${attemptId} in ${where}. \`lanes poll ${laneFlags(lane)}\` shows the latest.`,
    );
  return laneError(
    "missing_handle_sidecar",
    `There is no lane ${stackName(lane)} in ${where}. Check --lane-suffix, or see \`lanes list\`.`,
  );
}

export async function observeTarget(context: Context, target: Target): Promise<Observation> {
  const { current } = await observeLane(context, target.lane, target);
  if (!exists(current)) throw unknownTargetError(context, target);
  return current;
}
