// Stores a submission, in an order after which a crash at any step starts nothing and loses nothing that was there.
import { randomBytes } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { despiteInterruption } from "../../../lanes/context";
import { laneError } from "../../../lanes/errors";
import type { Marks } from "../../../lanes/lifecycle/cancellation";
import type { Installation } from "../../../lanes/record/schemas";
import type { EarlierTry } from "../../../lanes/request/resolve";
import { readSecrets } from "../../../lanes/request/secrets";
import { secretNames } from "../../../lanes/request/workload";
import { epochSeconds } from "../../../util/clock";
import type { Plan } from "../../plan/document";
import { toStored } from "../../plan/stored";
import { regionsOf } from "../../project/lookups";
import type { Session } from "../../session";
import { discardSubmission } from "../close";
import { wake } from "../installation";
import { markLanes } from "../lane-marks";
import { digestOfSecrets, storeSecrets } from "../secrets";
import { describeWork, WorkStore, type Submission, type Work } from "../work";

export interface Draft {
  submission: Submission;
  /** The secrets' values, which never go in the submission. */
  values: Record<string, string>;
}

interface Parts extends Pick<Submission, "kind" | "owner" | "reruns" | "rerunNames"> {
  frozen: Record<string, EarlierTry>;
  marks: Map<string, Marks>;
}

export function draft(session: Session, plan: Plan, { marks, ...parts }: Parts): Draft {
  const names = plan.lanes.flatMap(({ name, settings }) => (name in parts.frozen ? secretNames(settings.options) : []));
  const values = readSecrets([...new Set(names)], session);
  const revision = randomBytes(8).toString("hex");
  const submission = {
    ...parts,
    revision,
    at: epochSeconds(),
    plan: toStored(plan),
    marks: Object.fromEntries(marks),
    secrets: Object.keys(values),
    secretsDigest: digestOfSecrets(revision, values),
  };
  // As it will be read back, without the keys that have no value.
  return { submission: JSON.parse(JSON.stringify(submission)) as Submission, values };
}

/** Where in a file, or in which flag, a value stood does not count. */
const comparedParts = ({ plan: { maxParallel, maxCost, lanes }, owner }: Submission): unknown => [
  [owner, maxParallel, maxCost],
  lanes.map(({ name, needs, gate, given }) => [name, needs, gate, given]),
];

/** The lanes that have finished since `stored` was submitted are not frozen again, and so are not compared. */
export function isSame(session: Session, { submission }: Draft, stored: Submission): boolean {
  const hasSameSecrets = (): boolean =>
    digestOfSecrets(stored.revision, readSecrets(stored.secrets, session)) === stored.secretsDigest;
  return (
    isDeepStrictEqual(comparedParts(submission), comparedParts(stored)) &&
    Object.entries(submission.frozen).every(([name, frozen]) => isDeepStrictEqual(frozen, stored.frozen[name])) &&
    hasSameSecrets()
  );
}

const DROPPED = { reason: "cancelled", note: "It was taken out of its plan before it was launched.", tornDown: true };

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
  const stored =
    writing.status === "fulfilled" && writing.value
      ? submission
      : (await new WorkStore(afterwards, installation.home).readOpen(submission.plan))?.submission;
  if (stored?.revision === submission.revision) {
    await wake(afterwards, installation);
    if (earlier?.isOpen) await discardSubmission(afterwards, earlier.submission, () => DROPPED);
    return true;
  }
  if (stored) await markLanes(afterwards, stored);
  await discardSubmission(afterwards, submission);
  if (writing.status === "rejected") throw writing.reason;
  if (stored && isSame(session, drafted, stored)) return false;
  const note = `Nothing was submitted: ${describeWork(submission)} changed at the same moment. Run the command again.`;
  throw laneError("lane_contended", note);
}
