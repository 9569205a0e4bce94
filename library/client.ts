// What every method of `Lanes` does around its own work: name the lane, open a session, and map failures.
import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { asLaneError, laneError } from "../lanes/errors";
import { checkAttemptId, laneId, stackName } from "../lanes/names";
import { readHandle, type HandleFacts } from "../stacks/compat/handle";
import type { Plan } from "../stacks/plan/document";
import type { Session } from "../stacks/session";
import type { TeardownTarget } from "../stacks/teardown/teardown";
import { secondsIn } from "../util/duration";
import { withTimeLimit } from "../util/waiting";
import {
  argumentLayer,
  describeArgument,
  type AttemptArgs,
  type Duration,
  type Interruptible,
  type LaneSettings,
  type LanesOptions,
} from "./inputs";
import { open, type Caller, type Opening } from "./open";

/** What the command line has beyond a program. It is no part of the package's interface. */
export interface FrontEnd extends Pick<Session, "progress" | "debug" | "beforeEngine"> {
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

  /** For a session that outlasts its call. */
  open({ signal, ...settings }: Arguments, { folder = this.caller.folder, ...where }: Where = {}): Promise<Session> {
    const { sandbox, settings: forEveryCall = {} } = this.options;
    const given = [settings, forEveryCall].map((values) => argumentLayer(values, this.caller.folder, this.describe));
    return open({ ...this.caller, signal }, { ...where, given, folder, sandbox });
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

  /** Settings shape the lanes, so lanes.yaml is the one nearest to the plan. */
  async onPlan<T>(file: string, args: Arguments, work: Work<T, Plan>): Promise<T> {
    const path = resolve(this.caller.folder, file);
    const { compilePlan } = await import("../stacks/plan/compile.js");
    return this.run(args, (session) => work(session, compilePlan(session, path)), { folder: dirname(path) });
  }
}
