// Marks the lanes of a submission, so that a report on any of them says that the runner has it.
import pLimit from "p-limit";
import { sampleLadder } from "../../lanes/capacity/ladder";
import { stackName, type LaneId } from "../../lanes/names";
import { readLease } from "../../lanes/record/lease";
import { RECORD } from "../../lanes/record/objects";
import { latestAttempts } from "../../lanes/state/detached";
import { PARALLEL_LANES } from "../fleet/scan";
import { PlanReader, withReruns, type LaneState } from "../plan/state";
import type { Session } from "../session";
import { planOf, type Submission } from "./work";

export const mayBeLaunched = ({ state }: LaneState): boolean => ["waiting", "ready", "running"].includes(state);

/** With `only`, no other lane is marked. */
export async function markLanes(session: Session, submission: Submission, only?: LaneId): Promise<void> {
  const { kind, plan, revision, owner, at: since, reruns } = submission;
  const { bucket } = session.cloud;
  const mark = async ({ planned: { lane, needs, settings }, state, tries }: LaneState): Promise<void> => {
    const running = state === "running" ? tries.at(-1)?.attemptId : undefined;
    await RECORD.detached.write(bucket, lane, {
      plan: kind === "plan" ? plan.name : null,
      revision,
      owner,
      since,
      machineType: sampleLadder(settings.options)[0]?.machine.machineType ?? "reserved",
      retries: settings.options.retries,
      needs,
      after: latestAttempts((await readLease(bucket, lane)).lease).filter((attemptId) => attemptId !== running),
      ended: null,
    });
  };
  const lanes = withReruns(await new PlanReader(session, planOf(submission)).read(), reruns);
  const limit = pLimit(PARALLEL_LANES);
  const isChosen = ({ planned }: LaneState): boolean => stackName(only ?? planned.lane) === stackName(planned.lane);
  await Promise.all(
    lanes
      .filter(mayBeLaunched)
      .filter(isChosen)
      .map((lane) => limit(mark, lane)),
  );
}
