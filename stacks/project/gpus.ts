// `lanes gpus`: what --gpu can ask for. It makes no lookup, so it needs no project.
import { GPU_TYPES } from "../../lanes/capacity/gpus";
import { zonesFor } from "../../lanes/capacity/ladder";
import { HOME_REGION, type Machine } from "../../lanes/capacity/machines";
import { modelHourlyUsd, PRICES_AS_OF, roundUsd, type Prices } from "../../lanes/capacity/prices";
import { optionsSchema, type ProvisioningModel } from "../../lanes/settings/options";

export interface ListedMachine {
  count: number;
  machine_type: string;
  ram_gb: number | null;
  /** Those that a launch tries in the region of the prices. */
  zones: string[];
  on_demand: boolean;
  /** For the machine without its disk. Null where the price is not known, or the machine is not sold in that way. */
  hourly_usd: { on_demand: number | null; spot: number | null; flex_start: number | null };
}

export interface GpusResult {
  ok: true;
  prices_as_of: string;
  prices_region: string;
  gpus: { gpu: string; gpu_mem_gb: number | null; machines: ListedMachine[] }[];
}

function listed(machine: Machine, prices: Prices | undefined): ListedMachine {
  const priceAs = (model: ProvisioningModel): number | null => {
    const usd = modelHourlyUsd(machine, model, prices);
    return usd && roundUsd(usd);
  };
  return {
    count: machine.gpus,
    machine_type: machine.machineType,
    ram_gb: machine.ramGb,
    zones: zonesFor(machine, optionsSchema.parse({})),
    on_demand: machine.onDemand,
    hourly_usd: {
      on_demand: machine.onDemand ? priceAs("STANDARD") : null,
      spot: priceAs("SPOT"),
      flex_start: priceAs("FLEX_START"),
    },
  };
}

export const listGpus = (prices: Prices | undefined): GpusResult => ({
  ok: true,
  prices_as_of: PRICES_AS_OF,
  prices_region: HOME_REGION,
  gpus: GPU_TYPES.map(({ name, machines }) => ({
    gpu: name,
    gpu_mem_gb: machines[0]?.gpuMemGb ?? null,
    machines: machines.map((machine) => listed(machine, prices)),
  })),
});
