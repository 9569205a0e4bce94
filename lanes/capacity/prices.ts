// What machines and disks cost. The machines' own list prices stand in machines.ts.
import { bootDiskType, DISK_TYPE, NEWER_DISK_TYPE, type Machine } from "./machines";

export const PRICES_AS_OF = "2026-09";
const HOURS_A_MONTH = 730;
const USD_PER_GB_MONTH = {
  "pd-ssd": 0.17,
  "pd-balanced": 0.1,
  "pd-standard": 0.04,
  snapshot: 0.05,
};

/** The setting `prices`. */
export type Prices = Record<string, number>;

export const roundUsd = (usd: number): number => Math.round(usd * 10_000) / 10_000;

export const storageHourlyUsd = (type: keyof typeof USD_PER_GB_MONTH, gb: number, prices: Prices = {}): number =>
  ((prices[type] ?? USD_PER_GB_MONTH[type]) * gb) / HOURS_A_MONTH;

/** For a disk of any type, or with the type `snapshot` for a snapshot. Null when the type has no known price. */
export function diskHourlyUsd(type: string, gb: number, prices: Prices = {}): number | null {
  const own = prices[type];
  if (own !== undefined) return (own * gb) / HOURS_A_MONTH;
  const listed = type === NEWER_DISK_TYPE ? DISK_TYPE : type;
  return listed in USD_PER_GB_MONTH ? storageHourlyUsd(listed as keyof typeof USD_PER_GB_MONTH, gb, prices) : null;
}

export const bootDiskHourlyUsd = (machineType: string, gb: number, prices: Prices = {}): number =>
  diskHourlyUsd(bootDiskType(machineType), gb, prices) ?? storageHourlyUsd(DISK_TYPE, gb, prices);

/**
 * `cautious` prices Spot and flex-start as on demand, since their prices move, and a limit must hold all the same.
 * `estimated` is the price of the provisioning model itself, where that is known.
 */
export type Rate = "cautious" | "estimated";

/** Null where it is not known. The user's own prices come first. */
export function modelHourlyUsd(machine: Machine, model: string, prices: Prices = {}): number | null {
  const { machineType, accelerator, hourlyUsd, discountedUsd } = machine;
  const listed = model === "SPOT" || model === "FLEX_START" ? (discountedUsd?.[model] ?? null) : hourlyUsd;
  // The price of a machine type is also that of the machine without the GPUs, so the intent's own is the better one.
  if (accelerator && hourlyUsd) return listed;
  return prices[`${machineType}/${model}`] ?? prices[machineType] ?? listed;
}

export function machineHourlyUsd(
  machine: Machine,
  model: string,
  prices: Prices = {},
  rate: Rate = "cautious",
): number | null {
  const priced = rate === "cautious" ? { ...machine, discountedUsd: undefined } : machine;
  return modelHourlyUsd(priced, model, prices) ?? machine.hourlyUsd;
}

/** The rate of one VM while it is on: the machine and its boot disk. */
export function vmHourlyUsd(
  machine: Machine,
  model: string,
  diskGb: number,
  prices: Prices = {},
  rate: Rate = "cautious",
): number | null {
  const price = machineHourlyUsd(machine, model, prices, rate);
  return price && roundUsd(price + bootDiskHourlyUsd(machine.machineType, diskGb, prices));
}
