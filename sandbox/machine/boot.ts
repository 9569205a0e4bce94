import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { quote } from "shlex";
import { lendShellSettings } from "../shell-settings";
import type { Vm } from "../state";
import type { World } from "../world";
import type { Host } from "./host";
import { ImagePath } from "./image-path";

const LINE_LIMIT = 65_536;
const HOME = "/workspace/.cache/home";
const POWER_COMMANDS = ["poweroff", "shutdown", "halt", "reboot", "systemctl"];
const asset = (name: string): Buffer => readFileSync(join(__dirname, name));

/** One run of a VM, from power on to power off: a process tree whose first process is `init.sh`. */
export class Boot {
  private readonly folder: string;
  private readonly path: ImagePath;
  private readonly init: ChildProcess;
  private readonly replies: AsyncIterator<string>;
  /** It counts as running, and never gets as far as its scripts. */
  private readonly isHung: boolean;
  readonly ended: Promise<unknown>;

  constructor(
    private readonly world: World,
    private readonly host: Host,
    private readonly vm: Vm,
  ) {
    this.folder = world.path("boots", `${vm.resource.id}-${vm.epoch}`);
    const disk = world.path("disks", vm.diskId);
    const facts = { instance: vm.resource.name };
    this.isHung = world.faults.take("no-boot", facts) !== undefined;
    this.layOut(disk);
    this.path = new ImagePath(process.env.PATH ?? "", this.folder);
    rmSync(join(disk, "run"), { recursive: true, force: true });
    const size = this.isolated ? world.faults.take("small-disk", facts)?.bytes : undefined;
    const script = [join(this.folder, "init.sh"), this.isolated ? "isolated" : "plain", this.folder, disk];
    const [command, ...args] = [...host.unshare, "/bin/bash", ...script, String(size ?? "")];
    const stdio = ["pipe", "pipe", "inherit", "pipe", "pipe"] as const;
    this.init = spawn(command, args, { env: this.environment(disk), detached: true, stdio: [...stdio] });
    this.ended = once(this.init, "exit");
    this.init.stdin?.on("error", (error) =>
      console.error(`${vm.resource.name} took no more commands: ${error.message}`),
    );
    this.replies = createInterface(this.init.stdout as Readable)[Symbol.asyncIterator]();
    this.copyToSerial(this.init.stdio[3] as Readable, "startup-script");
    this.copyToSerial(this.init.stdio[4] as Readable, "shutdown-script");
    if (world.faults.take("close-console", facts)) this.init.stdio[3]?.destroy();
    if (!this.isHung) this.send("startup-script");
  }

  private get isolated(): boolean {
    return this.host.unshare.length > 0;
  }

  private write(name: string, content: string | Buffer): void {
    writeFileSync(join(this.folder, name), content, { mode: 0o700 });
  }

  private layOut(disk: string): void {
    const { vm, world } = this;
    for (const name of ["bin", "root"]) mkdirSync(join(this.folder, name), { recursive: true });
    this.write("init.sh", asset("init.sh"));
    for (const name of POWER_COMMANDS) this.write(`bin/${name}`, asset("power.sh"));
    this.write("power-address", `${world.authority.split(":")[1]} /_vm/${vm.secret}\n`);
    const broken = world.faults.take("broken-python", { instance: vm.resource.name });
    this.write("bin/python3", `#!/bin/sh\n${broken ? "kill -KILL $$" : `exec ${quote(this.host.python)} "$@"`}\n`);
    this.write("memory.events.local", "oom_kill 0\n");
    const brokenGpus = vm.gpus > 0 ? world.faults.take("broken-gpus", { instance: vm.resource.name }) : undefined;
    this.write("gpu-utilization", "0\n".repeat(Math.min(vm.gpus, brokenGpus?.working ?? vm.gpus)));
    this.write("bin/nvidia-smi", asset("nvidia-smi.sh"));
    const variables = lendShellSettings(world.folder, join(disk, HOME));
    // The sandbox's Hub is for Lanes' own copy. It has no models to download.
    this.write("variables.json", JSON.stringify({ HF_ENDPOINT: null, ...variables }));
  }

  /** No HOME, USER or LOGNAME, as under the real script runner; and every endpoint is the sandbox. */
  private environment(disk: string): NodeJS.ProcessEnv {
    const boot = this.isolated ? "/run/sandbox" : this.folder;
    const root = this.isolated ? "" : disk;
    const address = `${this.world.authority}/_vm/${this.vm.secret}`;
    return {
      PATH: `${boot}/bin:${this.path.within(boot)}`,
      GCE_METADATA_HOST: address,
      GCE_METADATA_ROOT: address,
      GCE_METADATA_IP: address,
      HF_ENDPOINT: `http://${address}/hub/${this.world.hubKey}`,
      LANES_COMPUTE_ENDPOINT: `http://${address}/compute/v1`,
      LANES_STORAGE_ENDPOINT: `http://${address}`,
      LANES_SECRETS_ENDPOINT: `http://${address}/secretmanager/v1`,
      LANES_CLOUD_RUN_ENDPOINT: `http://${address}/run/v2`,
      // The host's own engine would run a container outside the sandbox, with the host's processes in reach.
      DOCKER_HOST: `unix://${root}/run/docker.sock`,
      LANES_GUEST_ROOT: root,
      LANES_GUEST_HOME: `${root}${HOME}`,
      LANES_GUEST_VARIABLES: `${boot}/variables.json`,
      LANES_GUEST_POWEROFF: `${boot}/bin/poweroff`,
      LANES_GUEST_BOOTED_AT: String(Date.now() / 1000),
      LANES_GUEST_OOM_COUNTER: `${boot}/memory.events.local`,
      LANES_SANDBOX_GPU_UTILIZATION: `${boot}/gpu-utilization`,
      LANES_SANDBOX_BOOT: this.folder,
    };
  }

  /** Like the real runner, it closes the pipe when a line reaches 64 KiB. */
  private copyToSerial(output: Readable, script: string): void {
    let unfinished = "";
    output.setEncoding("utf8").on("data", (text: string) => {
      const lines = (unfinished + text).split("\n");
      if (lines.some((line) => line.length >= LINE_LIMIT)) {
        this.world.record("pipe-closed", this.vm.resource.name);
        output.destroy();
        return;
      }
      unfinished = lines.pop() ?? "";
      const { name, id } = this.vm.resource;
      appendFileSync(
        this.world.path("serial", `${name}.${id}.log`),
        lines.map((line) => `${script}: ${line}\n`).join(""),
      );
    });
  }

  private send(key: string): boolean {
    const script = this.vm.resource.metadata.items.find((item) => item.key === key)?.value;
    if (script === undefined) return false;
    this.write(key, script);
    this.init.stdin?.write(`${key}\n`);
    return true;
  }

  async runShutdownScript(limitMs: number, rebooting: boolean): Promise<void> {
    this.write("shutdown-target", rebooting ? "reboot.target" : "poweroff.target");
    if (!this.isHung && this.send("shutdown-script"))
      await Promise.race([this.replies.next(), sleep(limitMs, null, { ref: false })]);
  }

  countOomKill(): void {
    this.write("memory.events.local", "oom_kill 1\n");
  }

  /** Ends every process at once, with no warning. */
  async cutPower(): Promise<void> {
    this.init.stdin?.end();
    const force = setTimeout(() => this.init.kill("SIGKILL"), 5_000);
    await this.ended;
    clearTimeout(force);
    while (!this.isolated && this.killStragglers()) await sleep(20);
    this.path.close();
    rmSync(this.folder, { recursive: true, force: true });
  }

  /** Without namespaces, this boot's processes are known by a variable that they inherit from it. */
  private killStragglers(): boolean {
    const killed = readdirSync("/proc").filter((pid) => {
      try {
        const isOurs =
          /^\d+$/.test(pid) && readFileSync(`/proc/${pid}/environ`).includes(`LANES_SANDBOX_BOOT=${this.folder}\0`);
        return isOurs && process.kill(Number(pid), "SIGKILL");
      } catch (error) {
        if (["ENOENT", "ESRCH", "EACCES", "EPERM"].includes(String((error as NodeJS.ErrnoException).code)))
          return false;
        throw error;
      }
    });
    return killed.length > 0;
  }
}
