// Starts, finds and stops the sandbox's process. It loads none of the server, so that poll stays quick.
import { spawn } from "node:child_process";
import { closeSync, existsSync, mkdirSync, openSync, readFileSync, rmSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { ADDRESS_FILE, addressSchema, type Address } from "./address";
import { rememberShell } from "./shell-settings";

const LIMIT_MS = 60_000;
const refusal = z.object({ error: z.object({ message: z.string() }) });

export class SandboxError extends Error {}

function call({ url, token }: Address, path: string, body?: object): Promise<{ status?: number; body: string }> {
  return new Promise((resolve, reject) => {
    const options = {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${token}` },
      timeout: LIMIT_MS,
      // A kept connection that the server has closed would look like a sandbox that has gone.
      agent: false,
    };
    const outgoing = request(`${url}/_sandbox/${path}`, options, (response) => {
      text(response).then((answer) => resolve({ status: response.statusCode, body: answer }), reject);
    });
    outgoing.on("timeout", () => outgoing.destroy(new SandboxError("The sandbox does not answer")));
    outgoing.on("error", reject).end(body && JSON.stringify(body));
  });
}

/** Only the sandbox knows its token, so an answer also proves that the pid is still its own. */
export async function findSandbox(folder: string): Promise<Address | undefined> {
  try {
    const address = addressSchema.parse(JSON.parse(readFileSync(join(folder, ADDRESS_FILE), "utf8")));
    return (await call(address, "status")).body === JSON.stringify({ pid: address.pid }) ? address : undefined;
  } catch (error) {
    if (["ENOENT", "ECONNREFUSED", "ECONNRESET"].includes(String((error as NodeJS.ErrnoException).code)))
      return undefined;
    throw error;
  }
}

async function spawnSandbox(folder: string, env: NodeJS.ProcessEnv): Promise<Address> {
  rememberShell(folder, env);
  const logPath = join(folder, "sandbox.log");
  const log = openSync(logPath, "w");
  // By way of the parent folder, because this code is also bundled into cli/main.js.
  const child = spawn(process.execPath, [join(__dirname, "../sandbox/main.js"), folder], {
    cwd: folder,
    env,
    detached: true,
    stdio: ["ignore", log, log],
  });
  closeSync(log);
  child.unref();
  for (const limit = Date.now() + LIMIT_MS; Date.now() < limit && child.exitCode === null; await sleep(25)) {
    const address = await findSandbox(folder);
    if (address) return address;
  }
  child.kill();
  throw new SandboxError(`The sandbox did not start: ${readFileSync(logPath, "utf8").slice(0, 1000)}`);
}

/** Returns the running sandbox, and starts one if there is none. */
export async function startSandbox(folder: string, env: NodeJS.ProcessEnv): Promise<Address> {
  if (process.platform !== "linux") throw new SandboxError("The sandbox needs Linux or WSL");
  const running = await findSandbox(folder);
  if (running) return running;
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const { lock } = await import("proper-lockfile");
  const release = await lock(folder, { retries: { retries: 600, minTimeout: 100, maxTimeout: 100 } });
  try {
    return (await findSandbox(folder)) ?? (await spawnSandbox(folder, env));
  } finally {
    await release();
  }
}

function isRunning(pid: number): boolean {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch (error) {
    if (!existsSync(`/proc/${pid}`)) return false;
    throw error;
  }
}

/** False when none was running. Its VMs lose their power; what it stores is kept unless `wipe` is set. */
export async function stopSandbox(folder: string, wipe = false): Promise<boolean> {
  const address = await findSandbox(folder);
  if (address) {
    process.kill(address.pid, "SIGTERM");
    for (const limit = Date.now() + LIMIT_MS; isRunning(address.pid); await sleep(25)) {
      if (Date.now() > limit) throw new SandboxError(`The sandbox, process ${address.pid}, did not stop`);
    }
  }
  if (wipe) rmSync(folder, { recursive: true, force: true });
  return address !== undefined;
}

export async function injectFault(address: Address, name: string, fields: Record<string, string>): Promise<void> {
  const { status, body } = await call(address, "faults", { name, fields });
  if (status !== 200) throw new SandboxError(refusal.parse(JSON.parse(body)).error.message);
}
