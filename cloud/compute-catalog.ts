// What Compute Engine offers a VM: quota, images and networks. Paths begin at `projects/`, as they may name another.
import { z } from "zod";
import type { Credentials } from "./credentials";
import { allPages, withQuery } from "./http";
import { ask, find, heldSchema } from "./project";

export const resourcePath = (url: string): string => url.replace(/^https?:.*?\/(?=projects\/)/, "");
const path = z.string().transform(resourcePath);

const quotas = z.array(z.object({ metric: z.string(), limit: z.number(), usage: z.number() })).default([]);
export type Quota = z.infer<typeof quotas>[number];

const projectSchema = z.object({ quotas, defaultServiceAccount: z.string().optional() });
/** A region can also list AI zones, such as `europe-west4-ai1a`. They sell few types, and Lanes does not use them. */
export const isStandardZone = (zone: string): boolean => /-[a-z]$/.test(zone);
const zones = z
  .array(z.string())
  .transform((urls) => urls.map((url) => url.replace(/.*\//, "")).filter(isStandardZone));
const regionSchema = z.object({ quotas, zones });
const imageSchema = z.object({
  name: z.string(),
  status: z.string(),
  diskSizeGb: z.coerce.number(),
  deprecated: z.object({ state: z.string().optional() }).optional(),
});
const networkSchema = z.object({
  autoCreateSubnetworks: z.boolean().default(false),
  subnetworks: z.array(path).default([]),
});
const subnetSchema = z.object({ selfLink: path, network: path, privateIpGoogleAccess: z.boolean().default(false) });
export type Subnet = z.infer<typeof subnetSchema>;

const natSchema = z.object({
  type: z.string().default("PUBLIC"),
  endpointTypes: z.array(z.string()).default([]),
  sourceSubnetworkIpRangesToNat: z.string(),
  subnetworks: z.array(z.object({ name: path })).default([]),
});
const routerSchema = z.object({ network: path, nats: z.array(natSchema).default([]) });
const routeSchema = z.object({
  network: path,
  destRange: z.string(),
  nextHopGateway: z.string().optional(),
  tags: z.array(z.string()).default([]),
});

export class ComputeCatalog {
  constructor(
    private readonly endpoint: string,
    private readonly projectId: string,
    private readonly credentials: Credentials,
  ) {}

  private async list<T>(collection: string, item: z.ZodType<T>): Promise<T[]> {
    const page = z.object({ nextPageToken: z.string().optional(), items: z.array(item).default([]) });
    const url = `${this.endpoint}/${collection}`;
    const pages = await allPages((pageToken) => ask(this.credentials, withQuery(url, { pageToken }), page));
    return pages.flatMap(({ items }) => items);
  }

  project(): Promise<z.infer<typeof projectSchema>> {
    return ask(this.credentials, `${this.endpoint}/projects/${this.projectId}`, projectSchema);
  }

  findRegion(name: string): Promise<z.infer<typeof regionSchema> | undefined> {
    return find(this.credentials, `${this.endpoint}/projects/${this.projectId}/regions/${name}`, regionSchema);
  }

  findImage(image: string): Promise<z.infer<typeof imageSchema> | undefined> {
    return find(this.credentials, `${this.endpoint}/${image}`, imageSchema);
  }

  findNetwork(network: string): Promise<z.infer<typeof networkSchema> | undefined> {
    return find(this.credentials, `${this.endpoint}/${network}`, networkSchema);
  }

  findSubnet(subnet: string): Promise<Subnet | undefined> {
    return find(this.credentials, `${this.endpoint}/${subnet}`, subnetSchema);
  }

  async hasFirewall(rule: string): Promise<boolean> {
    return (await find(this.credentials, `${this.endpoint}/${rule}`, z.object({}))) !== undefined;
  }

  async heldOnSubnet({ selfLink }: Subnet, permissions: string[]): Promise<string[]> {
    const url = `${this.endpoint}/${selfLink}/testIamPermissions`;
    return (await ask(this.credentials, url, heldSchema, { permissions })).permissions;
  }

  /** Whether a Cloud NAT gateway takes the subnet's VMs to the internet. A gateway that serves only proxies does not count. */
  async hasNat({ selfLink, network }: Subnet): Promise<boolean> {
    const routers = await this.list(selfLink.replace(/subnetworks\/[^/]+$/, "routers"), routerSchema);
    return routers
      .flatMap((router) => (router.network === network ? router.nats : []))
      .filter(({ type }) => type === "PUBLIC")
      .filter(({ endpointTypes }) => endpointTypes.length === 0 || endpointTypes.includes("ENDPOINT_TYPE_VM"))
      .some(
        (nat) =>
          nat.sourceSubnetworkIpRangesToNat.startsWith("ALL_SUBNETWORKS") ||
          nat.subnetworks.some(({ name }) => name === selfLink),
      );
  }

  /** The ranges that a VM with these tags sends to the default internet gateway. */
  async gatewayRanges({ network }: Subnet, tags: string[]): Promise<string[]> {
    const routes = await this.list(network.replace(/networks\/[^/]+$/, "routes"), routeSchema);
    return routes
      .filter((route) => route.network === network && route.nextHopGateway)
      .filter((route) => route.tags.length === 0 || route.tags.some((tag) => tags.includes(tag)))
      .map(({ destRange }) => destRange);
  }
}
