// What bills now, and at what rate. Each report sums these, so they all give a lane the same price.
import type { Disk, Instance, Snapshot } from "../../cloud/compute-resources";
import { diskHourlyUsd, roundUsd, type Rate } from "../../lanes/capacity/prices";
import { attemptOf, stackName } from "../../lanes/names";
import type { Observation } from "../../lanes/state/observe";
import { instanceHourlyUsd, sumOfKnown, type Pricing } from "../../lanes/state/rates";
import { groupBy } from "../../util/group-by";
import type { OrError } from "./or-error";

export interface Billing {
  /** `attempt` is absent for a VM that is not a lane's own: a foreign one, or a rescue's. */
  vms: { vm: Instance; attempt?: OrError<Observation> }[];
  disks: Disk[];
  snapshots: Snapshot[];
}

export interface Bill {
  kind: "instance" | "disk" | "snapshot";
  resource: Instance | Disk | Snapshot;
  /** Null for what Lanes did not make. */
  lane: string | null;
  /** Null where the price is not known. */
  hourlyUsd: number | null;
  /** Whether it is an attempt's own VM, whose past cost the record tells. */
  isAttempt: boolean;
}

/** A disk that a VM uses is part of that VM's bill. */
export function billsOf({ vms, disks, snapshots }: Billing, pricing: Pricing, rate: Rate = "cautious"): Bill[] {
  const disksByName = groupBy(disks, ({ name }) => name);
  const bill = (kind: Bill["kind"], resource: Bill["resource"], usd: number | null, isAttempt = false): Bill => {
    const owner = attemptOf(resource);
    return { kind, resource, lane: owner ? stackName(owner.lane) : null, hourlyUsd: usd && roundUsd(usd), isAttempt };
  };
  return [
    ...vms.map(({ vm, attempt }) => {
      const named = vm.disks.flatMap(({ source = "" }) => disksByName.get(source) ?? []);
      const attached = named.filter(({ zone }) => zone === vm.zone);
      return bill(
        "instance",
        vm,
        instanceHourlyUsd(vm, attached, attempt?.found?.spec, pricing, rate),
        Boolean(attempt),
      );
    }),
    ...disks
      .filter(({ users }) => users.length === 0)
      .map((disk) => bill("disk", disk, diskHourlyUsd(disk.type, disk.sizeGb, pricing.prices))),
    ...snapshots.map((each) => bill("snapshot", each, diskHourlyUsd("snapshot", each.diskSizeGb, pricing.prices))),
  ];
}

/** The price of one lane, which is unknown if that of any of its parts is. */
export const hourlyUsdOf = (bills: Bill[] = []): number | null => sumOfKnown(bills.map(({ hourlyUsd }) => hourlyUsd));
