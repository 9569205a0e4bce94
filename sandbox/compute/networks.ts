// Regions with their quotas, the project's default network, and a shared one in a host project.
import { heldPermissions, permissionsRequest } from "../access";
import { PROJECT } from "../address";
import { notFound, readJson, route, type Route } from "../http";
import type { World } from "../world";
import { regionOf, ZONES } from "./catalog";
import { API_ROOT, lastSegment, link } from "./links";

const HOST_PROJECT = `${PROJECT}-host`;
const REGIONS = [...new Set(ZONES.map(regionOf))];
const DEFAULT = `projects/${PROJECT}/global/networks/default`;
const SHARED = `projects/${HOST_PROJECT}/global/networks/shared`;
const url = (path: string): string => `${API_ROOT}/${path}`;

const SUBNETS = [
  ...REGIONS.map((region) => ({ path: `projects/${PROJECT}/regions/${region}/subnetworks/default`, network: DEFAULT })),
  ...["europe-west4/subnetworks/private", "us-east1/subnetworks/nat", "us-central1/subnetworks/closed"].map((rest) => ({
    path: `projects/${HOST_PROJECT}/regions/${rest}`,
    network: SHARED,
  })),
];

/** A card that names only its subnet is in that subnet's network. */
export function networkOf({ network, subnetwork }: { network?: string; subnetwork?: string }): string {
  const ofSubnet = SUBNETS.find(({ path }) => subnetwork?.endsWith(path))?.network;
  return ofSubnet ? url(ofSubnet) : link(`global/networks/${lastSegment(network ?? "default")}`);
}

/** The gateway beside the closed subnet serves a web proxy, and no VM. */
const NAT_ENDPOINTS = new Map([
  ["us-east1", "ENDPOINT_TYPE_VM"],
  ["us-central1", "ENDPOINT_TYPE_SWG"],
]);
const natRouter = (endpointType: string): object => ({
  name: "nat",
  network: url(SHARED),
  nats: [
    { name: "nat", endpointTypes: [endpointType], sourceSubnetworkIpRangesToNat: "ALL_SUBNETWORKS_ALL_IP_RANGES" },
  ],
});

const GPU_METRICS = ["A100", "A100_80GB", "L4", "T4"].map((model) => `NVIDIA_${model}_GPUS`);
/** As on Google, there is no figure here for on-demand H100s. */
const REGION_LIMITS = {
  ...Object.fromEntries(GPU_METRICS.flatMap((metric) => [metric, `PREEMPTIBLE_${metric}`]).map((each) => [each, 16])),
  PREEMPTIBLE_NVIDIA_H100_GPUS: 16,
  CPUS: 512,
  N2_CPUS: 512,
  PREEMPTIBLE_CPUS: 0,
  SSD_TOTAL_GB: 20_480,
  HDB_TOTAL_GB: 20_480,
  IN_USE_ADDRESSES: 64,
};
export const PROJECT_LIMITS = { CPUS_ALL_REGIONS: 1_024, GPUS_ALL_REGIONS: 64 };

export const quotasOf = (world: World, limits: Record<string, number>): object[] =>
  Object.entries(limits).map(([metric, limit]) => ({
    metric,
    limit: world.faults.take("report-quota", { metric })?.limit ?? limit,
    usage: 0,
  }));

/** Their paths begin at `projects/`, since a shared network lies in another project. */
export function networkRoutes(world: World): Route[] {
  const subnet = (path: string): object => {
    const found = SUBNETS.find((each) => each.path === path);
    if (!found) throw notFound(path);
    return { selfLink: url(path), network: url(found.network), privateIpGoogleAccess: path.endsWith("/private") };
  };
  const subnetPath = "(projects/[^/]+/regions/[^/]+/subnetworks/[^/]+)";
  return [
    route("GET", `projects/${PROJECT}/regions/:`, (_, name) => {
      if (!REGIONS.includes(name)) throw notFound(`projects/${PROJECT}/regions/${name}`);
      const zones = ZONES.filter((zone) => zone.startsWith(`${name}-`)).map((zone) => link(`zones/${zone}`));
      return { kind: "compute#region", name, status: "UP", zones, quotas: quotasOf(world, REGION_LIMITS) };
    }),
    route("GET", "(projects/[^/]+/global/networks/[^/]+)", (_, path) => {
      const subnetworks = SUBNETS.filter(({ network }) => network === path).map((each) => url(each.path));
      if (subnetworks.length === 0) throw notFound(path);
      return { selfLink: url(path), autoCreateSubnetworks: path === DEFAULT, subnetworks };
    }),
    route("GET", subnetPath, (_, path) => subnet(path)),
    route("POST", `${subnetPath}/testIamPermissions`, async (call, path) => {
      subnet(path);
      return heldPermissions(world, (await readJson(call, permissionsRequest)).permissions);
    }),
    route("GET", "projects/:/regions/:/routers", (_, project, region) => {
      const endpointType = project === HOST_PROJECT && NAT_ENDPOINTS.get(region);
      return endpointType ? { items: [natRouter(endpointType)] } : {};
    }),
    route("GET", "projects/:/global/routes", (_, project) => ({
      items: [DEFAULT, SHARED]
        .filter((network) => network.startsWith(`projects/${project}/`))
        .map((network) => ({
          network: url(network),
          destRange: "0.0.0.0/0",
          nextHopGateway: url(`projects/${project}/global/gateways/default-internet-gateway`),
        })),
    })),
  ];
}
