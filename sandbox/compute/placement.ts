// Placement policies, which are regional.
import { z } from "zod";
import { ApiError, invalid, notFound, readJson, route, type Route } from "../http";
import type { World } from "../world";
import { regionOf } from "./catalog";
import { lastSegment, link, newResource } from "./links";
import { startOperation } from "./operations";
import { resourceName, type InsertRequest } from "./rules";

const newPolicy = z.object({
  name: resourceName,
  groupPlacementPolicy: z.object({ collocation: z.literal("COLLOCATED") }),
});
const policyLink = (region: string, name: string): string => link(`regions/${region}/resourcePolicies/${name}`);

export function placementRoutes(world: World): Route[] {
  const { placements, vms } = world.state;
  return [
    route("POST", "/regions/:/resourcePolicies", async (call, region) => {
      const asked = await readJson(call, newPolicy);
      const policy = { ...asked, ...newResource("resourcePolicy", `regions/${region}/resourcePolicies/${asked.name}`) };
      if (placements.has(policy.selfLink)) throw new ApiError(409, "alreadyExists", `${asked.name} already exists`);
      return startOperation(world, "insert", policy, () => {
        placements.set(policy.selfLink, policy);
        world.record("placement", null, { name: policy.name, region });
      });
    }),
    route("DELETE", "/regions/:/resourcePolicies/:", (_, region, name) => {
      const policy = placements.get(policyLink(region, name));
      if (!policy) throw notFound(policyLink(region, name));
      if ([...vms.values()].some(({ resource }) => resource.resourcePolicies?.includes(policy.selfLink)))
        throw new ApiError(400, "resourceInUseByAnotherResource", `The resource policy ${name} is already being used`);
      return startOperation(world, "delete", policy, () => {
        placements.delete(policy.selfLink);
        world.record("placement-delete", null, { name, region });
      });
    }),
  ];
}

/** The links of the policies that an insert names. */
export function placementsFor(world: World, request: InsertRequest, zone: string): string[] | undefined {
  return request.resourcePolicies?.map((given) => {
    const selfLink = policyLink(regionOf(zone), lastSegment(given));
    if (!selfLink.endsWith(given) || !world.state.placements.has(selfLink)) throw notFound(given);
    if (/^(e2|n1)-/.test(lastSegment(request.machineType)))
      throw invalid("This machine type does not support a compact placement policy.");
    return selfLink;
  });
}
