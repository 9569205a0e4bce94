// What the audit makes of each thing in the project. These are pure functions; the scan reads, and sweep.ts acts.
import { isStopped, type Disk, type Instance, type Snapshot } from "../../cloud/compute-resources";
import type { Secret } from "../../cloud/secret-manager";
import { attemptOf, nodeNumberOf, stackName, type LaneId } from "../../lanes/names";
import { aboutReason } from "../../lanes/reasons";
import type { Options } from "../../lanes/settings/options";
import { diskExpiry, snapshotExpiry } from "../../lanes/state/kept-disk";
import type { LaneView, Observation } from "../../lanes/state/observe";
import { queuedLaunchOf, waitsFor } from "../../lanes/state/queue";
import type { Pricing } from "../../lanes/state/rates";
import { waitsInQueue } from "../../lanes/state/started";
import { classify, classifyNodes, isFinal } from "../../lanes/state/verdict";
import { isoTime, parseTime } from "../../util/clock";
import { isDead, type Lock } from "../engine/locks";
import type { StateListing } from "../engine/state-listing";
import { billsOf } from "../fleet/bills";
import { attemptStatus, laneStatus, type ShownStatus } from "../fleet/lane-status";
import type { Resources } from "../fleet/scan";
import type { AuditLimits } from "./limits";
import type { PartsFolder } from "./parts";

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
  "abandoned-parts": { isLeak: true },
  "stale-lock": { isLeak: true },
  unreadable: { isLeak: true },
  "vm-without-stack": { isLeak: false },
  "stack-without-vm": { isLeak: false },
};
type FindingName = keyof typeof FINDINGS;

export const isLeak = ({ reason }: AuditRecord): boolean => reason !== null && FINDINGS[reason as FindingName].isLeak;

export interface AuditRecord {
  kind: "instance" | "disk" | "snapshot" | "secret" | "stack" | "lock" | "parts";
  name: string;
  zone: string | null;
  status: string | null;
  created_at: string;
  age_seconds: number;
  lane: string | null;
  attempt_id: string | null;
  /** For a lane's VM or stack, the `status` that list gives. */
  lane_status: ShownStatus["status"] | null;
  phase: string | null;
  /** The objects of its record that cannot be read, and that its status does not depend on. */
  damaged: string[];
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

export function base(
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
    lane_status: null,
    phase: null,
    damaged: [],
    reason: null,
    classification: owner ? "managed" : "unmanaged",
    action: "skipped",
    hourly_usd: null,
    expires_at: null,
    note: null,
  };
}

/** Only what is provably ours is ever deleted. */
export const stale = (record: AuditRecord, reason: FindingName, note: string): AuditRecord => ({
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

/** `attempt` is absent for a VM that is not a lane's own: a foreign one, or a rescue's. */
export function judgeInstance(
  vm: Instance,
  attempt: Observation | undefined,
  limits: AuditLimits,
  now: number,
): AuditRecord {
  const { seen, verdict } = (attempt && classifyNodes(attempt)[nodeNumberOf(vm)]) ?? {};
  const record = {
    ...base("instance", vm, vm.creationTimestamp, now),
    status: vm.status,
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
  if (seen && waitsInQueue(seen)) return record;
  const ownLimit = vm.scheduling.maxRunDuration?.seconds;
  const limit = ownLimit ? ownLimit + OVERDUE_SECONDS : limits.maxAgeHours * 3_600;
  const runningFor = now - parseTime(vm.lastStartTimestamp ?? vm.creationTimestamp);
  return runningFor > limit ? stale(record, "age", "It is older than its limit.") : record;
}

/** A disk without a VM may hold anything, so it is kept for `keepSeconds` from when it lost its VM. */
export function judgeOrphanDisk(disk: Disk, keepSeconds: number, now: number): AuditRecord {
  const record = base("disk", disk, disk.creationTimestamp, now);
  const orphan = stale(record, "orphan-disk", "No VM uses it.");
  const expiry = parseTime(disk.lastDetachTimestamp ?? disk.creationTimestamp) + keepSeconds;
  return record.classification === "managed" && now < expiry
    ? { ...orphan, action: "skipped", expires_at: isoTime(expiry) }
    : orphan;
}

function judgeSnapshot(snapshot: Snapshot, now: number): AuditRecord {
  const record = base("snapshot", snapshot, snapshot.creationTimestamp, now);
  return keptUntil({ ...record, status: snapshot.status }, snapshotExpiry(snapshot), now);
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
    | { folder: PartsFolder }
    | { idleLane: LaneId };
}

export const unreadable = (record: AuditRecord, note: string): AuditRecord => ({
  ...record,
  reason: "unreadable",
  action: "skipped",
  note,
});

export const isInUse = (seen: Observation): boolean => seen.instance !== undefined || !isFinal(classify(seen));

/** A launch that waits for capacity has no VM between its tries, and needs its stack for the next. */
export const isIdle = (view: LaneView): boolean => !view.attempts.some(isInUse) && !queuedLaunchOf(view);

function withStatus(record: AuditRecord, shown: ShownStatus | undefined): AuditRecord {
  if (!shown) return record;
  const known = { ...record, lane_status: shown.status, phase: shown.phase, damaged: shown.damaged };
  return shown.unreadable ? unreadable(known, shown.unreadable) : known;
}

function judgeVm({ vm, attempt }: Resources["vms"][number], resources: Resources, limits: AuditLimits): AuditRecord {
  const record = judgeInstance(vm, attempt?.found, limits, resources.now);
  const view = attempt && resources.views.get(String(record.lane));
  if (!attempt || !view) return record;
  const isLatest = view.error !== undefined || view.found.current === attempt.found;
  return withStatus(record, isLatest ? laneStatus(view) : attemptStatus(attempt));
}

function judgeStack({ lane, view }: Resources["quietStacks"][number], now: number): AuditRecord[] {
  const name = stackName(lane);
  const queued = view.found && queuedLaunchOf(view.found);
  if (queued) {
    const record = {
      ...stateRecord("stack", name, queued.since, now),
      note: `A launch waits for ${waitsFor(view.found) === "runner" ? "the runner" : "capacity"}.`,
    };
    return [withStatus(record, laneStatus(view))];
  }
  if (view.found && !isIdle(view.found)) return [];
  return [withStatus(judgeIdleStack(name, view.found?.current, now), laneStatus(view))];
}

export function findingsIn(
  resources: Resources,
  limits: AuditLimits,
  options: Pricing & Pick<Options, "keepDiskFor">,
): AuditFinding[] {
  const { now, disks, state } = resources;
  const stacks = new Set(state?.stacks);
  const rates = new Map(billsOf(resources, options).map(({ resource, hourlyUsd }) => [resource, hourlyUsd]));
  const priced = (record: AuditRecord, resource: Instance | Disk | Snapshot): AuditRecord => ({
    ...record,
    hourly_usd: rates.get(resource) ?? null,
  });
  const ofVms = resources.vms.map(({ vm, attempt }) => {
    const record = priced(judgeVm({ vm, attempt }, resources, limits), vm);
    const lacksStack = attempt && state && !stacks.has(String(record.lane));
    return { record: lacksStack ? withoutStack(record) : record, subject: { vm } };
  });
  const ofDisks = disks
    .filter(({ users }) => users.length === 0)
    .map((disk) => ({ record: priced(judgeOrphanDisk(disk, options.keepDiskFor, now), disk), subject: { disk } }));
  const ofSnapshots = resources.snapshots
    .filter(attemptOf)
    .map((snapshot) => ({ record: priced(judgeSnapshot(snapshot, now), snapshot), subject: { snapshot } }));
  const ofSecrets = resources.secrets.map(({ secret, attempt }) => {
    const record = judgeSecret(secret, !attempt?.found || isInUse(attempt.found), now);
    return { record: attempt?.error ? unreadable(record, attempt.error.message) : record, subject: { secret } };
  });
  const ofLocks = (state?.locks ?? []).map((lock) => ({ record: judgeLock(lock.stack, lock, now), subject: { lock } }));
  const ofStacks = resources.quietStacks.flatMap((stack) =>
    judgeStack(stack, now).map((record) => ({ record, subject: { idleLane: stack.lane } })),
  );
  return [...ofVms, ...ofDisks, ...ofSnapshots, ...ofSecrets, ...ofLocks, ...ofStacks];
}
