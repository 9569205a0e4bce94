// What all smoke lanes share: the project's settings and none of the user's workload, and a teardown whatever happens.
import { setTimeout as sleep } from "node:timers/promises";
import { asLaneError } from "../../../lanes/errors";
import { laneFlags, laneId, stackName, type LaneId } from "../../../lanes/names";
import { OPTION_KEYS, variableOf, type OptionKey } from "../../../lanes/settings/options";
import { flagLayer, resolveSettings } from "../../../lanes/settings/sources";
import { LaneError } from "../../../util/errors";
import { Stack } from "../../engine/stack";
import { poll, type PollResult } from "../../inspect/poll";
import { withOptions, type Session } from "../../session";
import { cancel } from "../../teardown/teardown";
import { SITE_KEYS } from "../init/settings-file";
import { fail, ok, type Finding } from "./check";

/** The highest issue number there can be. A random `run` keeps two doctors apart. */
const ISSUE = 999_999_999;
const SELF_DELETE_MS = 300_000;
const STOPPED_GRACE_MS = 20_000;

export const NOT_DELETED = fail(
  "The VM saved all, but did not delete itself, so each lane would leave a disk that bills.",
  "Run `lanes init`, which lets the VMs' account delete lane VMs.",
);

export const smokeLane = (run: string, name: string): LaneId => laneId(ISSUE, `smoke-${run}-${name}`);

export const givenValues = ({ given }: Session, keys: OptionKey[]): Record<string, unknown> =>
  Object.fromEntries(keys.map((key) => [key, given[key]]));

export function smokeSession(session: Session, values: Record<string, unknown>): Session {
  const all = { ...givenValues(session, SITE_KEYS), saveTimeout: "120s", discardEvidence: true, ...values };
  // The program would add the user's LANES_* variables to the stack's config.
  const cleared = Object.fromEntries(OPTION_KEYS.map((key) => [variableOf(key), undefined]));
  return { ...session, ...resolveSettings([flagLayer(all, session.folder)]), env: { ...session.env, ...cleared } };
}

/** For a session whose code is that folder. */
export const inFolder = (session: Session, folder: string): Session => ({
  ...withOptions(session, { workdir: folder }),
  folder,
});

export async function pollUntil(
  session: Session,
  lane: LaneId,
  limitMs: number,
  isEnough: (result: PollResult) => boolean,
): Promise<PollResult> {
  const limit = Date.now() + limitMs;
  for (let pause = 300; ; pause = Math.min(pause * 1.2, 3_000)) {
    const result = await poll(session, { lane });
    if (isEnough(result) || Date.now() > limit || session.interrupted()) return result;
    await sleep(pause);
  }
}

/** A guest powers off whether or not its delete was accepted, so being stopped settles nothing at first. */
export function pollUntilDeleted(session: Session, lane: LaneId): Promise<PollResult> {
  let stoppedAt = Infinity;
  return pollUntil(session, lane, SELF_DELETE_MS, ({ instance_status: status }) => {
    if (status === "TERMINATED") stoppedAt = Math.min(stoppedAt, Date.now());
    return status === null || Date.now() - stoppedAt > STOPPED_GRACE_MS;
  });
}

export const messageOf = (error: unknown): string => asLaneError(error)?.message ?? String(error);

async function tearDown(session: Session, lane: LaneId): Promise<void> {
  try {
    await cancel(session, { lane });
  } catch (error) {
    if (!(error instanceof LaneError && error.reason === "missing_handle_sidecar")) throw error;
    // The launch never claimed the lane, but may have made its stack.
    await (await Stack.open(session, lane)).destroy({});
  }
}

/** The teardown runs whatever became of `work`, and a failure of either is reported. */
export async function withTeardown<T>(
  session: Session,
  lane: LaneId,
  work: () => Promise<T>,
  onError: (error: unknown) => T,
): Promise<{ found: T; removed: Finding }> {
  const byHand = `lanes cancel ${laneFlags(lane)} --discard-evidence`;
  session.say(`Running ${stackName(lane)}. Should this command be killed, run \`${byHand}\`.`);
  const found = await work().catch(onError);
  const removed = await tearDown(session, lane).then(
    () => ok("Its stack is removed."),
    (error) => fail(`The lane was not torn down: ${messageOf(error)}`, `Run \`${byHand}\`.`),
  );
  return { found, removed };
}
