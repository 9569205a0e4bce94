// Removes the parts that an interrupted upload has left in the bucket.
import pLimit from "p-limit";
import type { Bucket, StoredObject } from "../../cloud/storage";
import { OBJECT_NAMES } from "../../startup/contract/constants";
import { withTimeLimit } from "../../util/waiting";
import { withSignal, type Context } from "../context";
import { rescueName } from "../names";
import { recordPath } from "../record/objects";
import { nodesOf } from "../state/nodes";
import type { Observation } from "../state/observe";

const PARALLEL_DELETES = 64;
/** Parts cost next to nothing, so they must not hold up a command that has more VMs to end. */
const TEARDOWN_SECONDS = 5;

/** A part that has been written again since it was listed stays. */
export async function deleteParts(bucket: Bucket, parts: StoredObject[]): Promise<void> {
  const limit = pLimit(PARALLEL_DELETES);
  try {
    await Promise.all(parts.map(({ name, generation }) => limit(() => bucket.delete(name, generation))));
  } finally {
    limit.clearQueue();
  }
}

export async function hasRescueVm({ cloud }: Context, seen: Observation): Promise<boolean> {
  const { attemptId, spec } = seen;
  if (!spec) return false;
  const places = nodesOf(seen).map(({ node }) => ({ zone: spec.zone, name: rescueName(attemptId, node) }));
  return (await Promise.all(places.map((place) => cloud.compute.findInstance(place)))).some(Boolean);
}

/** For an attempt whose VM is gone. A failure is only a warning, since the janitor removes what is left. */
export function clearParts(context: Context, seen: Observation): Promise<void> {
  return withTimeLimit(TEARDOWN_SECONDS, context.signal, async ({ signal }) => {
    const limited = withSignal(context, signal);
    try {
      const parts = await limited.cloud.bucket.list(recordPath(seen, OBJECT_NAMES.parts));
      if (parts.length > 0 && !(await hasRescueVm(limited, seen))) await deleteParts(limited.cloud.bucket, parts);
    } catch (error) {
      const cause = signal.aborted ? "Their removal was cut short." : (error as Error).message;
      const note = `Parts of unfinished uploads may be left in ${seen.attemptId}. \`lanes audit --delete\` removes them.`;
      context.warn(`${note} ${cause}`, "parts_left");
    }
  });
}
