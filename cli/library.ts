// From flags to the library's arguments. Values stay as they were typed, and the library checks them.
import { flagOf, keysIn, type OptionKey } from "../lanes/settings/options";
import { Lanes } from "../library/operations";
import { ignoreAbort } from "../util/waiting";
import { say, showProgress, warn } from "./output";

export type Flags = Record<string, unknown>;

const EXIT_CODES = { SIGINT: 130, SIGTERM: 143 } as const;
/** Time to stop the engine, and to say what it had done. */
const GRACE_MS = 6_000;

const interruption = new AbortController();
let isCatching = false;

function interrupt(signal: keyof typeof EXIT_CODES): void {
  say("Interrupted. It is safe to run the command again.");
  process.exitCode = EXIT_CODES[signal];
  interruption.abort();
  // eslint-disable-next-line no-restricted-globals -- this ends the process, whatever it is waiting for
  setTimeout(() => process.exit(EXIT_CODES[signal]), GRACE_MS).unref();
}

/** Until an engine has run, a signal ends the process at once. From then on it is passed on, so none is left behind. */
function catchSignals(): void {
  if (!isCatching) process.on("SIGINT", interrupt).on("SIGTERM", interrupt);
  isCatching = true;
}

/** For `catch`. The exit status of an interrupted command is already set. */
export const unlessInterrupted = ignoreAbort(interruption.signal);

/** The library, with the flags that every command has, and the rest as its arguments. */
export function libraryFor<Args>(flags: Flags): { lanes: Lanes; args: Args } {
  const { sandbox, debug, laneSuffix, ...rest } = flags;
  const isSite = ([key]: [string, unknown]): boolean => keysIn("site").includes(key as OptionKey);
  const given = Object.entries({ ...rest, suffix: laneSuffix }).filter(
    ([key, value]) => key !== "json" && value !== undefined,
  );
  const options = {
    sandbox: sandbox === true,
    settings: Object.fromEntries(given.filter(isSite)),
    onMessage: say,
    onWarning: warn,
  };
  const frontEnd = {
    describe: flagOf,
    progress: showProgress,
    debug: debug ? (text: string): void => void process.stderr.write(text) : undefined,
    beforeEngine: catchSignals,
    signal: interruption.signal,
  };
  return {
    lanes: new Lanes(options, frontEnd),
    args: Object.fromEntries(given.filter((each) => !isSite(each))) as Args,
  };
}
