import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { demand } from "../access";
import { ApiError, dispatch, forbidden, invalid, notFound, paginate, readJson, route } from "../http";
import type { Call, Route } from "../http";
import type { Power } from "../machine/power";
import { DEFAULT_ACCOUNT, PROJECT } from "../address";
import type { OperationResource, SnapshotResource, Vm } from "../state";
import type { World } from "../world";
import { imageSizeGb, machineType, regionOf, ZONES } from "./catalog";
import { newSnapshot, type Disks } from "./disks";
import { applyFilter } from "./filter";
import { firewallRoutes } from "./firewalls";
import { insertInstance } from "./insert";
import { API_ROOT, link, newFingerprint } from "./links";
import { networkRoutes, PROJECT_LIMITS, quotasOf } from "./networks";
import { startOperation } from "./operations";
import { demandOfInsert, demandOfRequest } from "./permissions";
import { placementRoutes } from "./placement";
import { describeReservations } from "./reservations";
import { insertSchema, labelsSchema, metadataItems, resourceName } from "./rules";

const PAGE = 500;
const newDisk = z.object({ name: resourceName, sizeGb: z.coerce.number().optional(), labels: labelsSchema.optional() });
const newMetadata = z.object({ fingerprint: z.string().optional(), items: metadataItems });

type Zoned = { selfLink?: unknown };
const isIn = (zone: string) => (resource: Zoned) => String(resource.selfLink).includes(`/zones/${zone}/`);

function list(call: Call, resources: object[], pageSize = PAGE): object {
  const { items, nextPageToken } = paginate(call, applyFilter(resources, call.query.get("filter")), pageSize);
  return { items: items.length > 0 ? items : undefined, nextPageToken };
}

function describeImage(project: string, family: string): object {
  const size = imageSizeGb(project, family);
  if (size === undefined) throw notFound(`projects/${project}/global/images/family/${family}`);
  const selfLink = `${API_ROOT}/projects/${project}/global/images/${family}-v1`;
  return { kind: "compute#image", name: `${family}-v1`, family, status: "READY", diskSizeGb: String(size), selfLink };
}

function describeZone(zone: string): object {
  if (!ZONES.includes(zone)) throw invalid(`Invalid value for field 'zone': '${zone}'. Unknown zone.`);
  const region = link(`regions/${regionOf(zone)}`);
  return { kind: "compute#zone", name: zone, status: "UP", region, selfLink: link(`zones/${zone}`) };
}

/** Compute Engine, `v1` and `beta` alike. */
export class ComputeApi {
  private readonly byRequestId = new Map<string, unknown>();
  private readonly routes: Route[];

  constructor(
    private readonly world: World,
    private readonly disks: Disks,
    private readonly power: Power,
  ) {
    this.routes = [
      ...this.catalogRoutes(),
      ...this.instanceRoutes(),
      ...this.diskRoutes(),
      ...this.operationRoutes(),
      ...firewallRoutes(world),
      ...placementRoutes(world),
    ];
  }

  async handle(call: Call): Promise<unknown> {
    const [, project = "", path = ""] = /^\/compute\/(?:v1|beta)\/projects\/([^/]+)(.*)$/.exec(call.path) ?? [];
    const [, view, image] = /\/(images\/family|images|imageFamilyViews)\/([^/]+)$/.exec(path) ?? [];
    if (image)
      return view === "imageFamilyViews" ? { image: describeImage(project, image) } : describeImage(project, image);
    if (call.account) demandOfRequest(this.world, call, path);
    if (
      !call.vm &&
      /^\/(regions(?!\/[^/]+\/(operations|resourcePolicies))|global\/networks|global\/routes)\b/.test(path)
    )
      return dispatch(networkRoutes(this.world), call, `projects/${project}${path}`);
    if (project !== PROJECT) throw notFound(`projects/${project}`);
    if (call.vm) this.authorizeGuest(call, call.vm, path);
    const requestId = call.query.get("requestId") ?? "";
    const answer = this.byRequestId.get(requestId) ?? (await dispatch(this.routes, call, path));
    if (requestId) this.byRequestId.set(requestId, answer);
    return answer;
  }

  /** A guest has the least that it needs: it may delete instances and list operations. */
  private authorizeGuest(call: Call, { resource }: Vm, path: string): void {
    if (!resource.serviceAccounts[0]?.scopes.some((scope) => /\/(compute|cloud-platform)$/.test(scope))) {
      throw forbidden("Request had insufficient authentication scopes.");
    }
    const isDelete = call.method === "DELETE" && path.includes("/instances/");
    if (
      isDelete ? this.world.faults.take("deny-self-delete", { instance: resource.name }) : !path.endsWith("/operations")
    ) {
      throw forbidden(`Required permission is missing for ${call.method} ${path}`);
    }
    const permission = isDelete ? "compute.instances.delete" : "compute.zoneOperations.list";
    demand(this.world, call, permission, `projects/${PROJECT}${path}`);
  }

  /** A new instance can be absent from reads while its insert is under way. */
  private isHidden({ resource }: Vm): boolean {
    const isNew = ["PENDING", "PROVISIONING"].includes(resource.status);
    return isNew && this.world.faults.take("hide-instance", { instance: resource.name }) !== undefined;
  }

  private vm(zone: string, name: string): Vm {
    const vm = this.world.state.vms.get(`${zone}/${name}`);
    if (!vm || this.isHidden(vm)) throw notFound(`projects/${PROJECT}/zones/${zone}/instances/${name}`);
    return vm;
  }

  private aggregated(call: Call, kind: string, resources: Zoned[]): object {
    const down = this.world.faults.take("unreachable-zone")?.zone;
    if (down && call.query.get("returnPartialSuccess")?.toLowerCase() !== "true") {
      throw new ApiError(503, "backendError", `${down} is unreachable`);
    }
    const reachable = resources.filter((resource) => !down || !isIn(down)(resource));
    const page = paginate(
      call,
      applyFilter(reachable, call.query.get("filter")),
      this.world.faults.take("page-size")?.items ?? PAGE,
    );
    const scopes = ZONES.map((zone): [string, object] => {
      const found = page.items.filter(isIn(zone));
      return [`zones/${zone}`, found.length > 0 ? { [kind]: found } : { warning: { code: "NO_RESULTS_ON_PAGE" } }];
    });
    return {
      items: Object.fromEntries(scopes),
      nextPageToken: page.nextPageToken,
      unreachables: down && [`zones/${down}`],
    };
  }

  private catalogRoutes(): Route[] {
    return [
      route("GET", "", () => ({
        kind: "compute#project",
        name: PROJECT,
        commonInstanceMetadata: {},
        defaultServiceAccount: DEFAULT_ACCOUNT,
        quotas: quotasOf(this.world, PROJECT_LIMITS),
      })),
      route("GET", "/aggregated/reservations", (call) =>
        this.aggregated(call, "reservations", describeReservations(this.world)),
      ),
      route("GET", "/zones", (call) => list(call, ZONES.map(describeZone))),
      route("GET", "/zones/:", (_, zone) => describeZone(zone)),
      route("GET", "/zones/:/machineTypes/:", (_, zone, name) => {
        if (!machineType(name)?.zones.includes(zone)) throw notFound(`zones/${zone}/machineTypes/${name}`);
        return { kind: "compute#machineType", name, zone, selfLink: link(`zones/${zone}/machineTypes/${name}`) };
      }),
    ];
  }

  private instanceRoutes(): Route[] {
    const all = (): Zoned[] =>
      [...this.world.state.vms.values()].filter((vm) => !this.isHidden(vm)).map(({ resource }) => resource);
    const change = (method: string, verb: string, work: (vm: Vm, call: Call) => unknown): Route =>
      route(method, `/zones/:/instances/:${method === "POST" ? `/${verb}` : ""}`, (call, zone, name) => {
        const vm = this.vm(zone, name);
        return startOperation(this.world, verb, vm.resource, () => work(vm, call));
      });
    return [
      route("GET", "/aggregated/instances", (call) => this.aggregated(call, "instances", all())),
      route("GET", "/zones/:/instances", (call, zone) => list(call, all().filter(isIn(zone)))),
      route("GET", "/zones/:/instances/:", (_, zone, name) => this.vm(zone, name).resource),
      route("POST", "/zones/:/instances", async (call, zone) => {
        describeZone(zone);
        const request = await readJson(call, insertSchema);
        demandOfInsert(this.world, call, zone, request);
        return insertInstance(this.world, this.disks, this.power, zone, request);
      }),
      change("DELETE", "delete", async (vm, call) => {
        const facts = { instance: vm.resource.name };
        const delay = this.world.faults.take("slow-delete", facts);
        if (delay) await sleep(delay.ms);
        if (!this.world.faults.take("ignore-delete", facts)) await this.power.delete(vm, call.vm ? "guest" : "client");
      }),
      route("POST", "/zones/:/instances/:/stop", (call, zone, name) => {
        const vm = this.vm(zone, name);
        if (vm.resource.disks.some(({ type }) => type === "SCRATCH") && !call.query.has("discardLocalSsd")) {
          throw invalid("The VM has a Local SSD attached, but discardLocalSsd is not set.");
        }
        return startOperation(this.world, "stop", vm.resource, () => this.power.stop(vm, "api"));
      }),
      change("POST", "start", (vm) => this.power.start(vm)),
      change("POST", "reset", (vm) => this.power.reset(vm)),
      route("POST", "/zones/:/instances/:/setMetadata", async (call, zone, name) => {
        const { fingerprint, items } = await readJson(call, newMetadata);
        const { resource } = this.vm(zone, name);
        if (fingerprint !== resource.metadata.fingerprint) {
          throw new ApiError(
            412,
            "conditionNotMet",
            "Supplied fingerprint does not match current metadata fingerprint.",
          );
        }
        resource.metadata = { fingerprint: newFingerprint(), items };
        this.world.record("set-metadata", name);
        return startOperation(this.world, "setMetadata", resource, () => undefined);
      }),
      route("GET", "/zones/:/instances/:/getGuestAttributes", (call, zone, name) =>
        this.guestAttributes(call, this.vm(zone, name)),
      ),
      route("GET", "/zones/:/instances/:/serialPort", (call, zone, name) => {
        const vm = this.vm(zone, name);
        if (vm.resource.status !== "RUNNING")
          throw new ApiError(400, "resourceNotReady", `The resource '${name}' is not ready`);
        const all = this.power.serialOutput(vm);
        const asked = Number(call.query.get("start") ?? 0);
        const start = Math.max(0, all.length - (1 << 20), asked < 0 ? all.length + asked : asked);
        return { contents: all.subarray(start).toString(), start: String(start), next: String(all.length) };
      }),
    ];
  }

  private guestAttributes(call: Call, { resource, attributes }: Vm): object {
    const hidden =
      resource.status !== "RUNNING" && this.world.faults.take("hide-stopped-attributes", { instance: resource.name });
    const variableKey = call.query.get("variableKey");
    const queryPath = call.query.get("queryPath") ?? "";
    const found = Object.entries(hidden ? {} : attributes).filter(([path]) =>
      variableKey ? path === variableKey : path.startsWith(queryPath),
    );
    if (!found[0]) {
      throw new ApiError(
        404,
        "notFound",
        `The resource '${variableKey ?? queryPath}' of type 'Guest Attribute' was not found.`,
      );
    }
    if (variableKey) return { kind: "compute#guestAttributes", variableKey, variableValue: found[0][1] };
    const items = found.map(([path, value]) => ({ namespace: path.split("/")[0], key: path.split("/")[1], value }));
    return { kind: "compute#guestAttributes", queryPath, queryValue: { items } };
  }

  private diskRoutes(): Route[] {
    const all = (): Zoned[] => [...this.world.state.disks.values()];
    const snapshot = (name: string): SnapshotResource => {
      const found = this.world.state.snapshots.get(name);
      if (!found) throw notFound(link(`global/snapshots/${name}`));
      return found;
    };
    return [
      route("GET", "/aggregated/disks", (call) => this.aggregated(call, "disks", all())),
      route("GET", "/zones/:/disks", (call, zone) => list(call, all().filter(isIn(zone)))),
      route("GET", "/zones/:/disks/:", (_, zone, name) => this.disks.get(zone, name)),
      route("POST", "/zones/:/disks", async (call, zone) => {
        const { name, sizeGb, labels } = await readJson(call, newDisk);
        if (this.world.state.disks.has(`${zone}/${name}`))
          throw new ApiError(409, "alreadyExists", `${name} already exists`);
        const { disk, make } = this.disks.plan(zone, name, { diskSizeGb: sizeGb, labels });
        return startOperation(this.world, "insert", disk, make);
      }),
      route("DELETE", "/zones/:/disks/:", (_, zone, name) => {
        const disk = this.disks.get(zone, name);
        if (disk.users.length > 0)
          throw new ApiError(400, "resourceInUseByAnotherResource", `${name} is already being used`);
        return startOperation(this.world, "delete", disk, () => this.disks.delete(disk));
      }),
      route("POST", "/zones/:/disks/:/createSnapshot", async (call, zone, diskName) => {
        const asked = await readJson(call, newSnapshot);
        demand(this.world, call, "compute.snapshots.create", `projects/${PROJECT}/global/snapshots/${asked.name}`);
        const disk = this.disks.get(zone, diskName);
        return startOperation(this.world, "createSnapshot", disk, this.disks.planSnapshot(disk, asked));
      }),
      route("GET", "/global/snapshots", (call) => list(call, [...this.world.state.snapshots.values()])),
      route("GET", "/global/snapshots/:", (_, name) => snapshot(name)),
      route("DELETE", "/global/snapshots/:", (_, name) => {
        const found = snapshot(name);
        return startOperation(this.world, "delete", found, () => this.disks.deleteSnapshot(found));
      }),
    ];
  }

  private operationRoutes(): Route[] {
    const operation = (name: string): OperationResource => {
      const found = this.world.state.operations.get(name);
      if (!found) throw notFound(`operations/${name}`);
      return found;
    };
    const scope = "/(?:global|(?:zones|regions)/[^/]+)/operations";
    return [
      route("GET", "/zones/:/operations", (call, zone) =>
        list(
          call,
          [...this.world.state.operations.values()].filter((each) => each.zone === link(`zones/${zone}`)),
          this.world.faults.take("page-size")?.items,
        ),
      ),
      route("GET", `${scope}/:`, (_, name) => operation(name)),
      route("POST", `${scope}/:/wait`, async (_, name) => {
        const limit = Date.now() + 120_000;
        while (operation(name).status !== "DONE" && Date.now() < limit) await sleep(25);
        return operation(name);
      }),
    ];
  }
}
