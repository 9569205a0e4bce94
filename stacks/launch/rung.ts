// Tries one rung of the ladder, and says truthfully what came of it.
import { CloudError } from "../../cloud/http";
import { buildLadder, type Rung } from "../../lanes/capacity/ladder";
import { shortageIn } from "../../lanes/capacity/reservation";
import { despiteInterruption } from "../../lanes/context";
import { asLaneError, interruptedError, laneError } from "../../lanes/errors";
import { cancelledError, isCancelled } from "../../lanes/lifecycle/cancellation";
import { release } from "../../lanes/lifecycle/release";
import { laneWord } from "../../lanes/names";
import type { QueuedLaunch } from "../../lanes/record/schemas";
import type { LaunchRequest } from "../../lanes/request/request";
import { workloadDigest } from "../../lanes/request/workload";
import { bootDeaths, type PastAttempt } from "../../lanes/state/history";
import { nodesOf, vmsOf } from "../../lanes/state/nodes";
import { latestStatus, observeOne, type Observation } from "../../lanes/state/observe";
import { billingNote, deadlineOf } from "../../lanes/state/summary";
import { classify, classifyNodes, isFinal } from "../../lanes/state/verdict";
import { LaneError } from "../../util/errors";
import type { Deadline } from "../../util/waiting";
import { handleOf } from "../compat/handle";
import type { Stack } from "../engine/stack";
import { runUpdate } from "../engine/update";
import type { Session } from "../session";
import { awaitQueue, holdSecondsWithin } from "./flex-queue";
import { reportLaunch, saveHandle, type LaunchOutcome, type LaunchSummary } from "./result";

export interface Problem {
  outcome: "stockout" | "quota" | "not_offered" | "queue_timeout" | "boot_loop" | "reservation_full" | "error";
  detail: string;
  /** How many of the lane's several nodes were made, and then removed. */
  nodes_removed?: number;
}

/** With a problem, `error` is set if it is not one of capacity. It is `isFinal` if the next rung would have it too. */
export type RungResult =
  { launched: LaunchSummary } | { launched?: undefined; problem: Problem; error?: LaneError; isFinal?: boolean };

/** How often an update is repeated after a passing failure, such as a lost race for the lease. */
const MOST_REPEATS = 3;

/** Why the VM could not be had. It goes by the insert's error code, which Google's provider leaves out of its message. */
function capacityProblem(seen: Observation): Problem | undefined {
  if (seen.nodes) return nodesOf(seen).map(capacityProblem).find(Boolean);
  const failure = seen.operations.find(({ operationType }) => operationType === "insert")?.error?.errors[0];
  if (failure?.code.startsWith("ZONE_RESOURCE_POOL_EXHAUSTED")) return { outcome: "stockout", detail: failure.message };
  if (failure?.code === "QUOTA_EXCEEDED") return { outcome: "quota", detail: failure.message };
  const { reason, note } = classify(seen);
  if (reason === "queue_timeout") return { outcome: "queue_timeout", detail: String(note) };
  if (reason === "preempted") return { outcome: "stockout", detail: "The VM was preempted before it had booted." };
  return undefined;
}

/** The updates of one launch. */
export class RungLauncher {
  /** The attempts that this command made. Reconnecting to one of them after a failed update still counts as a dispatch. */
  private readonly made = new Map<string, LaunchOutcome>();
  /** For what follows an update. Even an interrupted launch must find out, and say, whether there is a VM. */
  private readonly afterUpdate: Session;
  private repeatsLeft = MOST_REPEATS;
  private spotNotice: boolean;

  constructor(
    private readonly session: Session,
    private readonly request: LaunchRequest,
    private readonly stack: Stack,
    private readonly history: PastAttempt[],
    private readonly updateSeconds: number,
  ) {
    this.afterUpdate = despiteInterruption(session);
    // A walk can try again without the notice. Plain Pulumi cannot, and so asks for it only when told to.
    this.spotNotice = request.options.spotNotice ?? true;
  }

  /** With `queueUntil`, Compute Engine holds the request, and this waits until it is a VM, has expired or is too late. */
  async tryRung(rung: Rung, queued: QueuedLaunch | undefined, queueUntil?: Deadline): Promise<RungResult> {
    const { afterUpdate: session, request } = this;
    session.progress?.(`${rung.machine.machineType} (${rung.model}) in ${rung.zone}: Pulumi is at work`);
    const handoff = {
      request: { ...request, options: { ...request.options, spotNotice: this.spotNotice } },
      rung,
      earlierBootDeaths: bootDeaths(this.history, rung, workloadDigest(request)),
      queued,
      holdSeconds: queueUntil && holdSecondsWithin(queueUntil),
    };
    const { decision, failure } = await runUpdate(this.session, this.stack, handoff, this.updateSeconds);
    if (decision?.outcome === "created" || decision?.outcome === "replaced")
      this.made.set(decision.attemptId, decision.outcome);
    if (!failure && queueUntil && this.made.has(decision.attemptId))
      return this.afterQueue(rung, queued, decision.attemptId, queueUntil);
    if (!failure) return { launched: await this.report(decision) };
    // The program ends a replay with an error, so that the update changes nothing.
    if (decision?.outcome === "replayed") return { launched: await this.report(decision) };
    const isInterrupted = this.session.signal?.aborted === true;
    const error = isInterrupted && !failure.isOurs ? interruptedError() : failure.error;
    const lookupFailed = (cause: Error): never => {
      throw decision
        ? unknownOutcome(decision.attemptId, `${error.message} Then a lookup failed: ${cause.message}.`)
        : error;
    };
    // A cancel that deletes the VM fails the update in any of several ways.
    if (await isCancelled(session, request.marks ?? {}).catch(lookupFailed))
      throw await this.undo().catch(lookupFailed);
    const mayRetry = (): boolean => this.repeatsLeft-- > 0 && !isInterrupted;
    if (error.reason === "lane_contended" && mayRetry()) return this.tryRung(rung, queued, queueUntil);
    if (!decision || error.reason === "lane_contended") throw error;

    const seen = await this.observeAfterUpdate(decision.attemptId).catch(lookupFailed);
    const verdict = classify(seen);
    if (queueUntil && verdict.stage === "pending") return this.afterQueue(rung, queued, seen.attemptId, queueUntil);
    if (verdict.stage === "pending") throw await this.stillWaiting(seen);
    // The workload may have begun if the VM is live, or if its guest reported any phase before it ended.
    if (!isFinal(verdict) || verdict.phase !== null) {
      // The update failed, but the VM was made. The next update reconnects to it.
      const unconfirmed = ({ message }: Error): LaneError =>
        unknownOutcome(decision.attemptId, `${message} ${billingOf(seen)}`.trim());
      if (!mayRetry()) throw unconfirmed(error);
      return this.reconnect(rung, queued, unconfirmed);
    }
    await release(session, request.lane, decision.attemptId, { ...request.options, staysQueued: true });
    if (seen.spec?.preemptionNoticeSeconds && failure.refusedSpotNotice) {
      session.say(
        "The provider or the API refused Spot's 120 s notice, so the VM will have only its 30 s of shutdown.",
      );
      this.spotNotice = false;
      return this.tryRung(rung, queued);
    }
    const removed = verdict.incomplete && { nodes_removed: vmsOf(seen).length };
    const problem = failure.isOurs
      ? undefined
      : ((await this.fullReservation(rung)) ?? capacityProblem(seen) ?? failure.capacity);
    if (problem) return { problem: { ...problem, ...removed } };
    // Bad configuration would fail on every rung. But flex-start fails in ways of its own, some with no documented code.
    const isOnlyThisRung = rung.model === "FLEX_START" && !failure.isOurs && !isInterrupted;
    return { problem: { outcome: "error", detail: error.message, ...removed }, error, isFinal: !isOnlyThisRung };
  }

  /** The problem of a rung whose reservation has no room at this moment. */
  async fullReservation({ reserved }: Rung): Promise<Problem | undefined> {
    const detail = reserved && (await shortageIn(this.afterUpdate, reserved, this.request.options.nodes));
    if (!detail) return undefined;
    this.session.warn(detail, "reservation_full");
    return { outcome: "reservation_full", detail };
  }

  private async afterQueue(
    rung: Rung,
    queued: QueuedLaunch | undefined,
    attemptId: string,
    deadline: Deadline,
  ): Promise<RungResult> {
    const { session, afterUpdate, request } = this;
    const unconfirmed = (cause: Error): never => {
      throw cause instanceof CloudError ? unknownOutcome(attemptId, `A lookup failed: ${cause.message}.`) : cause;
    };
    const hasStarted = await awaitQueue(session, request, attemptId, deadline).catch(unconfirmed);
    if (await isCancelled(afterUpdate, request.marks ?? {}).catch(unconfirmed))
      throw await this.undo().catch(unconfirmed);
    if (!hasStarted) return { problem: { outcome: "queue_timeout", detail: "The queued request got no machine." } };
    // This update finds the VM, adds it to the stack and acknowledges it.
    return this.reconnect(rung, queued, (cause) => unknownOutcome(attemptId, cause.message));
  }

  /** However the update fails, the result must not deny the VM that is there. */
  private reconnect(
    rung: Rung,
    queued: QueuedLaunch | undefined,
    unconfirmed: (cause: Error) => LaneError,
  ): Promise<RungResult> {
    return this.tryRung(rung, queued).catch((cause: Error) => {
      throw asLaneError(cause)?.details.fields?.workload_dispatched === undefined ? unconfirmed(cause) : cause;
    });
  }

  /** The lease names our own Pulumi program as the launcher. Its process may outlast the engine by a moment, but is done. */
  private async observeAfterUpdate(attemptId: string): Promise<Observation> {
    const seen = await observeOne(this.afterUpdate, this.request.lane, attemptId);
    return { ...seen, launching: seen.launching && !this.made.has(attemptId) };
  }

  /** Ends what this launch has made, in case the cancel could not see it, and says whether a workload ran meanwhile. */
  private async undo(): Promise<LaneError> {
    const { lane, options } = this.request;
    const [attemptId] = [...this.made.keys()].slice(-1);
    if (!attemptId) return cancelledError(lane);
    const first = await this.observeAfterUpdate(attemptId);
    const { stage, phase, incomplete } = classify(first);
    // While its insert is under way, the attempt has to stay in the lease, where the cancel waits for its VM.
    if (classifyNodes(first).some((node) => node.verdict.stage === "pending" && !node.seen.instance))
      return cancelledError(lane).with({ attempt_id: attemptId, workload_dispatched: null });
    const seen = await release(this.afterUpdate, lane, attemptId, options);
    const began = Boolean(latestStatus(seen)?.workloadStartedAt ?? classify(seen).workloadStarted);
    // A guest that was deleted before it could report may have begun.
    const dispatched = began || (seen.result || incomplete || (stage === "absent" && phase === null) ? false : null);
    return cancelledError(lane).with({
      attempt_id: stage === "absent" ? null : attemptId,
      workload_dispatched: dispatched,
    });
  }

  private async report({ attemptId, outcome }: { attemptId: string; outcome: LaunchOutcome }): Promise<LaunchSummary> {
    const { afterUpdate: session, request } = this;
    const seen = await observeOne(session, request.lane, attemptId).catch((cause: Error) => {
      const advice = `Do not launch again; run \`lanes poll ${laneWord(request.lane)}\`.`;
      const fields = { attempt_id: attemptId, workload_dispatched: this.made.has(attemptId) };
      throw laneError(
        "launched_but_unread",
        `The lane runs, as ${attemptId}, but could not be read back: ${cause.message}. ${advice}`,
        { fields },
      );
    });
    if (seen.spec?.provisioningModel === "SPOT" && !seen.spec.guest.checkpointDir) {
      session.warn(
        "This is a Spot VM, and there is no --checkpoint. A preemption leaves little time to save, and the work starts over.",
        "spot_without_checkpoint",
      );
    }
    const wanted = buildLadder(request.options)[0].machine.gpus;
    if (seen.spec && seen.spec.gpuCount < wanted && !request.options.gpu)
      session.warn(
        `The VM has ${seen.spec.gpuCount} GPUs, not ${wanted}. --width-required forbids that.`,
        "fewer_gpus",
      );
    return reportLaunch(session, seen, this.made.get(attemptId) ?? outcome);
  }

  private async stillWaiting(seen: Observation): Promise<LaneError> {
    const { instance, spec, attemptId } = seen;
    const sidecar = spec && (await saveHandle(this.session, seen, handleOf(seen, spec, false)));
    const fields = {
      still_waiting: true,
      rerun: true,
      attempt_id: attemptId,
      instance_name: spec?.instanceName,
      instance_status: instance?.status ?? null,
      ...sidecar,
    };
    const note = `The VM is still being created. Run the same command again to take it up. ${billingOf(seen)}`;
    return laneError("gcloud_create_timeout_still_provisioning", note, { fields });
  }
}

function billingOf(seen: Observation): string {
  const { lane, spec } = seen;
  if (!spec || isFinal(classify(seen))) return "";
  return billingNote(lane, {
    machine_type: spec.machineType,
    node_count: nodesOf(seen).length,
    hourly_usd: spec.hourlyUsd,
    deadline: deadlineOf(seen),
  });
}

function unknownOutcome(attemptId: string, cause: string): LaneError {
  const note = `${cause} The VM may exist. Run the same command again: it takes the VM up, and never starts a second one.`;
  return laneError("launch_unconfirmed", note, {
    fields: { attempt_id: attemptId, rerun: true, workload_dispatched: null },
  });
}
