// What Compute Engine demands of an insert.
import { z } from "zod";
import { invalid, notFound } from "../http";
import { imageSizeGb, machineType, type MachineType } from "./catalog";
import { lastSegment } from "./links";

export const resourceName = z.string().regex(/^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$/);
export const labelsSchema = z
  .record(z.string().regex(/^\p{Ll}[-_\p{Ll}\p{N}]{0,62}$/u), z.string().regex(/^[-_\p{Ll}\p{N}]{0,63}$/u))
  .refine((labels) => Object.keys(labels).length <= 64, "at most 64 labels");

export const metadataItems = z
  .array(
    z.object({
      key: z.string().regex(/^[a-zA-Z0-9_-]{1,127}$/),
      value: z.string().refine((value) => Buffer.byteLength(value) <= 262_144, "over 262144 bytes"),
    }),
  )
  .refine(
    (items) => items.reduce((sum, { key, value }) => sum + Buffer.byteLength(key + value), 0) < 524_288,
    "over 512 KB",
  )
  .default([]);

const attachedDisk = z.looseObject({
  boot: z.boolean().default(false),
  autoDelete: z.boolean().default(false),
  type: z.string().default("PERSISTENT"),
  interface: z.string().optional(),
  initializeParams: z
    .object({
      diskName: resourceName.optional(),
      diskSizeGb: z.coerce.number().optional(),
      diskType: z.string().optional(),
      sourceImage: z.string().optional(),
      sourceSnapshot: z.string().optional(),
      labels: labelsSchema.optional(),
    })
    .default({}),
});

export const insertSchema = z.looseObject({
  name: resourceName,
  machineType: z.string(),
  labels: labelsSchema.optional(),
  metadata: z.object({ items: metadataItems }).default({ items: [] }),
  tags: z.object({ items: z.array(resourceName).optional() }).default({}),
  disks: z.array(attachedDisk).min(1),
  networkInterfaces: z
    .array(
      z.looseObject({
        network: z.string().optional(),
        subnetwork: z.string().optional(),
        nicType: z.enum(["GVNIC", "VIRTIO_NET"]).optional(),
        accessConfigs: z.array(z.looseObject({})).optional(),
      }),
    )
    .min(1),
  guestAccelerators: z.array(z.looseObject({ acceleratorCount: z.number() })).default([]),
  serviceAccounts: z.array(z.object({ email: z.string(), scopes: z.array(z.string()).default([]) })).default([]),
  resourcePolicies: z.array(z.string()).max(1).optional(),
  reservationAffinity: z
    .object({
      consumeReservationType: z.enum(["ANY_RESERVATION", "SPECIFIC_RESERVATION", "NO_RESERVATION"]),
      key: z.string().optional(),
      values: z.array(z.string()).optional(),
    })
    .optional(),
  params: z.looseObject({ requestValidForDuration: z.object({ seconds: z.coerce.number() }).optional() }).optional(),
  // Unknown fields are dropped: the provider sends `nodeAffinities: [null]`, and crashes if that is echoed.
  scheduling: z
    .object({
      provisioningModel: z.enum(["STANDARD", "SPOT", "FLEX_START", "RESERVATION_BOUND"]).default("STANDARD"),
      preemptible: z.boolean().default(false),
      automaticRestart: z.boolean().optional(),
      onHostMaintenance: z.enum(["MIGRATE", "TERMINATE"]).optional(),
      instanceTerminationAction: z.enum(["STOP", "DELETE"]).optional(),
      maxRunDuration: z.object({ seconds: z.coerce.string() }).optional(),
      preemptionNoticeDuration: z.object({ seconds: z.coerce.string() }).optional(),
      onInstanceStopAction: z.object({ discardLocalSsd: z.boolean().optional() }).optional(),
    })
    .prefault({}),
});
export type InsertRequest = z.infer<typeof insertSchema>;

function checkScheduling(request: InsertRequest, type: MachineType): void {
  const {
    provisioningModel: model,
    onHostMaintenance,
    instanceTerminationAction: action,
    ...rest
  } = request.scheduling;
  const seconds = Number(rest.maxRunDuration?.seconds);
  const holdSeconds = request.params?.requestValidForDuration?.seconds ?? 0;
  const hasGpus = type.gpus > 0 || request.guestAccelerators.length > 0;
  const hasLocalSsd = type.localSsds > 0 || request.disks.some((disk) => disk.type === "SCRATCH");
  const maintenance = onHostMaintenance ?? (model === "STANDARD" && !type.gpus ? "MIGRATE" : "TERMINATE");
  const isE2 = lastSegment(request.machineType).startsWith("e2-");
  const broken: [boolean, string][] = [
    [(hasGpus || model !== "STANDARD") && maintenance !== "TERMINATE", "onHostMaintenance must be TERMINATE"],
    [
      isE2 && model === "STANDARD" && maintenance === "TERMINATE",
      "e2 instances do not support onHostMaintenance=TERMINATE unless they are preemptible",
    ],
    [model === "SPOT" && rest.automaticRestart === true, "Spot instances cannot restart automatically"],
    [model === "STANDARD" && !type.onDemand, "this machine type needs the SPOT or FLEX_START provisioning model"],
    [seconds < 30 || seconds > 120 * 86_400, "maxRunDuration must be between 30 seconds and 120 days"],
    [seconds > 0 && !action && model !== "SPOT", "maxRunDuration needs an instanceTerminationAction"],
    [
      seconds > 0 && action === "STOP" && hasLocalSsd && !rest.onInstanceStopAction?.discardLocalSsd,
      "STOP with local SSDs needs onInstanceStopAction.discardLocalSsd",
    ],
    [
      rest.preemptionNoticeDuration !== undefined &&
        !(model === "SPOT" && ["0", "120"].includes(rest.preemptionNoticeDuration.seconds)),
      "preemptionNoticeDuration is for Spot instances, and must be 0 or 120 seconds",
    ],
    [
      holdSeconds !== 0 && !(model === "FLEX_START" && holdSeconds >= 90 && holdSeconds <= 7_200),
      "params.requestValidForDuration is for FLEX_START, and must be 0 or between 90 and 7200 seconds",
    ],
    [model === "FLEX_START" && !hasGpus, "FLEX_START is for machines with GPUs"],
    [
      model === "FLEX_START" && !(seconds >= 600 && seconds <= 604_800),
      "FLEX_START needs a maxRunDuration between 600 and 604800 seconds",
    ],
  ];
  const problem = broken.find(([isBroken]) => isBroken);
  if (problem) throw invalid(`Invalid value for field 'resource.scheduling': ${problem[1]}.`);
}

export function sourceImageSizeGb(url: string): number {
  const size = imageSizeGb(/projects\/([^/]+)/.exec(url)?.[1] ?? "", lastSegment(url));
  if (size === undefined) throw notFound(url);
  return size;
}

/** Types are named by their URL, whole or partial. */
export function checkTypeUrls({ machineType, disks }: InsertRequest): void {
  const diskTypes = disks.flatMap(({ initializeParams }) => initializeParams.diskType ?? []);
  const bare = [machineType, ...diskTypes].find((url) => !/(^|\/)zones\/[^/]+\/(machine|disk)Types\/[^/]+$/.test(url));
  if (bare !== undefined) throw invalid(`Invalid value for field: '${bare}'. The URL is malformed.`);
}

export function checkInsert(request: InsertRequest, zone: string): MachineType {
  const name = lastSegment(request.machineType);
  const type = machineType(name);
  if (!type?.zones.includes(zone)) {
    throw invalid(
      `Invalid value for field 'resource.machineType': Machine type with name '${name}' does not exist in zone '${zone}'.`,
    );
  }
  checkScheduling(request, type);
  const scratchDisks = request.disks.filter((disk) => disk.type === "SCRATCH").length;
  if (type.localSsds > 0 && scratchDisks > 0 && scratchDisks !== type.localSsds) {
    throw invalid(`The machine type ${name} has exactly ${type.localSsds} local SSDs.`);
  }
  const diskType = request.disks[0]?.initializeParams.diskType;
  if (diskType && !type.diskTypes.includes(lastSegment(diskType))) {
    throw invalid(`${lastSegment(diskType)} disk type cannot be used by ${name} machine type.`);
  }
  return type;
}
