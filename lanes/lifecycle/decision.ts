// The reconnect decision: what a launch, or a plain `pulumi up`, does about what it finds.
import { EXIT, LaneError } from "../../util/errors";
import { Deadline, pollUntil } from "../../util/waiting";
import type { Context } from "../context";
import { laneError } from "../errors";
import { LABEL, laneWord, ownerLabel, stackName, type LaneId } from "../names";
import type { LaunchRequest } from "../request/request";
import { workloadDigest } from "../request/workload";
import { observeLane, type LaneView, type Observation } from "../state/observe";
import { classify } from "../state/verdict";
import { refuseIfCancelled } from "./cancellation";
import { findEarlierLaunch } from "./request-id";

export type Decision =
  | { action: "create"; outcome: "created" | "replaced" }
  | { action: "reconnect"; attempt: Observation }
  | { action: "replay"; attempt: Observation }
  | { action: "wait"; why: string; seconds: number }
  | { action: "refuse"; error: LaneError };

/** Who launches what, and what they allow. */
export interface Launcher {
  owner: string;
  digest: string;
  replace: boolean;
  force: boolean;
  /** See `LaunchRequest`. Without it, every acknowledged attempt counts as an earlier launch's. */
  acknowledgedBefore?: string[];
}

const OTHER_LAUNCH_SECONDS = 300;
/** For stopping the workload before a save, and for powering off after it. */
const AROUND_SAVING_SECONDS = 90;

export function savingSeconds({ spec }: Observation): number {
  return (
    AROUND_SAVING_SECONDS +
    Math.max(spec?.guest.seconds.saveAfterSuccess ?? 0, spec?.guest.seconds.saveAfterFailure ?? 0)
  );
}

/** The VM's label outranks the record, which guests can write to. The old dispatcher's VMs have no owner. */
export function hasOtherOwner({ instance, spec }: Observation, principal: string): boolean {
  const label = instance ? instance.labels[LABEL.owner] : spec && ownerLabel(spec.owner);
  return label !== undefined && label !== ownerLabel(principal);
}

export function otherOwnerError(lane: LaneId, owner: string | undefined): LaneError {
  const note = `${stackName(lane)} is live and belongs to ${owner ?? "someone else"}. Ending it takes --force.`;
  return laneError("owned_by_another", note, { fields: { owner: owner ?? null } });
}

function busyError(seen: Observation, launcher: Launcher): LaneError {
  const what = hasOtherOwner(seen, launcher.owner)
    ? `a workload of ${seen.spec?.owner ?? "another owner"}`
    : "a different workload (other code, command, setup or environment)";
  const advice = "Use --lane-suffix to run beside it, or --replace to cancel it first.";
  const fields = {
    attempt_id: seen.attemptId,
    instance_name: seen.instance?.name ?? null,
    owner: seen.spec?.owner ?? null,
  };
  return laneError(
    "lane_busy",
    `Nothing was started: ${stackName(seen.lane)} is busy with ${what}, as ${seen.attemptId}. ${advice}`,
    { fields },
  );
}

export function decide(view: LaneView, launcher: Launcher): Decision {
  const [foreign] = view.foreign;
  if (foreign) {
    const note = `A VM named ${foreign.name} exists in ${foreign.zone}, and Lanes did not make it. Use --lane-suffix, or delete it yourself.`;
    return { action: "refuse", error: laneError("name_taken", note) };
  }
  const isSame = (seen: Observation): boolean =>
    seen.spec !== undefined &&
    (seen.instance?.labels[LABEL.workload] ?? seen.spec.workloadDigest) === launcher.digest &&
    !hasOtherOwner(seen, launcher.owner);
  const judged = view.attempts.map((seen) => ({ seen, ...classify(seen) }));
  for (const { seen, stage, reason, phase } of judged) {
    const isLive = stage === "live" || (stage === "pending" && seen.instance !== undefined);
    if (isLive && !isSame(seen) && !launcher.replace) return { action: "refuse", error: busyError(seen, launcher) };
    if (isLive && hasOtherOwner(seen, launcher.owner) && !launcher.force)
      return { action: "refuse", error: otherOwnerError(seen.lane, seen.spec?.owner) };
    // Until each of several nodes has been made, it is not known whether the launch got them all.
    const mayLackVm = !seen.instance || (seen.nodes !== undefined && !seen.ack);
    if (seen.launching || (stage === "pending" && mayLackVm)) {
      return { action: "wait", why: "another launch of this lane is under way", seconds: OTHER_LAUNCH_SECONDS };
    }
    // If no caller was told of this attempt, or a concurrent launch made it, then it is the one that our caller asked
    // for. It is adopted even if it has ended, since a new attempt would run the same work twice.
    const isUnreported = !seen.ack || launcher.acknowledgedBefore?.includes(seen.attemptId) === false;
    const mayHaveRun = (isLive || phase !== null) && reason !== "superseded";
    // A teardown by the janitor, unlike a caller's, does not show that anyone has heard of the attempt.
    const wasEndedByCaller = seen.teardown !== undefined && !seen.teardown.swept;
    const shouldAdopt = isUnreported && mayHaveRun && !wasEndedByCaller && seen === view.current;
    if (isSame(seen) && (shouldAdopt || (isLive && !launcher.replace))) return { action: "reconnect", attempt: seen };
    if (stage === "saving")
      return { action: "wait", why: `${seen.attemptId} is saving its evidence`, seconds: savingSeconds(seen) };
  }
  return { action: "create", outcome: view.attempts.some(({ instance }) => instance) ? "replaced" : "created" };
}

export interface Decided {
  view: LaneView;
  decision: Extract<Decision, { action: "create" | "reconnect" | "replay" }>;
  acknowledgedBefore: string[];
}

/** Decides, waiting where the decision is to wait. A preview never waits: it shows what would follow. */
export async function awaitDecision(
  context: Context,
  request: LaunchRequest,
  { preview = false } = {},
): Promise<Decided> {
  const { lane, owner, options } = request;
  const { requestId, replace, force } = options;
  const deadline = new Deadline(Infinity);
  let { acknowledgedBefore } = request;
  let waitingFor: string | undefined;
  const read = async (): Promise<Omit<Decided, "decision"> & { decision: Decision }> => {
    const view = await observeLane(context, lane);
    // After the observation, so that a lane which a cancel has just emptied is not taken for free.
    await refuseIfCancelled(context, lane, request.marks ?? {});
    acknowledgedBefore ??= view.attempts.filter(({ ack }) => ack).map(({ attemptId }) => attemptId);
    const earlier = requestId ? await findEarlierLaunch(context, request, requestId) : undefined;
    // An attempt that was never acknowledged is reconnected to instead, which also completes its stack.
    if (earlier && (earlier.ack || earlier.teardown || earlier.attemptId !== view.current?.attemptId))
      return { view, decision: { action: "replay", attempt: earlier }, acknowledgedBefore };
    const digest = earlier?.spec?.workloadDigest ?? workloadDigest(request);
    const decision = decide(view, { owner, digest, replace, force, acknowledgedBefore });
    if (decision.action === "wait" && decision.why !== waitingFor) {
      waitingFor = decision.why;
      deadline.reset(decision.seconds);
      context.say(`${preview ? "An update would wait" : "Waiting"}: ${decision.why}.`);
    }
    return { view, decision, acknowledgedBefore };
  };
  const { decision, ...seen } = await pollUntil({
    read,
    isDone: (last) => preview || last.decision.action !== "wait",
    deadline,
    interval: () => 1,
    signal: context.signal,
  });
  if (decision.action === "refuse") throw decision.error;
  if (decision.action !== "wait") return { ...seen, decision };
  if (preview) return { ...seen, decision: { action: "create", outcome: "replaced" } };
  const note = `Nothing was started: ${decision.why}. Run the command again, or \`lanes cancel ${laneWord(lane)}\`.`;
  const fields = { rerun: true, still_waiting: true };
  throw laneError("lane_busy", note, { failureClass: "infra", exitCode: EXIT.tryAgain, fields });
}

export function reconnectNote(seen: Observation): string {
  const state =
    classify(seen).stage === "ended"
      ? "was started by another run of this launch, and has ended"
      : "is already running";
  return `RECONNECTED, NOTHING NEW WAS STARTED: the same workload ${state}, as ${seen.attemptId}. Use --lane-suffix for a second run, or --replace to start over.`;
}
