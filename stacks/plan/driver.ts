// Advances a plan by one step: reads its lanes, asks `nextActions` what to do, and starts that. `lanes plan run` and the
// runner both repeat this.
import { canRenewLogin } from "../../cloud/identity";
import { roundUsd } from "../../lanes/capacity/prices";
import { despiteInterruption } from "../../lanes/context";
import { asLaneError, waitingForLogin } from "../../lanes/errors";
import type { Marks } from "../../lanes/lifecycle/cancellation";
import { planFolder, type PlanId } from "../../lanes/record/objects";
import type { EarlierTry } from "../../lanes/request/resolve";
import { epochSeconds } from "../../util/clock";
import type { LaneError } from "../../util/errors";
import { ignoreAbort, pause } from "../../util/waiting";
import { ExpiringLease } from "../expiring-lease";
import { launchTry } from "../launch/retries";
import { isPassing, shouldRerun, shouldRetry } from "../launch/retry-policy";
import { forOneTry, type Session } from "../session";
import { endAttempt } from "../teardown/end-attempt";
import type { Plan } from "./document";
import type { PlanView, Refusal } from "./report";
import { isNamedIn } from "./reruns";
import { earlierTries, nextActions, type Action, type RunState } from "./schedule";
import { PlanReader, withReruns, type LaneState } from "./state";

/** What a failed launch leaves no record of. Lanes go by their names in the plan. */
export interface LaunchHistory {
  /** The launches that found no capacity. Each uses up a retry. */
  failedLaunches: Map<string, number>;
  refusals: Map<string, Refusal>;
  /** When a launch with --queue-timeout began, in epoch seconds. */
  queuedSince: Map<string, number>;
}

export interface Driving {
  /** By lane, as they were when the plan was asked for. */
  marks: Map<string, Marks>;
  /** From the first reading of the lanes, the attempts that get one more try though their lanes had ended. */
  chooseReruns: (lanes: LaneState[]) => string[];
  /** The lanes of --rerun. That try takes today's code and resumes nothing, even if the cloud ended the last one. */
  rerunNames: string[];
  waitsForLogin: boolean;
  /** Asked before the plan's lease is taken. */
  mayAct?: () => Promise<boolean>;
  /** The session that a lane's launch works in, where it needs more than the plan's. */
  forLaunch?: (session: Session, name: string) => Promise<Session>;
  /** A single launch leaves its teardown to `finalize`, `park` or the janitor, as it does without the runner. */
  keepsStacks?: boolean;
  frozen?: Record<string, EarlierTry>;
  history?: LaunchHistory;
}

export interface Step {
  view: PlanView;
  /** Nothing was under way, and nothing has been started. */
  isIdle: boolean;
  /** Something is due, and another process has the plan. */
  isHeldUp: boolean;
}

const LOGIN_PAUSE_SECONDS = 60;

export const planLease = (session: Session, plan: PlanId): ExpiringLease =>
  new ExpiringLease(despiteInterruption(session).cloud.bucket, `${planFolder(plan)}lease.json`, session.say);

export class PlanDriver {
  /** The launches and teardowns under way. */
  readonly work = new Set<Promise<unknown>>();
  readonly lease: ExpiringLease;
  /** An error in Lanes itself. Nothing more is started after it. */
  fault?: { error: unknown };
  private readonly reader: PlanReader;
  private readonly history: LaunchHistory;
  private readonly state: RunState;
  /** By lane, the launches that failed for a cause that may pass. */
  private readonly passingFailures = new Map<string, number>();
  private reruns?: string[];

  constructor(
    private readonly session: Session,
    private readonly plan: Plan,
    private readonly driving: Driving,
  ) {
    // After an interruption, the result still says where each lane stands.
    this.reader = new PlanReader(despiteInterruption(session), plan);
    this.lease = planLease(session, plan);
    this.history = driving.history ?? { failedLaunches: new Map(), refusals: new Map(), queuedSince: new Map() };
    const { failedLaunches } = this.history;
    this.state = { busy: new Map(), wereBusy: new Set(), failedLaunches, tornDown: new Set() };
  }

  get hasRead(): boolean {
    return this.reruns !== undefined;
  }

  async read(): Promise<PlanView> {
    const { lanes, cancelled } = await this.reader.readWithCancellation();
    this.reruns ??= this.driving.chooseReruns(lanes);
    return { lanes: withReruns(lanes, this.reruns), cancelled, refusals: this.history.refusals };
  }

  private sessionOf({ planned: { name }, settings }: LaneState): Session {
    const { session } = this;
    return {
      ...session,
      ...settings,
      say: (text) => session.say(`${name}: ${text}`),
      warn: (text, code) => session.warn(`${name}: ${text}`, code),
    };
  }

  private async tearDown({ lane, attemptId }: Extract<Action, { kind: "tearDown" }>): Promise<void> {
    this.state.tornDown.add(attemptId);
    const session = this.sessionOf(lane);
    session.say(`${lane.state}. ${lane.verdict?.note ?? ""}`);
    await endAttempt(session, { lane: lane.planned.lane, attemptId }).catch((error: unknown) => {
      if (!asLaneError(error)) throw error;
      session.warn(`It could not be torn down: ${(error as Error).message}`);
    });
  }

  /** A launch that takes over from an interrupted one gets only what is left of --queue-timeout. */
  private limitsOf({ planned, settings }: LaneState, budget: number | undefined): Record<string, string> {
    const { maxCost = Infinity, queueTimeout } = settings.options;
    const { queuedSince } = this.history;
    const since = queuedSince.get(planned.name);
    if (queueTimeout && since === undefined) queuedSince.set(planned.name, epochSeconds());
    const left = queueTimeout && since && Math.max(1, Math.ceil(since + queueTimeout - epochSeconds()));
    return {
      ...(budget !== undefined && { maxCost: Math.min(budget, maxCost).toFixed(6) }),
      ...(left && { queueTimeout: `${left}s` }),
    };
  }

  private async launch({ lane, index, budget, isLast, afresh }: Extract<Action, { kind: "launch" }>): Promise<void> {
    const { name } = lane.planned;
    const { marks, frozen, forLaunch, rerunNames, waitsForLogin } = this.driving;
    const session = forOneTry(this.sessionOf(lane), this.limitsOf(lane, budget));
    const isNamed = isNamedIn(rerunNames, lane.planned) && this.reruns?.includes(String(lane.tries.at(-1)?.attemptId));
    const how = {
      isLast: isLast && !isNamed,
      afresh: afresh || isNamed,
      marks: marks.get(name),
      frozen: frozen?.[name],
    };
    try {
      const own = (await forLaunch?.(session, name)) ?? session;
      await launchTry(own, lane.planned.lane, lane.requestId, earlierTries(lane), how);
      this.passingFailures.delete(name);
    } catch (error) {
      const known = asLaneError(error);
      if (!known) throw error;
      // It uses up no retry. Lanes' own token may outlast the login, so the next step need not notice.
      if (known.reason === "login_expired" && canRenewLogin(session.env) && waitsForLogin) {
        session.warn(waitingForLogin(known.message), known.reason);
        return pause(LOGIN_PAUSE_SECONDS, session.signal);
      }
      session.warn(known.message);
      if (session.signal?.aborted) return;
      this.noteFailure(lane, index, known);
      if (isPassing(known)) return;
    }
    this.history.queuedSince.delete(name);
  }

  private noteFailure({ planned: { name }, settings }: LaneState, index: number, error: LaneError): void {
    const counts = isPassing(error) ? this.passingFailures : this.history.failedLaunches;
    const earlier = counts.get(name) ?? 0;
    counts.set(name, earlier + 1);
    if (shouldRetry(error.reason, index, settings.options.retries) || shouldRerun(error, earlier)) return;
    this.history.refusals.set(name, { reason: error.reason, message: error.message, isPassing: isPassing(error) });
  }

  private start(action: Action): void {
    const { name } = action.lane.planned;
    if (action.kind === "refuseForCost") {
      const message = `The plan's maxCost, $${roundUsd(this.plan.maxCost ?? 0)}, has too little left for this lane. Raise it, and run the plan again.`;
      this.history.refusals.set(name, { reason: "cost_cap_reached", message, isPassing: false });
      return;
    }
    const isLaunch = action.kind === "launch";
    this.state.busy.set(name, { isLaunch, budget: (isLaunch && action.budget) || 0 });
    const work: Promise<unknown> = (isLaunch ? this.launch(action) : this.tearDown(action))
      .catch(ignoreAbort(this.session.signal))
      .catch((error: unknown) => (this.fault = { error }))
      .then(() => {
        this.state.busy.delete(name);
        this.work.delete(work);
      });
    this.work.add(work);
  }

  /** One look at the records. `mayStart` is asked after it, and says whether the actions that follow are started. */
  async step(mayStart: () => boolean): Promise<Step> {
    const { state, lease } = this;
    state.wereBusy = new Set(state.busy.keys());
    const view = await this.read();
    const due = mayStart() && !this.fault && !this.session.signal?.aborted ? nextActions(this.plan, view, state) : [];
    const actions = due.filter(({ kind }) => !(this.driving.keepsStacks && kind === "tearDown"));
    // The lease is taken only when there is something to do, so that a plan at rest is only read.
    const lacksLease = !lease.isHeld && actions.some(({ kind }) => kind !== "refuseForCost");
    if (lacksLease && (await this.driving.mayAct?.()) !== false && (await lease.take())) return this.step(mayStart);
    if (!lacksLease) for (const action of actions) this.start(action);
    return { view, isIdle: state.wereBusy.size + state.busy.size === 0, isHeldUp: lacksLease };
  }

  /** Waits for what is under way, which has limits of its own, and gives up the lease. */
  async finish(): Promise<void> {
    await Promise.all(this.work);
    await this.lease.release();
  }
}
