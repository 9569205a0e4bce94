// Writes all that a sandbox and its user hold to a fixture's folder, and brings it back. README.md has the layout.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { BUCKET, COMPUTE, type Client } from "./client";

export const STACKS = "pulumi-state/.pulumi/stacks/lanes";
const GUEST_MARK = "<guest.txt>";
const TIMESTAMP = /^\d{4}-\d\d-\d\dT[\d:.]+Z$/;

export const readJson = (path: string, reviver?) => JSON.parse(readFileSync(path, "utf8"), reviver);

export function write(path: string, content: string | Buffer, mode = 0o644) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content, { mode });
}

export const writeJson = (path: string, value, replacer?) => write(path, `${JSON.stringify(value, replacer, 2)}\n`);

export function filesIn(folder: string) {
  const names = existsSync(folder) ? readdirSync(folder, { recursive: true, encoding: "utf8" }) : [];
  return names.filter((name) => statSync(join(folder, name)).isFile()).sort();
}

/** Every startup script ends in the same code, and a stack holds its script several times. One copy is kept. */
function withoutGuest(fixture: string) {
  const path = join(fixture, "../guest.txt");
  return (_, value) => {
    const [, guest] = (typeof value === "string" && /^readonly LANES_INPUT=.*\n([^]*)/m.exec(value)) || [];
    if (!guest) return value;
    if (!existsSync(path)) write(path, guest);
    return value.replace(readFileSync(path, "utf8"), GUEST_MARK);
  };
}

function withGuest(fixture: string) {
  const guest = readFileSync(join(fixture, "../guest.txt"), "utf8");
  return (_, value) => (typeof value === "string" ? value.replace(GUEST_MARK, () => guest) : value);
}

/** Stops the sandbox, which cuts the power of its VMs and writes its state. */
export async function freeze(client: Client, fixture: string) {
  const { lanes } = await client.json("list --all");
  const running = lanes.filter((lane) => lane.instance_status === "RUNNING").map((lane) => lane.instance_name);
  await client.json("sandbox stop");
  const { vms, disks, secrets, objects } = readJson(join(client.sandbox, "cloud.json"));
  const attempts = Object.fromEntries(lanes.map(({ lane, attempt_id }) => [lane, attempt_id]));
  writeJson(join(fixture, "about.json"), { frozenAt: new Date(), attempts, running });
  writeJson(join(fixture, "cloud.json"), { vms, disks, secrets }, withoutGuest(fixture));
  for (const [key, { blob }] of objects)
    write(join(fixture, "bucket", key.slice(BUCKET.length)), readFileSync(join(client.sandbox, "objects", blob)));
  for (const name of filesIn(join(client.sandbox, STACKS)).filter((name) => name.endsWith(".json")))
    writeJson(join(fixture, "stacks", name), readJson(join(client.sandbox, STACKS, name)), withoutGuest(fixture));
  for (const [, { diskId, resource }] of vms) {
    if (running.includes(resource.name)) continue;
    // In an archive, because the journal holds files' times to the nanosecond, and git keeps none.
    const how = ["--format=posix", "--numeric-owner", "--sort=name", "-C", join(client.sandbox, "disks", diskId)];
    execFileSync("tar", ["-czf", join(fixture, `${resource.name}.tar.gz`), ...how, "workspace"]);
  }
  cpSync(join(client.home, "handles"), join(fixture, "handles"), { recursive: true });
  cpSync(client.project, join(fixture, "project"), { recursive: true });
}

/**
 * Fills a stopped sandbox, and starts it. What Lanes wrote comes back as it was. The cloud's own times move up to the
 * present, so that no secret or kept disk has expired. A VM that was running boots its stored script on an empty disk.
 */
export async function thaw(client: Client, fixture: string) {
  const about = readJson(join(fixture, "about.json"));
  const age = Date.now() - Date.parse(about.frozenAt);
  const renewed = (_, value) =>
    typeof value === "string" && TIMESTAMP.test(value) ? new Date(Date.parse(value) + age).toISOString() : value;
  const cloud = readJson(join(fixture, "cloud.json"), withGuest(fixture));
  writeJson(join(client.sandbox, "cloud.json"), cloud, renewed);
  const vms = cloud.vms.map(([, vm]) => ({ ...vm, isRunning: about.running.includes(vm.resource.name) }));
  for (const { diskId, resource, isRunning } of vms) {
    const disk = join(client.sandbox, "disks", diskId);
    mkdirSync(join(disk, "workspace"), { recursive: true });
    if (!isRunning)
      execFileSync("tar", ["-xpzf", join(fixture, `${resource.name}.tar.gz`), "--no-same-owner", "-C", disk]);
  }
  for (const name of filesIn(join(fixture, "stacks")))
    writeJson(join(client.sandbox, STACKS, name), readJson(join(fixture, "stacks", name), withGuest(fixture)));
  cpSync(join(fixture, "handles"), join(client.home, "handles"), { recursive: true });
  cpSync(join(fixture, "project"), client.project, { recursive: true });
  await client.connect();
  for (const name of filesIn(join(fixture, "bucket"))) {
    const body = readFileSync(join(fixture, "bucket", name));
    const query = new URLSearchParams({ uploadType: "media", name });
    await client.api(`/upload/storage/v1/b/${BUCKET}/o?${query}`, { method: "POST", body });
  }
  for (const { zone, resource } of vms.filter(({ isRunning }) => isRunning))
    await client.api(`${COMPUTE}/zones/${zone}/instances/${resource.name}/start`, { method: "POST" });
  return about;
}
