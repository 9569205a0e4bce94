import type { Context } from "../lanes/context";
import type { EarlierTry } from "../lanes/request/resolve";
import type { Options } from "../lanes/settings/options";
import { overrideSettings, type Settings } from "../lanes/settings/sources";
import { LaneError } from "../util/errors";
import type { StartLimit } from "./engine/start-limit";
import type { PortableToolchain, Toolchain } from "./engine/toolchain";

/** All that one command works with. */
export interface Session extends Context, Settings {
  findToolchain: () => Promise<Toolchain>;
  /** Set where the VMs take no SSH, and says what to do instead. */
  withoutSsh?: LaneError;
  /** Takes the engine's output, when the user wants to see it. */
  debug?: (text: string) => void;
  /** Takes the output of setup and of the workload, while a launch waits for its verdict. */
  onOutput?: (bytes: Buffer) => Promise<void>;
  /** The options as the user asked for them, where Lanes has since changed some for one try. A rerun takes these. */
  asked?: Options;
  /** Set for a rerun: the code and the inputs that it takes from the earlier attempt. */
  rerunOf?: Partial<EarlierTry>;
  /** Set in an execution of the runner. After an interruption, `isTakenOver` says whether another goes on with the work. */
  runner?: { job: string; engines: StartLimit; isTakenOver?: () => boolean };
  /** The Pulumi that goes in the runner's bundle. */
  runnerToolchain: () => Promise<PortableToolchain>;
  /** Set where the runner needs no `lanes init`. It makes the runner, the first time that one is looked for. */
  readyMadeRunner?: (session: Session) => Promise<void>;
}

export const withOptions = (session: Session, values: Record<string, unknown>, source?: string): Session => ({
  ...session,
  ...overrideSettings(session, values, session.folder, source),
});

/** For a change that holds for one try, such as the last retry's provisioning model. */
export const forOneTry = (session: Session, values: Record<string, unknown>): Session => ({
  ...withOptions(session, values),
  asked: session.asked ?? session.options,
});
