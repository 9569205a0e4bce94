// park, finalize and cancel: three sets of conditions in front of one teardown.
import { asLaneError, laneError } from "../../lanes/errors";
import { drain, release } from "../../lanes/lifecycle/release";
import { laneFlags, snapshotName, stackName, type LaneId } from "../../lanes/names";
import { observeLane, observeOne, sentinelsOf, type Observation } from "../../lanes/state/observe";
import { summaryOf, type Summary } from "../../lanes/state/summary";
import { classify, isFinal } from "../../lanes/state/verdict";
import { finalizeHandle } from "../compat/handle";
import { destroyStack } from "../engine/stack";
import type { Session } from "../session";
import { exists, observeTarget, unknownTargetError, type Target } from "../target";
import { unverified, verify } from "./verify";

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
async function tearDown(
  session: Session,
  { lane, attemptId }: Observation,
  handleFile?: string,
): Promise<TeardownResult> {
  await release(session, lane, attemptId, session.options);
  const view = await observeLane(session, lane);
  const isLatest = [attemptId, null, undefined].includes(view.lease?.attemptId) || !view.lease?.held;
  if (isLatest)
    for (const stray of view.attempts.filter(({ instance }) => instance))
      await release(session, lane, stray.attemptId, session.options);
  if (session.options.discardEvidence) await session.cloud.compute.deleteSnapshot(snapshotName(attemptId));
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

/** A launch that never got a VM leaves a stack and no attempt. */
async function withAttempt(
  session: Session,
  target: TeardownTarget,
  work: (seen: Observation) => Promise<TeardownResult>,
): Promise<TeardownResult> {
  const { lane } = target;
  const { current, lease } = await observeLane(session, lane, target);
  if (exists(current)) return work(current);
  if (!lease || target.attemptId) throw unknownTargetError(session, target);
  if (lease.attemptId) await release(session, lane, lease.attemptId, session.options);
  const removed = {
    stack_removed: await removeStack(session, lane),
    sidecar_finalized: finalizeHandle(session, lane, undefined, target.handleFile),
  };
  return {
    ok: true,
    issue: lane.issue,
    lane: stackName(lane),
    attempt_id: null,
    phase: "teardown",
    chosen_kind: "gcp",
    pod_name: lease.instanceName,
    ...removed,
  };
}

export function finalize(session: Session, target: TeardownTarget, skipConfirm: boolean): Promise<TeardownResult> {
  return withAttempt(session, target, async (first) => {
    const seen =
      classify(first).stage === "saving" || skipConfirm
        ? await drain(session, first, { ...session.options, request: "parked" })
        : first;
    if (!skipConfirm && !seen.teardown) await verify(session, seen);
    return tearDown(session, seen, target.handleFile);
  });
}

export function cancel(session: Session, target: TeardownTarget): Promise<TeardownResult> {
  return withAttempt(session, target, (seen) => tearDown(session, seen, target.handleFile));
}

export async function park(session: Session, target: TeardownTarget): Promise<TeardownResult> {
  const first = await observeTarget(session, target);
  const flags = laneFlags(first.lane);
  const { stage } = classify(first);
  const mayBeAtGate =
    stage === "saving" || (stage === "live" && sentinelsOf(first).some((each) => each.blocks_pipeline));
  const seen = mayBeAtGate ? await drain(session, first, { ...session.options, request: "parked" }) : first;
  const verdict = classify(seen);
  if (verdict.status !== "gate") {
    const advice = `Use \`lanes ${isFinal(verdict) ? "finalize" : "cancel"} ${flags}\` to end it.`;
    throw laneError(
      "not_at_gate",
      `${stackName(seen.lane)} is not at a blocking gate: its status is ${verdict.status}. ${advice}`,
    );
  }
  const sentinels = sentinelsOf(seen);
  const isSafe = sentinels.some((each) => each.blocks_pipeline) && sentinels.every(({ stored }) => stored);
  if (!isSafe && seen.instance && !session.options.discardEvidence) {
    throw unverified(
      "sentinels_not_saved",
      `the gate's sentinels are only on the disk. Run \`lanes rescue ${flags}\` first, or pass --discard-evidence.`,
      seen,
    );
  }
  return tearDown(session, seen, target.handleFile);
}
