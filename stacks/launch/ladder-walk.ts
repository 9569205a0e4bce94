// Tries one rung after another, then Compute Engine's queue, and then the ladder again, until a VM runs.
import { canRenewLogin } from "../../cloud/identity";
import { buildLadder, type Rung } from "../../lanes/capacity/ladder";
import { despiteInterruption } from "../../lanes/context";
import { asLaneError, interruptedError, laneError, waitingForLogin } from "../../lanes/errors";
import { refuseIfCancelled } from "../../lanes/lifecycle/cancellation";
import { laneWord, regionOf } from "../../lanes/names";
import { changeLease } from "../../lanes/record/lease";
import type { QueuedLaunch } from "../../lanes/record/schemas";
import type { LaunchRequest } from "../../lanes/request/request";
import { workloadDigest } from "../../lanes/request/workload";
import { checkDailyCap, isBootLoop, reorder, type PastAttempt } from "../../lanes/state/history";
import { epochSeconds } from "../../util/clock";
import { formatDuration } from "../../util/duration";
import { LaneError } from "../../util/errors";
import { hostId } from "../../util/process";
import { backoff, Deadline, ignoreAbort, pollUntil } from "../../util/waiting";
import type { Warning } from "../../util/warnings";
import type { Stack } from "../engine/stack";
import type { Session } from "../session";
import { holdSecondsWithin } from "./flex-queue";
import type { LaunchSummary } from "./result";
import { RungLauncher, type Problem, type RungResult } from "./rung";

export type LaunchResult = LaunchSummary & { rungs_tried?: TriedRung[]; warnings: Warning[] };

interface TriedRung extends Problem {
  machine_type: string;
  provisioning_model: string;
  zone: string;
}

const LONGEST_PAUSE_SECONDS = 60;
const pauseAfter = backoff(1, LONGEST_PAUSE_SECONDS, 1 / 4);
/** How often a launch that pauses between two rounds looks for a cancel. */
const CANCEL_CHECK_SECONDS = 3;

/** Quota is counted by region, so the region's other zones would fail too. */
function lacksQuota({ machine, model, zone }: Rung, tried: TriedRung[]): boolean {
  const isSameKind = (each: TriedRung): boolean =>
    each.machine_type === machine.machineType && each.provisioning_model === model;
  return tried.some((each) => each.outcome === "quota" && isSameKind(each) && regionOf(each.zone) === regionOf(zone));
}

export class LadderWalk {
  private readonly tried: TriedRung[] = [];
  private readonly since = epochSeconds();
  private readonly launcher: RungLauncher;
  private round: TriedRung[] = [];
  /** The round's last error that was not one of capacity. */
  private otherError?: LaneError;
  private isQueued = false;
  private timesQueued = 0;
  /** The flex-start rungs for which Compute Engine would not hold a request. */
  private readonly refused = new Set<Rung>();

  constructor(
    private readonly session: Session,
    private readonly request: LaunchRequest,
    stack: Stack,
    private readonly history: PastAttempt[],
    private readonly updateSeconds: number,
    /** Whether the lane has a VM, which may itself hold a place in a reservation. */
    private readonly hasVm: boolean,
  ) {
    this.launcher = new RungLauncher(session, request, stack, history, updateSeconds);
  }

  async walk(): Promise<Omit<LaunchResult, "warnings">> {
    try {
      return { ...(await this.walkUntilQueueTimeout()), rungs_tried: this.tried };
    } catch (error) {
      await this.leaveQueue();
      if (!(error instanceof LaneError)) throw error;
      throw error.with({ rungs_tried: this.tried });
    }
  }

  private async walkUntilQueueTimeout(): Promise<LaunchSummary> {
    const { options, lane, marks = {} } = this.request;
    const { signal } = this.session;
    const deadline = new Deadline(options.queueTimeout ?? 0);
    const nextRound = new Deadline(0);
    const ladder = this.usable(reorder(buildLadder(options), this.history));
    const read = async (): Promise<LaunchSummary | undefined> => {
      if (this.round.length > 0) await refuseIfCancelled(this.session, lane, marks);
      if (!nextRound.passed() && !deadline.passed()) return undefined;
      const round = this.tryEachRung(ladder).then((launched) => launched ?? this.tryQueue(ladder, deadline));
      const result = await round.finally(() => nextRound.reset(pauseAfter(deadline.elapsed())));
      if (!result && this.canImprove() && !deadline.passed())
        this.session.say(`No capacity. Trying again for ${formatDuration(deadline.left())} more.`);
      return result;
    };
    const walking = pollUntil({
      read: () => read().catch((error: unknown) => this.outlast(error, deadline)),
      isDone: (result) => result !== undefined || !this.canImprove(),
      deadline,
      interval: () => Math.min(nextRound.left() || Infinity, CANCEL_CHECK_SECONDS),
      signal,
    });
    const result = await walking.catch(ignoreAbort(signal));
    if (result) return result;
    throw signal?.aborted ? interruptedError("It was waiting for capacity, and no VM was made.") : this.exhausted();
  }

  private async tryEachRung(ladder: Rung[]): Promise<LaunchSummary | undefined> {
    const { lane, options } = this.request;
    const round: TriedRung[] = [];
    this.otherError = undefined;
    for (const rung of ladder) {
      if (lacksQuota(rung, round)) continue;
      // Nodes that were removed again have billed, so a long wait must not go on making them.
      const removals = this.tried.filter(({ nodes_removed }) => nodes_removed).length;
      if (removals > 0) checkDailyCap(lane, this.history, options.maxAttemptsPerDay, removals);
      const problem = this.hasVm && this.tried.length === 0 ? undefined : await this.launcher.fullReservation(rung);
      const result: RungResult = problem ? { problem } : await this.launcher.tryRung(rung, this.queued(ladder));
      if (result.launched) return result.launched;
      round.push(this.record(rung, result.problem));
      if (result.error && result.isFinal) throw result.error;
      this.otherError = result.error ?? this.otherError;
    }
    this.round = round;
    return undefined;
  }

  /** A request keeps no place in the queue when it is renewed, so the zones take turns. */
  private async tryQueue(ladder: Rung[], deadline: Deadline): Promise<LaunchSummary | undefined> {
    const isOffered = ({ machine, zone }: Rung): boolean =>
      !this.round.some(
        (each) => each.outcome === "not_offered" && each.machine_type === machine.machineType && each.zone === zone,
      );
    const usable = ladder.filter((rung) => rung.model === "FLEX_START" && isOffered(rung) && !this.refused.has(rung));
    const best = usable.filter(({ machine }) => machine.machineType === usable[0]?.machine.machineType);
    const rung = best[this.timesQueued % best.length];
    // Compute Engine would fill the requests of several nodes one by one, and the first would bill while the rest wait.
    if (!rung || deadline.passed() || this.request.options.nodes > 1) return undefined;
    this.timesQueued++;
    const place = `${rung.machine.machineType} in ${rung.zone}`;
    this.session.say(`No capacity. Waiting in Compute Engine's queue for ${place}, which costs nothing.`);
    const result = await this.launcher.tryRung(rung, this.queued(ladder, holdSecondsWithin(deadline)), deadline);
    if (result.launched) return result.launched;
    this.session.signal?.throwIfAborted();
    this.round.push(this.record(rung, result.problem));
    if (result.error) {
      this.refused.add(rung);
      this.session.warn(`Compute Engine did not queue ${place}: ${result.error.message}`, "queue_refused");
    }
    return undefined;
  }

  /** A wait of hours must not end at one failed lookup, or when a login expires. */
  private outlast(error: unknown, deadline: Deadline): undefined {
    const { reason, message } = asLaneError(error) ?? {};
    if (this.round.length === 0 || deadline.passed()) throw error;
    if (reason === "login_expired" && canRenewLogin(this.session.env))
      this.session.warn(waitingForLogin(String(message)), reason);
    else if (reason === "lookup_failed") this.session.say(`The wait goes on, though a lookup failed: ${message}`);
    else throw error;
    return undefined;
  }

  /** What the lease says of this launch, so that the lane does not look dead between two tries. */
  private queued([first, second]: Rung[], holdSeconds = 0): QueuedLaunch | undefined {
    const { owner, options } = this.request;
    if (!first || !(second ?? options.queueTimeout)) return undefined;
    this.isQueued = true;
    return {
      host: hostId(),
      pid: process.pid,
      since: this.since,
      until: epochSeconds() + holdSeconds + this.updateSeconds + 2 * LONGEST_PAUSE_SECONDS,
      owner,
      machineType: first.machine.machineType,
      failures: this.tried.filter(({ outcome }) => outcome !== "boot_loop").length,
    };
  }

  private async leaveQueue(): Promise<void> {
    if (!this.isQueued) return;
    const { cloud } = despiteInterruption(this.session);
    await changeLease(cloud.bucket, this.request.lane, ({ queued }) =>
      queued?.since === this.since ? { queued: null } : undefined,
    ).catch((error: Error) => this.session.say(`The lane may show as queued for some minutes more: ${error.message}`));
  }

  private canImprove(): boolean {
    return this.round.some(({ outcome }) => !["not_offered", "error"].includes(outcome));
  }

  private usable(ladder: Rung[]): Rung[] {
    const looping = this.request.options.retryBootLoop
      ? []
      : ladder.filter((rung) => isBootLoop(this.history, rung, workloadDigest(this.request)));
    for (const rung of looping)
      this.record(rung, {
        outcome: "boot_loop",
        detail: "This workload died in boot twice in a row on such a machine.",
      });
    if (looping.length < ladder.length) return ladder.filter((rung) => !looping.includes(rung));
    const advice = `See \`lanes logs ${laneWord(this.request.lane)} --setup\`. Change the code or the setup, or pass --retry-boot-loop.`;
    throw laneError(
      "boot_loop",
      `This workload has died twice in a row before it began, on every machine that fits. ${advice}`,
    );
  }

  private exhausted(): LaneError {
    const rungs = this.round
      .map((each) => `${each.machine_type} ${each.provisioning_model} ${each.zone}: ${each.outcome}`)
      .join("; ");
    if (this.canImprove())
      return laneError(
        "no_compute_available",
        `No machine could be had (${rungs}). Keep trying with --queue-timeout, or look further with --region.`,
      );
    return (
      this.otherError ??
      laneError("no_machine_fits", `No zone sells the machine (${rungs}). Check the machine type and the zones.`)
    );
  }

  private record({ machine, model, zone }: Rung, problem: Problem): TriedRung {
    const tried = { machine_type: machine.machineType, provisioning_model: model, zone, ...problem };
    this.tried.push(tried);
    const removed = problem.nodes_removed
      ? ` It gave ${problem.nodes_removed} of the nodes, which have been removed.`
      : "";
    this.session.say(`${machine.machineType} (${model}) in ${zone}: ${problem.outcome}.${removed}`);
    return tried;
  }
}
