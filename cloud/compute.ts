import { randomUUID } from "node:crypto";
import { z } from "zod";
import { backoff, Deadline, pollUntil } from "../util/waiting";
import {
  diskSchema,
  instanceSchema,
  metadataSchema,
  operationSchema,
  reservationSchema,
  snapshotSchema,
  type Disk,
  type Instance,
  type Operation,
  type Reservation,
  type Snapshot,
} from "./compute-resources";
import type { Credentials } from "./credentials";
import { allPages, CloudError, parseBody, withQuery } from "./http";

interface Zonal {
  zone: string;
  name: string;
}

const OPERATION_SECONDS = 1_200;
const guestAttributes = z.object({
  queryValue: z.object({ items: z.array(z.object({ key: z.string(), value: z.string() })).default([]) }).optional(),
});
const aggregatedPage = z.object({
  nextPageToken: z.string().optional(),
  unreachables: z.array(z.string()).default([]),
  items: z.record(z.string(), z.looseObject({ warning: z.object({ code: z.string() }).optional() })).default({}),
});

const isOver = ({ status }: Operation): boolean => status === "DONE";

/** Asking for only what is parsed leaves out the startup script, which is nearly all of an instance's bytes. */
const fieldsOf = (schema: z.ZodObject): string => Object.keys(schema.shape).join(",");

/** Some zones did not answer. What the others have is known, but nothing is known to be absent. */
class PartialListError<T> extends CloudError {
  constructor(
    message: string,
    readonly found: T[],
  ) {
    super(message);
  }
}

/** Compute Engine. A lookup returns nothing only when the service said so; every other failure throws. */
export class Compute {
  private readonly base: string;

  constructor(
    private readonly endpoint: string,
    readonly project: string,
    private readonly credentials: Credentials,
  ) {
    this.base = `${endpoint}/projects/${encodeURIComponent(project)}`;
  }

  private async get<T>(path: string, schema: z.ZodType<T>): Promise<T> {
    return parseBody((await this.credentials.send({ url: `${this.base}/${path}` })).body, schema, path);
  }

  private async find<T>(path: string, schema: z.ZodType<T>): Promise<T | undefined> {
    const response = await this.credentials.send({ url: `${this.base}/${path}`, accept: [404] });
    return response.status === 404 ? undefined : parseBody(response.body, schema, path);
  }

  private async list<T>(path: string, item: z.ZodType<T>, filter?: string): Promise<T[]> {
    const page = z.object({ nextPageToken: z.string().optional(), items: z.array(item).default([]) });
    const pages = await allPages((pageToken) => this.get(withQuery(path, { filter, pageToken }), page));
    return pages.flatMap(({ items }) => items);
  }

  private async listAllZones<S extends z.ZodObject>(kind: string, item: S, filter?: string): Promise<z.infer<S>[]> {
    const fields = `nextPageToken,unreachables,items/*/warning,items/*/${kind}(${fieldsOf(item)})`;
    const query = { filter, fields, returnPartialSuccess: "true" };
    const pages = await allPages((pageToken) =>
      this.get(withQuery(`aggregated/${kind}`, { ...query, pageToken }), aggregatedPage),
    );
    const scopes = pages.flatMap((page) => Object.entries(page.items));
    const unreachable = new Set([
      ...pages.flatMap((page) => page.unreachables),
      ...scopes.filter(([, scope]) => scope.warning?.code === "UNREACHABLE").map(([name]) => name),
    ]);
    const found = scopes.filter(([name]) => name.startsWith("zones/")).flatMap(([, scope]) => scope[kind] ?? []);
    const parsed = z.array(item).safeParse(found);
    if (!parsed.success) throw new CloudError(`The list of ${kind} is malformed: ${z.prettifyError(parsed.error)}`);
    if (unreachable.size === 0) return parsed.data;
    const problem = `The list of ${kind} is partial: ${[...unreachable].join(", ")} did not answer`;
    throw new PartialListError(problem, parsed.data);
  }

  private readOperation({ zone, region, name }: Operation): Promise<Operation> {
    const scope = zone ? `zones/${zone}` : region ? `regions/${region}` : "global";
    return this.get(`${scope}/operations/${name}`, operationSchema);
  }

  private until<T>(read: () => Promise<T>, isDone: (value: T) => boolean): Promise<T> {
    const { signal } = this.credentials;
    const interval = backoff(0.05, 2, 1 / 2);
    return pollUntil({ read, isDone, deadline: new Deadline(OPERATION_SECONDS), interval, signal });
  }

  /** The request id makes a retried request harmless. */
  private async start(method: string, path: string, json?: unknown, query = {}): Promise<Operation> {
    const url = withQuery(`${this.base}/${path}`, { ...query, requestId: randomUUID() });
    return parseBody((await this.credentials.send({ method, url, json })).body, operationSchema, path);
  }

  /** Starts a change and follows it to its end. */
  private async change(method: string, path: string, json?: unknown, query = {}): Promise<void> {
    const started = await this.start(method, path, json, query);
    const operation = isOver(started) ? started : await this.until(() => this.readOperation(started), isOver);
    if (!isOver(operation)) throw new CloudError(`${method} ${path} is still under way. Run the command again`);
    if (operation.error) {
      const causes = operation.error.errors.map(({ code, message }) => `${code}: ${message}`).join("; ");
      throw new CloudError(`${method} ${path} failed: ${causes}`, operation.httpErrorStatusCode);
    }
  }

  private async remove(path: string): Promise<void> {
    try {
      await this.change("DELETE", path);
    } catch (error) {
      if (!(error instanceof CloudError && error.status === 404)) throw error;
    }
  }

  listInstances(filter?: string): Promise<Instance[]> {
    return this.listAllZones("instances", instanceSchema, filter);
  }

  /**
   * The VMs whose whole name matches a regular expression. Unlike `listInstances`, it gives what the other zones have
   * when some do not answer, and the error beside it.
   */
  async reachableInstances(pattern: string): Promise<{ vms: Instance[]; partial?: CloudError }> {
    const named = (vms: Instance[]): Instance[] => vms.filter((vm) => new RegExp(`^${pattern}$`).test(vm.name));
    try {
      return { vms: named(await this.listInstances(`name eq "${pattern}"`)) };
    } catch (error) {
      if (!(error instanceof PartialListError)) throw error;
      return { vms: named(error.found as Instance[]), partial: error };
    }
  }

  findInstance({ zone, name }: Zonal): Promise<Instance | undefined> {
    return this.find(
      withQuery(`zones/${zone}/instances/${name}`, { fields: fieldsOf(instanceSchema) }),
      instanceSchema,
    );
  }

  insertInstance(zone: string, body: object): Promise<void> {
    return this.change("POST", `zones/${zone}/instances`, body);
  }

  /** For an insert that may last for hours. It returns once the VM can be seen, or the insert has ended, well or not. */
  async enqueueInstance(zone: string, body: { name: string }): Promise<void> {
    const started = await this.start("POST", `zones/${zone}/instances`, body);
    const isKnown = async (): Promise<boolean> =>
      (await this.findInstance({ zone, name: body.name })) !== undefined || isOver(await this.readOperation(started));
    await this.until(isKnown, Boolean);
  }

  deleteInstance({ zone, name }: Zonal): Promise<void> {
    return this.remove(`zones/${zone}/instances/${name}`);
  }

  /** A machine with local SSDs can be stopped only by giving them up. Lanes keeps nothing on them. */
  stopInstance({ zone, name }: Zonal): Promise<void> {
    return this.change("POST", `zones/${zone}/instances/${name}/stop`, {}, { discardLocalSsd: "true" });
  }

  /** The id and the fingerprint confine the write to this instance, and not to a later one of its name. */
  async setMetadataValue({ zone, name, id }: Instance, key: string, value: string): Promise<void> {
    const path = `zones/${zone}/instances/${name}`;
    const { metadata, id: current } = await this.get(path, metadataSchema);
    if (current !== id) throw new CloudError(`${name} is another VM by now`, 404);
    const items = [...metadata.items.filter((item) => item.key !== key), { key, value }];
    await this.change("POST", `${path}/setMetadata`, { fingerprint: metadata.fingerprint, items });
  }

  /** Empty until the guest has written one. */
  async guestAttributes({ zone, name }: Zonal, namespace: string): Promise<Record<string, string>> {
    const path = withQuery(`zones/${zone}/instances/${name}/getGuestAttributes`, { queryPath: `${namespace}/` });
    const items = (await this.find(path, guestAttributes))?.queryValue?.items ?? [];
    return Object.fromEntries(items.map(({ key, value }) => [key, value]));
  }

  /** What was done to any instance of this name, oldest first. Google is sure to keep it for only an hour. */
  async operationsOn({ zone, name }: Zonal): Promise<Operation[]> {
    const filter = `targetLink eq ".*/instances/${name}"`;
    const operations = await this.list(`zones/${zone}/operations`, operationSchema, filter);
    return operations.sort((a, b) => Date.parse(a.insertTime) - Date.parse(b.insertTime));
  }

  async listZones(): Promise<string[]> {
    return (await this.list("zones", z.object({ name: z.string() }))).map(({ name }) => name).sort();
  }

  /** Those of that name, in any zone. A shared one is listed only in the project that owns it. */
  listReservations(name: string, owner = this.project): Promise<Reservation[]> {
    const compute = new Compute(this.endpoint, owner, this.credentials);
    return compute.listAllZones("reservations", reservationSchema, `name = "${name}"`);
  }

  /** A policy that places its VMs close together. It is no error if it exists. */
  async createPlacementPolicy(region: string, name: string): Promise<void> {
    const policy = { name, groupPlacementPolicy: { collocation: "COLLOCATED" } };
    await this.change("POST", `regions/${region}/resourcePolicies`, policy).catch((error: unknown) => {
      if (!(error instanceof CloudError && error.status === 409)) throw error;
    });
  }

  deletePlacementPolicy(region: string, name: string): Promise<void> {
    return this.remove(`regions/${region}/resourcePolicies/${name}`);
  }

  listDisks(): Promise<Disk[]> {
    return this.listAllZones("disks", diskSchema);
  }

  findDisk({ zone, name }: Zonal): Promise<Disk | undefined> {
    return this.find(`zones/${zone}/disks/${name}`, diskSchema);
  }

  deleteDisk({ zone, name }: Zonal): Promise<void> {
    return this.remove(`zones/${zone}/disks/${name}`);
  }

  listSnapshots(): Promise<Snapshot[]> {
    return this.list("global/snapshots", snapshotSchema);
  }

  findSnapshot(name: string): Promise<Snapshot | undefined> {
    return this.find(`global/snapshots/${name}`, snapshotSchema);
  }

  /** Without a location it would go to a multi-region, which costs more and which an organisation may forbid. */
  createSnapshot(disk: Zonal, name: string, labels: Record<string, string>, region: string): Promise<void> {
    const snapshot = { name, labels, storageLocations: [region] };
    return this.change("POST", `zones/${disk.zone}/disks/${disk.name}/createSnapshot`, snapshot);
  }

  deleteSnapshot(name: string): Promise<void> {
    return this.remove(`global/snapshots/${name}`);
  }
}
