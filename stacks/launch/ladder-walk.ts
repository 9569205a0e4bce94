// Tries one rung after another until a VM runs, and says truthfully what came of it.
import { buildLadder, type Rung } from "../../lanes/capacity/ladder";
import { despiteInterruption } from "../../lanes/context";
import { laneError } from "../../lanes/errors";
import { release } from "../../lanes/lifecycle/release";
import { laneFlags, regionOf } from "../../lanes/names";
import type { LaunchRequest } from "../../lanes/request/request";
import { workloadDigest } from "../../lanes/request/workload";
import { bootDeaths, isBootLoop, reorder, type PastAttempt } from "../../lanes/state/history";
import { observeOne, type Observation } from "../../lanes/state/observe";
import { classify, isFinal } from "../../lanes/state/verdict";
import { formatDuration } from "../../util/duration";
import { LaneError } from "../../util/errors";
import { backoff, Deadline, ignoreAbort, pollUntil } from "../../util/waiting";
import type { Warning } from "../../util/warnings";
import { handleOf } from "../compat/handle";
import type { Stack } from "../engine/stack";
import { runUpdate } from "../engine/update";
import type { Session } from "../session";
import { reportLaunch, saveHandle, type LaunchOutcome, type LaunchSummary } from "./result";

export type LaunchResult = LaunchSummary & { rungs_tried?: TriedRung[]; warnings: Warning[] };

interface Problem {
  outcome: "stockout" | "quota" | "not_offered" | "queue_timeout" | "boot_loop" | "error";
  detail: string;
}

interface TriedRung extends Problem {
  machine_type: string;
  provisioning_model: string;
  zone: string;
}

/** How often an update is repeated after a passing failure, such as a lost race for the lease. */
const MOST_REPEATS = 3;

/** Why the VM could not be had. It goes by the insert's error code, which Google's provider leaves out of its message. */
function capacityProblem(seen: Observation): Problem | undefined {
  const failure = seen.operations.find(({ operationType }) => operationType === "insert")?.error?.errors[0];
  if (failure?.code.startsWith("ZONE_RESOURCE_POOL_EXHAUSTED")) return { outcome: "stockout", detail: failure.message };
  if (failure?.code === "QUOTA_EXCEEDED") return { outcome: "quota", detail: failure.message };
  const { reason, note } = classify(seen);
  if (reason === "queue_timeout") return { outcome: "queue_timeout", detail: String(note) };
  if (reason === "preempted") return { outcome: "stockout", detail: "The VM was preempted before it had booted." };
  return undefined;
}

/** Quota is counted by region, so the region's other zones would fail too. */
function lacksQuota({ machine, model, zone }: Rung, tried: TriedRung[]): boolean {
  const isSameKind = (each: TriedRung): boolean =>
    each.machine_type === machine.machineType && each.provisioning_model === model;
  return tried.some((each) => each.outcome === "quota" && isSameKind(each) && regionOf(each.zone) === regionOf(zone));
}

export class LadderWalk {
  private readonly tried: TriedRung[] = [];
  /** The attempts that this command made. Reconnecting to one of them after a failed update still counts as a dispatch. */
  private readonly made = new Map<string, LaunchOutcome>();
  private readonly digest: string;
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
    this.digest = workloadDigest(request);
    this.afterUpdate = despiteInterruption(session);
    // A walk can try again without the notice. Plain Pulumi cannot, and so asks for it only when told to.
    this.spotNotice = request.options.spotNotice ?? true;
  }

  async walk(): Promise<Omit<LaunchResult, "warnings">> {
    try {
      return { ...(await this.walkUntilQueueTimeout()), rungs_tried: this.tried };
    } catch (error) {
      if (!(error instanceof LaneError)) throw error;
      throw error.with({ rungs_tried: this.tried });
    }
  }

  /** The provider cannot ask flex-start to queue, so Lanes queues by walking the ladder again and again. */
  private async walkUntilQueueTimeout(): Promise<LaunchSummary> {
    const { options } = this.request;
    const { signal } = this.session;
    const deadline = new Deadline(options.queueTimeout ?? 0);
    const ladder = this.usable(reorder(buildLadder(options), this.history));
    let roundStart = 0;
    const round = (): TriedRung[] => this.tried.slice(roundStart);
    const canImprove = (): boolean => round().some(({ outcome }) => outcome !== "not_offered");
    const tryEachRung = async (): Promise<LaunchSummary | undefined> => {
      roundStart = this.tried.length;
      for (const rung of ladder) {
        const result = lacksQuota(rung, round()) ? undefined : await this.tryRung(rung);
        if (result) return result;
      }
      if (canImprove() && !deadline.passed())
        this.session.say(`No capacity. Trying again for ${formatDuration(deadline.left())} more.`);
      return undefined;
    };
    const isDone = (result: LaunchSummary | undefined): boolean => result !== undefined || !canImprove();
    const walking = pollUntil({ read: tryEachRung, isDone, deadline, interval: backoff(1, 60, 1 / 4), signal });
    const result = await walking.catch(ignoreAbort(signal));
    if (!result) throw this.exhausted(round(), canImprove());
    return result;
  }

  private usable(ladder: Rung[]): Rung[] {
    const looping = this.request.options.retryBootLoop
      ? []
      : ladder.filter((rung) => isBootLoop(this.history, rung, this.digest));
    for (const rung of looping)
      this.record(rung, {
        outcome: "boot_loop",
        detail: "This workload died in boot twice in a row on such a machine.",
      });
    if (looping.length < ladder.length) return ladder.filter((rung) => !looping.includes(rung));
    const advice = `See \`lanes logs --setup ${laneFlags(this.request.lane)}\`. Change the code or the setup, or pass --retry-boot-loop.`;
    throw laneError(
      "boot_loop",
      `This workload has died twice in a row before it began, on every machine that fits. ${advice}`,
    );
  }

  private exhausted(round: TriedRung[], canImprove: boolean): LaneError {
    const rungs = round
      .map((each) => `${each.machine_type} ${each.provisioning_model} ${each.zone}: ${each.outcome}`)
      .join("; ");
    if (!canImprove)
      return laneError(
        "no_machine_fits",
        `No zone sells the machine (${rungs}). Check the machine type and the zones.`,
      );
    return laneError(
      "no_compute_available",
      `No machine could be had (${rungs}). Keep trying with --queue-timeout, or look further with --region.`,
    );
  }

  private record({ machine, model, zone }: Rung, problem: Problem): void {
    this.tried.push({ machine_type: machine.machineType, provisioning_model: model, zone, ...problem });
    this.session.say(`${machine.machineType} (${model}) in ${zone}: ${problem.outcome}.`);
  }

  /** Nothing when the rung has no capacity. */
  private async tryRung(rung: Rung): Promise<LaunchSummary | undefined> {
    const { afterUpdate: session, request } = this;
    session.progress?.(`${rung.machine.machineType} (${rung.model}) in ${rung.zone}: Pulumi is at work`);
    const handoff = {
      request: { ...request, options: { ...request.options, spotNotice: this.spotNotice } },
      rung,
      earlierBootDeaths: bootDeaths(this.history, rung, this.digest),
    };
    const { decision, failure } = await runUpdate(this.session, this.stack, handoff, this.updateSeconds);
    if (decision?.outcome === "created" || decision?.outcome === "replaced")
      this.made.set(decision.attemptId, decision.outcome);
    if (!failure) return this.report(decision);
    // The program ends a replay with an error, so that the update changes nothing.
    if (decision?.outcome === "replayed") return this.report(decision);
    const { error } = failure;
    const mayRetry = (): boolean => this.repeatsLeft-- > 0 && !this.session.signal?.aborted;
    if (error.reason === "lane_contended" && mayRetry()) return this.tryRung(rung);
    if (!decision || error.reason === "lane_contended") throw error;

    const observed = await observeOne(session, request.lane, decision.attemptId).catch((cause: Error) => {
      throw unknownOutcome(decision.attemptId, `${error.message} Then a lookup failed: ${cause.message}.`);
    });
    // The lease names our own Pulumi program as the launcher. Its process may outlast the engine by a moment, but is done.
    const seen = { ...observed, launching: observed.launching && !this.made.has(decision.attemptId) };
    const verdict = classify(seen);
    if (verdict.stage === "pending") throw await this.stillWaiting(seen);
    // The workload may have begun if the VM is live, or if its guest reported any phase before it ended.
    if (!isFinal(verdict) || verdict.phase !== null) {
      // The update failed, but the VM was made. The next update reconnects to it.
      if (mayRetry()) return this.tryRung(rung);
      throw unknownOutcome(decision.attemptId, error.message);
    }
    await release(session, request.lane, decision.attemptId, request.options);
    if (seen.spec?.preemptionNoticeSeconds && failure.refusedSpotNotice) {
      session.say(
        "The provider or the API refused Spot's 120 s notice, so the VM will have only its 30 s of shutdown.",
      );
      this.spotNotice = false;
      return this.tryRung(rung);
    }
    const problem = failure.isOurs ? undefined : (capacityProblem(seen) ?? failure.capacity);
    this.record(rung, problem ?? { outcome: "error", detail: error.message });
    // Bad configuration would fail on every rung.
    if (!problem) throw error;
    return undefined;
  }

  private async report({ attemptId, outcome }: { attemptId: string; outcome: LaunchOutcome }): Promise<LaunchSummary> {
    const { afterUpdate: session, request } = this;
    const seen = await observeOne(session, request.lane, attemptId).catch((cause: Error) => {
      const advice = `Do not launch again; run \`lanes poll ${laneFlags(request.lane)}\`.`;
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
    if (seen.spec && seen.spec.gpuCount < wanted)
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
    const note =
      "The VM is still being created. Run the same command again to take it up, or `lanes cancel` to give up.";
    return laneError("gcloud_create_timeout_still_provisioning", note, { fields });
  }
}

function unknownOutcome(attemptId: string, cause: string): LaneError {
  const note = `${cause} The VM may exist. Run the same command again: it takes the VM up, and never starts a second one.`;
  return laneError("launch_unconfirmed", note, {
    fields: { attempt_id: attemptId, rerun: true, workload_dispatched: null },
  });
}
