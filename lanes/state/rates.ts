// What a VM costs an hour. Every report takes its rates from here, and they are launch's own unless the settings differ.
import { isStopped, type Disk, type Instance } from "../../cloud/compute-resources";
import {
  bootDiskType,
  describeCustomIntent,
  describeMachine,
  DISK_TYPE,
  INTENTS,
  type Machine,
} from "../capacity/machines";
import {
  bootDiskHourlyUsd,
  diskHourlyUsd,
  machineHourlyUsd,
  roundUsd,
  vmHourlyUsd,
  type Rate,
} from "../capacity/prices";
import { LABEL } from "../names";
import { nodeCountOf, type Spec } from "../record/schemas";
import type { Options } from "../settings/options";

/** The settings that give prices. */
export type Pricing = Pick<Options, "prices" | "intents">;

/** The list price holds only for a plain machine: an intent that these settings lack may have had its own, or GPUs. */
function machineOf(machineType: string, gpus: number, intent: string | undefined, { intents = {} }: Pricing): Machine {
  const custom = intent !== undefined && Object.hasOwn(intents, intent) ? intents[intent] : undefined;
  if (custom?.machineType === machineType) return describeCustomIntent(custom);
  const plain = describeMachine(machineType);
  const isKnown = intent === undefined || intent === "custom" || custom !== undefined || Object.hasOwn(INTENTS, intent);
  return isKnown && gpus <= plain.gpus ? plain : { ...plain, hourlyUsd: null };
}

/**
 * The rates of each of an attempt's VMs: while its machine is on, and for its disk alone. The rate at launch stands, since the launcher may
 * have had prices that we lack, unless our settings price that machine or its disk.
 */
export function ratesOf(spec: Spec, pricing: Pricing, rate: Rate = "cautious"): { whole: number | null; disk: number } {
  const { machineType, provisioningModel: model, bootDiskGb } = spec;
  const { prices = {} } = pricing;
  const machine = machineOf(machineType, spec.gpuCount, spec.intent, pricing);
  const keys = [`${machineType}/${model}`, machineType, bootDiskType(machineType), DISK_TYPE];
  // The price of the machine type would leave out GPUs that only the launcher knew of.
  const isRepriced = machine.gpus >= spec.gpuCount && keys.some((key) => key in prices);
  const today = vmHourlyUsd(machine, model, bootDiskGb, prices, rate);
  // Format 1 has no estimate. If that launch had the list price, the list also has its model's.
  const wasListPrice = spec.hourlyUsd === vmHourlyUsd(machine, model, bootDiskGb);
  const ofAll =
    rate === "cautious" || model === "STANDARD"
      ? spec.hourlyUsd
      : (spec.estimatedHourlyUsd ?? (wasListPrice ? null : spec.hourlyUsd));
  const atLaunch = ofAll && ofAll / nodeCountOf(spec);
  return {
    whole: isRepriced ? (today ?? atLaunch) : (atLaunch ?? today),
    disk: bootDiskHourlyUsd(machineType, bootDiskGb, prices),
  };
}

/** The rate of an attempt's VM in that `status`. A request in Compute Engine's queue has neither machine nor disk yet. */
export function rateWhile(status: string, { whole, disk }: ReturnType<typeof ratesOf>): number | null {
  return status === "PENDING" ? 0 : isStopped(status) ? disk : whole;
}

/** Null if any part is. */
export const sumOfKnown = (amounts: (number | null)[]): number | null =>
  amounts.includes(null) ? null : roundUsd(amounts.reduce<number>((sum, amount) => sum + (amount ?? 0), 0));

/** What a VM and its `disks` cost now. Without a spec, the VM itself is all that there is to go by. */
export function instanceHourlyUsd(
  vm: Instance,
  disks: Disk[],
  spec: Spec | undefined,
  pricing: Pricing,
  rate: Rate = "cautious",
): number | null {
  if (vm.status === "PENDING") return 0;
  const ofDisks = (chosen: Disk[]): (number | null)[] =>
    chosen.map(({ type, sizeGb }) => diskHourlyUsd(type, sizeGb, pricing.prices));
  if (spec) {
    const own = rateWhile(vm.status, ratesOf(spec, pricing, rate));
    const bootDisk = vm.disks.find(({ boot }) => boot)?.source;
    return sumOfKnown([own, ...ofDisks(disks.filter(({ name }) => name !== bootDisk))]);
  }
  const gpus = (vm.guestAccelerators ?? []).reduce((sum, { acceleratorCount }) => sum + acceleratorCount, 0);
  // The old dispatcher's VMs have intents that we do not know, and are plain machines all the same.
  const intent = Object.keys(pricing.intents ?? {}).find((name) => name === vm.labels[LABEL.intent]);
  const machine = machineOf(vm.machineType, gpus, intent, pricing);
  const model = vm.scheduling.provisioningModel ?? "STANDARD";
  return sumOfKnown([
    isStopped(vm.status) ? 0 : machineHourlyUsd(machine, model, pricing.prices, rate),
    ...ofDisks(disks),
  ]);
}
