// park, finalize and cancel: three sets of conditions in front of one teardown.
import { laneError } from "../../lanes/errors";
import { drain } from "../../lanes/lifecycle/release";
import { laneWord, stackName } from "../../lanes/names";
import { refusalOf } from "../../lanes/state/detached";
import { observeLane } from "../../lanes/state/observe";
import { sentinelsOf } from "../../lanes/state/sentinels";
import { queuedLaunchOf } from "../../lanes/state/queue";
import { classify, isFinal } from "../../lanes/state/verdict";
import type { Session } from "../session";
import { exists, observeTarget } from "../target";
import { cancel } from "./cancel";
import { tearDown, tearDownLatest, type TeardownResult, type TeardownTarget } from "./end-attempt";
import { unverified, verify } from "./verify";

export { cancel, type TeardownResult, type TeardownTarget };

export async function finalize(
  session: Session,
  target: TeardownTarget,
  skipConfirm: boolean,
): Promise<TeardownResult> {
  const view = await observeLane(session, target.lane, { ...target, withDetached: !target.attemptId });
  const { current } = view;
  const isLaunching = current ? classify(current).stage === "pending" : false;
  if (!target.attemptId && (queuedLaunchOf(view) || isLaunching)) {
    if (skipConfirm) return cancel(session, target);
    const advice = `Run \`lanes wait ${laneWord(target.lane)}\`, or \`lanes cancel\`.`;
    throw unverified("confirm_artifacts_failed", `${stackName(target.lane)} is being launched. ${advice}`, current);
  }
  // The runner gave up on it, so there is nothing to verify. Forcing the end of a live lane must also end its retries.
  if (refusalOf(view) || (skipConfirm && view.detached?.ended === null && current && !isFinal(classify(current))))
    return cancel(session, target);
  if (!exists(current)) return tearDownLatest(session, target, view);
  const seen =
    classify(current).stage === "saving" || skipConfirm
      ? await drain(session, current, { ...session.options, request: "parked" })
      : current;
  if (!skipConfirm && !seen.teardown) await verify(session, seen);
  return tearDown(session, seen, target.handleFile);
}

export async function park(session: Session, target: TeardownTarget): Promise<TeardownResult> {
  const first = await observeTarget(session, target);
  const word = laneWord(first.lane);
  const { stage } = classify(first);
  const mayBeAtGate =
    stage === "saving" || (stage === "live" && sentinelsOf(first).some((each) => each.blocks_pipeline));
  const seen = mayBeAtGate ? await drain(session, first, { ...session.options, request: "parked" }) : first;
  const verdict = classify(seen);
  if (verdict.status !== "gate") {
    const advice = `Use \`lanes ${isFinal(verdict) ? "finalize" : "cancel"} ${word}\` to end it.`;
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
      `the gate's sentinels are only on the disk. Run \`lanes rescue ${word}\` first, or pass --discard-evidence.`,
      seen,
    );
  }
  return tearDown(session, seen, target.handleFile);
}
