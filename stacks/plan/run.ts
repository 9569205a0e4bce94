// `lanes plan run`: advances a plan from this machine, for as long as the command runs.
import pLimit from "p-limit";
import { CloudError, LoginError } from "../../cloud/http";
import { canRenewLogin } from "../../cloud/identity";
import { NO_GENERATION } from "../../cloud/storage";
import { waitingForLogin } from "../../lanes/errors";
import { generationWhenAsked, readMarks, type Marks } from "../../lanes/lifecycle/cancellation";
import { RECORD } from "../../lanes/record/objects";
import { checkRequirementsAhead } from "../../lanes/request/code";
import { sharingPackedCode } from "../../lanes/request/code-sharing";
import { warnOfMissingInputs } from "../../lanes/request/inputs/pin";
import { readSecrets, refuseExposed } from "../../lanes/request/secrets";
import { secretNames } from "../../lanes/request/workload";
import { LaneError } from "../../util/errors";
import { backoff, Deadline, ignoreAbort, pollUntil } from "../../util/waiting";
import { PARALLEL_LANES } from "../fleet/scan";
import { ATTACHED_NOTICE } from "../launch/retries";
import type { Session } from "../session";
import type { Plan, PlanLane } from "./document";
import { PlanDriver } from "./driver";
import { canAdvance, reportPlan, type PlanResult } from "./report";
import { asksForRerun, checkRerunNames, chooseReruns, type Rerunning } from "./reruns";
import { storePlan } from "./stored";

export interface RunOptions extends Rerunning {
  /** Start what can start, tear down what has ended, and return. */
  once: boolean;
  /** Stay for decisions, instead of returning at a gate. */
  waitAtGates: boolean;
  timeoutSeconds?: number;
  onProgress?: (result: PlanResult) => unknown;
}

/** For failed lookups in a row. */
const OUTAGE_SECONDS = 600;
export const LONGEST_RUN_SECONDS = 30 * 86_400;

export const staysFor = ({ status }: PlanResult, { waitAtGates }: RunOptions): boolean =>
  canAdvance(status) || (status === "gate" && waitAtGates);

class PlanRun {
  private readonly deadline: Deadline;
  private readonly outage = new Deadline(OUTAGE_SECONDS);
  private passes = 0;
  private needsLogin = false;
  private wasHeldUp = false;

  constructor(
    private readonly session: Session,
    private readonly plan: Plan,
    private readonly options: RunOptions,
    private readonly driver: PlanDriver,
  ) {
    this.deadline = new Deadline(options.timeoutSeconds ?? LONGEST_RUN_SECONDS);
  }

  /** It gives the result once there is nothing to stay for. */
  private async pass(): Promise<PlanResult | undefined> {
    const { driver, options, session } = this;
    const isLast = options.once && this.passes++ > 0;
    const { view, isIdle, isHeldUp } = await driver.step(() => !isLast && !this.deadline.passed());
    this.outage.reset(OUTAGE_SECONDS);
    this.needsLogin = false;
    if (isHeldUp && !this.wasHeldUp)
      session.say(
        `${driver.lease.other?.isRunner === false ? driver.lease.other.host : "The runner"} is running this plan, so this command only watches it.`,
      );
    this.wasHeldUp = isHeldUp;
    const result = reportPlan(this.plan, view);
    await options.onProgress?.(result);
    const isOver = options.once || this.deadline.passed() || session.signal?.aborted || driver.fault !== undefined;
    return isIdle && (isOver || !staysFor(result, options)) ? result : undefined;
  }

  private async passDespiteOutage(): Promise<PlanResult | undefined> {
    if (this.options.once) await Promise.all(this.driver.work);
    try {
      return await this.pass();
    } catch (error) {
      const hasBegun = this.driver.hasRead;
      if (error instanceof LoginError && !canRenewLogin(this.session.env)) throw error;
      if (error instanceof LoginError) this.outage.reset(OUTAGE_SECONDS);
      if (!(error instanceof CloudError) || !hasBegun || this.options.once || this.outage.passed()) throw error;
      if (!(error instanceof LoginError))
        this.session.say(`The plan goes on, though a lookup failed: ${error.message}`);
      else if (!this.needsLogin) this.session.warn(waitingForLogin(error.message), "login_expired");
      this.needsLogin = error instanceof LoginError;
      return undefined;
    }
  }

  async run(): Promise<PlanResult> {
    const { signal } = this.session;
    const polling = pollUntil({
      read: () => this.passDespiteOutage(),
      isDone: Boolean,
      deadline: this.deadline,
      interval: this.options.once ? () => 0 : backoff(1, 15, 1 / 60),
      wake: () => [...this.driver.work],
      signal,
    });
    const result = await polling.catch(ignoreAbort(signal));
    // Without a result the time is up, or the caller has interrupted.
    await this.driver.finish();
    if (this.driver.fault) throw this.driver.fault.error;
    return result ?? reportPlan(this.plan, await this.driver.read());
  }
}

/** Refuses now what a lane's launch would refuse, perhaps hours later. */
export async function checkLanes(session: Session, plan: Plan): Promise<void> {
  const checked = new Set<string>();
  for (const { settings, place, group } of plan.lanes) {
    const own = { ...session, ...settings };
    try {
      // The plan is stored, with its options in the open.
      refuseExposed(readSecrets(secretNames(own.options), own), own.options);
      // The lanes of a matrix share their code.
      if (!checked.has(group)) await checkRequirementsAhead(own, own.options);
      if (!checked.has(group)) await warnOfMissingInputs(own, own.options, place);
      checked.add(group);
    } catch (error) {
      throw error instanceof LaneError ? error.with({}, `${place}: ${error.message}`) : error;
    }
  }
}

/** The plan's own mark ends a launch whenever it is there. */
export async function marksOf(session: Session, plan: Plan): Promise<Map<string, Marks>> {
  const ofPlan = { [RECORD.planCancellation.path(plan)]: NO_GENERATION };
  const limit = pLimit(PARALLEL_LANES);
  const ofLane = async ({ name, lane }: PlanLane): Promise<[string, Marks]> => [
    name,
    { ...ofPlan, ...(await limit(readMarks, session, lane)) },
  ];
  return new Map(await Promise.all(plan.lanes.map(ofLane)));
}

/** A cancel that came after this command began stays. */
export async function takeUpAgain(session: Session, plan: Plan): Promise<void> {
  const generation = await generationWhenAsked(session, RECORD.planCancellation.path(plan));
  if (generation !== NO_GENERATION) await RECORD.planCancellation.delete(session.cloud.bucket, plan, generation);
}

/** `mayAct` is false once the plan has been handed to the runner. */
export async function runPlan(
  given: Session,
  plan: Plan,
  options: RunOptions,
  mayAct: () => Promise<boolean>,
): Promise<PlanResult> {
  const session = { ...given, folder: plan.folder };
  checkRerunNames(session, plan, options);
  await checkLanes(session, plan);
  const marks = await marksOf(session, plan);
  if (asksForRerun(options)) await takeUpAgain(session, plan);
  await storePlan(session, plan);
  session.say(ATTACHED_NOTICE);
  const driver = new PlanDriver(session, plan, {
    marks,
    mayAct,
    chooseReruns: (lanes) => chooseReruns(lanes, options, !options.once),
    rerunNames: options.rerun,
    waitsForLogin: !options.once,
  });
  return sharingPackedCode(() => new PlanRun(session, plan, options, driver).run()).finally(() =>
    driver.lease.release(),
  );
}
