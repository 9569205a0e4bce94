import { describeMachines } from "../../lanes/capacity/machines";
import { reconnectNote } from "../../lanes/lifecycle/decision";
import { stackName } from "../../lanes/names";
import { recordUrl } from "../../lanes/record/objects";
import type { Spec } from "../../lanes/record/schemas";
import { nodesOf } from "../../lanes/state/nodes";
import { latestStatus, placeOf, type Observation } from "../../lanes/state/observe";
import { deadlineOf, describeCode, worstCaseUsd } from "../../lanes/state/summary";
import { classify, isFinal } from "../../lanes/state/verdict";
import { launchFields } from "../compat/fields";
import { findHandlePath, handleOf, inDispatcherForm, writeHandle, type Handle } from "../compat/handle";
import type { Session } from "../session";
import { describeInputs } from "./inputs";

export type LaunchOutcome = "created" | "replaced" | "reconnected" | "replayed";

/** The VM exists whether or not its handle can be written, so a failure is reported and not thrown. */
export async function saveHandle(
  context: Session,
  { lane, spec }: Observation,
  usual: Handle,
): Promise<{ handle_sidecar_path: string | null; sidecar_write_error?: string; handle?: object }> {
  const { options } = context;
  const handle = spec && options.compat === "dispatcher" ? inDispatcherForm(usual, spec, options) : usual;
  try {
    return { handle_sidecar_path: await writeHandle(context, lane, handle) };
  } catch (error) {
    const { message } = error as Error;
    context.warn(`The handle file could not be written: ${message}`, "handle_not_written");
    return { handle_sidecar_path: null, sidecar_write_error: message, handle };
  }
}

export type LaunchSummary = Awaited<ReturnType<typeof reportLaunch>>;

/** Writes the handle file, tells the user what runs where and at what cost, and returns the JSON result. */
// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
export async function reportLaunch(context: Session, seen: Observation, outcome: LaunchOutcome) {
  const { lane, attemptId } = seen;
  const spec = seen.spec as Spec;
  const replayed = outcome === "replayed";
  const reconnected = outcome === "reconnected" || replayed;
  const handle = handleOf(nodesOf(seen)[0], spec, reconnected);
  // The lane's handle may be a later attempt's by now, or retired.
  const isOver = replayed && !seen.instance;
  const sidecar = isOver
    ? { handle_sidecar_path: findHandlePath(context, lane, attemptId) }
    : await saveHandle(context, seen, handle);
  const deadline = deadlineOf(seen);
  const worstCase = worstCaseUsd(spec.hourlyUsd, spec.guest.seconds.maxRun);
  const verdict = classify(seen);
  const began = Boolean(latestStatus(seen)?.workloadStartedAt ?? verdict.ending?.workloadStarted);
  // A guest publishes its phase before it runs anything, and a stopped VM keeps its guest attributes.
  const stoppedBeforeBoot = isFinal(verdict) && verdict.phase === null && seen.instance !== undefined;
  const neverStarts = !began && (verdict.ending !== undefined || stoppedBeforeBoot);
  if (neverStarts) context.warn(`THE WORKLOAD DID NOT START: ${verdict.note}`, "workload_not_started");
  if (reconnected) context.warn(reconnectNote(seen), "reconnected");
  const names = nodesOf(seen).map((node) => String(placeOf(node)?.name));
  const model = spec.reservation ? `the reservation ${spec.reservation}` : spec.provisioningModel;
  const machines = describeMachines(spec.machineType, names.length);
  context.say(`${spec.instanceName}: ${machines} (${model}) in ${spec.zone}, ${attemptId}`);
  const estimate = spec.estimatedHourlyUsd ?? spec.hourlyUsd;
  if (estimate) context.say(`It costs about $${estimate.toFixed(2)} an hour.`);
  context.say(`Code: ${describeCode(spec.guest.code)}`);
  context.say(
    `Deadline: ${deadline}. Worst-case cost: ${worstCase ? `$${worstCase.toFixed(2)}` : "unknown for this machine type"}.`,
  );
  return {
    ok: true,
    issue: lane.issue,
    lane_suffix: lane.suffix ?? null,
    lane: stackName(lane),
    outcome: replayed ? "reconnected" : outcome,
    reason: outcome,
    replayed,
    reconnected,
    workload_dispatched: !reconnected,
    ...(reconnected ? { reconnect_note: reconnectNote(seen) } : {}),
    attempt_id: attemptId,
    phase: verdict.phase,
    workload_started: neverStarts ? false : began || null,
    ...(neverStarts ? { note: verdict.note } : {}),
    instance_name: spec.instanceName,
    instance_status: seen.instance?.status ?? null,
    zone: spec.zone,
    machine_type: spec.machineType,
    provisioning_model: spec.provisioningModel,
    preemption_notice_seconds: spec.preemptionNoticeSeconds,
    reservation: spec.reservation,
    gpu_count: spec.gpuCount,
    node_count: names.length,
    instance_names: names,
    code: spec.guest.code,
    pinned_inputs: describeInputs(context.site.bucket, spec.guest.pinnedInputs),
    boot_disk_gb: spec.bootDiskGb,
    deadline,
    hourly_usd: spec.hourlyUsd,
    estimated_hourly_usd: estimate,
    worst_case_cost_usd: worstCase,
    record_url: recordUrl(context.site.bucket, seen),
    ...sidecar,
    ...launchFields(handle),
  };
}
