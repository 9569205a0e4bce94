// Lanes' commands, as methods. Each resolves to the JSON that its command prints, or rejects with a LaneError.
// Each loads its own code when it is called, so that a poll loads nothing that a launch needs.
import { resolve } from "node:path";
import { laneError } from "../lanes/errors";
import { checkIssue, laneId, parseLane } from "../lanes/names";
import type { CostKey, CostResult } from "../stacks/fleet/cost";
import type { HistoryResult } from "../stacks/fleet/history";
import type { ListedLane, ListResult } from "../stacks/fleet/list";
import type { FetchOptions, FetchResult } from "../stacks/inspect/fetch";
import type { PollResult } from "../stacks/inspect/poll";
import type { ShowResult } from "../stacks/inspect/show";
import { wait } from "../stacks/inspect/wait";
import type { AuditResult } from "../stacks/janitor/audit";
import type { AuditRecord } from "../stacks/janitor/findings";
import { DEFAULT_LIMITS, type AuditLimits } from "../stacks/janitor/limits";
import type { DryRunResult } from "../stacks/launch/dry-run";
import type { LaunchResult } from "../stacks/launch/ladder-walk";
import type { WaitedLaunch } from "../stacks/launch/retries";
import type { PlanDryRun } from "../stacks/plan/dry-run";
import type { PlanFetch } from "../stacks/plan/fetch";
import type { PlanResult } from "../stacks/plan/report";
import type { Rerunning } from "../stacks/plan/reruns";
import type { PlanResults, Sorting } from "../stacks/plan/results";
import type { DoctorResult } from "../stacks/project/doctor/doctor";
import type { GpusResult } from "../stacks/project/gpus";
import type { InitResult } from "../stacks/project/init/init";
import { defaultNames } from "../stacks/project/needs";
import type { RunnerRemoval } from "../stacks/runner/setup/remove";
import type { RunnerLogs, RunnerStatus } from "../stacks/runner/status";
import type { DetachedLaunch, WaitedSubmission } from "../stacks/runner/submit/launch";
import type { DetachedPlan } from "../stacks/runner/submit/plan";
import type { Session } from "../stacks/session";
import type { Target } from "../stacks/target";
import type { RescueResult } from "../stacks/teardown/rescue";
import type { TeardownResult } from "../stacks/teardown/teardown";
import type { Sentinel } from "../startup/contract/reports";
import { epochSeconds } from "../util/clock";
import { LaneError } from "../util/errors";
import { withWarnings } from "../util/warnings";
import { Client, withVerdict, type FrontEnd } from "./client";
import type { Dashboard } from "./dashboard/server";
import {
  ONE_OFF_KEYS,
  refuseKeys,
  type AttemptArgs,
  type AttemptName,
  type AuditArgs,
  type DashboardArgs,
  type DoctorArgs,
  type DryRunArgs,
  type Duration,
  type EndArgs,
  type Following,
  type HistoryArgs,
  type InitArgs,
  type Interruptible,
  type LaneName,
  type LaneSettings,
  type LanesOptions,
  type LaunchArgs,
  type LogsArgs,
  type NodeArgs,
  type PlanName,
  type PlanRunOptions,
  type PollArgs,
  type RunnerLogsArgs,
} from "./inputs";

export { LaneError, parseLane };
export type {
  AttemptArgs,
  AttemptName,
  AuditArgs,
  DashboardArgs,
  DoctorArgs,
  DryRunArgs,
  Duration,
  EndArgs,
  InitArgs,
  Interruptible,
};
export type { LaneName, LaneSettings, LanesOptions, LaunchArgs, LogsArgs, NodeArgs, PlanRunOptions, PollArgs };
export type { AuditRecord, AuditResult, CostResult, Dashboard, DoctorResult, DryRunResult, FetchResult, InitResult };
export type { LaunchResult, ListedLane, ListResult, PlanResult, PollResult, RescueResult, Sentinel, TeardownResult };
export type { GpusResult, HistoryArgs, HistoryResult, PlanDryRun, PlanFetch, PlanResults, ShowResult };
export type { DetachedLaunch, DetachedPlan, PlanName, RunnerLogs, RunnerLogsArgs, RunnerRemoval, RunnerStatus };

type TeardownArgs = AttemptArgs & Pick<LaneSettings, "force" | "discardEvidence">;
type RerunChoice = Pick<PlanRunOptions, "rerunFailed" | "rerun" | "signal">;

const rerunningOf = ({ rerunFailed = false, rerun = [] }: RerunChoice): Rerunning => ({
  rerunFailed,
  rerun: [rerun].flat(),
});

export class Lanes {
  readonly #client: Client;

  /** `frontEnd` is for Lanes' own command line, and may change. */
  constructor(options: LanesOptions = {}, frontEnd: FrontEnd = {}) {
    refuseKeys(options.settings ?? {}, ONE_OFF_KEYS, "applies to one call, so pass it there");
    this.#client = new Client(options, frontEnd);
  }

  /** Starts a workload on a new VM, or reconnects to the same one: see `workload_dispatched`. */
  async launch({ launchTimeout, ...args }: Omit<LaunchArgs, "retries">): Promise<LaunchResult> {
    refuseKeys(
      args,
      ["retries"],
      "goes with launchAndWait or launchDetached, since something has to stay and relaunch",
    );
    const seconds = this.#client.seconds("launchTimeout", launchTimeout);
    const launchOnce = (session: Session, { lane }: Target): Promise<LaunchResult> =>
      withWarnings(session, async (own) => {
        const { launch } = await import("../stacks/launch/launch.js");
        if (own.options.retries > 0)
          own.warn("The setting retries has no effect without --wait or --detach.", "retries_without_wait");
        return launch(own, lane, seconds);
      });
    return this.#client.onLaunch(args, launchOnce);
  }

  /** Checks a launch, sends its code, inputs and secrets, and leaves it and its `retries` to the runner. */
  async launchDetached(args: DryRunArgs): Promise<DetachedLaunch> {
    return this.#client.onLaunch(args, async (session, { lane }) => {
      const { submitLaunch } = await import("../stacks/runner/submit/launch.js");
      return submitLaunch(session, lane);
    });
  }

  /** The same, and then it waits for the verdict of the last retry. The work goes on if the call ends early. */
  async launchDetachedAndWait({
    timeout,
    ...args
  }: DryRunArgs & Following & { timeout?: Duration }): Promise<WaitedSubmission> {
    const seconds = this.#client.seconds("timeout", timeout);
    return this.#client.onLaunch(
      args,
      withVerdict(async (session, { lane }) => {
        const { submitAndWait } = await import("../stacks/runner/submit/launch.js");
        return submitAndWait(session, lane, seconds);
      }),
    );
  }

  /** Launches, waits for the verdict, and relaunches up to `retries` times if the cloud ends the attempt. */
  async launchAndWait({
    timeout,
    launchTimeout,
    ...args
  }: LaunchArgs & Following & { timeout?: Duration }): Promise<WaitedLaunch> {
    const limits = {
      timeout: this.#client.seconds("timeout", timeout),
      launchTimeout: this.#client.seconds("launchTimeout", launchTimeout),
    };
    return this.#client.onLaunch(
      args,
      withVerdict(async (session, { lane }) => {
        const { launchAndWait } = await import("../stacks/launch/retries.js");
        return launchAndWait(session, lane, limits);
      }),
    );
  }

  /** Launches what an attempt ran, by default the lane's latest. To wait or to detach, give the others `rerunOf`. */
  rerun({
    attempt = "last",
    ...args
  }: Omit<LaunchArgs, "retries" | "rerunOf"> & { attempt?: string }): Promise<LaunchResult> {
    return this.launch({ ...args, rerunOf: attempt });
  }

  /** What a launch would try, and at what price. It creates nothing. */
  async dryRun(args: DryRunArgs): Promise<DryRunResult> {
    const { dryRun } = await import("../stacks/launch/dry-run.js");
    return this.#client.onLaunch(args, (session, { lane }) => dryRun(session, lane), { launches: false });
  }

  /** One verdict. A failed lookup is none: it resolves with `ok: false` and `retryable: true`. */
  poll(args: PollArgs): Promise<PollResult> {
    return this.#client.poll(args);
  }

  /** What an attempt ran, on what, at what cost, what it left, and the next step. */
  async show(args: AttemptArgs): Promise<ShowResult> {
    const { show } = await import("../stacks/inspect/show.js");
    return this.#client.onLane(args, show);
  }

  /** A lane's attempts, newest first. Without `issue`, those of all lanes. */
  async history({ issue, suffix, since, signal }: HistoryArgs = {}): Promise<HistoryResult> {
    const lane = issue === undefined && !suffix ? undefined : laneId(issue as number, suffix ?? undefined);
    const seconds = this.#client.seconds("since", since ?? (lane ? undefined : "7d"));
    const filter = { issue: lane?.issue, lane, since: seconds === undefined ? 0 : epochSeconds() - seconds };
    const { history } = await import("../stacks/fleet/history.js");
    return this.#client.run({ signal }, (session) => history(session, filter));
  }

  /** A final verdict, or the latest one with `timed_out: true`. By default it waits until the VM's deadline. */
  async wait({ timeout, maxSentinels, ...args }: PollArgs & { timeout?: Duration }): Promise<PollResult> {
    const seconds = this.#client.seconds("timeout", timeout);
    const most = this.#client.count("maxSentinels", maxSentinels);
    const result = await this.#client.onLane(
      args,
      withVerdict((session, target) => wait(session, { ...target, maxSentinels: most }, seconds)),
    );
    if (result.kept_disk) this.#client.caller.warn(String(result.note));
    return result;
  }

  /** Hands the workload's output, or with `setup` the setup's, to `onBytes`, and waits for what that returns. */
  async logs(
    { follow = false, setup = false, tail, node, ...args }: LogsArgs,
    onBytes: (bytes: Uint8Array) => unknown,
  ): Promise<void> {
    const [lines, rank] = [this.#client.count("tail", tail), this.#client.count("node", node)];
    const { laneLogs } = await import("../stacks/inspect/detached-logs.js");
    return this.#client.onLane(args, (session, target) =>
      laneLogs(
        session,
        { ...target, node: rank },
        { follow, setup, tail: lines },
        async (bytes) => void (await onBytes(bytes)),
      ),
    );
  }

  /** Downloads an attempt's record into the folder `to`, and verifies it: see `complete`. */
  async fetch({
    to,
    from,
    only,
    code,
    node,
    ...args
  }: NodeArgs & Pick<LaneSettings, "hubRepo"> & FetchOptions & { to: string }): Promise<FetchResult> {
    const rank = this.#client.count("node", node);
    const { fetchRecord } = await import("../stacks/inspect/fetch.js");
    return this.#client.onLane(args, (session, target) =>
      fetchRecord(session, { ...target, node: rank }, resolve(session.folder, to), { from, only, code }),
    );
  }

  /** Opens a shell on the lane's VM, or runs `command` there, on this process's terminal. Gives gcloud's exit status. */
  async ssh({ command = [], node, ...args }: NodeArgs & { command?: string[] }): Promise<number> {
    const rank = this.#client.count("node", node);
    const { ssh } = await import("../stacks/inspect/ssh.js");
    return this.#client.onLane(args, (session, target) => ssh(session, { ...target, node: rank }, command));
  }

  /** At a blocking gate: returns the sentinels, and destroys the stack. */
  async park(args: TeardownArgs): Promise<TeardownResult> {
    const { park } = await import("../stacks/teardown/teardown.js");
    return this.#client.onLane(args, withVerdict(park));
  }

  /** Verifies an ended lane's record, and destroys its stack. */
  async finalize({
    skipConfirmArtifacts = false,
    ...args
  }: TeardownArgs & { skipConfirmArtifacts?: boolean }): Promise<TeardownResult> {
    const { finalize } = await import("../stacks/teardown/teardown.js");
    return this.#client.onLane(
      args,
      withVerdict((session, target) => finalize(session, target, skipConfirmArtifacts)),
    );
  }

  /** Stops a live lane, saves its evidence, and destroys its stack. */
  async cancel(args: TeardownArgs): Promise<TeardownResult> {
    const { cancel } = await import("../stacks/teardown/teardown.js");
    return this.#client.onLane(args, withVerdict(cancel));
  }

  /** Finishes a failed save from the kept disk. */
  async rescue(args: AttemptArgs & Pick<LaneSettings, "saveTimeout">): Promise<RescueResult> {
    const { rescue } = await import("../stacks/teardown/rescue.js");
    return this.#client.onLane(args, withVerdict(rescue));
  }

  /** The lanes that were not torn down, or with `all` every one. */
  async list({
    issue,
    all = false,
    signal,
  }: { issue?: number; all?: boolean } & Interruptible = {}): Promise<ListResult> {
    const filter = { issue: checkIssue(issue), all };
    const { list } = await import("../stacks/fleet/list.js");
    return this.#client.run({ signal }, (session) => list(session, filter));
  }

  /** All that bills in the project. With `delete`, what is ours and stale is deleted. */
  async audit(args: AuditArgs = {}): Promise<AuditResult> {
    const limitOf = (key: keyof AuditLimits): number => {
      const given = String(args[key] ?? DEFAULT_LIMITS[key]);
      if (/^\d+(\.\d+)?$/.test(given)) return Number(given);
      throw laneError(
        "invalid_settings",
        `${this.#client.describe(key)} must be a number, but is ${JSON.stringify(given)}.`,
      );
    };
    const limits = { maxAgeHours: limitOf("maxAgeHours"), terminalPhaseMaxAgeMin: limitOf("terminalPhaseMaxAgeMin") };
    const { audit } = await import("../stacks/janitor/audit.js");
    return this.#client.run({ signal: args.signal }, (session) => audit(session, limits, args.delete === true));
  }

  /** An estimate for each issue, lane and attempt. With `by`, `groups` has the totals by that key. */
  async cost({
    issue,
    since,
    by,
    signal,
  }: { issue?: number; since?: Duration; by?: CostKey } & Interruptible = {}): Promise<CostResult> {
    const seconds = this.#client.seconds("since", since);
    const filter = { issue: checkIssue(issue), since: seconds === undefined ? 0 : epochSeconds() - seconds };
    const { cost, COST_KEYS } = await import("../stacks/fleet/cost.js");
    if (by !== undefined && !COST_KEYS.includes(by))
      throw laneError("usage", `${this.#client.describe("by")} must be one of ${COST_KEYS.join(", ")}.`);
    return this.#client.run({ signal }, (session) => cost(session, filter, by));
  }

  /** Serves live, read-only pages on loopback, until `close` is called or the signal fires. */
  async dashboard({ issue, since = "7d", port = 0, signal }: DashboardArgs = {}): Promise<Dashboard> {
    if (!/^\d{1,5}$/.test(String(port)) || Number(port) > 65_535)
      throw laneError("invalid_settings", `${this.#client.describe("port")} must be a number up to 65535.`);
    const scope = { issue: checkIssue(issue), seconds: Number(this.#client.seconds("since", since)) };
    const { serveDashboard } = await import("./dashboard/server.js");
    const session = await this.#client.open({ signal });
    signal?.throwIfAborted();
    return serveDashboard(session, { scope, flags: this.#client.flagsForSite() }, Number(port));
  }

  /** The GPUs that `gpu` can ask for, with their counts, zones and prices. It needs no project. */
  async gpus(): Promise<GpusResult> {
    const { listGpus } = await import("../stacks/project/gpus.js");
    return listGpus(this.#client.setting("prices"));
  }

  /** Makes what the project lacks, and writes lanes.yaml. Only with `upgrade` does it change what exists. */
  async init({
    region,
    preview = false,
    overwrite = false,
    grants = true,
    upgrade = false,
    readBucket = [],
    runner = false,
    ...args
  }: InitArgs = {}): Promise<InitResult> {
    const { init } = await import("../stacks/project/init/init.js");
    const choices = { region, preview, overwrite, grants, upgrade, runner, readBucket: [readBucket].flat() };
    return this.#client.run(
      { ...args, region: region === undefined ? undefined : [region] },
      (session) => init(session, choices),
      { defaults: defaultNames },
    );
  }

  /** Checks the project and this machine. A check that fails does not reject: see `ok` and `checks`. */
  async doctor({ smoke = false, detach = false, ...args }: DoctorArgs = {}): Promise<DoctorResult> {
    const { describe } = this.#client;
    const choices = { smoke, detach, onIntent: args.intent !== undefined, container: args.container };
    if (choices.container !== undefined && !(smoke && choices.onIntent))
      throw laneError("usage", `${describe("container")} is only for a smoke test with an intent.`);
    if (detach && !smoke) throw laneError("usage", `${describe("detach")} is only for a smoke test.`);
    const { doctor } = await import("../stacks/project/doctor/doctor.js");
    return this.#client.run(args, (session) => doctor(session, choices));
  }

  /** Goes on with a plan from its records, until it is done, has failed or waits at a gate. */
  async runPlan(file: string, options: PlanRunOptions = {}): Promise<PlanResult> {
    const { once = false, waitAtGates = false, timeout, onProgress, signal } = options;
    const how = {
      ...rerunningOf(options),
      once,
      waitAtGates,
      onProgress,
      timeoutSeconds: this.#client.seconds("timeout", timeout),
    };
    const { runOrWatch } = await import("../stacks/runner/plans.js");
    const result = await this.#client.onPlanFile(file, { signal }, (session, path) => runOrWatch(session, path, how));
    // A run answers an interruption by returning early.
    signal?.throwIfAborted();
    return result;
  }

  /** Checks a plan, sends its code, inputs and secrets, and leaves it to the runner. */
  async runPlanDetached(file: string, options: RerunChoice = {}): Promise<DetachedPlan> {
    const { submitPlan } = await import("../stacks/runner/submit/plan.js");
    return this.#client.onPlanFile(file, { signal: options.signal }, (session, path) =>
      submitPlan(session, path, rerunningOf(options)),
    );
  }

  /** Which lanes a run would launch, and at what price. It creates nothing. */
  async dryRunPlan(file: string, options: RerunChoice = {}): Promise<PlanDryRun> {
    const { dryRunPlan } = await import("../stacks/plan/dry-run.js");
    return this.#client.onPlanFile(file, { signal: options.signal }, (session, path) =>
      dryRunPlan(session, path, rerunningOf(options)),
    );
  }

  /** Each lane's matrix values, state, metrics, code and cost. */
  async planResults(plan: PlanName, { signal, ...sorting }: Sorting & Interruptible = {}): Promise<PlanResults> {
    const { resultsOf } = await import("../stacks/plan/results.js");
    const results = resultsOf(await this.planStatus(plan, { signal }), sorting);
    for (const { note, code } of results.warnings) this.#client.caller.warn(note, code);
    return results;
  }

  /** The same table as CSV, in which users' text stays text in a spreadsheet. */
  async planResultsCsv(plan: PlanName, options: Sorting & Interruptible = {}): Promise<string> {
    const { resultsCsv } = await import("../stacks/plan/results-csv.js");
    return resultsCsv(await this.planResults(plan, options));
  }

  /** Fetches each lane's last attempt into a folder of `to` that has the lane's name. */
  async fetchPlan(
    plan: PlanName,
    { to, signal, ...options }: Omit<FetchOptions, "from"> & Interruptible & { to: string },
  ): Promise<PlanFetch> {
    const [{ showPlan }, { fetchPlan }] = await Promise.all([
      import("../stacks/runner/plans.js"),
      import("../stacks/plan/fetch.js"),
    ]);
    return this.#client.onPlan(plan, { signal }, async (session, which) =>
      fetchPlan(session, await showPlan(session, which), resolve(session.folder, to), options),
    );
  }

  async planStatus(plan: PlanName, { signal }: Interruptible = {}): Promise<PlanResult> {
    const { showPlan } = await import("../stacks/runner/plans.js");
    return this.#client.onPlan(plan, { signal }, showPlan);
  }

  /** `lane` is its name in the plan, and may be left out while only one gate is open. */
  async decideGate(
    plan: PlanName,
    {
      lane,
      decision,
      note = "",
      signal,
    }: { lane?: string; decision: "approved" | "rejected"; note?: string } & Interruptible,
  ): Promise<PlanResult> {
    // A decision is written once, so a wrong word must not get that far.
    if (!["approved", "rejected"].includes(decision))
      throw laneError("usage", "The argument decision must be approved or rejected.");
    const { decideOnPlan } = await import("../stacks/runner/plans.js");
    return this.#client.onPlan(plan, { signal }, (session, which) =>
      decideOnPlan(session, which, { lane, decision, note: String(note) }),
    );
  }

  async cancelPlan(plan: PlanName, { signal, force }: Pick<EndArgs, "signal" | "force"> = {}): Promise<PlanResult> {
    const { endPlan } = await import("../stacks/runner/plans.js");
    return this.#client.onPlan(plan, { signal, force }, endPlan);
  }

  /** A runner that is absent or failing does not reject: see `ok` and `status`. */
  async runnerStatus({ signal }: Interruptible = {}): Promise<RunnerStatus> {
    const { runnerStatus } = await import("../stacks/runner/status.js");
    return this.#client.run({ signal }, runnerStatus);
  }

  async runnerLogs({ tail = 200, since = "7d", signal }: RunnerLogsArgs = {}): Promise<RunnerLogs> {
    const [count, seconds] = [this.#client.count("tail", tail), this.#client.seconds("since", since)];
    const { runnerLogs } = await import("../stacks/runner/status.js");
    return this.#client.run({ signal }, (session) => runnerLogs(session, Number(count), Number(seconds)));
  }

  /** Gives the runner this version of Lanes, and mends its job, its schedule and its grants. */
  async updateRunner({ signal }: Interruptible = {}): Promise<RunnerStatus> {
    const { updateRunner } = await import("../stacks/runner/setup/install.js");
    return this.#client.run({ signal }, updateRunner);
  }

  /** While the runner has work, this takes `force`. */
  async removeRunner({ signal, force }: Pick<EndArgs, "signal" | "force"> = {}): Promise<RunnerRemoval> {
    const { removeRunner } = await import("../stacks/runner/setup/remove.js");
    return this.#client.run({ signal, force }, removeRunner);
  }

  /** False when none was running. */
  async stopSandbox(): Promise<boolean> {
    const { SandboxControls } = await import("./sandbox/controls.js");
    return new SandboxControls(this.#client.caller).stop();
  }
}
