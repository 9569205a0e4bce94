// From flags and the environment to what a command works with.
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { laneError } from "../lanes/errors";
import { checkAttemptId, laneId, stackName } from "../lanes/names";
import { OPTION_KEYS } from "../lanes/settings/options";
import { flagLayer } from "../lanes/settings/sources";
import { open, type Opening } from "../library/open";
import { readHandle, type HandleFacts } from "../stacks/compat/handle";
import { deadlines } from "../stacks/deadlines";
import type { Session } from "../stacks/session";
import type { TeardownTarget } from "../stacks/teardown/teardown";
import { say, showProgress, warn } from "./output";

export type Flags = Record<string, unknown>;

export function targetOf({ issue, laneSuffix, attempt, handleFile }: Flags): TeardownTarget & { handle?: HandleFacts } {
  const path = handleFile === undefined ? undefined : resolve(handleFile as string);
  const named = issue === undefined ? undefined : laneId(issue as string, laneSuffix as string | undefined);
  // A finalized handle still names its lane, and with --issue a lost one does no harm.
  const readable = path && [path, `${path}.finalized`].find((each) => existsSync(each));
  const handle = path && (readable ?? !named) ? readHandle(readable ?? path) : undefined;
  const lane =
    handle && laneSuffix === undefined && (named?.issue ?? handle.lane.issue) === handle.lane.issue
      ? handle.lane
      : named;
  if (!lane) throw laneError("usage", "--issue is missing.");
  if (handle && stackName(handle.lane) !== stackName(lane))
    throw laneError("usage", `The handle file is for ${stackName(handle.lane)}, not ${stackName(lane)}.`);
  return { lane, attemptId: checkAttemptId(attempt as string | undefined), handleFile: path, handle };
}

/** While an engine runs, an interrupt is passed on to it, so that it is not left behind. Otherwise it ends us at once. */
function interruption(): Pick<Session, "until" | "interrupted"> {
  const interrupt = new AbortController();
  const { until, interrupted } = deadlines(interrupt.signal);
  const onSignal = (signal: NodeJS.Signals): void => {
    say("Interrupted. It is safe to run the command again.");
    interrupt.abort();
    setTimeout(() => process.exit(signal === "SIGINT" ? 130 : 143), 6_000).unref();
  };
  const untilOrSignal = (ms: number): AbortSignal => {
    for (const signal of ["SIGINT", "SIGTERM"] as const)
      if (!process.listeners(signal).includes(onSignal)) process.on(signal, onSignal);
    return until(ms);
  };
  return { until: untilOrSignal, interrupted };
}

function openWith(flags: Flags, folder: string, more: Partial<Opening>): Promise<Session> {
  const debug = flags.debug ? (text: string): void => void process.stderr.write(text) : undefined;
  const caller = { folder: process.cwd(), env: process.env, say, warn, progress: showProgress, debug };
  const given = flagLayer(Object.fromEntries(OPTION_KEYS.map((key) => [key, flags[key]])), folder);
  return open({ ...caller, ...interruption() }, { given: [given], folder, sandbox: flags.sandbox === true, ...more });
}

export const openSession = (flags: Flags, target?: Opening["target"], folder = process.cwd()): Promise<Session> =>
  openWith(flags, folder, { target });

/** For a project that may have no settings yet. */
export const openSessionWith = (flags: Flags, defaults: Opening["defaults"]): Promise<Session> =>
  openWith(flags, process.cwd(), { defaults });
