// `lanes sandbox …`: starting, stopping, disturbing and reading the sandbox.
import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { laneError } from "../../lanes/errors";
import { BUCKET, PROJECT } from "../../sandbox/address";
import { injectFault, stopSandbox } from "../../sandbox/control";
import { pathWith } from "../../stacks/engine/toolchain";
import type { Surroundings } from "../../util/surroundings";
import { asSandboxError, ensureSandbox, REAL_CREDENTIALS, sandboxFolder, sandboxVariables } from "./platform";
import { findSandboxToolchain } from "./toolchain";

export interface SandboxInfo {
  ok: true;
  url: string;
  pid: number;
  isolated: boolean;
  project: string;
  bucket: string;
  folder: string;
}

export class SandboxControls {
  private readonly folder: string;

  constructor(private readonly caller: Pick<Surroundings, "env" | "say">) {
    this.folder = sandboxFolder(caller.env);
  }

  async start(): Promise<SandboxInfo> {
    const { url, pid, isolated } = await ensureSandbox(this.caller.env);
    return { ok: true, url, pid, isolated, project: PROJECT, bucket: BUCKET, folder: this.folder };
  }

  /** False when none was running. */
  stop(wipe = false): Promise<boolean> {
    return stopSandbox(this.folder, wipe).catch(asSandboxError);
  }

  async fault(name: string, fields: Record<string, string>): Promise<void> {
    await injectFault(await ensureSandbox(this.caller.env), name, fields).catch(asSandboxError);
  }

  /** The changes to a shell's variables that aim pulumi and gcloud at it. */
  async variables(): Promise<{ unset: string[]; set: Record<string, string> }> {
    const { env } = this.caller;
    const PATH = pathWith(await findSandboxToolchain(this.caller), env);
    const set = { ...sandboxVariables(env, await ensureSandbox(env, true)), PATH };
    return { unset: REAL_CREDENTIALS.filter((name) => env[name]), set };
  }

  eventsFile(): string {
    return join(this.folder, "events.jsonl");
  }

  /** The console of the latest VM of that name. */
  serialFile(instance: string): string {
    const folder = join(this.folder, "serial");
    const paths = (existsSync(folder) ? readdirSync(folder) : [])
      .filter((name) => name.startsWith(`${instance}.`))
      .map((name) => join(folder, name));
    const [latest] = paths.sort((a, b) => statSync(b).mtimeMs - statSync(a).mtimeMs);
    if (!latest) throw laneError("sandbox_error", `No instance named ${instance} has written to its console.`);
    return latest;
  }
}
