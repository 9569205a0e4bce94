// The permissions that Compute Engine's reference lists for each request.
import { accountResource, demand, PROJECT_RESOURCE } from "../access";
import { DEFAULT_ACCOUNT } from "../address";
import type { Call } from "../http";
import type { World } from "../world";
import type { InsertRequest } from "./rules";

const REQUEST = /^(?:\/(zones\/[^/]+|regions\/[^/]+|global|aggregated)(?=\/))?(?:\/(\w+))?(?:\/([^/]+))?(?:\/(\w+))?$/;

/** `path` is the part after the project. An insert is checked once its body has been read. */
export function demandOfRequest(world: World, call: Call, path: string): void {
  const [, scope, collection = "projects", name, action] = REQUEST.exec(path) ?? [];
  if (call.method === "POST" && collection === "instances" && !name) return;
  const kind = collection === "operations" ? `${scope?.replace(/s\/.*/, "")}Operations` : collection;
  const read = name || collection === "projects" ? "get" : "list";
  const verb = { GET: read, POST: "create", DELETE: "delete" }[call.method];
  const permission = `compute.${kind}.${(action === "wait" ? "get" : action) ?? verb}`;
  demand(world, call, permission, PROJECT_RESOURCE + (action ? path.slice(0, -action.length - 1) : path));
}

export function demandOfInsert(world: World, call: Call, zone: string, request: InsertRequest): void {
  const [instance, disk] = ["instances", "disks"].map(
    (kind) => `${PROJECT_RESOURCE}/zones/${zone}/${kind}/${request.name}`,
  );
  const subnet = `${PROJECT_RESOURCE}/regions/${zone.slice(0, -2)}/subnetworks/default`;
  const needs: [isNeeded: unknown, permission: string, resource: string | undefined][] = [
    [true, "instances.create", instance],
    [request.metadata.items.length, "instances.setMetadata", instance],
    [request.labels, "instances.setLabels", instance],
    [request.tags.items?.length, "instances.setTags", instance],
    [request.serviceAccounts.length, "instances.setServiceAccount", instance],
    [request.resourcePolicies, "resourcePolicies.use", request.resourcePolicies?.[0]],
    [true, "disks.create", disk],
    [request.disks[0]?.initializeParams.labels, "disks.setLabels", disk],
    [true, "subnetworks.use", subnet],
    [request.networkInterfaces[0]?.accessConfigs?.length, "subnetworks.useExternalIp", subnet],
  ];
  for (const [isNeeded, permission, resource] of needs)
    if (isNeeded) demand(world, call, `compute.${permission}`, String(resource));
  for (const { email } of request.serviceAccounts)
    demand(world, call, "iam.serviceAccounts.actAs", accountResource(email === "default" ? DEFAULT_ACCOUNT : email));
}
