// The second half of the classifier: from the verdicts on several nodes to the verdict on their attempt.
import type { Ending } from "../../startup/contract/reports";
import { aboutReason, type Reason } from "../reasons";
import type { Observation } from "./observe";
import type { ClassifiedNode, Verdict } from "./verdict";

interface Node extends ClassifiedNode {
  /** Its last heartbeat. */
  heardAt?: number;
}

const among =
  (reasons: Reason[]) =>
  ({ reason }: Verdict): boolean =>
    reasons.some((each) => each === reason);

/** A guest gives these about another node. */
const blamesAnother = among(["node_silent", "node_not_ready"]);
/** These say no more than that the node is not heard. */
const isUnexplained = among([
  "heartbeat_lost",
  "guest_never_reported",
  "stopped_without_report",
  "instance_vanished",
  "cancelled",
]);
/** The guest learns of these only after the other nodes have felt them, so its own time of the ending is too late. */
const isNoticedLate = among(["rebooted", "network_lost", "supervisor_frozen"]);
/** These come to all nodes alike, so none of them failed first. */
const endsAllAlike = among(["cancelled", "parked", "run_limit", "superseded"]);

const isOver = ({ stage }: Verdict): boolean => stage === "ended" || stage === "absent";
const hasBegun = ({ seen }: Node): boolean => Boolean((seen.result?.status ?? seen.status)?.workloadStartedAt);
const numberOf = ({ seen }: Node): number => seen.node ?? 0;

/** The verdict on an attempt whose launch will never have all of its nodes, if it is one. */
function asIncomplete({ ack, teardown }: Observation, nodes: Node[]): Verdict | undefined {
  const lacking = nodes.filter(({ verdict }) => isOver(verdict) && verdict.phase === null && !ack);
  const isSettled = !nodes.some((node) => node.verdict.stage === "pending" || hasBegun(node));
  if (teardown ? !teardown.incomplete : lacking.length === 0 || !isSettled) return undefined;
  // After one insert has failed, the engine does not make those that it has not begun.
  const cause = lacking.find(({ verdict }) => verdict.reason !== "launch_incomplete") ?? lacking[0];
  const dead = { status: "dead", phase: null, workloadStarted: false, unsaved: false } as const;
  if (cause && lacking.length === nodes.length && lacking.every(({ verdict }) => verdict.stage === "absent"))
    return { ...cause.verdict, nodes: nodes.map(({ verdict }) => verdict) };
  const made = `The launch got only ${nodes.length - lacking.length} of its ${nodes.length} nodes, so no workload began.`;
  const why = cause?.verdict.reason === "launch_incomplete" ? "Launch again." : cause?.verdict.note;
  const { reason, note } = teardown?.verdict ?? { reason: String(cause?.verdict.reason), note: `${made} ${why}` };
  const others = { ...dead, stage: "ended", reason: "peer_failed", note } as const;
  return {
    ...dead,
    stage: "ended",
    reason,
    note,
    incomplete: true,
    nodes: nodes.map((node) => (lacking.includes(node) ? { ...node.verdict, unsaved: false } : others)),
  };
}

/** A node that cannot speak for itself gets the reason that another node gave on its behalf. */
function withBlame(node: Node, nodes: Node[]): Verdict {
  const { verdict, heardAt = 0 } = node;
  if (verdict.ending && blamesAnother(verdict)) return { ...verdict, reason: "peer_failed" };
  const blame = nodes.find((each) => each.verdict.ending?.blamedNode === numberOf(node))?.verdict.ending;
  if (!blame) {
    const hasFailed = ({ verdict: other }: Node): boolean => other.status === "dead" && other.ending !== undefined;
    // A node that fails deletes those that have not booted yet.
    const wasRemoved = verdict.reason === "deleted_outside" && verdict.phase === null && nodes.some(hasFailed);
    const note = "Another node failed before this one had booted.";
    return wasRemoved ? { ...verdict, reason: "peer_failed", note, unsaved: false } : verdict;
  }
  const { reason, note } = blame;
  if (verdict.ending) return verdict.reason === "peer_failed" ? { ...verdict, reason, note } : verdict;
  const neverBegan = reason === "node_not_ready" && verdict.phase === null;
  // The other nodes delete a VM whose guest has never reported.
  const isExplained = isOver(verdict) && (neverBegan ? aboutReason(verdict.reason).retried : !isUnexplained(verdict));
  if (isExplained || (!isOver(verdict) && heardAt > blame.endedAt)) return verdict;
  const bills = node.seen.instance?.status === "RUNNING" ? " Its VM still bills. Run `lanes cancel`." : "";
  return { ...verdict, stage: "ended", status: "dead", reason, note: note + bills, unsaved: !neverBegan };
}

/** How surely a node's failure only followed from another's. */
const asConsequence = ({ reason, ending }: Verdict): number =>
  reason === "peer_failed" ? 2 : ending?.lostPeer ? 1 : 0;

function failedAt({ seen, verdict, heardAt = 0 }: Node): number {
  if (isNoticedLate(verdict) || blamesAnother(verdict)) return 0;
  return verdict.ending?.endedAt ?? seen.status?.endedAt ?? heardAt;
}

/** The nodes that failed, the cause first. Beside a gate, what only followed from that gate is no failure. */
function failuresIn(nodes: Node[]): Node[] {
  const hasGate = nodes.some(({ verdict }) => verdict.status === "gate");
  const followsGate = (verdict: Verdict): boolean => verdict.reason === "parked" || asConsequence(verdict) > 0;
  return nodes
    .filter(({ verdict }) => verdict.status === "dead" && !(hasGate && followsGate(verdict)))
    .sort((a, b) => asConsequence(a.verdict) - asConsequence(b.verdict) || failedAt(a) - failedAt(b));
}

/** `own` with what all the nodes have left unsaved. An --output is missing only if no node has it. */
function endingOfAll(own: Ending, verdicts: Verdict[]): Ending {
  const endings = verdicts.flatMap(({ ending }) => ending ?? []);
  const worstOf = (key: "persist" | "hub"): string | null =>
    endings.map((ending) => ending[key]).find((value) => value !== "ok") ?? own[key];
  return {
    ...own,
    workloadStarted: endings.some(({ workloadStarted }) => workloadStarted),
    persist: String(worstOf("persist")),
    hub: worstOf("hub"),
    unmatchedOutputs: own.unmatchedOutputs.filter((glob) =>
      endings.every((each) => each.unmatchedOutputs.includes(glob)),
    ),
  };
}

function whenAllHaveEnded(nodes: [Node, ...Node[]], doneWhen: string | undefined): Verdict {
  const [leader] = nodes;
  const verdicts = nodes.map(({ verdict }) => verdict);
  const [failed] = doneWhen === "leader" && leader.verdict.status !== "dead" ? [] : failuresIn(nodes);
  const gates = nodes.filter(({ verdict }) => verdict.status === "gate");
  const deciding = failed ?? gates.find(({ verdict }) => verdict.reason !== "parked") ?? gates[0] ?? leader;
  const own = deciding.verdict;
  const ending = own.ending && endingOfAll(own.ending, verdicts);
  const workloadStarted = nodes.some(hasBegun) || own.workloadStarted;
  const verdict = { ...own, ending, workloadStarted, unsaved: verdicts.some(({ unsaved }) => unsaved) };
  if (failed && !endsAllAlike(own))
    return { ...verdict, failedNode: numberOf(failed), note: `Node ${numberOf(failed)} failed first. ${own.note}` };
  const [absent] = (own.phase === "done" && ending?.unmatchedOutputs) || [];
  if (absent === undefined) return verdict;
  const note = `${own.note} But nothing on any node matches --output ${absent}.`;
  return { ...verdict, status: "dead", phase: "failed", reason: "missing_outputs", note };
}

function whileSomeRun(nodes: Node[]): Verdict {
  const open = nodes.filter(({ verdict }) => !isOver(verdict));
  const has = (stage: Verdict["stage"]): boolean => open.some(({ verdict }) => verdict.stage === stage);
  const phases = open.map(({ verdict }) => verdict.phase);
  const failures = failuresIn(nodes);
  const cause = failures.find(({ verdict }) => asConsequence(verdict) === 0 && !endsAllAlike(verdict));
  const stalled = open.find(({ verdict }) => verdict.status === "stalled");
  // Once a node has failed, the others end by themselves.
  const stage = has("pending") ? "pending" : has("live") && failures.length === 0 ? "live" : "saving";
  const notes = [
    cause && `Node ${numberOf(cause)} ended as ${cause.verdict.reason}, so the others are ending too.`,
    stalled && `Node ${numberOf(stalled)}: ${stalled.verdict.note ?? `its VM is ${stalled.verdict.reason}.`}`,
  ];
  return {
    stage,
    status: stalled ? "stalled" : "running",
    phase: [null, "startup", "workload", "saving"].find((phase) => phases.includes(phase)) ?? null,
    reason: stalled?.verdict.reason ?? null,
    note: notes.filter(Boolean).join(" ") || null,
    unsaved: nodes.some(({ verdict }) => verdict.unsaved),
    failedNode: cause && numberOf(cause),
  };
}

export function combine(attempt: Observation, alone: Node[]): Verdict {
  const incomplete = asIncomplete(attempt, alone);
  if (incomplete) return incomplete;
  const nodes = alone.map((node) => ({ ...node, verdict: withBlame(node, alone) })) as [Node, ...Node[]];
  const verdicts = nodes.map(({ verdict }) => verdict);
  const verdict = verdicts.every(isOver) ? whenAllHaveEnded(nodes, attempt.spec?.guest.doneWhen) : whileSomeRun(nodes);
  return { ...verdict, nodes: verdicts };
}
