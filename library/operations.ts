// Lanes' commands, as methods. Each resolves to the JSON that its command prints, or rejects with a LaneError.
import { dirname, resolve } from "node:path";
import { asLaneError, laneError } from "../lanes/errors";
import { checkAttemptId, checkIssue, laneId } from "../lanes/names";
import { stopSandbox } from "../sandbox/control";
import { deadlines } from "../stacks/deadlines";
import { cost, type CostResult } from "../stacks/fleet/cost";
import { list, type ListedLane, type ListResult } from "../stacks/fleet/list";
import { fetchRecord, type FetchResult } from "../stacks/inspect/fetch";
import { logs } from "../stacks/inspect/logs";
import { poll, wait, type PollResult } from "../stacks/inspect/poll";
import { audit, type AuditResult } from "../stacks/janitor/audit";
import { DEFAULT_LIMITS, type AuditRecord } from "../stacks/janitor/findings";
import type { LaunchResult } from "../stacks/launch/ladder-walk";
import { dryRun, launch, type DryRunResult } from "../stacks/launch/launch";
import { launchAndWait } from "../stacks/launch/retries";
import { cancelPlan, decideGate, planStatus } from "../stacks/plan/decide";
import { readPlan, type Plan } from "../stacks/plan/read";
import type { PlanResult } from "../stacks/plan/report";
import { runPlan } from "../stacks/plan/run";
import type { Outcome, Session, Target } from "../stacks/session";
import { rescue, type RescueResult } from "../stacks/teardown/rescue";
import { cancel, finalize, park, type TeardownResult } from "../stacks/teardown/teardown";
import type { Sentinel } from "../startup/contract/reports";
import { epochSeconds } from "../util/clock";
import { secondsIn } from "../util/duration";
import { LaneError } from "../util/errors";
import { withScratch } from "../util/scratch";
import type { Environment, Surroundings } from "../util/surroundings";
import {
  argumentLayer,
  ONE_OFF_KEYS,
  refuseKeys,
  type Duration,
  type LaneName,
  type LaneSettings,
  type OneOffKey,
} from "./inputs";
import { asSandboxError, open, sandboxFolder, type Opening } from "./open";

export { LaneError };
export type {
  AuditRecord,
  AuditResult,
  CostResult,
  DryRunResult,
  Duration,
  FetchResult,
  LaneName,
  LaneSettings,
  LaunchResult,
};
export type { ListedLane, ListResult, PlanResult, PollResult, RescueResult, Sentinel, TeardownResult };

export interface LanesOptions {
  /** For every call. They outrank `LANES_*` variables and lanes.yaml. @example { project: "my-project" } */
  settings?: Omit<LaneSettings, OneOffKey>;
  /** Use the local sandbox, and start it if need be. @default false */
  sandbox?: boolean;
  /** Where lanes.yaml, `.env`, the default code and relative paths are looked for. @default process.cwd() */
  folder?: string;
  /** Stands in for this process's variables. The workload's are the setting `env`. @default process.env */
  processEnv?: Environment;
  /** Takes what the command line says on stderr, less the warnings. By default it is dropped. */
  onMessage?: (message: string) => void;
  /** @default console.warn */
  onWarning?: (message: string) => void;
}

export interface Interruptible {
  /**
   * Interrupts the call, as Ctrl-C does a command: it rejects with the signal's reason, and is safe to repeat. What the
   * cloud was already asked to do goes on, so a VM may exist after a launch, and may stop after a cancel.
   */
  signal?: AbortSignal;
}

export interface AttemptName extends LaneName, Interruptible {
  /** An earlier attempt. By default it is the latest. */
  attempt?: string;
}

/** `launchTimeout` limits each create. @default "300s" */
export type LaunchArgs = LaneName & LaneSettings & Interruptible & { launchTimeout?: Duration };
export type EndArgs = AttemptName & Pick<LaneSettings, "force" | "discardEvidence">;

export interface PlanRunOptions extends Interruptible {
  /** Start what can start, and return. */
  once?: boolean;
  /** Also run again what crashed, was rejected or was cancelled. */
  rerunFailed?: boolean;
  /** Stay for decisions, instead of returning at a gate. */
  waitAtGates?: boolean;
  /** Return after that long, leaving the lanes running. */
  timeout?: Duration;
}

const secondsOf = (name: string, given: Duration | undefined): number | undefined =>
  secondsIn(`The argument ${name}`, given);

const resultOf = async <T>(outcome: Promise<Outcome<T>>): Promise<T> => (await outcome).result;

export class Lanes {
  readonly #options: LanesOptions;
  readonly #surroundings: Surroundings;

  constructor(options: LanesOptions = {}) {
    const { folder = ".", processEnv = process.env, onMessage = () => undefined, onWarning = console.warn } = options;
    refuseKeys(options.settings ?? {}, ONE_OFF_KEYS, "applies to one call, so pass it there");
    this.#options = options;
    this.#surroundings = {
      folder: resolve(folder),
      env: processEnv,
      say: onMessage,
      warn: (message) => onWarning(message),
    };
  }

  /** Starts a workload on a new VM, or reconnects to the same one: see `workload_dispatched`. */
  launch({ launchTimeout, ...args }: Omit<LaunchArgs, "retries">): Promise<LaunchResult> {
    return this.#onLane(
      args,
      (session, { lane }) => {
        refuseKeys(args, ["retries"], "goes with launchAndWait, since something has to stay and relaunch");
        return launch(session, lane, secondsOf("launchTimeout", launchTimeout));
      },
      true,
    );
  }

  /** Launches, waits for the verdict, and relaunches up to `retries` times if the cloud ends the attempt. */
  launchAndWait({
    timeout,
    launchTimeout,
    ...args
  }: LaunchArgs & { timeout?: Duration }): Promise<PollResult & { workload_dispatched: boolean; attempts: string[] }> {
    return this.#onLane(
      args,
      (session, { lane }) => {
        const limits = {
          timeout: secondsOf("timeout", timeout),
          launchTimeout: secondsOf("launchTimeout", launchTimeout),
        };
        return resultOf(launchAndWait(session, lane, limits));
      },
      true,
    );
  }

  /** What a launch would try, and at what price. It creates nothing. */
  dryRun(args: LaneName & LaneSettings & Interruptible): Promise<DryRunResult> {
    return this.#onLane(args, (session, { lane }) => dryRun(session, lane));
  }

  /** One verdict. A failed lookup is none: it resolves with `ok: false` and `retryable: true`. */
  poll(args: AttemptName): Promise<PollResult> {
    return this.#onLane(args, poll);
  }

  /** A final verdict, or the latest one with `timed_out: true`. By default it waits until the VM's deadline. */
  wait({ timeout, ...args }: AttemptName & { timeout?: Duration }): Promise<PollResult> {
    return this.#onLane(args, (session, target) => resultOf(wait(session, target, secondsOf("timeout", timeout))));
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
  rescue(args: AttemptName & Pick<LaneSettings, "saveTimeout">): Promise<RescueResult> {
    return this.#onLane(args, (session, target) => resultOf(rescue(session, target)));
  }

  /** The lanes that were not torn down, or with `all` every one. */
  list({ issue, all = false, signal }: { issue?: number; all?: boolean } & Interruptible = {}): Promise<ListResult> {
    return this.#run({ signal }, (session) => list(session, { issue: checkIssue(issue), all }));
  }

  /** All that bills in the project. With `delete`, what is ours and stale is deleted. */
  audit(args: { delete?: boolean } & Interruptible = {}): Promise<AuditResult> {
    return this.#run({ signal: args.signal }, (session) =>
      resultOf(audit(session, DEFAULT_LIMITS, args.delete === true)),
    );
  }

  /** An estimate for each issue, lane and attempt. */
  cost({ issue, since, signal }: { issue?: number; since?: Duration } & Interruptible = {}): Promise<CostResult> {
    return this.#run({ signal }, (session) =>
      cost(session, {
        issue: checkIssue(issue),
        since: epochSeconds() - (secondsOf("since", since) ?? epochSeconds()),
      }),
    );
  }

  /** Goes on with a plan from its records, until it is done, has failed or waits at a gate. */
  runPlan(file: string, options: PlanRunOptions = {}): Promise<PlanResult> {
    const { once = false, rerunFailed = false, waitAtGates = false, timeout, signal } = options;
    const how = { once, rerunFailed, waitAtGates, onProgress: () => undefined };
    return this.#onPlan(file, { signal }, async (session, plan) => {
      const outcome = await runPlan(session, plan, { ...how, timeoutSeconds: secondsOf("timeout", timeout) });
      // The runner answers an interruption by returning early.
      signal?.throwIfAborted();
      return outcome;
    });
  }

  planStatus(file: string): Promise<PlanResult> {
    return this.#onPlan(file, {}, planStatus);
  }

  /** `lane` is its name in the plan, and may be left out while only one gate is open. */
  decideGate(
    file: string,
    { lane, decision, note = "" }: { lane?: string; decision: "approved" | "rejected"; note?: string },
  ): Promise<PlanResult> {
    return this.#onPlan(file, {}, (session, plan) => {
      // A decision is written once, so a wrong word must not get that far.
      if (!["approved", "rejected"].includes(decision))
        throw laneError("usage", "The argument decision must be approved or rejected.");
      return decideGate(session, plan, lane, decision, String(note));
    });
  }

  cancelPlan(file: string, { signal, force }: Pick<EndArgs, "signal" | "force"> = {}): Promise<PlanResult> {
    return this.#onPlan(file, { signal, force }, cancelPlan);
  }

  /** False when none was running. */
  stopSandbox(): Promise<boolean> {
    return stopSandbox(sandboxFolder(this.#surroundings.env)).catch(asSandboxError);
  }

  async #run<T>(
    { signal, ...settings }: Interruptible & LaneSettings,
    work: (session: Session) => Promise<T>,
    { target, folder = this.#surroundings.folder }: Pick<Opening, "target"> & { folder?: string } = {},
  ): Promise<T> {
    signal?.throwIfAborted();
    const { sandbox, settings: standing = {} } = this.#options;
    const given = [settings, standing].map((values) => argumentLayer(values, this.#surroundings.folder));
    const { clear, ...limits } = deadlines(signal);
    const caller = { ...this.#surroundings, ...limits, signal };
    try {
      return await withScratch(async () => work(await open(caller, { given, folder, sandbox, target })));
    } catch (error) {
      signal?.throwIfAborted();
      throw asLaneError(error) ?? error;
    } finally {
      clear();
    }
  }

  async #onLane<T>(
    { issue, suffix, attempt, ...settings }: AttemptName,
    work: (session: Session, target: Target) => Promise<T>,
    launches = false,
  ): Promise<T> {
    const target = { lane: laneId(issue, suffix ?? undefined), attemptId: checkAttemptId(attempt) };
    return this.#run(settings, (session) => work(session, target), { target: { ...target, launches } });
  }

  /** Settings shape the lanes, so lanes.yaml is the one nearest to the plan. */
  #onPlan(
    file: string,
    settings: Interruptible & LaneSettings,
    work: (session: Session, plan: Plan) => Promise<Outcome<PlanResult>>,
  ): Promise<PlanResult> {
    const path = resolve(this.#surroundings.folder, file);
    return this.#run(settings, (session) => resultOf(work(session, readPlan(session, path))), {
      folder: dirname(path),
    });
  }
}
