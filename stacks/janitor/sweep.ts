// Removes what the audit found stale. Each removal looks again first, and gives false if its subject has changed.
import pLimit from "p-limit";
import type { Instance } from "../../cloud/compute-resources";
import { deleteVm, release, removeVm } from "../../lanes/lifecycle/release";
import { attemptRunBy, LABEL, nodeNumberOf, type LaneId } from "../../lanes/names";
import { vmsOf } from "../../lanes/state/nodes";
import { observeAttempt, observeLane } from "../../lanes/state/observe";
import { classify, classifyNodes, isFinal } from "../../lanes/state/verdict";
import { epochSeconds } from "../../util/clock";
import { PARALLEL_LANES } from "../fleet/scan";
import type { Session } from "../session";
import { isIdle, judgeInstance, type AuditFinding, type AuditRecord } from "./findings";
import type { AuditLimits } from "./limits";
import { removeParts } from "./parts";

const PARALLEL_SLOW = 2;

async function removeInstance(
  session: Session,
  found: Instance,
  record: AuditRecord,
  limits: AuditLimits,
): Promise<boolean> {
  const vm = await session.cloud.compute.findInstance(found);
  if (vm?.id !== found.id) return vm === undefined;
  const owner = attemptRunBy(vm);
  const hasPeers = owner && LABEL.node in vm.labels;
  const vms = hasPeers
    ? await session.cloud.compute.listInstances(`labels.${LABEL.attempt} = "${owner.attemptId}"`)
    : [vm];
  const listed = vms.filter(attemptRunBy);
  const seen = owner && (await observeAttempt(session, owner.lane, owner.attemptId, { listed }));
  const again = judgeInstance(vm, seen, limits, epochSeconds());
  if (again.action !== "would-delete") return false;
  const discardEvidence = record.reason === "evidence-expired" && again.reason === record.reason;
  const own = seen && classifyNodes(seen)[nodeNumberOf(vm)];
  // The other nodes may still be at work, or have evidence whose time is not up.
  const hasOthers = seen && vmsOf(seen).length > 1;
  if (own && isFinal(own.verdict) && seen.nodes && (!isFinal(classify(seen)) || (hasOthers && discardEvidence))) {
    await removeVm(session, own, discardEvidence);
    return true;
  }
  if (seen) await release(session, seen.lane, seen.attemptId, { force: true, discardEvidence, swept: true });
  // Also covers a VM that its lane's name does not lead to, such as one with another prefix and no record.
  if (discardEvidence || !own?.verdict.unsaved) await deleteVm(session, vm);
  else if ((await session.cloud.compute.findInstance(vm))?.id === vm.id)
    throw new Error(`Run the audit with the --name-prefix of ${vm.name}.`);
  return true;
}

async function removeIdleStack(session: Session, lane: LaneId): Promise<boolean> {
  const view = await observeLane(session, lane);
  if (!isIdle(view)) return false;
  const { current } = view;
  if (current) await release(session, lane, current.attemptId, { force: false, discardEvidence: false, swept: true });
  // It is loaded only here, so that an audit without an idle stack does without the engine's packages.
  const { destroyStack } = await import("../engine/stack.js");
  return destroyStack(session, lane);
}

async function remove(session: Session, { record, subject }: AuditFinding, limits: AuditLimits): Promise<boolean> {
  const { compute, secrets } = session.cloud;
  if ("vm" in subject) return removeInstance(session, subject.vm, record, limits);
  if ("idleLane" in subject) return removeIdleStack(session, subject.idleLane);
  if ("folder" in subject) return removeParts(session, subject.folder);
  if ("disk" in subject) {
    if ((await compute.findDisk(subject.disk))?.id !== subject.disk.id) return false;
    await compute.deleteDisk(subject.disk);
  } else if ("snapshot" in subject) await compute.deleteSnapshot(subject.snapshot.name);
  else if ("secret" in subject) await secrets.delete(subject.secret.name);
  else await subject.lock.remove();
  return true;
}

async function act(session: Session, finding: AuditFinding, limits: AuditLimits): Promise<AuditRecord> {
  const { record } = finding;
  if (record.action === "would-escalate") return { ...record, action: "escalated" };
  if (record.action !== "would-delete") return record;
  try {
    return (await remove(session, finding, limits))
      ? { ...record, action: "deleted" }
      : { ...record, action: "skipped", note: "It changed after it was listed." };
  } catch (error) {
    session.signal?.throwIfAborted();
    return { ...record, action: "delete-failed", note: (error as Error).message };
  }
}

/** What bills goes first. Stacks go few at a time, since each takes an engine, and so do parts, which are many. */
export async function sweep(session: Session, findings: AuditFinding[], limits: AuditLimits): Promise<AuditRecord[]> {
  const actOnEach = (isSlow: boolean, parallel: number): Promise<AuditRecord[]> => {
    const limit = pLimit(parallel);
    const chosen = findings.filter(({ record }) => ["stack", "parts"].includes(record.kind) === isSlow);
    // The first VM of an attempt that is removed may take the others with it, so they take turns.
    const turns = new Map<string, ReturnType<typeof pLimit>>();
    const inTurn = (finding: AuditFinding): Promise<AuditRecord> => {
      const { kind, attempt_id: attemptId } = finding.record;
      const work = (): Promise<AuditRecord> => limit(act, session, finding, limits);
      if (kind !== "instance" || !attemptId) return work();
      const turn = turns.get(attemptId) ?? pLimit(1);
      turns.set(attemptId, turn);
      return turn(work);
    };
    return Promise.all(chosen.map(inTurn));
  };
  return [...(await actOnEach(false, PARALLEL_LANES)), ...(await actOnEach(true, PARALLEL_SLOW))];
}
