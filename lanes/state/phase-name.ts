// The text of `current_phase`, in the old dispatcher's words. It is only shown and stored: no logic depends on it.
import { isStopped } from "../../cloud/compute-resources";
import { TERMINAL_PHASES, type TerminalPhase } from "../../startup/contract/reports";
import { aboutReason } from "../reasons";
import type { Observation } from "./observe";
import { classify, diedInBoot, isFinal } from "./verdict";

function terminalName(phase: TerminalPhase, began: boolean, { instance }: Observation): string {
  const isOff = instance !== undefined && isStopped(instance.status);
  if (phase === "done") return isOff ? "workload_done_self_poweroff" : "workload_done";
  if (phase === "gate") return "gate";
  if (phase === "finalize_failed_artifacts_ok") return "workload_done_finalize_failed";
  if (phase === "wedged") return "terminal_wedged_terminated";
  return began ? "terminal_workload_failed" : "terminal_setup_failed";
}

export function phaseName(seen: Observation, verdict = classify(seen)): string {
  const { instance, teardown, spec } = seen;
  const { noCapacity, silent } = aboutReason(verdict.reason);
  if (diedInBoot(verdict) && spec?.earlierBootDeaths) return "terminal_boot_loop";
  const terminal = TERMINAL_PHASES.find((phase) => phase === verdict.phase);
  if (terminal) return terminalName(terminal, verdict.workloadStarted === true, seen);
  if (teardown && !instance) return teardown.verdict.currentPhase;
  if (noCapacity) return instance ? "terminal_queue_timeout" : "terminal_queue_vanish";
  if (silent) return "terminal_workload_wedged";
  if (isFinal(verdict)) return instance ? "terminal_terminated" : "terminal_instance not found";
  if (!instance) return "provisioning";
  return instance.status === "RUNNING" ? (verdict.phase ?? "startup") : instance.status.toLowerCase();
}
