// Lanes' commands, as methods. Each resolves to the JSON that its command prints, or rejects with a LaneError.
import { dirname, resolve } from "node:path";
import type { Environment } from "../cloud/endpoints";
import { parseDuration } from "../lanes/duration";
import { asLaneError, LaneError } from "../lanes/errors";
import { checkAttemptId, laneId } from "../lanes/names";
import { epochSeconds } from "../lanes/record";
import { withScratch } from "../lanes/scratch";
import { stopSandbox } from "../sandbox/control";
import { audit, type AuditResult } from "../stacks/audit";
import { DEFAULT_LIMITS } from "../stacks/audit-findings";
import { cost } from "../stacks/cost";
import { fetchRecord, type FetchResult } from "../stacks/fetch";
import type { LaunchResult } from "../stacks/ladder-walk";
import { dryRun, launch } from "../stacks/launch";
import { list, type ListResult } from "../stacks/list";
import { logs } from "../stacks/logs";
import { cancelPlan, decideGate, planStatus } from "../stacks/plan/decide";
import { readPlan, type Plan } from "../stacks/plan/read";
import type { PlanResult } from "../stacks/plan/report";
import { runPlan } from "../stacks/plan/run";
import { poll, wait, type PollResult } from "../stacks/poll";
import { rescue } from "../stacks/rescue";
import { launchAndWait } from "../stacks/retries";
import type { Outcome, Session, Target } from "../stacks/session";
import { cancel, finalize, park, type TeardownResult } from "../stacks/teardown";
import { argumentLayer, type Duration, type LaneName, type LaneSettings } from "./inputs";
import { asSandboxError, open, sandboxFolder, type Caller, type Opening } from "./open";

export { LaneError };
export type {
  AuditResult,
  Duration,
  FetchResult,
  LaneName,
  LaneSettings,
  LaunchResult,
  ListResult,
  PlanResult,
  PollResult,
  TeardownResult,
};

export interface LanesOptions {
  /** For every call. They outrank `LANES_*` variables and lanes.yaml. @example { project: "my-project" } */
  settings?: LaneSettings;
  /** Use the local sandbox, and start it if need be. @default false */
  sandbox?: boolean;
  /** Where lanes.yaml, `.env`, the default code and relative paths are looked for. @default process.cwd() */
  folder?: string;
  /** @default process.env */
  env?: Environment;
  /** Takes what the command line says on stderr, less the warnings. By default it is dropped. */
  onMessage?: (message: string) => void;
  /** @default console.warn */
  onWarning?: (message: string) => void;
  /** Interrupts the calls under way, as Ctrl-C does a command. It never ends a VM. */
  signal?: AbortSignal;
}

export interface AttemptName extends LaneName {
  /** An earlier attempt. By default it is the latest. */
  attempt?: string;
}

/** `launchTimeout` limits each create. @default "300s" */
export type LaunchArgs = LaneName & LaneSettings & { launchTimeout?: Duration };
export type EndArgs = AttemptName & Pick<LaneSettings, "force" | "discardEvidence">;

export interface PlanRunOptions {
  /** Start what can start, and return. */
  once?: boolean;
  /** Also run again what crashed, was rejected or was cancelled. */
  rerunFailed?: boolean;
  /** Stay for decisions, instead of returning at a gate. */
  waitAtGates?: boolean;
  /** Return after that long, leaving the lanes running. */
  timeout?: Duration;
}

function secondsIn(name: string, duration: Duration | undefined): number | undefined {
  const seconds = duration === undefined ? undefined : parseDuration(String(duration));
  if (duration === undefined || seconds !== undefined) return seconds;
  throw new LaneError("invalid_settings", `The argument ${name} must be a duration with units, such as 90s or 2h.`);
}

const resultOf = async <T>(outcome: Promise<Outcome<T>>): Promise<T> => (await outcome).result;
const issueIn = (issue?: number): number | undefined => (issue === undefined ? undefined : laneId(issue).issue);

export class Lanes {
  readonly #options: LanesOptions;
  readonly #caller: Caller;

  constructor(options: LanesOptions = {}) {
    const { folder = ".", env = process.env, onMessage = () => undefined, onWarning = console.warn, signal } = options;
    const until = (ms: number): AbortSignal =>
      AbortSignal.any([AbortSignal.timeout(Math.ceil(Math.min(ms, 2 ** 31 - 1))), ...(signal ? [signal] : [])]);
    const interrupted = (): boolean => signal?.aborted ?? false;
    this.#options = options;
    this.#caller = { folder: resolve(folder), env, say: onMessage, warn: onWarning, signal, until, interrupted };
  }

  /** Starts a workload on a new VM, or reconnects to the same one: see `workload_dispatched`. */
  launch({ launchTimeout, ...args }: LaunchArgs): Promise<LaunchResult> {
    return this.#onLane(args, (session, { lane }) => launch(session, lane, secondsIn("launchTimeout", launchTimeout)));
  }

  /** Launches, waits for the verdict, and relaunches up to `retries` times if the cloud ends the attempt. */
  launchAndWait({
    timeout,
    launchTimeout,
    ...args
  }: LaunchArgs & { timeout?: Duration }): Promise<PollResult & { workload_dispatched: boolean; attempts: string[] }> {
    return this.#onLane(args, (session, { lane }) => {
      const limits = {
        timeout: secondsIn("timeout", timeout),
        launchTimeout: secondsIn("launchTimeout", launchTimeout),
      };
      return resultOf(launchAndWait(session, lane, limits));
    });
  }

  /** What a launch would try, and at what price. It creates nothing. */
  dryRun(args: LaneName & LaneSettings): Promise<Record<string, unknown>> {
    return this.#onLane(args, (session, { lane }) => dryRun(session, lane));
  }

  /** One verdict. A failed lookup is none: it resolves with `ok: false` and `retryable: true`. */
  poll(args: AttemptName): Promise<PollResult> {
    return this.#onLane(args, poll);
  }

  /** A final verdict, or the latest one with `timed_out: true`. By default it waits until the VM's deadline. */
  wait({ timeout, ...args }: AttemptName & { timeout?: Duration }): Promise<PollResult> {
    return this.#onLane(args, (session, target) => resultOf(wait(session, target, secondsIn("timeout", timeout))));
  }

  /** Hands the workload's output, or with `setup` the setup's, to `onBytes`, and waits for what that returns. */
  logs(
    { follow = false, setup = false, ...args }: AttemptName & { follow?: boolean; setup?: boolean },
    onBytes: (bytes: Uint8Array) => unknown,
  ): Promise<void> {
    return this.#onLane(args, (session, target) =>
      logs(session, target, { follow, setup }, async (bytes) => void (await onBytes(bytes))),
    );
  }

  /** Downloads an attempt's record into the folder `to`, and verifies it: see `complete`. */
  fetch({ to, from = "record", ...args }: AttemptName & { to: string; from?: "record" | "hub" }): Promise<FetchResult> {
    return this.#onLane(args, (session, target) =>
      resultOf(fetchRecord(session, target, resolve(session.folder, to), from)),
    );
  }

  /** At a blocking gate: returns the sentinels, and destroys the stack. */
  park(args: EndArgs): Promise<TeardownResult> {
    return this.#onLane(args, park);
  }

  /** Verifies an ended lane's record, and destroys its stack. */
  finalize({
    skipConfirmArtifacts = false,
    ...args
  }: EndArgs & { skipConfirmArtifacts?: boolean }): Promise<TeardownResult> {
    return this.#onLane(args, (session, target) => finalize(session, target, skipConfirmArtifacts));
  }

  /** Stops a live lane, saves its evidence, and destroys its stack. */
  cancel(args: EndArgs): Promise<TeardownResult> {
    return this.#onLane(args, cancel);
  }

  /** Finishes a failed save from the kept disk. */
  rescue(args: AttemptName & Pick<LaneSettings, "saveTimeout">): Promise<Record<string, unknown>> {
    return this.#onLane(args, (session, target) => resultOf(rescue(session, target)));
  }

  /** The lanes that were not torn down, or with `all` every one. */
  list({ issue, all = false }: { issue?: number; all?: boolean } = {}): Promise<ListResult> {
    return this.#run({}, (session) => list(session, { issue: issueIn(issue), all }));
  }

  /** All that bills in the project. With `delete`, what is ours and stale is deleted. */
  audit(args: { delete?: boolean } = {}): Promise<AuditResult> {
    return this.#run({}, (session) =>
      resultOf(audit(session, DEFAULT_LIMITS, args.delete === true && session.env.EPS_GCP_JANITOR_DRY_RUN !== "1")),
    );
  }

  /** An estimate for each issue, lane and attempt. */
  cost({ issue, since }: { issue?: number; since?: Duration } = {}): Promise<Record<string, unknown>> {
    return this.#run({}, (session) =>
      cost(session, { issue: issueIn(issue), since: epochSeconds() - (secondsIn("since", since) ?? epochSeconds()) }),
    );
  }

  /** Goes on with a plan from its records, until it is done, has failed or waits at a gate. */
  runPlan(file: string, options: PlanRunOptions = {}): Promise<PlanResult> {
    const { once = false, rerunFailed = false, waitAtGates = false, timeout } = options;
    const how = { once, rerunFailed, waitAtGates, onProgress: () => undefined };
    return this.#onPlan(file, (session, plan) =>
      runPlan(session, plan, { ...how, timeoutSeconds: secondsIn("timeout", timeout) }),
    );
  }

  planStatus(file: string): Promise<PlanResult> {
    return this.#onPlan(file, planStatus);
  }

  /** `lane` is its name in the plan, and may be left out while only one gate is open. */
  decideGate(
    file: string,
    { lane, decision, note = "" }: { lane?: string; decision: "approved" | "rejected"; note?: string },
  ): Promise<PlanResult> {
    return this.#onPlan(file, (session, plan) => {
      // A decision is written once, so a wrong word must not get that far.
      if (!["approved", "rejected"].includes(decision))
        throw new LaneError("usage", "The argument decision must be approved or rejected.");
      return decideGate(session, plan, lane, decision, String(note));
    });
  }

  cancelPlan(file: string): Promise<PlanResult> {
    return this.#onPlan(file, cancelPlan);
  }

  /** False when none was running. */
  stopSandbox(): Promise<boolean> {
    return stopSandbox(sandboxFolder(this.#caller.env)).catch(asSandboxError);
  }

  async #run<T>(
    settings: object,
    work: (session: Session) => Promise<T>,
    { target, folder = this.#caller.folder }: Pick<Opening, "target"> & { folder?: string } = {},
  ): Promise<T> {
    const { sandbox, signal, settings: standing = {} } = this.#options;
    signal?.throwIfAborted();
    const given = [argumentLayer(settings, this.#caller.folder), argumentLayer(standing, this.#caller.folder)];
    try {
      return await withScratch(async () => work(await open(this.#caller, { given, folder, sandbox, target })));
    } catch (error) {
      throw asLaneError(error) ?? error;
    }
  }

  async #onLane<T>(
    { issue, suffix, attempt, ...settings }: AttemptName,
    work: (session: Session, target: Target) => Promise<T>,
  ): Promise<T> {
    const target = { lane: laneId(issue, suffix), attemptId: checkAttemptId(attempt) };
    return this.#run(settings, (session) => work(session, target), { target });
  }

  /** Settings shape the lanes, so lanes.yaml is the one nearest to the plan. */
  #onPlan(file: string, work: (session: Session, plan: Plan) => Promise<Outcome<PlanResult>>): Promise<PlanResult> {
    const path = resolve(this.#caller.folder, file);
    return this.#run({}, (session) => resultOf(work(session, readPlan(session, path))), { folder: dirname(path) });
  }
}
