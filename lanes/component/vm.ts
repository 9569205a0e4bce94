import type { InstanceArgs } from "@pulumi/gcp/compute/instance";
import { bootDiskType, DEFAULT_IMAGE, hasLocalSsds, type Machine } from "../capacity/machines";
import { attemptLabels, LABEL, ownerLabel, type LaneId } from "../names";
import type { Spec } from "../record/schemas";
import type { Options } from "../settings/options";

export const SCOPES = ["https://www.googleapis.com/auth/cloud-platform"];

/** The VM of a new attempt, less its metadata. */
export function instanceArgs(lane: LaneId, spec: Spec, machine: Machine, options: Options): InstanceArgs {
  const model = spec.provisioningModel;
  const labels = {
    ...options.labels,
    ...attemptLabels(lane, spec.guest.attemptId),
    [LABEL.intent]: spec.intent,
    [LABEL.owner]: ownerLabel(spec.owner),
    [LABEL.workload]: spec.workloadDigest,
  };
  return {
    project: spec.guest.project,
    name: spec.instanceName,
    zone: spec.zone,
    machineType: spec.machineType,
    labels,
    tags: options.tags,
    bootDisk: {
      autoDelete: true,
      initializeParams: {
        image: options.image ?? DEFAULT_IMAGE,
        size: spec.bootDiskGb,
        type: bootDiskType(spec.machineType),
        labels,
      },
    },
    scratchDisks: Array.from({ length: machine.localSsds }, () => ({ interface: "NVME" })),
    guestAccelerators: machine.accelerator ? [{ type: machine.accelerator, count: machine.gpus }] : undefined,
    networkInterfaces: [
      {
        network: options.network ?? (options.subnet ? undefined : "default"),
        subnetwork: options.subnet,
        accessConfigs: options.externalIp ? [{}] : [],
      },
    ],
    serviceAccount: { email: options.serviceAccount, scopes: SCOPES },
    reservationAffinity: model === "FLEX_START" ? { type: "NO_RESERVATION" } : undefined,
    scheduling: {
      provisioningModel: model,
      preemptible: model === "SPOT",
      preemptionNoticeDuration: spec.preemptionNoticeSeconds ? { seconds: spec.preemptionNoticeSeconds } : undefined,
      // A restart would run the script on a machine that nobody is waiting for.
      automaticRestart: false,
      // GPUs and Spot demand TERMINATE, and an on-demand e2 rejects it.
      onHostMaintenance: machine.gpus > 0 || model !== "STANDARD" ? "TERMINATE" : "MIGRATE",
      maxRunDuration: { seconds: spec.guest.seconds.maxRun },
      // Preemption and the run limit must not destroy unsaved evidence. A guest that has saved deletes itself.
      instanceTerminationAction: "STOP",
      onInstanceStopAction: hasLocalSsds(machine) ? { discardLocalSsd: true } : undefined,
    },
  };
}
