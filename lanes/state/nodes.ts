// An attempt's nodes. Code that deals with one VM takes the observation of one node, however many the attempt has.
import type { Observation } from "./observe";

/** An observation of each node. For an attempt with one VM, that is the attempt's own. */
export function nodesOf(seen: Observation): [Observation, ...Observation[]] {
  const { nodes, ack, teardown, ...attempt } = seen;
  if (!nodes) return [seen];
  return nodes.map((facts, node) => ({
    ...attempt,
    ...facts,
    node,
    ack: ack && { ...ack, instanceId: node === 0 ? ack.instanceId : null },
    teardown: teardown && { ...teardown, ...teardown.nodes?.[node] },
  })) as [Observation, ...Observation[]];
}

/** The attempt's VMs that exist now. */
export const vmsOf = (seen: Observation): NonNullable<Observation["instance"]>[] =>
  nodesOf(seen).flatMap(({ instance }) => instance ?? []);
