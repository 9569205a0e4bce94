// A sandbox that holds many copies of one real lane. Usage: fleet-server.ts FOLDER COUNT running|ended|torn-down
// The copies have the original's VM, script, disk, stack and record, but no process: 10,000 guests fit on no laptop.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { Sandbox } from "../dist/sandbox/server";
import { World } from "../dist/sandbox/world";
import { crc32c } from "../sandbox/storage/crc32c";

const [folder, count, kind] = process.argv.slice(2);
const world = new World(folder, readFileSync(`${folder}/token`, "utf8"), "unused");
const { vms, disks, objects } = world.state;
const stacks = world.path("pulumi-state/.pulumi/stacks/lanes");
const [original] = [...objects.keys()].flatMap((key) => /\/issue-1\/(att-[^/]+)\/spec.json$/.exec(key)?.[1] ?? []);
const [originalVms, originalDisks, originalObjects] = [[...vms], [...disks], [...objects]];

for (let issue = 2; issue <= Number(count); issue++) {
  const attempt = original.slice(0, -4) + issue.toString(36).padStart(4, "0");
  const renamed = (text: string): string =>
    text
      .replaceAll(original, attempt)
      .replace(/issue-1\b/g, `issue-${issue}`)
      .replace(/(issue": ?"?)1\b/g, `$1${issue}`);
  const copyOf = <T>(value: T): T => JSON.parse(renamed(JSON.stringify(value))) as T;
  for (const [key, vm] of originalVms) {
    const { metadata, ...rest } = vm.resource;
    vms.set(renamed(key), { ...vm, resource: { ...copyOf(rest), id: String(issue), metadata } });
  }
  for (const [key, disk] of originalDisks) disks.set(renamed(key), { ...copyOf(disk), id: String(issue) });
  for (const [key, entry] of originalObjects) {
    const [blob, text] = [`${entry.blob}-${issue}`, renamed(readFileSync(world.path("objects", entry.blob), "utf8"))];
    writeFileSync(world.path("objects", blob), text);
    const md5Hash = createHash("md5").update(text).digest("base64");
    objects.set(renamed(key), { ...entry, blob, size: Buffer.byteLength(text), md5Hash, crc32c: crc32c(text) });
  }
  if (kind === "torn-down") continue;
  // Only its name is read.
  if (issue === 2) writeFileSync(world.path("checkpoint"), "{}");
  copyFileSync(world.path("checkpoint"), `${stacks}/issue-${issue}.json`);
}

const { server } = new Sandbox(world, { unshare: [] });
if (kind === "running") for (const { resource } of vms.values()) resource.status = "RUNNING";
void once(server.listen(0, "127.0.0.1"), "listening").then(() => {
  world.authority = `127.0.0.1:${server.address().port}`;
  const address = { pid: process.pid, url: `http://${world.authority}`, token: world.token, hubKey: "unused" };
  writeFileSync(world.path("address.json"), JSON.stringify({ ...address, isolated: false }));
});
