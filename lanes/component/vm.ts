// One description of a VM, and its two spellings: for Pulumi's provider, and for Compute Engine's own API.
import type { InstanceArgs } from "@pulumi/gcp/compute/instance";
import { bootDiskType, DEFAULT_IMAGE, hasLocalSsds, type Machine } from "../capacity/machines";
import type { Reserved } from "../capacity/reservation";
import { attemptLabels, LABEL, nodeName, ownerLabel, placementPolicyName, regionOf, type LaneId } from "../names";
import { nodeCountOf, type Spec } from "../record/schemas";
import type { Options, ProvisioningModel } from "../settings/options";

/** All of a VM but its metadata. */
export interface Vm extends Pick<Options, "tags" | "network" | "subnet" | "externalIp" | "serviceAccount"> {
  project: string;
  name: string;
  zone: string;
  machine: Machine;
  model: ProvisioningModel;
  labels: Record<string, string>;
  bootDisk: { type: string; image?: string; snapshot?: string; sizeGb?: number };
  maxRunSeconds: number;
  /** What a preemption or the run limit does to it. */
  terminationAction: "STOP" | "DELETE";
  preemptionNoticeSeconds?: number;
  reserved?: Reserved;
  placementPolicy?: string;
  /** The default card reaches only a part of a large machine's bandwidth. */
  nicType?: "GVNIC";
}

const SCOPES = ["https://www.googleapis.com/auth/cloud-platform"];

/** The part that the project's settings decide, for every VM that Lanes makes. */
export function fromSettings(
  options: Options,
  labels: Record<string, string>,
): Pick<Vm, "tags" | "network" | "subnet" | "externalIp" | "serviceAccount" | "labels"> {
  const { tags, subnet, externalIp, serviceAccount, network = subnet ? undefined : "default" } = options;
  return { tags, network, subnet, externalIp, serviceAccount, labels: { ...options.labels, ...labels } };
}

export function attemptVm(
  lane: LaneId,
  spec: Spec,
  machine: Machine,
  options: Options,
  { node = 0, reserved }: { node?: number; reserved?: Reserved } = {},
): Vm {
  const { project, attemptId } = spec.guest;
  const hasPeers = nodeCountOf(spec) > 1;
  const ownPolicy = `projects/${project}/regions/${regionOf(spec.zone)}/resourcePolicies/${placementPolicyName(attemptId)}`;
  return {
    ...fromSettings(options, {
      ...attemptLabels(lane, attemptId, hasPeers ? node : undefined),
      [LABEL.intent]: spec.intent,
      [LABEL.owner]: ownerLabel(spec.owner),
      [LABEL.workload]: spec.workloadDigest,
    }),
    project,
    name: nodeName(spec.instanceName, lane, node),
    zone: spec.zone,
    machine,
    model: spec.provisioningModel,
    bootDisk: { type: bootDiskType(spec.machineType), image: options.image ?? DEFAULT_IMAGE, sizeGb: spec.bootDiskGb },
    maxRunSeconds: spec.guest.seconds.maxRun,
    // Preemption and the run limit must not destroy unsaved evidence. A guest that has saved deletes itself.
    terminationAction: "STOP",
    preemptionNoticeSeconds: spec.preemptionNoticeSeconds,
    reserved,
    placementPolicy: spec.hasPlacement ? ownPolicy : reserved?.placementPolicy,
    nicType: hasPeers ? "GVNIC" : undefined,
  };
}

/** The provider and the API spell this part alike. */
function schedulingOf({
  machine,
  model,
  maxRunSeconds,
  terminationAction,
  preemptionNoticeSeconds,
  reserved,
}: Vm): InstanceArgs["scheduling"] {
  return {
    provisioningModel: reserved?.isBound ? "RESERVATION_BOUND" : model,
    preemptible: model === "SPOT",
    preemptionNoticeDuration: preemptionNoticeSeconds ? { seconds: preemptionNoticeSeconds } : undefined,
    // A restart would run the script on a machine that nobody is waiting for.
    automaticRestart: false,
    // GPUs and Spot demand TERMINATE, and an on-demand e2 rejects it.
    onHostMaintenance: machine.gpus > 0 || model !== "STANDARD" ? "TERMINATE" : "MIGRATE",
    maxRunDuration: { seconds: maxRunSeconds },
    instanceTerminationAction: terminationAction,
    onInstanceStopAction: hasLocalSsds(machine) ? { discardLocalSsd: true } : undefined,
  };
}

/** An on-demand VM takes a place in any open reservation that matches it, so only other cases need saying. */
function affinityOf({
  model,
  reserved,
}: Vm): { type: string; specificReservation?: { key: string; values: string[] } } | undefined {
  if (model === "FLEX_START") return { type: "NO_RESERVATION" };
  if (!reserved || reserved.isOpen) return undefined;
  const specificReservation = { key: "compute.googleapis.com/reservation-name", values: [reserved.name] };
  return { type: "SPECIFIC_RESERVATION", specificReservation };
}

export function instanceArgs(vm: Vm): InstanceArgs {
  const { project, name, zone, labels, tags, machine } = vm;
  const { type, image, snapshot, sizeGb: size } = vm.bootDisk;
  return {
    project,
    name,
    zone,
    labels,
    tags,
    machineType: machine.machineType,
    bootDisk: { autoDelete: true, initializeParams: { image, snapshot, size, type, labels } },
    scratchDisks: Array.from({ length: machine.localSsds }, () => ({ interface: "NVME" })),
    guestAccelerators: machine.accelerator ? [{ type: machine.accelerator, count: machine.gpus }] : undefined,
    networkInterfaces: [
      { network: vm.network, subnetwork: vm.subnet, nicType: vm.nicType, accessConfigs: vm.externalIp ? [{}] : [] },
    ],
    serviceAccount: { email: vm.serviceAccount, scopes: SCOPES },
    reservationAffinity: affinityOf(vm),
    minCpuPlatform: vm.reserved?.minCpuPlatform,
    resourcePolicies: vm.placementPolicy,
    scheduling: schedulingOf(vm),
  };
}

/** The body of `instances.insert`, for a VM that Pulumi's provider does not make. */
export function insertBody(vm: Vm, metadata: Record<string, string>): { name: string; [field: string]: unknown } {
  const { name, zone, labels, machine } = vm;
  const { type, image, snapshot, sizeGb } = vm.bootDisk;
  // The provider takes bare names, and the API does not.
  const path = (given: string | undefined, folder: string): string | undefined =>
    given && !given.includes("/") ? `${folder}/${given}` : given;
  const initializeParams = {
    diskType: `zones/${zone}/diskTypes/${type}`,
    diskSizeGb: sizeGb,
    sourceImage: path(image, "global/images"),
    sourceSnapshot: path(snapshot, "global/snapshots"),
    labels,
  };
  const localSsd = {
    type: "SCRATCH",
    interface: "NVME",
    autoDelete: true,
    initializeParams: { diskType: `zones/${zone}/diskTypes/local-ssd` },
  };
  const affinity = affinityOf(vm);
  const acceleratorType = path(machine.accelerator, `zones/${zone}/acceleratorTypes`);
  return {
    name,
    labels,
    machineType: `zones/${zone}/machineTypes/${machine.machineType}`,
    tags: { items: vm.tags },
    metadata: { items: Object.entries(metadata).map(([key, value]) => ({ key, value })) },
    disks: [
      { boot: true, autoDelete: true, initializeParams },
      ...Array.from({ length: machine.localSsds }, () => localSsd),
    ],
    guestAccelerators: acceleratorType ? [{ acceleratorType, acceleratorCount: machine.gpus }] : undefined,
    networkInterfaces: [
      {
        network: path(vm.network, "global/networks"),
        subnetwork: path(vm.subnet, `regions/${regionOf(zone)}/subnetworks`),
        nicType: vm.nicType,
        accessConfigs: vm.externalIp ? [{ type: "ONE_TO_ONE_NAT" }] : [],
      },
    ],
    serviceAccounts: [{ email: vm.serviceAccount ?? "default", scopes: SCOPES }],
    reservationAffinity: affinity && { consumeReservationType: affinity.type, ...affinity.specificReservation },
    minCpuPlatform: vm.reserved?.minCpuPlatform,
    resourcePolicies: vm.placementPolicy && [vm.placementPolicy],
    scheduling: schedulingOf(vm),
  };
}
