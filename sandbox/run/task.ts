// One try of a Cloud Run execution's task: the job's command as a local process, with a metadata server of its own.
import { spawn, type ChildProcess } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import pidtree from "pidtree";
import { endpointVariables, PROJECT, PROJECT_NUMBER } from "../address";
import type { Host } from "../machine/host";
import type { JobResource } from "../state";
import type { World } from "../world";

const GRACE_MS = 10_000;

export class Task {
  readonly token = `run.${randomBytes(16).toString("hex")}`;
  private child?: ChildProcess;
  private isKilled = false;

  constructor(
    private readonly world: World,
    private readonly host: Host,
    readonly template: JobResource["template"]["template"],
    /** The variables that Cloud Run adds. */
    private readonly variables: Record<string, string>,
  ) {}

  private serveMetadata({ url = "", headers }: IncomingMessage, response: ServerResponse): void {
    const token = JSON.stringify({ access_token: this.token, expires_in: 3599, token_type: "Bearer" });
    const value = new Map([
      ["instance", "service-accounts/\n"],
      ["instance/service-accounts/default/token", token],
      ["instance/service-accounts/default/email", this.template.serviceAccount],
      ["project/project-id", PROJECT],
      ["project/numeric-project-id", PROJECT_NUMBER],
    ]).get(url.replace(/^\/computeMetadata\/v1\/|\?.*/g, ""));
    const status = headers["metadata-flavor"] !== "Google" ? 403 : value === undefined ? 404 : 200;
    const type = value === token ? "application/json" : "application/text";
    response.writeHead(status, { "Metadata-Flavor": "Google", "content-type": type }).end(status === 200 ? value : "");
  }

  /** Nothing comes from the sandbox's own environment. This machine's Node stands in for the image's. */
  private environment(folder: string, metadataHost: string): NodeJS.ProcessEnv {
    return {
      ...Object.fromEntries(this.template.containers[0].env.map(({ name, value }) => [name, value])),
      ...this.variables,
      ...endpointVariables(`http://${this.world.authority}`, this.world.hubKey, this.token),
      GCE_METADATA_HOST: metadataHost,
      PATH: `${dirname(process.execPath)}:/usr/bin:/bin`,
      HOME: join(folder, "home"),
      TMPDIR: join(folder, "tmp"),
    };
  }

  /** Executions may all have one host name, while each has process ids of its own. */
  private commandLine(): string[] {
    const { command, args } = this.template.containers[0];
    if (this.host.unshare.length === 0) return [...command, ...args];
    const named = "import os, socket, sys; socket.sethostname('localhost'); os.execvp(sys.argv[1], sys.argv[1:])";
    return [...this.host.unshare, "--uts", "--mount-proc", this.host.python, "-ISc", named, ...command, ...args];
  }

  /** Why it failed, if it did. */
  async run(log: (line: string) => void): Promise<string | undefined> {
    const metadata = createServer((request, response) => this.serveMetadata(request, response));
    await once(metadata.listen(0, "127.0.0.1"), "listening");
    // A short path, since plugins put sockets in the temporary folder, and a socket's path has 107 bytes at most.
    const folder = mkdtempSync("/tmp/lanes-task-");
    for (const name of ["home", "tmp"]) mkdirSync(join(folder, name));
    const env = this.environment(folder, `127.0.0.1:${(metadata.address() as AddressInfo).port}`);
    const [command = "", ...args] = this.commandLine();
    const child = (this.child = spawn(command, args, {
      cwd: folder,
      env,
      detached: true,
      stdio: ["ignore", "pipe", "pipe"],
    }));
    for (const output of [child.stdout, child.stderr]) createInterface(output).on("line", log);
    let isLate = false;
    const limit = setTimeout(() => ((isLate = true), this.terminate()), parseFloat(this.template.timeout) * 1000);
    if (this.isKilled) this.kill();
    try {
      const [status, signal] = (await once(child, "close")) as [number | null, string | null];
      if (isLate) return "The configured timeout was reached.";
      return status === 0 ? undefined : `The container exited with ${signal ?? `the exit code ${status}`}.`;
    } catch (error) {
      return `The container failed to start: ${(error as Error).message}.`;
    } finally {
      clearTimeout(limit);
      metadata.close().closeAllConnections();
      await rm(folder, { recursive: true, force: true, maxRetries: 3 });
    }
  }

  /** The container's first process gets SIGTERM, and ten seconds. */
  private terminate(): void {
    const pid = Number(this.child?.pid);
    const first = this.host.unshare.length > 0 ? pidtree(pid).then(([inside]) => Number(inside)) : Promise.resolve(pid);
    first.then((each) => process.kill(each, "SIGTERM")).catch(console.error);
    setTimeout(() => this.kill(), GRACE_MS).unref();
  }

  kill(): void {
    this.isKilled = true;
    const { pid, exitCode, signalCode } = this.child ?? {};
    if (pid && exitCode === null && signalCode === null) process.kill(-pid, "SIGKILL");
  }
}
