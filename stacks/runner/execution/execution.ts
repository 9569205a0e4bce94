// One execution of the runner: it takes the lease, advances all open work, sweeps, and exits once nothing needs watching.
import { isDeepStrictEqual } from "node:util";
import { DamagedError } from "../../../cloud/storage";
import { despiteInterruption } from "../../../lanes/context";
import { asLaneError } from "../../../lanes/errors";
import { stackName } from "../../../lanes/names";
import { RECORD, type PlanId } from "../../../lanes/record/objects";
import { Deadline, ignoreAbort, pause, waitForAny } from "../../../util/waiting";
import { listState } from "../../engine/state-listing";
import { ExpiringLease, type Holder } from "../../expiring-lease";
import type { Session } from "../../session";
import { jobOf, openHome } from "../installation";
import { WorkStore } from "../work";
import type { JobSettings } from "./settings";
import { WorkDriver, type StepResult } from "./work-driver";
import { sweepProject } from "./sweep";

/** The share of Cloud Run's time limit after which the next execution takes over. */
const HANDOVER_AT = 0.9;
const SWEEP_SECONDS = 3_600;
/** For failed lookups in a row. */
const OUTAGE_SECONDS = 120;
const PAUSE_SECONDS = { ending: 1, usual: 4 };

const IDLE: StepResult = { mustStayUp: false, isEnding: false, keepsFailing: false };
const keyOf = ({ issue, name }: PlanId): string => `${name} of issue ${issue}`;

export class Execution {
  private readonly store: WorkStore;
  private readonly lease: ExpiringLease;
  private readonly drivers = new Map<string, WorkDriver>();
  /** By work, how long its lookups may go on failing. */
  private readonly outages = new Map<string, Deadline>();
  private readonly timeLeft: Deadline;
  private readonly nextSweep = new Deadline(SWEEP_SECONDS);
  private sweep?: Promise<unknown>;
  private hasSwept = false;

  constructor(
    private readonly session: Session,
    private readonly settings: JobSettings,
  ) {
    const lasting = despiteInterruption(session);
    const { bucket, prefix } = openHome(lasting, settings.home);
    this.store = new WorkStore(lasting, settings.home);
    this.lease = new ExpiringLease(bucket, `${prefix}lease.json`, session.say);
    this.timeLeft = new Deadline(settings.seconds * HANDOVER_AT);
  }

  /**
   * False once another execution has surely seen what this one was started for. The count in a lease may be old, so
   * counting begins with the first one that is written after this execution began.
   */
  private async acquire(): Promise<boolean> {
    const { lease, session } = this;
    let first: Holder | undefined;
    let fresh: Holder | undefined;
    while (!(await lease.take())) {
      const { other } = lease;
      if (other && !first) session.say(`${other.host} is at work.`);
      first ??= other;
      if (fresh?.id !== other?.id) fresh = isDeepStrictEqual(other, first) ? undefined : other;
      if (other && fresh && other.looks >= fresh.looks + 2) return false;
      await pause(1, session.signal);
    }
    return true;
  }

  /** Executions may share a host name, so the engine's own test for a dead lock cannot be trusted here. */
  private async clearLocksOf(hostname: string): Promise<void> {
    const open = await Promise.allSettled((await this.store.listOpen()).map(({ id }) => this.store.readOpen(id)));
    // Work that cannot be read is reported when its turn comes.
    const lanes = open.flatMap((each) => (each.status === "fulfilled" && each.value?.submission.plan.lanes) || []);
    for (const { host, stack, remove } of (await listState(this.session))?.locks ?? []) {
      if (host !== hostname || !lanes.some(({ lane }) => stackName(lane) === stack)) continue;
      await remove();
      this.session.say(`Cleared the lock that a killed execution left on ${stack}.`);
    }
  }

  private async driverFor(id: PlanId, generation: string): Promise<WorkDriver | undefined> {
    const known = this.drivers.get(keyOf(id));
    if (known?.work.generation === generation && !known.needsRestart) return known;
    await this.drop(keyOf(id));
    const work = await this.store.readOpen(id);
    const driver =
      work && new WorkDriver(this.session, this.store, work, await this.store.readProgress(work.submission));
    if (driver) this.drivers.set(keyOf(id), driver);
    return driver;
  }

  private async drop(key: string): Promise<void> {
    await this.drivers.get(key)?.end({ isTakenOver: false, saves: false });
    this.drivers.delete(key);
  }

  /** What goes wrong with one piece of work does not hold up the others. */
  private async advance(id: PlanId, generation: string): Promise<StepResult> {
    const key = keyOf(id);
    try {
      const result = await (await this.driverFor(id, generation))?.step(() => this.lease.isHeld);
      this.outages.delete(key);
      return result ?? IDLE;
    } catch (error) {
      const known = asLaneError(error);
      const outage =
        this.outages.get(key) ??
        new Deadline(known?.details.fields?.retryable && !(error instanceof DamagedError) ? OUTAGE_SECONDS : 0);
      if (!this.outages.has(key)) this.session.warn(`${key}: ${known?.message ?? (error as Error).stack}`);
      this.outages.set(key, outage);
      const isBusy = Boolean(this.drivers.get(key)?.underWay.length);
      return { ...IDLE, mustStayUp: isBusy || !outage.passed(), keepsFailing: true };
    }
  }

  private async look(): Promise<StepResult[]> {
    const open = await this.store.listOpen();
    const gone = [...this.drivers.keys()].filter((key) => !open.some(({ id }) => keyOf(id) === key));
    await Promise.all(gone.map((key) => this.drop(key)));
    const results = await Promise.all(open.map(({ id, generation }) => this.advance(id, generation)));
    this.lease.looks++;
    return results;
  }

  /** It runs beside the work. If it keeps failing, `lanes list` says that no sweep has run. */
  private startSweep(): void {
    this.nextSweep.reset(SWEEP_SECONDS);
    this.sweep ??= sweepProject(this.session, this.store)
      .catch(ignoreAbort(this.session.signal))
      .catch((error: Error) => this.session.warn(`The sweep failed: ${asLaneError(error)?.message ?? error.stack}`))
      .then(() => {
        this.sweep = undefined;
        this.hasSwept = true;
      });
  }

  private async installedVersion(): Promise<string | undefined> {
    return (await this.session.cloud.bucket.version(RECORD.runner.path()))?.generation;
  }

  private async work(): Promise<"idle" | "failed" | "handOver"> {
    const { session, lease } = this;
    const installed = await this.installedVersion();
    if (lease.other) await this.clearLocksOf(lease.other.hostname);
    for (;;) {
      const wasSwept = this.hasSwept && !this.sweep;
      const results = await this.look();
      const any = (key: keyof StepResult): boolean => results.some((result) => result[key]);
      if (!lease.isHeld) throw new Error("This execution's lease ran out, so another may have its work.");
      if (!any("mustStayUp") && wasSwept) return any("keepsFailing") ? "failed" : "idle";
      if ((!any("mustStayUp") && !this.hasSwept) || this.nextSweep.passed()) this.startSweep();
      // A failure is reported by the launch that needs it.
      if (any("isEnding")) void Promise.allSettled([session.findToolchain()]);
      if (this.timeLeft.passed() || (await this.installedVersion()) !== installed) return "handOver";
      const underWay = [...this.drivers.values()].flatMap((driver) => driver.underWay);
      const seconds = !any("mustStayUp") && !this.sweep ? 0 : PAUSE_SECONDS[any("isEnding") ? "ending" : "usual"];
      await waitForAny(
        [...underWay, ...(this.sweep ? [this.sweep] : [])],
        Math.min(seconds, this.timeLeft.left()),
        session.signal,
      );
      session.signal?.throwIfAborted();
    }
  }

  /** False if some work could not be advanced. Cloud Run then starts the task again, and reports show the runner as failing. */
  async run(stop: AbortController): Promise<boolean> {
    const { session, settings } = this;
    if (!(await this.acquire())) return true;
    const ending = await this.work().finally(async () => {
      stop.abort();
      const ends = [...this.drivers.values()].map((driver) =>
        driver.end({ isTakenOver: true, saves: this.lease.isHeld }),
      );
      await Promise.all([...ends, this.sweep]).finally(() => this.lease.release());
    });
    if (ending === "handOver") {
      session.say("Handing over to a new execution.");
      await jobOf(despiteInterruption(session), settings.job).run();
    }
    return ending !== "failed";
  }
}
