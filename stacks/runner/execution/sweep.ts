// The janitor's sweep, and the removal of what a submitter that was killed has left.
import { endDetached } from "../../../lanes/lifecycle/detached";
import { stackName } from "../../../lanes/names";
import { listDetached, RECORD } from "../../../lanes/record/objects";
import { epochSeconds, parseTime } from "../../../util/clock";
import { audit } from "../../janitor/audit";
import { DEFAULT_LIMITS } from "../../janitor/limits";
import type { Session } from "../../session";
import { markLanes } from "../lane-marks";
import { revisionOf } from "../secrets";
import type { WorkStore } from "../work";

/** A submission takes seconds from its first write to its last. */
const SUBMISSION_SECONDS = 900;
/** How long a lane goes on saying why it was never launched. */
const REFUSAL_DAYS = 30;

async function removeAbandoned(session: Session, store: WorkStore): Promise<void> {
  const { bucket, secrets } = session.cloud;
  const now = epochSeconds();
  const open = await store.readAllOpen();
  const isAbandoned = (revision: string | undefined, since: number): boolean =>
    revision !== undefined &&
    now - since > SUBMISSION_SECONDS &&
    !open.some((work) => work.submission.revision === revision);
  for (const secret of await secrets.list()) {
    if (!isAbandoned(revisionOf(session, secret), parseTime(secret.createTime))) continue;
    await secrets.delete(secret.name);
    session.say(`Deleted the secret ${secret.name}, which belongs to no work.`);
  }
  for (const lane of await listDetached(bucket)) {
    const { value: mark, generation } = (await RECORD.detached.readWithGeneration(bucket, lane)) ?? {};
    if (mark?.ended && now - mark.ended.at > REFUSAL_DAYS * 86_400)
      await RECORD.detached.delete(bucket, lane, generation);
    if (!mark || mark.ended || !isAbandoned(mark.revision, mark.since)) continue;
    // The submission that was cut off may have been meant to replace one that is still open.
    const current = open.find(({ submission }) =>
      submission.plan.lanes.some((each) => stackName(each.lane) === stackName(lane)),
    );
    if (current) await markLanes(session, current.submission, lane);
    const note = "Its submission was cut off, so the runner never had it. Submit it again.";
    await endDetached(session, lane, mark.revision, { reason: "launch_incomplete", note, tornDown: false });
    session.say(`A submission of ${stackName(lane)} was cut off.`);
  }
}

export async function sweepProject(session: Session, store: WorkStore): Promise<void> {
  const { records, note } = await audit(session, DEFAULT_LIMITS, true);
  for (const { kind, name, reason } of records.filter(({ action }) => action === "deleted"))
    session.say(`The sweep deleted the ${kind} ${name}: ${reason}.`);
  if (note) session.warn(note);
  await removeAbandoned(session, store);
}
