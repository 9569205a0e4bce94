import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { DEFAULT_ACCOUNT } from "../address";
import { ApiError, invalid } from "../http";
import type { Power } from "../machine/power";
import type { DiskResource, InstanceResource, OperationResource, Vm } from "../state";
import type { World } from "../world";
import { regionOf, type MachineType } from "./catalog";
import type { Disks } from "./disks";
import { lastSegment, link, newFingerprint, newResource } from "./links";
import { networkOf } from "./networks";
import { startOperation } from "./operations";
import { placementsFor } from "./placement";
import { placeFor } from "./reservations";
import { checkInsert, checkTypeUrls, type InsertRequest } from "./rules";

const QUEUE_CHECK_MS = 250;

function describeInstance(
  request: InsertRequest,
  zone: string,
  type: MachineType,
  disk: DiskResource,
): InstanceResource {
  const { scheduling } = request;
  const isStandard = scheduling.provisioningModel === "STANDARD";
  const localSsds = type.localSsds || request.disks.filter((each) => each.type === "SCRATCH").length;
  const common = { kind: "compute#attachedDisk", mode: "READ_WRITE" };
  return {
    ...newResource("instance", `zones/${zone}/instances/${request.name}`),
    zone: link(`zones/${zone}`),
    status: scheduling.provisioningModel === "FLEX_START" ? "PENDING" : "PROVISIONING",
    machineType: link(`zones/${zone}/machineTypes/${lastSegment(request.machineType)}`),
    labels: request.labels,
    labelFingerprint: newFingerprint(),
    metadata: { fingerprint: newFingerprint(), items: request.metadata.items },
    tags: { ...request.tags, fingerprint: newFingerprint() },
    canIpForward: false,
    deletionProtection: false,
    guestAccelerators: request.guestAccelerators,
    reservationAffinity: request.reservationAffinity,
    minCpuPlatform: request.minCpuPlatform,
    serviceAccounts: request.serviceAccounts.map(({ email, scopes }) => ({
      email: email === "default" ? DEFAULT_ACCOUNT : email,
      scopes,
    })),
    scheduling: {
      ...{ automaticRestart: isStandard, onHostMaintenance: isStandard && !type.gpus ? "MIGRATE" : "TERMINATE" },
      ...scheduling,
      preemptible: scheduling.preemptible || scheduling.provisioningModel === "SPOT",
    },
    // Documentation addresses, which lead nowhere.
    networkInterfaces: request.networkInterfaces.map((nic, index) => ({
      ...nic,
      name: `nic${index}`,
      network: networkOf(nic),
      networkIP: "192.0.2.2",
      accessConfigs: nic.accessConfigs?.map((config) => ({ ...config, natIP: "198.51.100.2" })),
    })),
    disks: [
      {
        ...common,
        type: "PERSISTENT",
        boot: true,
        autoDelete: request.disks[0]?.autoDelete ?? false,
        deviceName: "persistent-disk-0",
        interface: "SCSI",
        source: disk.selfLink,
        diskSizeGb: disk.sizeGb,
      },
      ...Array.from({ length: localSsds }, (_, index) => ({
        ...common,
        type: "SCRATCH",
        boot: false,
        autoDelete: true,
        deviceName: `local-ssd-${index}`,
        interface: "NVME",
        diskSizeGb: "375",
      })),
    ],
  };
}

function capacityError(world: World, request: InsertRequest, zone: string): ApiError | undefined {
  const model = request.scheduling.provisioningModel;
  const facts = { instance: request.name, zone, model, machine: lastSegment(request.machineType) };
  if (world.faults.take("quota", facts)) {
    const metric = `${model === "STANDARD" ? "" : "PREEMPTIBLE_"}CPUS`;
    return new ApiError(403, "QUOTA_EXCEEDED", `Quota '${metric}' exceeded.  Limit: 0.0 in region ${regionOf(zone)}.`);
  }
  if (!world.faults.take("stockout", facts)) return undefined;
  const message = `The zone '${link(`zones/${zone}`)}' does not have enough resources available to fulfill the request.`;
  return new ApiError(503, "ZONE_RESOURCE_POOL_EXHAUSTED", message);
}

/** A request that may be held stays PENDING, also while quota is short, until it has capacity or its time is up. */
async function awaitCapacity(world: World, request: InsertRequest, vm: Vm): Promise<ApiError | undefined> {
  const holdMs = 1000 * (request.params?.requestValidForDuration?.seconds ?? 0);
  for (; ; await sleep(QUEUE_CHECK_MS)) {
    if (world.state.vms.get(`${vm.zone}/${request.name}`) !== vm)
      throw new ApiError(404, "RESOURCE_NOT_FOUND", "The instance was deleted");
    const refusal = vm.reservation ? undefined : capacityError(world, request, vm.zone);
    if (!refusal || Date.now() >= Date.parse(vm.resource.creationTimestamp) + holdMs) return refusal;
  }
}

export function insertInstance(
  world: World,
  disks: Disks,
  power: Power,
  zone: string,
  request: InsertRequest,
): OperationResource {
  checkTypeUrls(request);
  const type = checkInsert(request, zone);
  const key = `${zone}/${request.name}`;
  if (world.state.vms.has(key)) {
    throw new ApiError(
      409,
      "alreadyExists",
      `The resource '${link(`zones/${zone}/instances/${request.name}`)}' already exists`,
    );
  }
  const params = { diskType: type.diskTypes[0], ...request.disks[0]?.initializeParams };
  const diskName = params.diskName ?? request.name;
  // Like the service, it attaches a disk that already has the name, and ignores the image and size asked for.
  const existing = world.state.disks.get(`${zone}/${diskName}`);
  if (existing?.users.length) throw invalid(`The disk resource '${existing.selfLink}' is already being used`);
  const { disk, make } = existing ? { disk: existing, make: undefined } : disks.plan(zone, diskName, params);
  const resource = {
    ...describeInstance(request, zone, type, disk),
    resourcePolicies: placementsFor(world, request, zone),
  };
  const vm: Vm = {
    zone,
    resource,
    secret: randomBytes(16).toString("hex"),
    diskId: disk.id,
    gpus: type.gpus + request.guestAccelerators.reduce((sum, { acceleratorCount }) => sum + acceleratorCount, 0),
    attributes: {},
    attributeWrites: [],
    preempted: false,
    reservation: placeFor(world, request, zone),
    epoch: 0,
  };
  world.state.vms.set(key, vm);
  world.record("insert", request.name, { zone, id: resource.id, body: request });
  return startOperation(world, "insert", resource, async () => {
    const delay = world.faults.take("slow-insert", { instance: request.name });
    if (delay) await sleep(delay.ms);
    const refusal = await awaitCapacity(world, request, vm);
    if (refusal) {
      world.state.vms.delete(key);
      world.record("insert-failed", request.name, { zone, code: refusal.reason });
      throw refusal;
    }
    disk.users = [resource.selfLink];
    await make?.();
    await power.start(vm);
  });
}
