// Advances one submitted launch or plan, for as long as one execution runs.
import { setMaxListeners } from "node:events";
import { isDeepStrictEqual } from "node:util";
import { OWNER_VARIABLE } from "../../../cloud/credentials";
import { connect } from "../../../lanes/context";
import { laneError } from "../../../lanes/errors";
import { endDetached, type DetachedEnd } from "../../../lanes/lifecycle/detached";
import { secretNames } from "../../../lanes/request/workload";
import { Deadline } from "../../../util/waiting";
import type { Plan } from "../../plan/document";
import { PlanDriver, type LaunchHistory } from "../../plan/driver";
import { statusOf, type PlanView } from "../../plan/report";
import type { LaneState } from "../../plan/state";
import type { Session } from "../../session";
import { closeWork } from "../close";
import { mayBeLaunched } from "../lane-marks";
import { loadSecrets } from "../secrets";
import { describeWork, planOf, type Progress, type Work, type WorkStore } from "../work";
import { laneNotices, planNotices, sendNotice, type Notice } from "./notify";

/** After a launch has failed several times for a cause that may pass. */
const RETRY_SECONDS = 60;

export interface StepResult {
  /** Something will happen that no guest wakes the runner for. */
  mustStayUp: boolean;
  /** A guest is ending, so a launch may be seconds away. */
  isEnding: boolean;
  /** A launch keeps failing for a cause that may pass. */
  keepsFailing: boolean;
}

/** Only a guest that has reported, and that knows the runner's name, can be counted on to wake it. */
function needsWatching({ state, verdict, tries }: LaneState): boolean {
  const last = tries.at(-1);
  const willWake =
    verdict?.stage === "live" && verdict.reason !== "heartbeat_late" && last?.status && last.spec?.guest.runnerJob;
  return state === "running" && !willWake;
}

/** Why a lane gets no further attempt, where no attempt of its own says so. */
function endOf({ planned, state, tries }: LaneState, { cancelled, refusals }: PlanView): DetachedEnd | undefined {
  const refusal = refusals?.get(planned.name);
  if (refusal && state !== "running") {
    const before = tries.length > 0 ? ` Its last attempt was ${tries.at(-1)?.attemptId}.` : "";
    const note = `The runner did not launch it. ${refusal.message}${before}`;
    return { reason: refusal.reason, note, tornDown: refusal.reason === "cancelled" };
  }
  if (!["ready", "waiting", "skipped"].includes(state)) return undefined;
  if (cancelled) return { reason: "cancelled", note: "Its plan was cancelled before it was launched.", tornDown: true };
  return {
    reason: "need_failed",
    note: "It was not launched, since a lane that it needs did not succeed.",
    tornDown: true,
  };
}

export class WorkDriver {
  private readonly stop = new AbortController();
  private readonly session: Session;
  private readonly plan: Plan;
  private readonly history: LaunchHistory;
  private readonly driver: PlanDriver;
  private readonly notified: Set<string>;
  private readonly released = new Set<string>();
  private readonly nextRetry = new Deadline(RETRY_SECONDS);
  private isTakenOver = false;
  /** The pause before a restart. It begins at an error in Lanes itself, after which the plan's driver starts nothing. */
  private faulted?: Deadline;
  private lastStates = new Map<string, string>();

  /** Its lanes belong to whoever submitted it. */
  constructor(
    runner: Session,
    private readonly store: WorkStore,
    readonly work: Work,
    private saved: Progress,
  ) {
    // Each of its requests listens, and a plan has many at once.
    setMaxListeners(0, this.stop.signal);
    const { submission } = work;
    const { site, options } = runner;
    this.plan = planOf(submission, { ...site, stateBackend: options.stateBackend });
    // The lanes of a plan say their own names.
    const prefix = submission.kind === "plan" ? `${this.plan.name} of issue ${this.plan.issue}: ` : "";
    const surroundings = {
      ...runner,
      env: { ...runner.env, [OWNER_VARIABLE]: submission.owner },
      signal: this.stop.signal,
      runner: runner.runner && { ...runner.runner, isTakenOver: () => this.isTakenOver },
      say: (text: string) => runner.say(prefix + text),
      warn: (text: string, code?: string) => runner.warn(prefix + text, code),
    };
    const namePrefix = this.plan.lanes[0]?.settings.options.namePrefix ?? runner.namePrefix;
    this.session = { ...surroundings, ...connect(surroundings, site, namePrefix) };
    this.notified = new Set(saved.notified);
    this.history = {
      failedLaunches: new Map(Object.entries(saved.failedLaunches)),
      refusals: new Map(Object.entries(saved.refusals)),
      queuedSince: new Map(Object.entries(saved.queuedSince)),
    };
    this.driver = new PlanDriver(this.session, this.plan, {
      marks: new Map(Object.entries(submission.marks)),
      chooseReruns: () => submission.reruns,
      rerunNames: submission.rerunNames ?? [],
      waitsForLogin: false,
      keepsStacks: submission.kind === "launch",
      forLaunch: (session, name) => this.withSecrets(session, name),
      frozen: submission.frozen,
      history: this.history,
    });
  }

  /** The launches and teardowns under way. */
  get underWay(): Promise<unknown>[] {
    return [...this.driver.work];
  }

  /** Other work may keep the execution up for hours, so after a fault this driver has to be replaced by a new one. */
  get needsRestart(): boolean {
    return this.faulted?.passed() === true && this.driver.work.size === 0;
  }

  private async withSecrets(session: Session, name: string): Promise<Session> {
    const { submission } = this.work;
    if (!Object.hasOwn(submission.frozen, name))
      throw laneError("code_unavailable", "The lane had ended when the plan was submitted. Submit the plan again.");
    const secrets = await loadSecrets(session, submission, secretNames(session.options));
    return { ...session, env: { ...session.env, ...secrets } };
  }

  /** A refusal whose cause may pass is left out, so that the next execution tries again. */
  private async save(): Promise<void> {
    const { failedLaunches, refusals, queuedSince } = this.history;
    const progress = {
      ...this.saved,
      failedLaunches: Object.fromEntries(failedLaunches),
      refusals: Object.fromEntries([...refusals].filter(([, { isPassing }]) => !isPassing)),
      queuedSince: Object.fromEntries(queuedSince),
      notified: [...this.notified],
    };
    if (isDeepStrictEqual(progress, this.saved)) return;
    await this.store.writeProgress(this.work.submission, progress);
    this.saved = progress;
  }

  /** A message is noted after it is sent, so a crash may repeat one and loses none. */
  private async notify(notices: Notice[]): Promise<void> {
    for (const notice of notices.filter(({ key }) => !this.notified.has(key))) {
      await sendNotice(this.session, this.work.submission, notice);
      this.notified.add(notice.key);
    }
    await this.save();
  }

  private async releaseEnded(view: PlanView): Promise<void> {
    // The lanes that were refused, and those that need one of them. Each lane comes after its needs.
    const stopped = new Set<string>();
    for (const lane of view.lanes) {
      const { name, needs } = lane.planned;
      const isRefused = lane.state === "ready" && view.refusals?.get(name)?.isPassing === false;
      if (isRefused || needs.some((need) => stopped.has(need))) stopped.add(name);
      if ((mayBeLaunched(lane) && !stopped.has(name)) || this.released.has(name)) continue;
      await endDetached(this.session, lane.planned.lane, this.work.submission.revision, endOf(lane, view));
      this.released.add(name);
    }
  }

  private sayChanges({ lanes }: PlanView): void {
    const states = new Map(lanes.map(({ planned, state }) => [planned.name, state]));
    for (const [name, state] of states)
      if (state !== (this.lastStates.get(name) ?? "waiting")) this.session.say(`${name}: ${state}.`);
    this.lastStates = states;
  }

  private async close(view: PlanView): Promise<void> {
    const { submission } = this.work;
    if (submission.kind === "plan" && !view.cancelled) await this.notify(planNotices(this.plan, view));
    const ends = new Map(view.lanes.map((lane) => [lane.planned.name, endOf(lane, view)]));
    await closeWork(this.session, this.store, this.work, (name) => ends.get(name));
    this.session.say(`Nothing is left to do for ${describeWork(submission)}.`);
  }

  /** One look at its lanes. `mayStart` is asked just before anything is started. */
  async step(mayStart: () => boolean): Promise<StepResult> {
    const { refusals } = this.history;
    const passing = (): string[] => [...refusals].flatMap(([name, { isPassing }]) => (isPassing ? name : []));
    if (passing().length === 0) this.nextRetry.reset(RETRY_SECONDS);
    else if (this.nextRetry.passed()) for (const name of passing()) refusals.delete(name);
    const { view, isIdle, isHeldUp } = await this.driver.step(mayStart);
    if (this.driver.fault) this.faulted ??= new Deadline(RETRY_SECONDS);
    if (this.driver.fault) throw this.driver.fault.error;
    this.sayChanges(view);
    await this.save();
    await this.releaseEnded(view);
    await this.notify(laneNotices(this.session, this.work.submission, view));
    const status = statusOf(view);
    const keepsFailing = passing().length > 0;
    const awaitsDecision = status === "gate" && this.work.submission.kind === "plan";
    const hasMore =
      awaitsDecision ||
      view.lanes.some(({ state }) => state === "running") ||
      ["running", "not_started"].includes(status);
    const mustStayUp = !isIdle || isHeldUp || view.lanes.some(needsWatching);
    if (!hasMore && !mustStayUp && !keepsFailing && mayStart()) await this.close(view);
    return { mustStayUp, keepsFailing, isEnding: view.lanes.some(({ verdict }) => verdict?.stage === "saving") };
  }

  /** Interrupts what is under way. The records show it to whoever goes on. */
  async end({ isTakenOver, saves }: { isTakenOver: boolean; saves: boolean }): Promise<void> {
    this.isTakenOver = isTakenOver;
    this.stop.abort();
    await this.driver.finish();
    if (saves) await this.save();
  }
}
