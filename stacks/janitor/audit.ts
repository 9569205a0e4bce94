import pLimit from "p-limit";
import type { Instance } from "../../cloud/compute-resources";
import { CloudError } from "../../cloud/http";
import type { Secret } from "../../cloud/secret-manager";
import { roundUsd } from "../../lanes/capacity/machines";
import { asLaneError, laneError } from "../../lanes/errors";
import { deleteVm, release } from "../../lanes/lifecycle/release";
import { attemptOf, instanceName, LABEL, stackName, tryParseStackName, type LaneId } from "../../lanes/names";
import { REASONS } from "../../lanes/reasons";
import { readLease } from "../../lanes/record/schemas";
import { observeAttempt, observeLane, observeOne, type Observation } from "../../lanes/state/observe";
import { classify, isFinal } from "../../lanes/state/verdict";
import { epochSeconds } from "../../util/clock";
import { EXIT } from "../../util/errors";
import { groupBy } from "../../util/group-by";
import { isDead } from "../engine/locks";
import { listState } from "../engine/state-listing";
import { attemptRunBy, PARALLEL_LANES, readingInTurn } from "../fleet/scan";
import type { Outcome, Session } from "../session";
import {
  judgeIdleStack,
  judgeInstance,
  judgeLock,
  judgeOrphanDisk,
  judgeSecret,
  judgeSnapshot,
  withoutStack,
  type AuditLimits,
  type AuditRecord,
} from "./findings";
import { recordSweep } from "./last-sweep";

const PARALLEL_ENGINES = 2;

interface Finding {
  record: AuditRecord;
  /** False when a second look shows that it is no longer what was judged. */
  remove: () => Promise<boolean>;
}

/** A project that has never enabled Secret Manager has no secrets. */
function listSecrets({ cloud }: Session): Promise<Secret[]> {
  return cloud.secrets.list().catch((error: unknown) => {
    if (error instanceof CloudError && error.status === 403 && /has not been used|is disabled/.test(error.message))
      return [];
    throw error;
  });
}

function observeVm(session: Session, vm: Instance, skim = false): Promise<Observation> | undefined {
  const owner = attemptRunBy(vm);
  return owner && observeAttempt(session, owner.lane, owner.attemptId, { listed: vm, skim });
}

async function removeInstance(
  session: Session,
  listed: Instance,
  record: AuditRecord,
  limits: AuditLimits,
): Promise<boolean> {
  const vm = await session.cloud.compute.findInstance(listed);
  if (vm?.id !== listed.id) return vm === undefined;
  const seen = await observeVm(session, vm);
  const again = judgeInstance(vm, [], seen, limits, epochSeconds());
  if (again.action !== "would-delete") return false;
  const discardEvidence = record.reason === "evidence-expired" && again.reason === record.reason;
  if (seen) await release(session, seen.lane, seen.attemptId, { force: true, discardEvidence, swept: true });
  // Also covers a VM that its lane's name does not lead to, such as one with another prefix and no record.
  if (!seen || discardEvidence || !classify(seen).unsaved) await deleteVm(session, vm);
  else if ((await session.cloud.compute.findInstance(vm))?.id === vm.id)
    throw new Error(`Run the audit with the --name-prefix of ${vm.name}.`);
  return true;
}

async function removeIdleStack(session: Session, lane: LaneId): Promise<boolean> {
  const { attempts, current } = await observeLane(session, lane);
  if (attempts.some((seen) => seen.instance ?? !isFinal(classify(seen)))) return false;
  if (current) await release(session, lane, current.attemptId, { force: false, discardEvidence: false, swept: true });
  const { Stack } = await import("../engine/stack.js");
  return (await Stack.open(session, lane)).destroy({});
}

/** One lane whose record cannot be read must not stop the sweep of all the others. */
const unreadable =
  (record: AuditRecord) =>
  (error: unknown): Finding => {
    const note = asLaneError(error)?.message;
    if (!note) throw error;
    return {
      record: { ...record, reason: "unreadable", action: "skipped", note },
      remove: () => Promise.resolve(false),
    };
  };

async function survey(session: Session, limits: AuditLimits): Promise<Finding[]> {
  const { compute, bucket, secrets } = session.cloud;
  const [vms, disks, snapshots, allSecrets, state] = await Promise.all([
    compute.listInstances(),
    compute.listDisks(),
    compute.listSnapshots(),
    listSecrets(session),
    listState(session),
  ]);
  const now = epochSeconds();
  const [inTurn, fewAtOnce] = [readingInTurn(), pLimit(PARALLEL_LANES)];
  const vmsByName = groupBy(vms, ({ name }) => name);
  const disksByName = groupBy(disks, ({ name }) => name);
  const attemptsWithVm = new Set(vms.map(({ labels }) => labels[LABEL.attempt]));
  const judgeVm = (vm: Instance, seen?: Observation): AuditRecord => {
    const own = vm.disks.flatMap(({ source = "" }) => disksByName.get(source) ?? []);
    return judgeInstance(vm, own, seen, limits, now);
  };
  const done = (): boolean => true;
  const stacks = new Set(state?.stacks);
  if (!state) session.warn("No Pulumi backend is known, so stacks and locks were not audited. Set stateBackend.");
  const ofStack = async (name: string): Promise<Finding[]> => {
    const lane = tryParseStackName(name);
    const isInUse = state?.locks.some((lock) => lock.stack === name && !isDead(lock));
    if (!lane || isInUse || vmsByName.get(instanceName(session.namePrefix, lane))?.some(attemptRunBy)) return [];
    const view = await observeLane(session, lane, {
      survey: { vms: vmsByName, leased: await readLease(bucket, lane) },
    });
    if (view.attempts.some((seen) => seen.instance ?? !isFinal(classify(seen)))) return [];
    return [{ record: judgeIdleStack(name, view.current, now), remove: () => removeIdleStack(session, lane) }];
  };
  const ofVm = async (vm: Instance): Promise<Finding> => {
    const seen = await observeVm(session, vm, true);
    const judged = judgeVm(vm, seen);
    const record = seen && state && !stacks.has(stackName(seen.lane)) ? withoutStack(judged) : judged;
    return { record, remove: () => removeInstance(session, vm, record, limits) };
  };
  const ofSecret = async (secret: Secret): Promise<Finding[]> => {
    const owner = attemptOf(secret);
    if (!owner) return [];
    const seen = attemptsWithVm.has(owner.attemptId)
      ? undefined
      : await observeOne(session, owner.lane, owner.attemptId);
    const isNeeded = !seen || seen.instance !== undefined || !isFinal(classify(seen));
    return [{ record: judgeSecret(secret, isNeeded, now), remove: () => secrets.delete(secret.name).then(done) }];
  };
  return [
    ...(await Promise.all(vms.map((vm) => inTurn(() => ofVm(vm).catch(unreadable(judgeVm(vm))))))),
    ...disks
      .filter(({ users }) => users.length === 0)
      .map((disk) => ({
        record: judgeOrphanDisk(disk, session.options.keepDiskFor, now),
        remove: async () => (await compute.findDisk(disk))?.id === disk.id && compute.deleteDisk(disk).then(done),
      })),
    ...snapshots.filter(attemptOf).map((snapshot) => ({
      record: judgeSnapshot(snapshot, now),
      remove: () => compute.deleteSnapshot(snapshot.name).then(done),
    })),
    ...(
      await Promise.all(
        allSecrets.map((secret) => fewAtOnce(() => ofSecret(secret).catch(unreadable(judgeSecret(secret, true, now))))),
      )
    ).flat(),
    ...(state?.locks ?? []).map((lock) => ({
      record: judgeLock(lock.stack, lock, now),
      remove: () => lock.remove().then(done),
    })),
    ...(
      await Promise.all(
        [...stacks].map((name) => inTurn(() => ofStack(name).catch(unreadable(judgeIdleStack(name, undefined, now))))),
      )
    ).flat(),
  ];
}

async function mend({ record, remove }: Finding): Promise<AuditRecord> {
  if (record.action === "would-escalate") return { ...record, action: "escalated" };
  if (record.action !== "would-delete") return record;
  try {
    return (await remove())
      ? { ...record, action: "deleted" }
      : { ...record, action: "skipped", note: "It changed after it was listed." };
  } catch (error) {
    return { ...record, action: "delete-failed", note: (error as Error).message };
  }
}

/** What bills goes first. Stacks go last, and few at a time, since each takes an engine. */
async function mendAll(findings: Finding[]): Promise<AuditRecord[]> {
  const mendEach = (isStack: boolean, parallel: number): Promise<AuditRecord[]> => {
    const inTurn = pLimit(parallel);
    return Promise.all(
      findings.filter(({ record }) => (record.kind === "stack") === isStack).map((each) => inTurn(mend, each)),
    );
  };
  return [...(await mendEach(false, PARALLEL_LANES)), ...(await mendEach(true, PARALLEL_ENGINES))];
}

export type AuditResult = {
  ok: boolean;
  reason?: string;
  note?: string;
  /** How many VMs, disks and snapshots bill, and about how much. */
  billing: number;
  hourly_usd: number;
  records: AuditRecord[];
};

/** Reports every VM and unused disk in the project, and the snapshots, secrets, idle stacks and locks that are ours. */
export async function audit(
  session: Session,
  limits: AuditLimits,
  askedToDelete: boolean,
): Promise<Outcome<AuditResult>> {
  const shouldDelete = askedToDelete && session.env.EPS_GCP_JANITOR_DRY_RUN !== "1";
  const findings = await survey(session, limits).catch((error: unknown) => {
    if (!(error instanceof CloudError)) throw error;
    const fields = { list_rc: 1, list_stderr: error.message, records: [], retryable: true };
    throw laneError(
      "listing_failed",
      `The project could not be listed whole, so there is no report: ${error.message}`,
      { fields },
    );
  });
  const records = shouldDelete ? await mendAll(findings) : findings.map(({ record }) => record);
  if (shouldDelete)
    await recordSweep(session).catch((error: Error) =>
      session.warn(`The sweep's time was not recorded: ${error.message}`),
    );
  const failure = records.find(({ action }) => action === "delete-failed");
  const unread = records.find(({ reason }) => reason === "unreadable");
  const billing = records.filter(
    ({ action, kind }) => action !== "deleted" && ["instance", "disk", "snapshot"].includes(kind),
  );
  const result = {
    ok: !failure && !unread,
    ...(unread ? { reason: "lookup_failed", note: `${unread.name} could not be judged: ${unread.note}` } : {}),
    ...(failure ? { reason: "delete_failed", note: `${failure.name} could not be deleted: ${failure.note}` } : {}),
    list_rc: 0,
    list_stderr: "",
    billing: billing.length,
    hourly_usd: roundUsd(billing.reduce((sum, record) => sum + (record.hourly_usd ?? 0), 0)),
    records,
  };
  return { result, exitCode: failure ? REASONS.delete_failed.exitCode : unread ? EXIT.unverified : EXIT.ok };
}
