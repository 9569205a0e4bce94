// What the audit makes of each thing in the project. These are pure functions; the scan reads, and sweep.ts acts.
import { isStopped, type Disk, type Instance, type Snapshot } from "../../cloud/compute-resources";
import type { Secret } from "../../cloud/secret-manager";
import { describeMachine, roundUsd, storageHourlyUsd } from "../../lanes/capacity/machines";
import { attemptOf, stackName, type LaneId } from "../../lanes/names";
import { aboutReason } from "../../lanes/reasons";
import { diskExpiry, snapshotExpiry } from "../../lanes/state/kept-disk";
import type { Observation } from "../../lanes/state/observe";
import { classify, isFinal } from "../../lanes/state/verdict";
import { isoTime, parseTime } from "../../util/clock";
import { LaneError } from "../../util/errors";
import { groupBy } from "../../util/group-by";
import { isDead, type Lock } from "../engine/locks";
import type { StateListing } from "../engine/state-listing";
import type { Resources } from "../fleet/scan";
import type { AuditLimits } from "./limits";

export type AuditAction = "skipped" | "would-delete" | "deleted" | "delete-failed" | "would-escalate" | "escalated";

/** What the audit can find wrong. A leak bills, or may, though nothing needs it. */
const FINDINGS = {
  stopped: { isLeak: true },
  "terminal-phase": { isLeak: true },
  silent: { isLeak: true },
  age: { isLeak: true },
  "queue-timeout": { isLeak: true },
  "unsaved-evidence": { isLeak: true },
  "evidence-expired": { isLeak: true },
  "orphan-disk": { isLeak: true },
  "orphan-secret": { isLeak: true },
  "stale-lock": { isLeak: true },
  unreadable: { isLeak: true },
  "vm-without-stack": { isLeak: false },
  "stack-without-vm": { isLeak: false },
};
type FindingName = keyof typeof FINDINGS;

export const isLeak = ({ reason }: AuditRecord): boolean => reason !== null && FINDINGS[reason as FindingName].isLeak;

export interface AuditRecord {
  kind: "instance" | "disk" | "snapshot" | "secret" | "stack" | "lock";
  name: string;
  zone: string | null;
  status: string | null;
  created_at: string;
  age_seconds: number;
  lane: string | null;
  attempt_id: string | null;
  phase: string | null;
  /** Null when nothing is wrong with it. */
  reason: string | null;
  classification: "managed" | "unmanaged";
  action: AuditAction;
  /** An estimate, or null where the price is not known. */
  hourly_usd: number | null;
  expires_at: string | null;
  note: string | null;
}

const OVERDUE_SECONDS = 3_600;

function base(
  kind: AuditRecord["kind"],
  resource: { name: string; labels: Record<string, string>; zone?: string },
  createdAt: string,
  now: number,
): AuditRecord {
  const owner = attemptOf(resource);
  return {
    kind,
    name: resource.name,
    zone: resource.zone ?? null,
    status: null,
    created_at: createdAt,
    age_seconds: Math.round(now - parseTime(createdAt)),
    lane: owner ? stackName(owner.lane) : null,
    attempt_id: owner?.attemptId ?? null,
    phase: null,
    reason: null,
    classification: owner ? "managed" : "unmanaged",
    action: "skipped",
    hourly_usd: null,
    expires_at: null,
    note: null,
  };
}

/** Only what is provably ours is ever deleted. */
const stale = (record: AuditRecord, reason: FindingName, note: string): AuditRecord => ({
  ...record,
  reason,
  note,
  action: record.classification === "managed" ? "would-delete" : "would-escalate",
});

function keptUntil(record: AuditRecord, expiry: number, now: number): AuditRecord {
  const kept = { ...record, expires_at: isoTime(expiry) };
  if (now >= expiry) return stale(kept, "evidence-expired", "It holds unsaved evidence, and its time is up.");
  return {
    ...kept,
    reason: "unsaved-evidence",
    note: "It holds unsaved evidence. Run `lanes rescue` before it expires.",
  };
}

/** `seen` is absent for a VM that is not a lane's own: a foreign one, or a rescue's. */
export function judgeInstance(
  vm: Instance,
  disks: Disk[],
  seen: Observation | undefined,
  limits: AuditLimits,
  now: number,
): AuditRecord {
  const attached = disks.filter((disk) => disk.zone === vm.zone && vm.disks.some(({ source }) => source === disk.name));
  const storage = attached.reduce((sum, disk) => sum + storageHourlyUsd(disk.type, disk.sizeGb), 0);
  const machine = isStopped(vm.status) ? 0 : describeMachine(vm.machineType).hourlyUsd;
  const verdict = seen && classify(seen);
  const record = {
    ...base("instance", vm, vm.creationTimestamp, now),
    status: vm.status,
    phase: verdict?.phase ?? null,
    hourly_usd: machine === null ? null : roundUsd(machine + storage),
  };
  if (verdict?.stage === "saving") return record;
  if (verdict?.reason === "queue_timeout") return stale(record, "queue-timeout", "It has been queued for too long.");
  if (seen && verdict?.stage === "ended") {
    if (isStopped(vm.status))
      return verdict.unsaved
        ? keptUntil(record, diskExpiry(seen), now)
        : stale(record, "stopped", "It has saved and stopped, and its disk still bills.");
    if (!seen.spec && record.age_seconds < limits.terminalPhaseMaxAgeMin * 60) return record;
    const isSilent = aboutReason(verdict.reason).silent;
    return stale(
      record,
      isSilent ? "silent" : "terminal-phase",
      isSilent ? String(verdict.note) : "Its work has ended, yet it is RUNNING.",
    );
  }
  if (record.classification === "managed" && isStopped(vm.status))
    return stale(record, "stopped", "A rescue left it behind.");
  const ownLimit = vm.scheduling.maxRunDuration?.seconds;
  const limit = ownLimit ? ownLimit + OVERDUE_SECONDS : limits.maxAgeHours * 3_600;
  const runningFor = now - parseTime(vm.lastStartTimestamp ?? vm.creationTimestamp);
  return runningFor > limit ? stale(record, "age", "It is older than its limit.") : record;
}

/** A disk without a VM may hold anything, so it is kept for `keepSeconds` from when it lost its VM. */
export function judgeOrphanDisk(disk: Disk, keepSeconds: number, now: number): AuditRecord {
  const record = {
    ...base("disk", disk, disk.creationTimestamp, now),
    hourly_usd: roundUsd(storageHourlyUsd(disk.type, disk.sizeGb)),
  };
  const orphan = stale(record, "orphan-disk", "No VM uses it.");
  const expiry = parseTime(disk.lastDetachTimestamp ?? disk.creationTimestamp) + keepSeconds;
  return record.classification === "managed" && now < expiry
    ? { ...orphan, action: "skipped", expires_at: isoTime(expiry) }
    : orphan;
}

function judgeSnapshot(snapshot: Snapshot, now: number): AuditRecord {
  const record = base("snapshot", snapshot, snapshot.creationTimestamp, now);
  const priced = {
    ...record,
    status: snapshot.status,
    hourly_usd: roundUsd(storageHourlyUsd("snapshot", snapshot.diskSizeGb)),
  };
  return keptUntil(priced, snapshotExpiry(snapshot), now);
}

function judgeSecret(secret: Secret, isNeeded: boolean, now: number): AuditRecord {
  const record = { ...base("secret", secret, secret.createTime, now), hourly_usd: 0 };
  return isNeeded ? record : stale(record, "orphan-secret", "Its attempt has ended.");
}

function stateRecord(kind: "stack" | "lock", stack: string, since: number, now: number): AuditRecord {
  return {
    ...base(kind, { name: stack, labels: {} }, isoTime(since), now),
    lane: stack,
    classification: "managed",
    hourly_usd: 0,
  };
}

/** For a stack whose lane has no VM, and no launch under way. A gate's is left for `park`, which its caller expects to run. */
function judgeIdleStack(stack: string, seen: Observation | undefined, now: number): AuditRecord {
  const verdict = seen && classify(seen);
  const record = {
    ...stateRecord("stack", stack, seen?.spec?.createdAt ?? now, now),
    attempt_id: seen?.attemptId ?? null,
    phase: verdict?.phase ?? null,
  };
  const idle = stale(record, "stack-without-vm", "It bills nothing, and its record outlasts it.");
  return verdict?.status === "gate" && !seen?.teardown ? { ...idle, action: "skipped" } : idle;
}

function judgeLock(stack: string, lock: Lock, now: number): AuditRecord {
  const record = { ...stateRecord("lock", stack, now - lock.ageSeconds, now), note: `Held by ${lock.holder}.` };
  return isDead(lock) ? stale(record, "stale-lock", `Left by ${lock.holder}.`) : record;
}

/** The lane runs on regardless, and the same launch again adopts it. */
const withoutStack = (record: AuditRecord): AuditRecord =>
  record.reason
    ? record
    : {
        ...record,
        reason: "vm-without-stack",
        note: "The backend has no stack for it. Lanes can still poll and end it.",
      };

/** A record, and the thing that a sweep would remove. */
export interface AuditFinding {
  record: AuditRecord;
  subject:
    | { vm: Instance }
    | { disk: Disk }
    | { snapshot: Snapshot }
    | { secret: Secret }
    | { lock: StateListing["locks"][number] }
    | { idleLane: LaneId };
}

const unreadable = (record: AuditRecord, { message }: LaneError): AuditRecord => ({
  ...record,
  reason: "unreadable",
  action: "skipped",
  note: message,
});

export const isInUse = (seen: Observation): boolean => seen.instance !== undefined || !isFinal(classify(seen));

export function findingsIn(resources: Resources, limits: AuditLimits, keepDiskSeconds: number): AuditFinding[] {
  const { now, disks, state } = resources;
  const disksByName = groupBy(disks, ({ name }) => name);
  const stacks = new Set(state?.stacks);
  const ofVms = resources.vms.map(({ vm, attempt }) => {
    const attached = vm.disks.flatMap(({ source = "" }) => disksByName.get(source) ?? []);
    const record = judgeInstance(vm, attached, attempt?.found, limits, now);
    if (attempt?.error) return { record: unreadable(record, attempt.error), subject: { vm } };
    const lacksStack = attempt && state && !stacks.has(stackName(attempt.found.lane));
    return { record: lacksStack ? withoutStack(record) : record, subject: { vm } };
  });
  const ofDisks = disks
    .filter(({ users }) => users.length === 0)
    .map((disk) => ({ record: judgeOrphanDisk(disk, keepDiskSeconds, now), subject: { disk } }));
  const ofSnapshots = resources.snapshots
    .filter(attemptOf)
    .map((snapshot) => ({ record: judgeSnapshot(snapshot, now), subject: { snapshot } }));
  const ofSecrets = resources.secrets.map(({ secret, attempt }) => {
    const record = judgeSecret(secret, !attempt?.found || isInUse(attempt.found), now);
    return { record: attempt?.error ? unreadable(record, attempt.error) : record, subject: { secret } };
  });
  const ofLocks = (state?.locks ?? []).map((lock) => ({ record: judgeLock(lock.stack, lock, now), subject: { lock } }));
  const ofStacks = resources.quietStacks
    .filter(({ view }) => !view.found?.attempts.some(isInUse))
    .map(({ lane, view: { found, error } }) => {
      const record = judgeIdleStack(stackName(lane), found?.current, now);
      return { record: error ? unreadable(record, error) : record, subject: { idleLane: lane } };
    });
  return [...ofVms, ...ofDisks, ...ofSnapshots, ...ofSecrets, ...ofLocks, ...ofStacks];
}
