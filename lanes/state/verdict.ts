// The one classifier. It is a pure function of an observation, and launch, poll, teardown and audit all use it.
import { isStopped } from "../../cloud/compute-resources";
import { OBJECT_NAMES, STATUS_OF_PHASE } from "../../startup/contract/constants";
import { detailSchema, TERMINAL_PHASES, type Ending, type TerminalPhase } from "../../startup/contract/reports";
import { parseTime } from "../../util/clock";
import { formatDuration } from "../../util/duration";
import { aboutReason, type Reason } from "../reasons";
import { combine } from "./combined-verdict";
import { nodesOf } from "./nodes";
import type { Observation } from "./observe";

export interface Verdict {
  /**
   * `absent`: it has no VM, never had one, and nobody is making one.
   * `pending`: its VM is on the way, and nothing has run.
   * `live` and `saving`: its guest is at work.
   * `ended`: nothing more will happen by itself, even if the VM is still RUNNING.
   */
  stage: "absent" | "pending" | "live" | "saving" | "ended";
  status: "running" | "gate" | "done" | "dead" | "stalled";
  /** The guest's own phase, if it has told us. */
  phase: string | null;
  reason: string | null;
  note: string | null;
  ending?: Ending;
  /** Known only when the guest has ended the attempt itself. */
  workloadStarted?: boolean;
  /** Whether its disk may hold evidence that is nowhere else. */
  unsaved: boolean;
  /** For an attempt of several nodes, the verdict on each. */
  nodes?: Verdict[];
  /** Of several nodes, the one whose failure ended the others. */
  failedNode?: number;
  /** Its launch made only some of its nodes, so nothing can run on them. */
  incomplete?: boolean;
}

/** In missed heartbeats. The guest's own watchdogs act after ten, so it can report a cause before it is taken for dead. */
const LATE_AFTER = 4;
const DEAD_AFTER = 30;
const BOOT_SECONDS = 20;
const SILENT_LOG_SECONDS = 1_800;
const NOT_YET_RUNNING = ["PENDING", "PROVISIONING", "STAGING"];

export const isFinal = ({ stage }: Verdict): boolean => stage === "ended" || stage === "absent";

/** Whether its launch never got what the workload needs. The attempt before it then counts as the lane's latest. */
export const wasNeverLaunched = ({ stage, incomplete }: Verdict): boolean => stage === "absent" || incomplete === true;

/** It ended at a gate, and no caller has torn it down. The janitor may have. */
export const awaitsPark = (seen: Observation): boolean =>
  classify(seen).status === "gate" && seen.teardown?.swept !== false;

export const hasUnsavedEvidence = ({ stage, unsaved }: Verdict): boolean => stage === "ended" && unsaved;

export const lostCapacity = ({ reason }: { reason?: string | null }): boolean =>
  aboutReason(reason).noCapacity === true;

/** Whether it failed before its workload began. A cancellation or a preemption does not count. */
export const diedInBoot = ({ reason, workloadStarted }: Verdict): boolean =>
  aboutReason(reason).inBoot === true && !workloadStarted;

function detailOf({ attributes }: Observation): { heartbeatAt: number; ending?: Ending } | undefined {
  try {
    return detailSchema.parse(JSON.parse(attributes.detail ?? ""));
  } catch {
    // Any process in the guest can write attributes. One that is absent or garbled tells us nothing.
    return undefined;
  }
}

export function heartbeatAt(seen: Observation): number | undefined {
  const times = [seen.status?.heartbeatAt, seen.result?.status.heartbeatAt, detailOf(seen)?.heartbeatAt];
  return times.some((time) => time !== undefined) ? Math.max(...times.map((time) => time ?? 0)) : undefined;
}

function byGuest(phase: TerminalPhase, ending: Ending | undefined, seen: Observation): Verdict {
  const status = STATUS_OF_PHASE[phase] as Verdict["status"];
  const lostSupervisor = seen.attributes.persist === "failed_supervisor";
  const began = ending?.workloadStarted ?? (lostSupervisor ? Boolean(seen.status?.workloadStartedAt) : true);
  return {
    stage: "ended",
    status,
    workloadStarted: began,
    phase,
    reason: ending?.reason ?? (lostSupervisor ? "supervisor_failed" : "no_report"),
    note:
      ending?.note ??
      (lostSupervisor
        ? "The guest's supervisor could not run. The image needs Python 3.10 or later."
        : "The guest published its phase, but no report."),
    ending,
    unsaved: !seen.result || ending?.persist !== "ok",
  };
}

/** Why a VM stopped or went, when its guest did not say. */
function outsideCause({ operations, instance }: Observation): [reason: Reason, note: string] {
  const did = (type: string): boolean => operations.some(({ operationType }) => operationType.endsWith(type));
  if (did("preempted")) return ["preempted", "Compute Engine took the VM back before it had saved."];
  if (did("deferredStop") || did("deferredDelete"))
    return ["run_limit", "The VM reached its run limit before it had saved."];
  if (did("terminateOnHostMaintenance"))
    return ["host_maintenance", "Compute Engine stopped the VM for maintenance of its host before it had saved."];
  if (did("hostError")) return ["host_error", "The VM's host failed."];
  if (did("delete")) return ["deleted_outside", "Something other than Lanes deleted the VM before it had saved."];
  if (did("stop")) return ["shut_down", "Something other than Lanes stopped the VM before it had saved."];
  return instance
    ? ["stopped_without_report", "The VM is off, and its report did not arrive."]
    : ["instance_vanished", "The VM is gone, and left no report."];
}

type PartialVerdict = Pick<Verdict, "stage" | "status"> & { reason?: string; note?: string };

function ended(reason: Reason, note: string | undefined, stage: Verdict["stage"] = "ended"): PartialVerdict {
  return { stage, status: "dead", reason, note };
}

function withoutVm(seen: Observation): PartialVerdict {
  if (seen.teardown) {
    const { status, reason, note } = seen.teardown.verdict;
    return { stage: "ended", status, reason, note };
  }
  if (seen.damaged?.includes(OBJECT_NAMES.result))
    return ended("record_damaged", "The VM is gone, and its result cannot be read, so how it ended is not known.");
  const insert = seen.operations.find(({ operationType }) => operationType === "insert");
  if (seen.launching || (insert && insert.status !== "DONE")) return { stage: "pending", status: "running" };
  const failure = insert?.error?.errors[0];
  const wasDropped = seen.spec?.provisioningModel === "FLEX_START" && seen.operations.every((each) => each === insert);
  if (!seen.status && seen.ack && (failure ?? wasDropped))
    return ended("capacity_lost", failure?.message ?? "Compute Engine dropped the request while it was queued.");
  if (seen.ack ?? seen.status) return ended(...outsideCause(seen));
  if (/^(ZONE_RESOURCE_POOL_EXHAUSTED|QUOTA_EXCEEDED)/.test(failure?.code ?? ""))
    return ended("capacity_lost", failure?.message, "absent");
  const note = failure?.message ?? "The launch ended before it had made a VM. Launch again.";
  return ended("launch_incomplete", note, "absent");
}

function whileRunning(seen: Observation, startedAt: number, phase: string | null): PartialVerdict {
  const alive = { stage: phase === "saving" ? "saving" : "live" } as const;
  // Without a spec it is the old dispatcher's VM, which sends no heartbeats.
  if (!seen.spec) return { ...alive, status: "running" };
  const beat = seen.spec.guest.seconds.heartbeat;
  const last = heartbeatAt(seen);
  const silence = seen.now - (last ?? startedAt + BOOT_SECONDS);
  const silent = `The guest has not been heard for ${formatDuration(silence)}`;
  // When the bucket fails, heartbeats go by guest attribute, whose limits can hold one back for a minute.
  const slack = detailOf(seen) ? 60 : 0;
  if (silence > DEAD_AFTER * beat + slack) {
    const reason = last === undefined ? "guest_never_reported" : "heartbeat_lost";
    return ended(reason, `${silent}, and its VM still bills. Run \`lanes cancel\`.`);
  }
  if (last !== undefined && silence > LATE_AFTER * beat + 10 + slack)
    return { ...alive, status: "stalled", reason: "heartbeat_late", note: `${silent}.` };
  const began = seen.status?.workloadStartedAt ?? Infinity;
  const quiet = seen.now - (seen.status?.logModifiedAt ?? began);
  const overrun = seen.now - began > 2 * 3_600 * (seen.spec.asked.timeBudgetHours ?? Infinity);
  if (
    phase === "workload" &&
    overrun &&
    quiet > Math.min(SILENT_LOG_SECONDS, 60 * beat, 3_600 * (seen.spec.asked.timeBudgetHours ?? 0) + 4 * beat)
  ) {
    const note = `The workload is past twice its time budget, and its log has been silent for ${formatDuration(quiet)}. It may be hung.`;
    return { ...alive, status: "stalled", reason: "silent_over_budget", note };
  }
  return { ...alive, status: "running" };
}

function byMachine(seen: Observation, phase: string | null): PartialVerdict {
  if (!seen.instance) return withoutVm(seen);
  const { status, lastStartTimestamp, creationTimestamp } = seen.instance;
  if (status === "RUNNING") return whileRunning(seen, parseTime(lastStartTimestamp ?? creationTimestamp), phase);
  const waited = seen.now - parseTime(creationTimestamp);
  if (status === "PENDING" && waited > (seen.spec?.queueSeconds ?? Infinity)) {
    const note = `The VM has been queued for ${formatDuration(waited)}. Launch again, which withdraws it first, or run \`lanes cancel\`.`;
    return ended("queue_timeout", note);
  }
  if (NOT_YET_RUNNING.includes(status)) return { stage: seen.status ? "live" : "pending", status: "running" };
  // Stopping, repairing, or a status newer than this code. The shutdown script may be saving.
  if (!isStopped(status)) return { stage: "saving", status: "stalled", reason: status.toLowerCase() };
  return ended(...outsideCause(seen));
}

/** The verdict on one VM: its guest's own if it gave one, and otherwise what Compute Engine and the heartbeats show. */
function classifyVm(seen: Observation): Verdict {
  const ending = seen.result?.ending ?? detailOf(seen)?.ending;
  const terminal = ending?.phase ?? TERMINAL_PHASES.find((phase) => phase === seen.attributes.phase);
  if (terminal) return byGuest(terminal, ending, seen);
  // Either channel can lag, so the later phase of the two is the true one.
  const reported = [seen.attributes.phase, seen.status?.phase];
  const phase = ["saving", "workload", "startup"].find((each) => reported.includes(each)) ?? null;
  const judged = byMachine(seen, phase);
  const neverRan = ["pending", "absent"].includes(judged.stage) || lostCapacity(judged);
  return { phase, ...judged, reason: judged.reason ?? null, note: judged.note ?? null, unsaved: !neverRan };
}

export function classify(seen: Observation): Verdict {
  if (!seen.nodes) return classifyVm(seen);
  return combine(
    seen,
    nodesOf(seen).map((node) => ({ seen: node, verdict: classifyVm(node), heardAt: heartbeatAt(node) })),
  );
}

export interface ClassifiedNode {
  seen: Observation;
  verdict: Verdict;
}

/** Each node with its verdict. That may rest on what the other nodes know, so `classify` of one node is not enough. */
export function classifyNodes(attempt: Observation): ClassifiedNode[] {
  const verdict = classify(attempt);
  return nodesOf(attempt).map((seen, node) => ({ seen, verdict: verdict.nodes?.[node] ?? verdict }));
}
