import { existsSync, readFileSync } from "node:fs";
import type { Disks } from "../compute/disks";
import { startOperation } from "../compute/operations";
import type { Vm } from "../state";
import type { World } from "../world";
import { Boot } from "./boot";
import type { Host } from "./host";

const SPOT_SHUTDOWN_MS = 30_000;
const MAINTENANCE_SHUTDOWN_MS = 60_000;
const SHUTDOWN_MS = 120_000;

/** Starts, stops and deletes VMs. Changes to one VM happen one after another. */
export class Power {
  private readonly boots = new Map<Vm, Boot>();
  private readonly queues = new WeakMap<Vm, Promise<unknown>>();
  private readonly deadlines = new Map<Vm, number>();

  constructor(
    private readonly world: World,
    private readonly disks: Disks,
    private readonly host: Host,
  ) {
    // Whatever ran when the sandbox last ended has lost its power.
    for (const { resource } of world.state.vms.values()) resource.status = "TERMINATED";
    for (const operation of world.state.operations.values()) operation.status = "DONE";
    setInterval(() => this.enforceRunLimits(), 250).unref();
  }

  private inTurn(vm: Vm, change: () => Promise<void> | void): Promise<void> {
    const turn = (this.queues.get(vm) ?? Promise.resolve()).then(change, change);
    this.queues.set(vm, turn);
    return turn;
  }

  private exists(vm: Vm): boolean {
    return this.world.state.vms.get(`${vm.zone}/${vm.resource.name}`) === vm;
  }

  private powerOn(vm: Vm): void {
    vm.epoch++;
    const boot = new Boot(this.world, this.host, vm);
    this.boots.set(vm, boot);
    vm.resource.status = "RUNNING";
    this.world.record("boot", vm.resource.name, { id: vm.resource.id, disk: this.world.path("disks", vm.diskId) });
    void boot.ended.then(() =>
      this.inTurn(vm, async () => (this.boots.get(vm) === boot ? this.powerOff(vm, "crash", 0) : undefined)),
    );
  }

  private async endBoot(vm: Vm, shutdownMs: number, rebooting = false): Promise<boolean> {
    const boot = this.boots.get(vm);
    if (shutdownMs > 0) await boot?.runShutdownScript(shutdownMs, rebooting);
    vm.epoch++;
    this.boots.delete(vm);
    await boot?.cutPower();
    return boot !== undefined;
  }

  private async powerOff(vm: Vm, cause: string, shutdownMs?: number): Promise<void> {
    if (!this.boots.has(vm)) return;
    vm.resource.status = "STOPPING";
    await this.endBoot(vm, shutdownMs ?? (vm.resource.scheduling.preemptible ? SPOT_SHUTDOWN_MS : SHUTDOWN_MS));
    // Stopping clears the run limit, so nothing ever deletes a stopped VM.
    this.deadlines.delete(vm);
    Object.assign(vm.resource, {
      status: "TERMINATED",
      lastStopTimestamp: new Date().toISOString(),
      resourceStatus: {},
    });
    this.world.record("poweroff", vm.resource.name, { id: vm.resource.id, cause });
  }

  start(vm: Vm): Promise<void> {
    if (this.boots.has(vm)) return Promise.resolve();
    return this.inTurn(vm, () => {
      if (this.boots.has(vm) || !this.exists(vm)) return;
      const seconds = Number(vm.resource.scheduling.maxRunDuration?.seconds);
      if (seconds) {
        const deadline = Date.now() + seconds * 1000;
        this.deadlines.set(vm, deadline);
        vm.resource.resourceStatus = { scheduling: { terminationTimestamp: new Date(deadline).toISOString() } };
      }
      vm.preempted = false;
      vm.maintenanceEvent = undefined;
      vm.resource.lastStartTimestamp = new Date().toISOString();
      this.powerOn(vm);
    });
  }

  stop(vm: Vm, cause: string, shutdownMs?: number): Promise<void> {
    return this.inTurn(vm, () => this.powerOff(vm, cause, shutdownMs));
  }

  /** A reset gives no warning. A reboot runs the shutdown script first. */
  reset(vm: Vm, shutdownMs = 0): Promise<void> {
    return this.inTurn(vm, async () => {
      if (await this.endBoot(vm, shutdownMs, true)) this.powerOn(vm);
    });
  }

  delete(vm: Vm, by: string): Promise<void> {
    return this.inTurn(vm, async () => {
      if (!this.exists(vm)) return;
      await this.powerOff(vm, "delete");
      this.world.state.vms.delete(`${vm.zone}/${vm.resource.name}`);
      this.world.record("delete", vm.resource.name, { id: vm.resource.id, by });
      const disk = [...this.world.state.disks.values()].find(({ id }) => id === vm.diskId);
      if (disk) Object.assign(disk, { users: [], lastDetachTimestamp: new Date().toISOString() });
      if (disk && vm.resource.disks[0]?.autoDelete) await this.disks.delete(disk);
    });
  }

  /** A guest's own poweroff is only ever a stop, whatever the termination action says. */
  requestFromGuest(vm: Vm, action: string): void {
    const { name } = vm.resource;
    if (action === "reboot") this.reset(vm, SHUTDOWN_MS).catch(console.error);
    else if (this.world.faults.take("ignore-poweroff", { instance: name })) this.world.record("poweroff-ignored", name);
    else this.stop(vm, "guest").catch(console.error);
  }

  private terminate(vm: Vm, operationType: string, cause: string, shutdownMs?: number): void {
    startOperation(this.world, `compute.instances.${operationType}`, vm.resource, async () => {
      await this.stop(vm, cause, shutdownMs);
      if (vm.resource.scheduling.instanceTerminationAction === "DELETE") await this.delete(vm, cause);
    });
  }

  preempt(vm: Vm): void {
    vm.preempted = true;
    this.world.record("preempt", vm.resource.name);
    const notice = Number(vm.resource.scheduling.preemptionNoticeDuration?.seconds ?? 0);
    this.afterNotice(vm, notice, () => this.terminate(vm, "preempted", "preempted", SPOT_SHUTDOWN_MS));
  }

  /** A VM that can be moved to another host hears of it too, and runs on. */
  announceMaintenance(vm: Vm, seconds: number): void {
    const { onHostMaintenance, preemptible } = vm.resource.scheduling;
    const isStopped = onHostMaintenance === "TERMINATE";
    vm.maintenanceEvent = `${isStopped ? "TERMINATE" : "MIGRATE"}_ON_HOST_MAINTENANCE`;
    this.world.record("maintenance", vm.resource.name, { seconds });
    this.afterNotice(vm, seconds, () => {
      if (!isStopped) vm.maintenanceEvent = undefined;
      // The termination action is for preemption and the run limit only.
      else
        startOperation(this.world, "compute.instances.terminateOnHostMaintenance", vm.resource, () =>
          this.stop(vm, "maintenance", preemptible ? SPOT_SHUTDOWN_MS : MAINTENANCE_SHUTDOWN_MS),
        );
    });
  }

  /** Nothing happens to a VM that has gone off by itself in the meantime. */
  private afterNotice(vm: Vm, seconds: number, act: () => void): void {
    const boot = this.boots.get(vm);
    if (seconds === 0) act();
    else setTimeout(() => this.boots.get(vm) === boot && act(), seconds * 1000).unref();
  }

  private enforceRunLimits(): void {
    for (const [vm, deadline] of this.deadlines) {
      if (Date.now() < deadline) continue;
      this.deadlines.delete(vm);
      const isDelete = vm.resource.scheduling.instanceTerminationAction === "DELETE";
      this.terminate(vm, isDelete ? "deferredDelete" : "deferredStop", "run-limit");
    }
  }

  countOomKill(vm: Vm): void {
    this.boots.get(vm)?.countOomKill();
  }

  serialOutput({ resource }: Vm): Buffer {
    const path = this.world.path("serial", `${resource.name}.${resource.id}.log`);
    return existsSync(path) ? readFileSync(path) : Buffer.alloc(0);
  }

  async cutAllPower(): Promise<void> {
    await Promise.all([...this.boots].map(([, boot]) => boot.cutPower()));
  }
}
