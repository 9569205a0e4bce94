// The sandbox's process. Usage: main.js FOLDER. `control.ts` starts and stops it.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, rmSync, writeFileSync } from "node:fs";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { ADDRESS_FILE, type Address } from "./address";
import { inspectHost } from "./machine/host";
import { Sandbox } from "./server";
import { World } from "./world";

const SAVE_INTERVAL_MS = 2_000;
/** The most of its time that the server spends on saving. With 100,000 objects a save holds up every request. */
const SAVING_SHARE = 0.02;

async function main(folder: string): Promise<void> {
  const newSecret = (): string => randomBytes(24).toString("hex");
  const world = new World(folder, newSecret(), newSecret());
  const host = inspectHost(world.path("boots", "trial"), process.env);
  const { server, power, executions } = new Sandbox(world, host);
  await once(server.listen(0, "127.0.0.1"), "listening");
  world.authority = `127.0.0.1:${(server.address() as AddressInfo).port}`;

  let changed = false;
  server.on("request", () => (changed = true));
  const addressFile = join(folder, ADDRESS_FILE);
  let stopping = false;
  const stop = async (): Promise<void> => {
    if (stopping) return;
    stopping = true;
    server.close();
    await Promise.all([power.cutAllPower(), executions.cancel()]);
    if (existsSync(addressFile)) world.state.save();
    rmSync(addressFile, { force: true });
    process.exit(0);
  };
  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => void stop());
  let nextSave = 0;
  const save = (): void => {
    const began = Date.now();
    changed = false;
    world.state.save();
    nextSave = Date.now() + (Date.now() - began) / SAVING_SHARE;
  };
  setInterval(() => {
    // Once its folder is deleted, nothing could find this process to stop it.
    if (!existsSync(addressFile)) void stop();
    else if (changed && Date.now() >= nextSave) save();
  }, SAVE_INTERVAL_MS);

  const { authority, token, hubKey } = world;
  const address: Address = {
    pid: process.pid,
    url: `http://${authority}`,
    token,
    hubKey,
    isolated: host.unshare.length > 0,
  };
  writeFileSync(world.path("token"), token, { mode: 0o600 });
  writeFileAtomic.sync(addressFile, JSON.stringify(address), { mode: 0o600 });
}

main(String(process.argv[2])).catch((error: unknown) => {
  console.error(error);
  process.exit(1);
});
