// What all smoke lanes share: the project's settings and none of the user's workload, and a teardown whatever happens.
import { despiteInterruption } from "../../../lanes/context";
import { asLaneError } from "../../../lanes/errors";
import { laneWord, laneId, stackName, type LaneId } from "../../../lanes/names";
import type { OptionKey } from "../../../lanes/settings/options";
import { flagLayer, resolveSettings } from "../../../lanes/settings/sources";
import { LaneError } from "../../../util/errors";
import { backoff, Deadline, ignoreAbort, pollUntil } from "../../../util/waiting";
import { destroyStack } from "../../engine/stack";
import { poll, type PollResult } from "../../inspect/poll";
import { withOptions, type Session } from "../../session";
import { cancel } from "../../teardown/teardown";
import { SITE_KEYS } from "../init/settings-file";
import { fail, ok, type Finding } from "./check";

/** The highest issue number there can be. A random `run` keeps two doctors apart. */
const ISSUE = 999_999_999;
const SELF_DELETE_SECONDS = 300;
const STOPPED_GRACE_SECONDS = 20;

export const NOT_DELETED = fail(
  "The VM saved all, but did not delete itself, so each lane would leave a disk that bills.",
  "Run `lanes init`, which lets the VMs' account delete lane VMs.",
);

export const smokeLane = (run: string, name: string): LaneId => laneId(ISSUE, `smoke-${run}-${name}`);

export const givenValues = ({ given }: Session, keys: OptionKey[]): Record<string, unknown> =>
  Object.fromEntries(keys.map((key) => [key, given[key]]));

export function smokeSession(session: Session, values: Record<string, unknown>): Session {
  const all = {
    ...givenValues(session, [...SITE_KEYS, "region"]),
    saveTimeout: "120s",
    discardEvidence: true,
    ...values,
  };
  return { ...session, ...resolveSettings([flagLayer(all, session.folder)]) };
}

/** For a session whose code is that folder. */
export const inFolder = (session: Session, folder: string): Session => ({
  ...withOptions(session, { workdir: folder }),
  folder,
});

/** After an interruption it gives one last poll, so that the checks can still say what was seen. */
export async function pollLane(
  session: Session,
  lane: LaneId,
  seconds: number,
  isDone: (result: PollResult) => boolean,
): Promise<PollResult> {
  const { signal } = session;
  const read = (): Promise<PollResult> => poll(despiteInterruption(session), { lane });
  const polling = pollUntil({ read, isDone, deadline: new Deadline(seconds), interval: backoff(0.3, 3), signal });
  return (await polling.catch(ignoreAbort(signal))) ?? read();
}

/** A guest powers off whether or not its delete was accepted, so a stopped VM is given some time to go. */
export function pollUntilDeleted(session: Session, lane: LaneId): Promise<PollResult> {
  let grace: Deadline | undefined;
  return pollLane(session, lane, SELF_DELETE_SECONDS, ({ instance_status: status }) => {
    if (status === "TERMINATED") grace ??= new Deadline(STOPPED_GRACE_SECONDS);
    return status === null || grace?.passed() === true;
  });
}

export const messageOf = (error: unknown): string => asLaneError(error)?.message ?? String(error);

async function tearDown(session: Session, lane: LaneId): Promise<void> {
  try {
    await cancel(session, { lane });
  } catch (error) {
    if (!(error instanceof LaneError && error.reason === "missing_handle_sidecar")) throw error;
    // The launch never claimed the lane, but may have made its stack.
    await destroyStack(session, lane);
  }
}

/** The teardown runs whatever became of `work`, and a failure of either is reported. */
export async function withTeardown<T>(
  session: Session,
  lane: LaneId,
  work: () => Promise<T>,
  onError: (error: unknown) => T,
): Promise<{ found: T; removed: Finding }> {
  const byHand = `lanes cancel ${laneWord(lane)} --discard-evidence`;
  session.say(`Running ${stackName(lane)}. Should this command be killed, run \`${byHand}\`.`);
  const found = await work().catch(onError);
  const removed = await tearDown(despiteInterruption(session), lane).then(
    () => ok("Its stack is removed."),
    (error) => fail(`The lane was not torn down: ${messageOf(error)}`, `Run \`${byHand}\`.`),
  );
  return { found, removed };
}
