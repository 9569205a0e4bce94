// What every method of `Lanes` does around its own work: name the lane, open a session, and map failures.
import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { quote } from "shlex";
import { asLaneError, laneError } from "../lanes/errors";
import { checkAttemptId, laneId, stackName } from "../lanes/names";
import type { PlanId } from "../lanes/record/objects";
import { flagOf, keysIn, OPTION_KEYS, type OptionKey, type Options } from "../lanes/settings/options";
import { fileLayer, resolveSettings, variableLayer, type Layer } from "../lanes/settings/sources";
import { checkFlags, readAsDispatcher, splitFlags } from "../stacks/compat/flags";
import { handlePaths, readHandle, type HandleFacts } from "../stacks/compat/handle";
import type { WithVerdict } from "../stacks/compat/values";
import { poll, type PollResult } from "../stacks/inspect/poll";
import type { Session } from "../stacks/session";
import type { Target } from "../stacks/target";
import type { TeardownTarget } from "../stacks/teardown/teardown";
import { secondsIn } from "../util/duration";
import { LaneError } from "../util/errors";
import { withTimeLimit } from "../util/waiting";
import {
  argumentLayer,
  describeArgument,
  type AttemptArgs,
  type DryRunArgs,
  type Duration,
  type Following,
  type Interruptible,
  type LaneSettings,
  type LanesOptions,
  type PlanName,
  type PollArgs,
} from "./inputs";
import { open, type Caller, type Opening } from "./open";

/** What the command line has beyond a program. It is no part of the package's interface. */
export interface FrontEnd extends Pick<Session, "progress" | "debug" | "sinceAsked"> {
  /** How messages name an argument. */
  describe?: (key: string) => string;
  /** Unlike a call's own signal, it leaves an interrupted command free to report what it had done. */
  signal?: AbortSignal;
}

type Arguments = Interruptible & LaneSettings;
type Work<T, Subject = undefined> = (session: Session, subject: Subject) => Promise<T>;
type Where = Partial<Pick<Opening, "folder" | "target" | "defaults">>;

function targetOf(
  { issue, suffix, attempt, handleFile }: AttemptArgs,
  folder: string,
): TeardownTarget & { handle?: HandleFacts } {
  const attemptId = checkAttemptId(attempt);
  if (handleFile === undefined) return { lane: laneId(issue as number, suffix ?? undefined), attemptId };
  const path = resolve(folder, handleFile);
  const named = issue === undefined ? undefined : laneId(issue, suffix ?? undefined);
  // A finalized handle still names its lane, and a lost one does no harm if the issue is given too.
  const readable = [path, `${path}.finalized`].find((each) => existsSync(each));
  if (named && !readable) return { lane: named, attemptId, handleFile: path };
  const handle = readHandle(readable ?? path);
  const meant = laneId(issue ?? handle.lane.issue, suffix ?? handle.lane.suffix);
  if (stackName(meant) !== stackName(handle.lane))
    throw laneError("usage", `The handle file is for ${stackName(handle.lane)}, not ${stackName(named ?? meant)}.`);
  return { lane: handle.lane, attemptId, handleFile: path, handle };
}

/** With the setting compat, the result of `work` gets the dispatcher's values. */
export const withVerdict =
  <T extends WithVerdict>(work: Work<T, TeardownTarget>): Work<T, TeardownTarget> =>
  async (session, target) => {
    const result = await work(session, target);
    if (session.options.compat !== "dispatcher") return result;
    const { dispatcherVerdict } = await import("../stacks/compat/values.js");
    return dispatcherVerdict(session, target.lane, result);
  };

export class Client {
  readonly caller: Caller;
  readonly describe: (key: string) => string;

  constructor(
    private readonly options: LanesOptions,
    { describe = describeArgument, ...frontEnd }: FrontEnd,
  ) {
    const { folder = ".", processEnv = process.env, onMessage = () => undefined, onWarning = console.warn } = options;
    this.describe = describe;
    this.caller = {
      ...frontEnd,
      folder: resolve(folder),
      env: processEnv,
      say: onMessage,
      warn: (message) => onWarning(message),
    };
  }

  /** For a duration that is no setting, such as a time-out. */
  seconds(key: string, given: Duration | undefined): number | undefined {
    return secondsIn(this.describe(key), given);
  }

  /** For a number of things that is no setting. The command line gives it as it was typed. */
  count(key: string, given: number | undefined): number | undefined {
    if (given === undefined) return undefined;
    if (/^\d{1,15}$/.test(String(given))) return Number(given);
    const problem = `must be a whole number, 0 or more, but is ${JSON.stringify(given)}`;
    throw laneError("invalid_settings", `${this.describe(key)} ${problem}.`);
  }

  #layers(settings: LaneSettings): Layer[] {
    return [settings, this.options.settings ?? {}].map((values) =>
      argumentLayer(values, this.caller.folder, this.describe),
    );
  }

  /** One setting, for what needs no session or must be decided before one can be opened. */
  setting<Key extends OptionKey>(key: Key, given: LaneSettings = {}): Options[Key] {
    const { env, folder } = this.caller;
    const layers = [...this.#layers(given), variableLayer(env, folder), fileLayer(folder)];
    return resolveSettings(layers.map((layer) => ({ ...layer, values: { [key]: layer.values[key] } }))).options[key];
  }

  #isDispatcher({ compat }: LaneSettings): boolean {
    return this.setting("compat", { compat }) === "dispatcher";
  }

  /** For a session that outlasts its call. */
  open({ signal, ...settings }: Arguments, { folder = this.caller.folder, ...where }: Where = {}): Promise<Session> {
    const { sandbox } = this.options;
    return open(
      { ...this.caller, signal: signal ?? this.caller.signal },
      { ...where, given: this.#layers(settings), folder, sandbox },
    );
  }

  /** Whatever `work` still has under way when it ends is aborted. */
  async run<T>(args: Arguments, work: Work<T>, where?: Where): Promise<T> {
    args.signal?.throwIfAborted();
    try {
      return await withTimeLimit(Infinity, args.signal ?? this.caller.signal, async ({ signal }) =>
        work(await this.open({ ...args, signal }, where), undefined),
      );
    } catch (error) {
      args.signal?.throwIfAborted();
      throw asLaneError(error) ?? error;
    }
  }

  async onLane<T>(
    args: AttemptArgs & LaneSettings,
    work: Work<T, TeardownTarget>,
    { launches = false } = {},
  ): Promise<T> {
    const { issue, suffix, attempt, handleFile, ...settings } = args;
    const target = targetOf({ issue, suffix, attempt, handleFile } as AttemptArgs, this.caller.folder);
    return this.run(settings, (session) => work(session, target), { target: { ...target, launches } });
  }

  /** For a launch or a dry run, which also take the dispatcher's flags and, with the setting compat, its defaults. */
  async onLaunch<T extends object>(
    { rerunOf, onOutput, ...args }: DryRunArgs & Following,
    work: Work<T, TeardownTarget>,
    { launches = true } = {},
  ): Promise<T> {
    const { describe } = this;
    const [flags, rest] = splitFlags(args);
    checkFlags(flags, describe);
    const own = this.#isDispatcher(rest) ? readAsDispatcher(rest) : rest;
    const attemptId = rerunOf === "last" ? undefined : checkAttemptId(rerunOf);
    // Code is loaded only once the session is open, since a cancel counts from then.
    const adapted: Work<T, TeardownTarget> = async (opened, target) => {
      const { withDispatcherFlags } = await import("../stacks/compat/launch.js");
      const session = rerunOf === undefined ? opened : await this.#forRerun(opened, { ...target, attemptId }, own);
      const sink = onOutput && (async (bytes: Buffer): Promise<void> => void (await onOutput(bytes)));
      return withDispatcherFlags({ ...session, onOutput: sink }, target.lane, { flags, describe }, (each) =>
        work(each, target),
      );
    };
    return this.onLane(own, adapted, { launches });
  }

  async #forRerun(session: Session, target: Target, args: object): Promise<Session> {
    const { sessionForRerun } = await import("../stacks/launch/rerun.js");
    const overrides = Object.entries(args).filter(([key]) => OPTION_KEYS.some((each) => each === key));
    return sessionForRerun(
      session,
      target,
      argumentLayer(Object.fromEntries(overrides), this.caller.folder, this.describe),
    );
  }

  /** What a command in the user's shell needs, in order to reach the lanes that this client reaches. */
  flagsForSite(): string[] {
    const { sandbox, settings = {} } = this.options;
    const given = keysIn("site").flatMap((key) => {
      const value = (settings as LaneSettings)[key];
      return typeof value === "string" ? [flagOf(key), quote(value)] : [];
    });
    return [...(sandbox ? ["--sandbox"] : []), ...given];
  }

  /** Only the dispatcher's poll takes a damaged handle for a verdict, even when the lane is named without it. */
  async poll({ maxSentinels, ...args }: PollArgs & LaneSettings): Promise<PollResult> {
    const most = this.count("maxSentinels", maxSentinels);
    const pollLane: Work<PollResult, TeardownTarget> = (session, target) => {
      const usesOwnHandle = session.options.compat === "dispatcher" && !target.handleFile && !target.attemptId;
      const [path] = usesOwnHandle ? handlePaths(session, target.lane) : [];
      if (path && existsSync(path)) readHandle(path);
      return poll(session, { ...target, maxSentinels: most });
    };
    try {
      return await this.onLane(args, withVerdict(pollLane));
    } catch (error) {
      if (!(error instanceof LaneError && error.reason === "missing_handle_sidecar" && this.#isDispatcher(args)))
        throw error;
      const { damagedHandleVerdict } = await import("../stacks/compat/values.js");
      const lane = args.issue === undefined ? undefined : laneId(args.issue, args.suffix ?? undefined);
      return damagedHandleVerdict(lane, error.message);
    }
  }

  /** Settings shape the lanes, so lanes.yaml is the one nearest to the plan. */
  onPlanFile<T>(file: string, args: Arguments, work: Work<T, string>): Promise<T> {
    const path = resolve(this.caller.folder, file);
    return this.run(args, (session) => work(session, path), { folder: dirname(path) });
  }

  async onPlan<T>(which: PlanName, args: Arguments, work: Work<T, string | PlanId>): Promise<T> {
    if (typeof which === "string") return this.onPlanFile(which, args, work);
    const id = { issue: laneId(which.issue).issue, name: which.name ?? "plan" };
    return this.run(args, (session) => work(session, id));
  }
}
