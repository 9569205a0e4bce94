import { setTimeout as sleep } from "node:timers/promises";
import { CloudError } from "../../cloud/http";
import { buildLadder } from "../../lanes/capacity/ladder";
import { roundUsd } from "../../lanes/capacity/machines";
import { asLaneError, laneError } from "../../lanes/errors";
import { isRetried } from "../../lanes/reasons";
import { checkRequirementsAhead, secretNames, withSampleZones } from "../../lanes/request/request";
import { readSecrets } from "../../lanes/request/secrets";
import { worstCaseUsd } from "../../lanes/state/summary";
import { EXIT, LaneError } from "../../util/errors";
import { launchTry, RUNNER_NOTICE } from "../launch/retries";
import { withOptions, type Outcome, type Session } from "../session";
import { cancel } from "../teardown/teardown";
import type { Plan } from "./read";
import { reportPlan, type PlanResult, type PlanView } from "./report";
import { cancellationPath, PlanReader, type LaneState } from "./state";

export interface RunOptions {
  /** Start what can start, tidy what has ended, and return. */
  once: boolean;
  rerunFailed: boolean;
  /** Stay for decisions, instead of exiting 10. */
  waitAtGates: boolean;
  timeoutSeconds?: number;
  onProgress: (result: Record<string, unknown>) => unknown;
}

/** For failed lookups in a row. */
const OUTAGE_LIMIT_MS = 600_000;
const LONGEST_RUN_MS = 30 * 86_400_000;
/** A launch that asks to be run again gets this many more chances. */
const RERUNS = 3;

/** What a live try costs if it runs to its limit. */
function reservedUsd({ state, tries }: LaneState): number {
  const { spec } = tries.at(-1) ?? {};
  return state === "running" && spec ? (worstCaseUsd(spec.hourlyUsd, spec.guest.seconds.maxRun) ?? 0) : 0;
}

/** A minute of the lane's cheapest machine. */
function leastUsefulBudget({ session }: LaneState): number {
  return Math.min(...buildLadder(withSampleZones(session.options)).map(({ hourlyUsd }) => (hourlyUsd ?? 0.06) / 60));
}

class Runner {
  private readonly reader: PlanReader;
  /** Work under way, by lane, with the money that it has been promised. */
  private readonly busy = new Map<string, { work: Promise<void>; launching: boolean; budget: number }>();
  private readonly refusals = new Map<string, LaneError>();
  private readonly setbacks = new Map<string, number>();
  private readonly tidied = new Set<string>();
  /** The attempts whose failure this run may follow with one more try. */
  private forgiven?: Set<string | undefined>;
  private fault?: { error: unknown };

  constructor(
    private readonly session: Session,
    private readonly plan: Plan,
    private readonly options: RunOptions,
  ) {
    this.reader = new PlanReader(session, plan);
  }

  private async look(): Promise<PlanView> {
    const { lanes: found, cancelled } = await this.reader.readWithCancellation();
    const { once, rerunFailed } = this.options;
    // A person who runs the plan again wants what the cloud ended to go on. A schedule must keep to the retries.
    const isForgiven = ({ state }: LaneState): boolean =>
      (state === "lost" && (rerunFailed || !once)) || (rerunFailed && ["failed", "rejected"].includes(state));
    const forgiven = (this.forgiven ??= new Set(found.filter(isForgiven).map(({ tries }) => tries.at(-1)?.attemptId)));
    const lanes = found.map((lane): LaneState =>
      lane.tries.length > 0 && forgiven.has(lane.tries.at(-1)?.attemptId) ? { ...lane, state: "ready" } : lane,
    );
    return { lanes, cancelled, refusals: this.refusals };
  }

  private begin({ planned }: LaneState, work: Promise<unknown>, launching: boolean, budget = 0): void {
    const done = work
      .catch((error: unknown) => (this.fault = { error }))
      .then(() => void this.busy.delete(planned.name));
    this.busy.set(planned.name, { work: done, launching, budget });
  }

  private prefixed({ session, planned }: LaneState): Session {
    const { name } = planned;
    return {
      ...session,
      say: (text) => session.say(`${name}: ${text}`),
      warn: (text, code) => session.warn(`${name}: ${text}`, code),
    };
  }

  /** Parks or finalizes. Its disk stays if it holds unsaved evidence, for a rescue. */
  private tidy(lane: LaneState, cancelled: boolean): void {
    const last = lane.tries.at(-1);
    if (!last || !lane.verdict || last.teardown || this.tidied.has(last.attemptId)) return;
    // A launch that was under way may have slipped past the cancellation.
    if (lane.verdict.stage !== "ended" && !cancelled) return;
    if (lane.verdict.unsaved && last.instance?.status !== "RUNNING") return;
    this.tidied.add(last.attemptId);
    const session = this.prefixed(lane);
    session.say(`${lane.state}. ${lane.verdict.note ?? ""}`);
    const work = cancel(session, { lane: last.lane, attemptId: last.attemptId }).catch((error: unknown) => {
      if (!asLaneError(error)) throw error;
      session.warn(`It could not be torn down: ${(error as Error).message}`);
    });
    this.begin(lane, work, false);
  }

  private launch(lane: LaneState, budget: number | undefined): void {
    const { name } = lane.planned;
    const { retries, maxCost = Infinity } = lane.session.options;
    const session =
      budget === undefined
        ? this.prefixed(lane)
        : withOptions(this.prefixed(lane), { maxCost: Math.min(budget, maxCost).toFixed(6) });
    // A running try that was never acknowledged is launched again under its own id, which takes it up.
    const earlier = lane.state === "running" ? lane.tries.slice(0, -1) : lane.tries;
    const setbacks = this.setbacks.get(name) ?? 0;
    const isRetry = isRetried(lane.verdict?.reason) || (!lane.verdict && setbacks > 0);
    const isLast = retries > 0 && isRetry && earlier.length + setbacks >= retries;
    // After the user's own failure the code may have been mended, and the outputs are not to be trusted.
    const work = launchTry(session, lane.planned.lane, lane.base, earlier, {
      isLast,
      afresh: lane.state === "ready" && !isRetried(lane.verdict?.reason),
    });
    const settled = work.catch((error: unknown) => {
      const known = asLaneError(error);
      if (!known) throw error;
      session.warn(known.message);
      this.setbacks.set(name, setbacks + 1);
      const isPassing = known.details.exitCode === EXIT.tryAgain || known.reason === "lookup_failed";
      if (isRetried(known.reason) ? isLast || retries === 0 : !isPassing || setbacks >= RERUNS)
        this.refusals.set(name, known);
    });
    this.begin(lane, settled, true, budget);
  }

  /** What is left of the cap if every live VM runs to its limit, shared among the lanes that could start next. */
  private share({ lanes }: PlanView, slots: number): number | undefined {
    if (this.plan.maxCost === undefined) return undefined;
    const committed = lanes.map(
      (lane) => lane.spentUsd + Math.max(reservedUsd(lane), this.busy.get(lane.planned.name)?.budget ?? 0),
    );
    const unstarted = lanes.filter(
      ({ state, planned }) => ["ready", "waiting"].includes(state) && !this.busy.get(planned.name)?.launching,
    ).length;
    return (this.plan.maxCost - committed.reduce((sum, usd) => sum + usd, 0)) / Math.max(1, Math.min(slots, unstarted));
  }

  private advance(view: PlanView, wasBusy: Set<string>): void {
    // A lane whose work ended during the look may have been read before that.
    const isFree = ({ planned }: LaneState): boolean => !wasBusy.has(planned.name) && !this.refusals.has(planned.name);
    const isOn = ({ state, planned }: LaneState): boolean =>
      state === "running" || (state === "ready" && wasBusy.has(planned.name));
    let slots = this.plan.maxParallel - view.lanes.filter(isOn).length;
    const isStale = [...wasBusy].some((name) => !this.busy.has(name));
    for (const lane of view.lanes.filter(isFree)) {
      const last = lane.tries.at(-1);
      if (view.cancelled || !["ready", "running"].includes(lane.state)) this.tidy(lane, view.cancelled);
      else if (lane.state === "running") {
        if (last && !last.ack && !last.launching) this.launch(lane, this.plan.maxCost && reservedUsd(lane));
      } else if (slots > 0 && !isStale) {
        const budget = this.share(view, slots);
        const othersMayReturnSome = slots < this.plan.maxParallel;
        if (budget === undefined || budget >= leastUsefulBudget(lane)) {
          this.launch(lane, budget);
          slots--;
        } else if (!othersMayReturnSome) {
          this.refusals.set(
            lane.planned.name,
            laneError(
              "cost_cap_reached",
              `The plan's maxCost, $${roundUsd(this.plan.maxCost ?? 0)}, has too little left for this lane. Raise it, and run the plan again.`,
            ),
          );
        }
      }
    }
  }

  async run(): Promise<Outcome<PlanResult>> {
    const { once, waitAtGates, timeoutSeconds, onProgress } = this.options;
    const started = Date.now();
    const limit = started + (timeoutSeconds === undefined ? LONGEST_RUN_MS : timeoutSeconds * 1000);
    for (let heardAt = started, passes = 0; ;) {
      const wasBusy = new Set(this.busy.keys());
      try {
        const view = await this.look();
        heardAt = Date.now();
        const isOver =
          (once && passes++ > 0) || Date.now() > limit || this.session.interrupted() || this.fault !== undefined;
        if (!isOver) this.advance(view, wasBusy);
        const outcome = reportPlan(this.plan, view);
        await onProgress(outcome.result);
        const mayMove = outcome.result.status === "running" || (outcome.result.status === "gate" && waitAtGates);
        if (wasBusy.size + this.busy.size === 0 && (isOver || once || !mayMove)) return this.finish(outcome);
      } catch (error) {
        if (
          !(error instanceof CloudError) ||
          once ||
          Date.now() - heardAt > OUTAGE_LIMIT_MS ||
          this.forgiven === undefined
        )
          throw error;
        this.session.say(`The plan goes on, though a lookup failed: ${error.message}`);
      }
      const pending = [...this.busy.values()].map(({ work }) => work);
      const pause = Math.min(Math.max(1_000, (Date.now() - started) / 60), 15_000);
      const woken = new AbortController();
      await (once ? Promise.all(pending) : Promise.race([sleep(pause, null, woken), ...pending]));
      woken.abort();
    }
  }

  private finish(outcome: Outcome<PlanResult>): Outcome<PlanResult> {
    if (this.fault) throw this.fault.error;
    return outcome;
  }
}

export async function runPlan(session: Session, plan: Plan, options: RunOptions): Promise<Outcome<PlanResult>> {
  const checked = new Set<string>();
  for (const { session: own, place, group } of plan.lanes) {
    try {
      readSecrets(secretNames(own.options), own);
      // The lanes of a matrix share their code.
      if (!checked.has(group)) checkRequirementsAhead(own, own.options);
      checked.add(group);
    } catch (error) {
      throw error instanceof LaneError ? error.with({}, `${place}: ${error.message}`) : error;
    }
  }
  if (options.rerunFailed) await session.cloud.bucket.delete(cancellationPath(plan));
  session.say(RUNNER_NOTICE);
  return new Runner(session, plan, options).run();
}
