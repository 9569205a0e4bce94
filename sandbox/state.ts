import { existsSync, readFileSync } from "node:fs";
import writeFileAtomic from "write-file-atomic";
import type { FirewallRule } from "./compute/firewalls";
import { ObjectMap } from "./storage/object-map";

interface Resource {
  id: string;
  name: string;
  selfLink: string;
  creationTimestamp: string;
  labels?: Record<string, string>;
  [field: string]: unknown;
}

export interface InstanceResource extends Resource {
  status: string;
  metadata: { fingerprint: string; items: { key: string; value: string }[] };
  scheduling: {
    onHostMaintenance: string;
    preemptionNoticeDuration?: { seconds: string };
    provisioningModel: string;
    preemptible: boolean;
    instanceTerminationAction?: string;
    maxRunDuration?: { seconds: string };
  };
  serviceAccounts: { email: string; scopes: string[] }[];
  networkInterfaces: { network: string; [field: string]: unknown }[];
  resourcePolicies?: string[];
  disks: { boot: boolean; autoDelete: boolean; [field: string]: unknown }[];
}

export interface Vm {
  zone: string;
  resource: InstanceResource;
  /** In the address of every request from this VM, and in its token. */
  secret: string;
  diskId: string;
  gpus: number;
  attributes: Record<string, string>;
  attributeWrites: number[];
  preempted: boolean;
  /** The key of the reservation in which it has a place. */
  reservation?: string;
  /** Set from the warning of host maintenance until it has happened. */
  maintenanceEvent?: string;
  /** Counts its starts and ends, so that a request can be seen to have outlived the boot that sent it. */
  epoch: number;
}

export interface DiskResource extends Resource {
  zone: string;
  sizeGb: string;
  users: string[];
}

export interface SnapshotResource extends Resource {
  diskSizeGb: string;
}

export interface ReservationEntry {
  name: string;
  zone: string;
  machine: string;
  places: number;
  kind: "specific" | "open" | "calendar";
}

export interface OperationResource {
  name: string;
  status: string;
  zone?: string;
  [field: string]: unknown;
}

export interface BucketResource {
  name: string;
  [field: string]: unknown;
}

export interface AccountResource {
  email: string;
  [field: string]: unknown;
}

export interface RoleResource {
  includedPermissions: string[];
  [field: string]: unknown;
}

export interface Policy {
  version: number;
  etag: string;
  bindings: { role: string; members: string[]; condition?: { title: string; expression: string } }[];
}

export interface Blob {
  /** The name of its file in the sandbox's `objects` folder. */
  blob: string;
  size: number;
}

export interface ObjectEntry extends Blob {
  /** The files of an object that was composed of several. It then has no file of its own. */
  components?: Blob[];
  /** Only a composed object has this, and only any other has an MD5. */
  componentCount?: number;
  md5Hash?: string;
  /** Absent from what an older sandbox has saved. */
  crc32c?: number;
  generation: string;
  contentType: string;
  contentEncoding?: string;
  cacheControl?: string;
  metadata?: Record<string, string>;
  writtenAt: number;
}

export interface SecretEntry {
  createTime: string;
  expireTime?: string;
  labels: Record<string, string>;
  versions: string[];
}

export interface JobResource {
  name: string;
  generation: string;
  executionCount: number;
  template: {
    template: {
      containers: [{ command: string[]; args: string[]; env: { name: string; value: string }[] }];
      serviceAccount: string;
      timeout: string;
      maxRetries: number;
    };
  };
  [field: string]: unknown;
}

export interface ExecutionResource {
  name: string;
  createTime: string;
  completionTime?: string;
  [field: string]: unknown;
}

export interface ScheduleResource {
  name: string;
  schedule: string;
  state: "ENABLED" | "PAUSED";
  httpTarget: { uri: string; oauthToken: { serviceAccountEmail: string } };
  [field: string]: unknown;
}

export interface HubFile {
  sha256: string;
  size: number;
  lfs: boolean;
}

export interface HubRepo {
  private: boolean;
  gated: boolean | string;
  /** Branches and tags. */
  refs: Record<string, string>;
  commits: Record<string, { parent?: string; added: [path: string, file: HubFile][] }>;
}

/** All that outlasts `sandbox stop`. Maps, because users choose the keys. */
export class State {
  readonly vms = new Map<string, Vm>();
  readonly disks = new Map<string, DiskResource>();
  readonly snapshots = new Map<string, SnapshotResource>();
  readonly firewalls = new Map<string, Resource & FirewallRule>();
  /** By link. */
  readonly placements = new Map<string, Resource>();
  /** By `zone/name`. */
  readonly reservations = new Map<string, ReservationEntry>();
  readonly operations = new Map<string, OperationResource>();
  /** Only those that were switched. Every other one is enabled. */
  readonly services = new Map<string, "ENABLED" | "DISABLED">();
  readonly accounts = new Map<string, AccountResource>();
  readonly roles = new Map<string, RoleResource>();
  /** By the name of the project, bucket, account or job, as IAM spells it. */
  readonly policies = new Map<string, Policy>();
  readonly buckets = new Map<string, BucketResource>();
  /** By `bucket/name`. */
  readonly objects = new ObjectMap<ObjectEntry>();
  readonly secrets = new Map<string, SecretEntry>();
  /** Cloud Run's jobs and executions, and Cloud Scheduler's jobs, each by its whole name. */
  readonly jobs = new Map<string, JobResource>();
  readonly executions = new Map<string, ExecutionResource>();
  readonly schedules = new Map<string, ScheduleResource>();
  readonly hubRepos = new Map<string, HubRepo>();
  /** What an older sandbox has saved in place of `hubRepos`, by `owner/name/path`. */
  readonly hubFiles = new Map<string, HubFile>();
  readonly #file: string;

  constructor(file: string) {
    this.#file = file;
    const saved = existsSync(file)
      ? (JSON.parse(readFileSync(file, "utf8")) as Record<string, [string, unknown][]>)
      : {};
    for (const [name, map] of this.#maps()) for (const [key, value] of saved[name] ?? []) map.set(key, value);
  }

  #maps(): [string, Map<string, unknown>][] {
    return Object.entries(this as object as Record<string, Map<string, unknown>>);
  }

  save(): void {
    const maps = Object.fromEntries(this.#maps().map(([name, map]) => [name, [...map]]));
    writeFileAtomic.sync(this.#file, JSON.stringify(maps), { mode: 0o600, fsync: false });
  }
}
