// Changes a lane's object in `detached/`, so that reports stop saying that the runner will launch it.
import { epochSeconds } from "../../util/clock";
import type { Context } from "../context";
import type { LaneId } from "../names";
import { RECORD } from "../record/objects";
import type { Detached } from "../record/schemas";
import { detachedState, latestAttempts, showsEarlierAttempt } from "../state/detached";
import { observeLane } from "../state/observe";

export type DetachedEnd = Omit<NonNullable<Detached["ended"]>, "at">;

/**
 * A lane that still waits for an attempt reports `end` until it has one. Any other reports its latest attempt. A later
 * submission than `revision` is left alone, and so is an end that is there already.
 */
export async function endDetached(context: Context, lane: LaneId, revision: string, end?: DetachedEnd): Promise<void> {
  const { cloud } = context;
  const found = await RECORD.detached.readWithGeneration(cloud.bucket, lane);
  if (found?.value.revision !== revision || found.value.ended) return;
  const view = end && { ...(await observeLane(context, lane)), detached: found.value };
  if (!end || !view || !(detachedState(view) ?? showsEarlierAttempt(view)))
    return RECORD.detached.delete(cloud.bucket, lane, found.generation);
  const ended = { ...found.value, after: latestAttempts(view.lease), ended: { ...end, at: epochSeconds() } };
  await RECORD.detached.write(cloud.bucket, lane, ended, found.generation);
}

/** A lane that the runner gave up on is listed, like any that ended, until someone has torn it down. */
export async function tearDownDetached({ cloud }: Context, lane: LaneId): Promise<void> {
  const found = await RECORD.detached.readWithGeneration(cloud.bucket, lane);
  if (!found?.value.ended || found.value.ended.tornDown) return;
  const ended = { ...found.value.ended, tornDown: true };
  await RECORD.detached.write(cloud.bucket, lane, { ...found.value, ended }, found.generation);
}
