// The one classifier. Launch, poll, teardown and audit all judge an attempt by it.
import { isStopped } from "../../cloud/compute-resources";
import { detailSchema, TERMINAL_PHASES, type Ending, type TerminalPhase } from "../../startup/contract/reports";
import { formatDuration } from "../../util/duration";
import type { Observation } from "./observe";

export interface Verdict {
  /**
   * `unborn`: it has no VM, never had one, and nobody is making one.
   * `pending`: its VM is on the way, and nothing has run.
   * `live` and `saving`: its guest is at work.
   * `ended`: nothing more will happen by itself, even if the VM is still RUNNING.
   */
  stage: "unborn" | "pending" | "live" | "saving" | "ended";
  status: "running" | "gate" | "done" | "dead" | "stalled";
  /** In the old dispatcher's words. */
  currentPhase: string;
  /** The guest's own phase, if it has told us. */
  phase: string | null;
  reason: string | null;
  note: string | null;
  ending?: Ending;
  /** Whether its disk may hold evidence that is nowhere else. */
  unsaved: boolean;
}

/** In heartbeats. The guest's own watchdogs act after ten, so it gets the chance to speak for itself first. */
const LATE_AFTER = 4;
const DEAD_AFTER = 30;
const BOOT_SECONDS = 20;
const SILENT_LOG_SECONDS = 1_800;
const NOT_YET_RUNNING = ["PENDING", "PROVISIONING", "STAGING"];
const BOOT_FAULTS = ["setup_failed", "supervisor_failed", "supervisor_error", "guest_never_reported", "disk_full"];

const CLOUDS_FAULTS: unknown[] = [
  "preempted",
  "host_maintenance",
  "host_error",
  "gpu_unavailable",
  "capacity_lost",
  "queue_timeout",
  "no_compute_available",
];

/** Endings that another try may not meet again, and that are therefore retried. */
export const isCloudsFault = (reason: unknown): boolean => CLOUDS_FAULTS.includes(reason);

export const isFinal = ({ stage }: Verdict): boolean => stage === "ended" || stage === "unborn";

export const lostCapacity = ({ reason }: Pick<Verdict, "reason">): boolean =>
  reason === "capacity_lost" || reason === "queue_timeout";

/** By its own fault or its machine's: not because it was cancelled or preempted. */
export const diedInBoot = ({ reason, currentPhase }: Pick<Verdict, "reason" | "currentPhase">): boolean =>
  BOOT_FAULTS.includes(String(reason)) && currentPhase !== "terminal_workload_failed";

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

function terminalName(phase: TerminalPhase, began: boolean, { instance }: Observation): string {
  const isOff = instance !== undefined && isStopped(instance.status);
  if (phase === "done") return isOff ? "workload_done_self_poweroff" : "workload_done";
  if (phase === "gate") return "gate";
  if (phase === "finalize_failed_artifacts_ok") return "workload_done_finalize_failed";
  if (phase === "wedged") return "terminal_wedged_terminated";
  return began ? "terminal_workload_failed" : "terminal_setup_failed";
}

function byGuest(phase: TerminalPhase, ending: Ending | undefined, seen: Observation): Verdict {
  const status = phase === "gate" ? "gate" : phase === "failed" || phase === "wedged" ? "dead" : "done";
  const lostSupervisor = seen.attributes.persist === "failed_supervisor";
  const began = ending?.workloadStarted ?? (lostSupervisor ? Boolean(seen.status?.workloadStartedAt) : true);
  return {
    stage: "ended",
    status,
    currentPhase: terminalName(phase, began, seen),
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
function outsideCause({ operations, instance }: Observation): [reason: string, note: string] {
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

type Judgement = Pick<Verdict, "stage" | "status" | "currentPhase"> & { reason?: string; note?: string };

function withoutVm(seen: Observation): Judgement {
  if (seen.teardown) return { stage: "ended", ...seen.teardown.verdict };
  const insert = seen.operations.find(({ operationType }) => operationType === "insert");
  if (seen.launching || (insert && insert.status !== "DONE"))
    return { stage: "pending", status: "running", currentPhase: "provisioning" };
  const failure = insert?.error?.errors[0];
  const wasDropped = seen.spec?.provisioningModel === "FLEX_START" && seen.operations.every((each) => each === insert);
  if (!seen.status && seen.ack && (failure ?? wasDropped)) {
    return {
      stage: "ended",
      status: "dead",
      currentPhase: "terminal_queue_vanish",
      reason: "capacity_lost",
      note: failure?.message ?? "Compute Engine dropped the request while it was queued.",
    };
  }
  const gone = { status: "dead", currentPhase: "terminal_instance not found" } as const;
  if (!seen.ack && !seen.status) {
    const isCapacity = /^(ZONE_RESOURCE_POOL_EXHAUSTED|QUOTA_EXCEEDED)/.test(failure?.code ?? "");
    if (isCapacity)
      return {
        ...gone,
        stage: "unborn",
        currentPhase: "terminal_queue_vanish",
        reason: "capacity_lost",
        note: failure?.message,
      };
    return {
      ...gone,
      stage: "unborn",
      reason: "launch_incomplete",
      note: failure?.message ?? "The launch ended before it had made a VM. Launch again.",
    };
  }
  const [reason, note] = outsideCause(seen);
  return { ...gone, stage: "ended", reason, note };
}

function whileRunning(seen: Observation, startedAt: number, phase: string | null): Judgement {
  const alive = { stage: phase === "saving" ? "saving" : "live", currentPhase: phase ?? "startup" } as const;
  // Without a spec it is the old dispatcher's VM, which sends no heartbeats.
  if (!seen.spec) return { ...alive, status: "running" };
  const beat = seen.spec.guest.seconds.heartbeat;
  const last = heartbeatAt(seen);
  const silence = seen.now - (last ?? startedAt + BOOT_SECONDS);
  const heard = `The guest has not been heard for ${formatDuration(silence)}`;
  // When the bucket fails, heartbeats go by guest attribute, whose limits can hold one back for a minute.
  const slack = detailOf(seen) ? 60 : 0;
  if (silence > DEAD_AFTER * beat + slack) {
    const reason = last === undefined ? "guest_never_reported" : "heartbeat_lost";
    return {
      stage: "ended",
      status: "dead",
      currentPhase: "terminal_workload_wedged",
      reason,
      note: `${heard}, and its VM still bills. Run \`lanes cancel\`.`,
    };
  }
  if (last !== undefined && silence > LATE_AFTER * beat + 10 + slack)
    return { ...alive, status: "stalled", reason: "heartbeat_late", note: `${heard}.` };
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

function byMachine(seen: Observation, phase: string | null): Judgement {
  if (!seen.instance) return withoutVm(seen);
  const { status, lastStartTimestamp, creationTimestamp } = seen.instance;
  const currentPhase = status.toLowerCase();
  if (status === "RUNNING")
    return whileRunning(seen, Date.parse(lastStartTimestamp ?? creationTimestamp) / 1000, phase);
  const waited = seen.now - Date.parse(creationTimestamp) / 1000;
  if (status === "PENDING" && waited > (seen.spec?.queueSeconds ?? Infinity)) {
    const note = `The VM has been queued for ${formatDuration(waited)}. Launch again, which withdraws it first, or run \`lanes cancel\`.`;
    return { stage: "ended", status: "dead", currentPhase: "terminal_queue_timeout", reason: "queue_timeout", note };
  }
  if (NOT_YET_RUNNING.includes(status))
    return { stage: seen.status ? "live" : "pending", status: "running", currentPhase };
  // Stopping, repairing, or a status newer than this code. The shutdown script may be saving.
  if (!isStopped(status)) return { stage: "saving", status: "stalled", currentPhase, reason: currentPhase };
  const [reason, note] = outsideCause(seen);
  return { stage: "ended", status: "dead", currentPhase: "terminal_terminated", reason, note };
}

function judge(seen: Observation): Verdict {
  const ending = seen.result?.ending ?? detailOf(seen)?.ending;
  const terminal = ending?.phase ?? TERMINAL_PHASES.find((phase) => phase === seen.attributes.phase);
  if (terminal) return byGuest(terminal, ending, seen);
  // Either channel can lag, so the later phase of the two is the true one.
  const heard = [seen.attributes.phase, seen.status?.phase];
  const phase = ["saving", "workload", "startup"].find((each) => heard.includes(each)) ?? null;
  const judged = byMachine(seen, phase);
  const neverRan = ["pending", "unborn"].includes(judged.stage) || lostCapacity({ reason: judged.reason ?? null });
  return { phase, ...judged, reason: judged.reason ?? null, note: judged.note ?? null, unsaved: !neverRan };
}

export function classify(seen: Observation): Verdict {
  const verdict = judge(seen);
  return diedInBoot(verdict) && seen.spec?.earlierBootDeaths
    ? { ...verdict, currentPhase: "terminal_boot_loop" }
    : verdict;
}
