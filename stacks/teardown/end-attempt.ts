// The one teardown, which park, finalize and cancel all end with.
import { asLaneError } from "../../lanes/errors";
import { closeSweptGate, release } from "../../lanes/lifecycle/release";
import { deleteSnapshots } from "../../lanes/lifecycle/snapshot";
import { stackName, type LaneId } from "../../lanes/names";
import { observeLane, observeOne, type LaneView, type Observation } from "../../lanes/state/observe";
import { queuedLaunchOf } from "../../lanes/state/queue";
import { summaryOf, type Summary } from "../../lanes/state/summary";
import { finalizeHandle } from "../compat/handle";
import { destroyStack } from "../engine/stack";
import type { Session } from "../session";
import { exists, unknownTargetError, type Target } from "../target";

export interface TeardownTarget extends Target {
  handleFile?: string;
}

/** The attempt's last summary, unless the launch never made one. */
export type TeardownResult = Partial<Omit<Summary, "attempt_id">> & {
  attempt_id: string | null;
  stack_removed: boolean;
  sidecar_finalized: string | null;
  chosen_kind: "gcp";
  pod_name: string | null;
};

async function removeStack(session: Session, lane: LaneId): Promise<boolean> {
  try {
    return await destroyStack(session, lane, { LANES_DISCARD_EVIDENCE: String(session.options.discardEvidence) });
  } catch (error) {
    const known = asLaneError(error);
    if (!known) throw error;
    throw known.with({ vm_deleted: true }, `The VM is gone and bills no more, but its stack remains. ${known.message}`);
  }
}

/** The VM goes first, without the engine, so that neither a lock nor a lost state can keep the bill running. */
export async function tearDown(session: Session, seen: Observation, handleFile?: string): Promise<TeardownResult> {
  const { lane, attemptId } = seen;
  await release(session, lane, attemptId, session.options);
  await closeSweptGate(session, seen);
  const view = await observeLane(session, lane);
  const isLatest =
    ([attemptId, null, undefined].includes(view.lease?.attemptId) || !view.lease?.held) && !queuedLaunchOf(view);
  if (isLatest)
    for (const stray of view.attempts.filter(({ instance }) => instance))
      await release(session, lane, stray.attemptId, session.options);
  if (session.options.discardEvidence) await deleteSnapshots(session, seen);
  const summary = await summaryOf(session, await observeOne(session, lane, attemptId));
  const stackRemoved = isLatest && (await removeStack(session, lane));
  const handle = isLatest ? finalizeHandle(session, lane, attemptId, handleFile) : null;
  return {
    ...summary,
    phase: "teardown",
    chosen_kind: "gcp",
    pod_name: summary.instance_name,
    stack_removed: stackRemoved,
    sidecar_finalized: handle,
  };
}

export const withoutAttempt = (lane: LaneId, instanceName: string | null): TeardownResult => ({
  ok: true,
  issue: lane.issue,
  lane: stackName(lane),
  attempt_id: null,
  phase: "teardown",
  chosen_kind: "gcp",
  pod_name: instanceName,
  stack_removed: false,
  sidecar_finalized: null,
});

/** A launch that never got a VM leaves a stack and no attempt. */
export async function tearDownLatest(
  session: Session,
  target: TeardownTarget,
  { current, lease }: LaneView,
): Promise<TeardownResult> {
  const { lane } = target;
  if (exists(current)) return tearDown(session, current, target.handleFile);
  if (!lease || target.attemptId) throw unknownTargetError(session, target);
  if (lease.attemptId) await release(session, lane, lease.attemptId, session.options);
  return {
    ...withoutAttempt(lane, lease.instanceName),
    stack_removed: await removeStack(session, lane),
    sidecar_finalized: finalizeHandle(session, lane, undefined, target.handleFile),
  };
}

/** Ends one attempt, and no launch. */
export async function endAttempt(
  session: Session,
  target: TeardownTarget & { attemptId: string },
): Promise<TeardownResult> {
  return tearDownLatest(session, target, await observeLane(session, target.lane, target));
}
