import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { readBody, reply, type Call } from "./http";
import { PROJECT } from "./address";
import { internalAddress } from "./compute/firewalls";
import type { Vm } from "./state";
import type { World } from "./world";

const GUEST_ATTRIBUTES = "instance/guest-attributes/";
const WRITE_LIMITS = [
  { writes: 3, ms: 1_000 },
  { writes: 10, ms: 60_000 },
];

export const guestToken = (vm: Vm): string => `vm.${vm.secret}`;

function attribute(vm: Vm, key: string): string | undefined {
  return vm.resource.metadata.items.find((item) => item.key === key)?.value;
}

function lookUp(world: World, vm: Vm, path: string): string | undefined {
  const { id, name, scheduling, serviceAccounts, metadata } = vm.resource;
  if (path.startsWith(GUEST_ATTRIBUTES)) return vm.attributes[path.slice(GUEST_ATTRIBUTES.length)];
  if (path === "instance/attributes/") return metadata.items.map(({ key }) => `${key}\n`).join("");
  if (path.startsWith("instance/attributes/")) return attribute(vm, path.slice("instance/attributes/".length));
  if (path === "instance/service-accounts/default/token") {
    if (serviceAccounts.length === 0 || world.faults.take("no-credentials", { instance: name })) return undefined;
    return JSON.stringify({ access_token: guestToken(vm), expires_in: 3599, token_type: "Bearer" });
  }
  if (path === "instance/network-interfaces/0/ip") return internalAddress(world, vm);
  return new Map([
    ["instance/id", id],
    ["instance/name", name],
    ["instance/zone", `projects/1/zones/${vm.zone}`],
    ["instance/preempted", vm.preempted ? "TRUE" : "FALSE"],
    ["instance/maintenance-event", vm.maintenanceEvent ?? "NONE"],
    ["instance/scheduling/preemptible", scheduling.preemptible ? "TRUE" : "FALSE"],
    ["project/project-id", PROJECT],
  ]).get(path);
}

async function writeAttribute(world: World, call: Call, vm: Vm, key: string): Promise<number> {
  const value = await readBody(call);
  if (attribute(vm, "enable-guest-attributes")?.toUpperCase() !== "TRUE") return 403;
  if (!/^[\w-]+\/[\w-]{1,128}$/.test(key) || value.length > 262_144) return 400;
  const now = Date.now();
  vm.attributeWrites = vm.attributeWrites.filter((at) => now - at < 60_000);
  if (WRITE_LIMITS.some(({ writes, ms }) => vm.attributeWrites.filter((at) => now - at < ms).length >= writes))
    return 429;
  vm.attributeWrites.push(now);
  vm.attributes[key] = value.toString();
  world.record("attribute", vm.resource.name, { key, value: value.toString() });
  return 200;
}

export async function serveMetadata(world: World, call: Call, vm: Vm): Promise<void> {
  const path = call.path.slice("/computeMetadata/v1/".length);
  const etag = (): string =>
    createHash("md5")
      .update(String(lookUp(world, vm, path)))
      .digest("hex")
      .slice(0, 16);
  const answer = (status: number, body = "", headers = {}): void =>
    reply(call, status, body, { "Metadata-Flavor": "Google", ...headers });
  if (call.request.headers["metadata-flavor"] !== "Google")
    return answer(403, "Missing Metadata-Flavor:Google header.");
  const fault = world.faults.take("metadata-error", { instance: vm.resource.name, method: call.method, path });
  if (fault) return answer(fault.status);
  if (call.method === "PUT" && path.startsWith(GUEST_ATTRIBUTES)) {
    return answer(await writeAttribute(world, call, vm, path.slice(GUEST_ATTRIBUTES.length)));
  }
  if (call.query.get("wait_for_change") === "true") {
    if (path.endsWith("/") && call.query.get("recursive") !== "true")
      return answer(400, "A listing cannot be watched.");
    const seen = call.query.get("last_etag") ?? etag();
    const limit = Date.now() + 1000 * Number(call.query.get("timeout_sec") ?? Infinity);
    while (etag() === seen && Date.now() < limit && !call.request.socket.destroyed) await sleep(100);
  }
  const value = lookUp(world, vm, path);
  return value === undefined ? answer(404, "Not Found") : answer(200, value, { ETag: etag() });
}
