import { z } from "zod";

const lastSegment = z.string().transform((url) => url.slice(url.lastIndexOf("/") + 1));
const labels = z.record(z.string(), z.string()).default({});
const common = { id: z.string(), name: z.string(), creationTimestamp: z.string(), labels };

export const instanceSchema = z.object({
  ...common,
  zone: lastSegment,
  status: z.string(),
  machineType: lastSegment,
  guestAccelerators: z.array(z.object({ acceleratorCount: z.number() })).optional(),
  lastStartTimestamp: z.string().optional(),
  lastStopTimestamp: z.string().optional(),
  disks: z.array(z.object({ boot: z.boolean().optional(), source: lastSegment.optional() })).default([]),
  networkInterfaces: z
    .array(z.object({ accessConfigs: z.array(z.object({ natIP: z.string().optional() })).default([]) }))
    .default([]),
  scheduling: z
    .object({
      provisioningModel: z.string().optional(),
      maxRunDuration: z.object({ seconds: z.coerce.number() }).optional(),
    })
    .default({}),
  resourceStatus: z
    .object({ scheduling: z.object({ terminationTimestamp: z.string().optional() }).optional() })
    .optional(),
});
export type Instance = z.infer<typeof instanceSchema>;

export const isStopped = (status: string): boolean => ["TERMINATED", "STOPPED", "SUSPENDED"].includes(status);

export const metadataSchema = z.object({
  id: z.string(),
  metadata: z.object({
    fingerprint: z.string(),
    items: z.array(z.object({ key: z.string(), value: z.string().optional() })).default([]),
  }),
});

export const diskSchema = z.object({
  ...common,
  zone: lastSegment,
  sizeGb: z.coerce.number(),
  type: lastSegment,
  lastDetachTimestamp: z.string().optional(),
  users: z.array(z.string()).default([]),
});
export type Disk = z.infer<typeof diskSchema>;

export const snapshotSchema = z.object({
  ...common,
  status: z.string(),
  sourceDiskId: z.string().optional(),
  diskSizeGb: z.coerce.number().default(0),
});
export type Snapshot = z.infer<typeof snapshotSchema>;

export const reservationSchema = z.object({
  name: z.string(),
  zone: lastSegment,
  specificReservationRequired: z.boolean().default(false),
  deploymentType: z.string().optional(),
  reservationMode: z.string().optional(),
  resourcePolicies: z.record(z.string(), z.string()).default({}),
  specificReservation: z.object({
    count: z.coerce.number(),
    inUseCount: z.coerce.number().default(0),
    instanceProperties: z.object({
      machineType: lastSegment,
      minCpuPlatform: z.string().optional(),
      guestAccelerators: z.array(z.object({ acceleratorType: lastSegment, acceleratorCount: z.number() })).default([]),
      localSsds: z.array(z.object({})).default([]),
    }),
  }),
});
export type Reservation = z.infer<typeof reservationSchema>;

export const operationSchema = z.object({
  name: z.string(),
  zone: lastSegment.optional(),
  region: lastSegment.optional(),
  status: z.string(),
  operationType: z.string(),
  targetId: z.string().optional(),
  insertTime: z.string(),
  httpErrorStatusCode: z.number().optional(),
  error: z.object({ errors: z.array(z.object({ code: z.string(), message: z.string().default("") })) }).optional(),
});
export type Operation = z.infer<typeof operationSchema>;
