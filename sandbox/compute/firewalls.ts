// Firewall rules, as far as they decide whether one VM reaches another.
import { z } from "zod";
import { PROJECT } from "../address";
import { ApiError, notFound, readJson, route, type Route } from "../http";
import type { InstanceResource, Vm } from "../state";
import type { World } from "../world";
import { link, newResource } from "./links";
import { startOperation } from "./operations";
import { resourceName } from "./rules";

const accounts = z.array(z.string()).optional();
const newRule = z.looseObject({
  name: resourceName,
  network: z.string(),
  direction: z.enum(["INGRESS", "EGRESS"]).default("INGRESS"),
  priority: z.number().default(1000),
  allowed: z.array(z.object({ IPProtocol: z.string(), ports: z.array(z.string()).optional() })).default([]),
  sourceServiceAccounts: accounts,
  targetServiceAccounts: accounts,
});
export type FirewallRule = z.infer<typeof newRule>;

const pathOf = (url: string): string =>
  url.replace(/^.*?(?=projects\/)/, "").replace(/^(?=global\/)/, `projects/${PROJECT}/`);

export function firewallRoutes(world: World): Route[] {
  return [
    route("GET", "/global/firewalls/:", (_, name) => {
      const found = world.state.firewalls.get(name);
      if (!found) throw notFound(link(`global/firewalls/${name}`));
      return found;
    }),
    route("POST", "/global/firewalls", async (call) => {
      const asked = await readJson(call, newRule);
      if (world.state.firewalls.has(asked.name))
        throw new ApiError(409, "alreadyExists", `${asked.name} already exists`);
      const rule = { ...asked, ...newResource("firewall", `global/firewalls/${asked.name}`) };
      return startOperation(world, "insert", rule, () => {
        world.state.firewalls.set(rule.name, rule);
        world.record("firewall", null, { body: asked });
      });
    }),
  ];
}

function admitsPeers(world: World, { name, networkInterfaces, serviceAccounts }: InstanceResource): boolean {
  const [network, account] = [pathOf(networkInterfaces[0]?.network ?? ""), serviceAccounts[0]?.email ?? ""];
  // The default network comes with the rule default-allow-internal.
  if (network.endsWith("/networks/default") && !world.faults.take("closed-network", { instance: name })) return true;
  return [...world.state.firewalls.values()].some(
    (rule) =>
      pathOf(rule.network) === network &&
      rule.direction === "INGRESS" &&
      rule.allowed.some(({ IPProtocol, ports }) => ["tcp", "all"].includes(IPProtocol) && !ports?.length) &&
      rule.sourceServiceAccounts?.includes(account) &&
      rule.targetServiceAccounts?.includes(account) !== false,
  );
}

/**
 * The address that a VM learns as its own. VMs share this machine's network, so it is a loopback address. One that the
 * firewall shuts off gets a multicast address instead, to which no connection can be opened.
 */
export function internalAddress(world: World, { resource }: Vm): string {
  const host = 2n + (BigInt(resource.id) % 250n);
  return admitsPeers(world, resource) ? `127.1.${(BigInt(resource.id) / 250n) % 256n}.${host}` : `233.252.0.${host}`;
}
