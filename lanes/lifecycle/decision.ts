// The reconnect decision: what a launch, or a plain `pulumi up`, does about what it finds.
import { epochSeconds } from "../../util/clock";
import { EXIT, LaneError } from "../../util/errors";
import { pause } from "../../util/surroundings";
import type { Context } from "../context";
import { laneError } from "../errors";
import { LABEL, laneFlags, ownerLabel, stackName } from "../names";
import { workloadDigest, type Request } from "../request/request";
import { observeLane, type LaneView, type Observation } from "../state/observe";
import { classify } from "../state/verdict";
import { findAnswer } from "./request-id";

export type Decision =
  | { action: "create"; outcome: "created" | "replaced" }
  | { action: "reconnect"; attempt: Observation }
  | { action: "replay"; attempt: Observation }
  | { action: "wait"; why: string; seconds: number }
  | { action: "refuse"; error: LaneError };

export interface Wish {
  owner: string;
  digest: string;
  replace: boolean;
  force: boolean;
  /** See `Request`. Without it, every acknowledged attempt counts as an earlier launch's. */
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
export function isAnothers({ instance, spec }: Observation, principal: string): boolean {
  const label = instance ? instance.labels[LABEL.owner] : spec && ownerLabel(spec.owner);
  return label !== undefined && label !== ownerLabel(principal);
}

export function othersLaneError(seen: Observation): LaneError {
  const note = `${stackName(seen.lane)} is live and belongs to ${seen.spec?.owner ?? "someone else"}. Ending it takes --force (LANES_FORCE=1).`;
  return laneError("owned_by_another", note, { fields: { owner: seen.spec?.owner ?? null } });
}

function busyError(seen: Observation, wish: Wish): LaneError {
  const what = isAnothers(seen, wish.owner)
    ? `a workload of ${seen.spec?.owner ?? "another owner"}`
    : "a different workload (other code, command, setup or environment)";
  const advice =
    "Use --lane-suffix to run beside it, or --replace to cancel it first (with plain Pulumi: another stack, or LANES_REPLACE=1).";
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

export function decide(view: LaneView, wish: Wish): Decision {
  const [foreign] = view.foreign;
  if (foreign) {
    const note = `A VM named ${foreign.name} exists in ${foreign.zone}, and Lanes did not make it. Use --lane-suffix, or delete it yourself.`;
    return { action: "refuse", error: laneError("name_taken", note) };
  }
  const isSame = (seen: Observation): boolean =>
    seen.spec !== undefined &&
    (seen.instance?.labels[LABEL.workload] ?? seen.spec.workloadDigest) === wish.digest &&
    !isAnothers(seen, wish.owner);
  const judged = view.attempts.map((seen) => ({ seen, ...classify(seen) }));
  for (const { seen, stage, reason, phase } of judged) {
    const isLive = stage === "live" || (stage === "pending" && seen.instance !== undefined);
    if (isLive && !isSame(seen) && !wish.replace) return { action: "refuse", error: busyError(seen, wish) };
    if (isLive && isAnothers(seen, wish.owner) && !wish.force)
      return { action: "refuse", error: othersLaneError(seen) };
    if (seen.launching || (stage === "pending" && !seen.instance)) {
      return { action: "wait", why: "another launch of this lane is under way", seconds: OTHER_LAUNCH_SECONDS };
    }
    // Either nobody was told of it, or it was launched beside us. Launching after it would pay twice.
    const isNews = !seen.ack || wish.acknowledgedBefore?.includes(seen.attemptId) === false;
    const mayHaveRun = (isLive || phase !== null) && reason !== "superseded";
    const isTakenUp = isNews && mayHaveRun && seen.teardown?.swept !== false && seen === view.current;
    if (isSame(seen) && (isTakenUp || (isLive && !wish.replace))) return { action: "reconnect", attempt: seen };
    if (stage === "saving")
      return { action: "wait", why: `${seen.attemptId} is saving its evidence`, seconds: savingSeconds(seen) };
  }
  return { action: "create", outcome: view.attempts.some(({ instance }) => instance) ? "replaced" : "created" };
}

export interface Settled {
  view: LaneView;
  decision: Extract<Decision, { action: "create" | "reconnect" | "replay" }>;
  acknowledgedBefore: string[];
}

/** Decides, waiting where the decision is to wait. A preview never waits: it shows what would follow. */
export async function settle(context: Context, request: Request, { preview = false } = {}): Promise<Settled> {
  const { lane, owner, options } = request;
  const wish = { owner, digest: workloadDigest(request), replace: options.replace, force: options.force };
  let { acknowledgedBefore } = request;
  let waiting: { why: string; until: number } | undefined;
  for (;;) {
    const view = await observeLane(context, lane);
    acknowledgedBefore ??= view.attempts.filter(({ ack }) => ack).map(({ attemptId }) => attemptId);
    const answer = options.requestId ? await findAnswer(context, request, options.requestId) : undefined;
    // One that was never acknowledged is taken up in the usual way, which also completes its stack.
    if (answer && (answer.ack || answer.teardown || answer.attemptId !== view.current?.attemptId)) {
      return { view, decision: { action: "replay", attempt: answer }, acknowledgedBefore };
    }
    const decision = decide(view, { ...wish, digest: answer?.spec?.workloadDigest ?? wish.digest, acknowledgedBefore });
    if (decision.action === "refuse") throw decision.error;
    if (decision.action !== "wait") return { view, decision, acknowledgedBefore };
    if (waiting?.why !== decision.why) {
      waiting = { why: decision.why, until: epochSeconds() + decision.seconds };
      context.say(`${preview ? "An update would wait" : "Waiting"}: ${decision.why}.`);
    }
    if (preview) return { view, decision: { action: "create", outcome: "replaced" }, acknowledgedBefore };
    if (epochSeconds() > waiting.until) {
      const note = `Nothing was started: ${decision.why}. Run the command again, or \`lanes cancel ${laneFlags(lane)}\`.`;
      throw laneError("lane_busy", note, {
        failureClass: "infra",
        exitCode: EXIT.tryAgain,
        fields: { rerun: true, still_waiting: true },
      });
    }
    await pause(context, 1_000);
  }
}

export function reconnectNote(seen: Observation): string {
  const state =
    classify(seen).stage === "ended"
      ? "was started by another run of this launch, and has ended"
      : "is already running";
  return `RECONNECTED, NOTHING NEW WAS STARTED: the same workload ${state}, as ${seen.attemptId}. Use --lane-suffix for a second run, or --replace to start over.`;
}
