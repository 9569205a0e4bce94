// Stores a submission, in an order after which a crash at any step starts nothing and loses nothing that was there.
import { randomBytes } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import pLimit from "p-limit";
import { buildLadder } from "../../../lanes/capacity/ladder";
import { withSampleZones } from "../../../lanes/capacity/zones";
import { despiteInterruption } from "../../../lanes/context";
import { laneError } from "../../../lanes/errors";
import type { Marks } from "../../../lanes/lifecycle/cancellation";
import { readLease } from "../../../lanes/record/lease";
import { RECORD } from "../../../lanes/record/objects";
import type { Installation } from "../../../lanes/record/schemas";
import type { EarlierTry } from "../../../lanes/request/resolve";
import { readSecrets } from "../../../lanes/request/secrets";
import { secretNames } from "../../../lanes/request/workload";
import { latestAttempts } from "../../../lanes/state/detached";
import { epochSeconds } from "../../../util/clock";
import { PARALLEL_LANES } from "../../fleet/scan";
import type { Plan } from "../../plan/document";
import { PlanReader, withReruns, type LaneState } from "../../plan/state";
import { regionsOf } from "../../project/lookups";
import type { Session } from "../../session";
import { releaseLanes } from "../close";
import { wake } from "../installation";
import { deleteSecrets, digestOfSecrets, storeSecrets } from "../secrets";
import { describeWork, planOf, storedPlan, WorkStore, type Submission, type Work } from "../work";

export interface Draft {
  submission: Submission;
  /** The secrets' values, which never go in the submission. */
  values: Record<string, string>;
}

interface Parts extends Pick<Submission, "kind" | "owner" | "reruns"> {
  frozen: Record<string, EarlierTry>;
  marks: Map<string, Marks>;
}

export const mayBeLaunched = ({ state }: LaneState): boolean => ["waiting", "ready", "running"].includes(state);

export function draft(session: Session, plan: Plan, { marks, ...parts }: Parts): Draft {
  const names = plan.lanes.flatMap(({ name, settings }) => (name in parts.frozen ? secretNames(settings.options) : []));
  const values = readSecrets([...new Set(names)], session);
  const revision = randomBytes(8).toString("hex");
  const submission = {
    ...parts,
    revision,
    at: epochSeconds(),
    plan: storedPlan(plan),
    marks: Object.fromEntries(marks),
    secrets: Object.keys(values),
    secretsDigest: digestOfSecrets(revision, values),
  };
  // As it will be read back, without the keys that have no value.
  return { submission: JSON.parse(JSON.stringify(submission)) as Submission, values };
}

/** Where in a file, or in which flag, a value stood does not count. */
const meaningOf = ({ plan: { maxParallel, maxCost, lanes }, owner }: Submission): unknown => [
  [owner, maxParallel, maxCost],
  lanes.map(({ name, needs, given }) => [name, needs, given]),
];

/** The lanes that have finished since `standing` was submitted are not frozen again, and so are not compared. */
export function isSame(session: Session, { submission }: Draft, standing: Submission): boolean {
  const hasSameSecrets = (): boolean =>
    digestOfSecrets(standing.revision, readSecrets(standing.secrets, session)) === standing.secretsDigest;
  return (
    isDeepStrictEqual(meaningOf(submission), meaningOf(standing)) &&
    Object.entries(submission.frozen).every(([name, frozen]) => isDeepStrictEqual(frozen, standing.frozen[name])) &&
    hasSameSecrets()
  );
}

/** From here on, a poll of each lane says that the runner has it. */
async function markLanes(session: Session, submission: Submission): Promise<void> {
  const { kind, plan, revision, owner, at: since, reruns } = submission;
  const { bucket } = session.cloud;
  const mark = async ({ planned: { lane, needs, settings }, state, tries }: LaneState): Promise<void> => {
    const running = state === "running" ? tries.at(-1)?.attemptId : undefined;
    await RECORD.detached.write(bucket, lane, {
      plan: kind === "plan" ? plan.name : null,
      revision,
      owner,
      since,
      machineType: String(buildLadder(withSampleZones(settings.options))[0]?.machine.machineType),
      retries: settings.options.retries,
      needs,
      after: latestAttempts((await readLease(bucket, lane)).lease).filter((attemptId) => attemptId !== running),
      ended: null,
    });
  };
  const lanes = withReruns(await new PlanReader(session, planOf(submission)).read(), reruns);
  const limit = pLimit(PARALLEL_LANES);
  await Promise.all(lanes.filter(mayBeLaunched).map((lane) => limit(mark, lane)));
}

async function discard(session: Session, submission: Submission): Promise<void> {
  await releaseLanes(session, submission);
  await deleteSecrets(session, submission);
}

/**
 * Makes the draft the open work, in place of `earlier`, and starts the runner. False if the same was submitted by
 * another command meanwhile.
 */
export async function handOver(
  session: Session,
  installation: Installation,
  drafted: Draft,
  earlier: Work | undefined,
): Promise<boolean> {
  const { submission, values } = drafted;
  const [writing] = await Promise.allSettled([
    (async (): Promise<boolean> => {
      await storeSecrets(session, submission.revision, values, regionsOf(session.options)[0]);
      await markLanes(session, submission);
      return new WorkStore(session, installation.home).writeOpen(submission, earlier);
    })(),
  ]);
  const afterwards = despiteInterruption(session);
  // A write whose answer was lost may have succeeded.
  const standing =
    writing.status === "fulfilled" && writing.value
      ? submission
      : (await new WorkStore(afterwards, installation.home).readOpen(submission.plan))?.submission;
  if (standing?.revision === submission.revision) {
    await wake(afterwards, installation);
    if (earlier?.isOpen) await discard(afterwards, earlier.submission);
    return true;
  }
  if (standing) await markLanes(afterwards, standing);
  await discard(afterwards, submission);
  if (writing.status === "rejected") throw writing.reason;
  if (standing && isSame(session, drafted, standing)) return false;
  const note = `Nothing was submitted: ${describeWork(submission)} changed at the same moment. Run the command again.`;
  throw laneError("lane_contended", note);
}
