import type { CustomIntent } from "../settings/options";

export interface Machine {
  machineType: string;
  gpus: number;
  accelerator?: string;
  /** Null where we do not know. */
  ramGb: number | null;
  gpuMemGb: number | null;
  /** The local SSDs that come with the type. If they are not declared, a refresh proposes to replace the VM. */
  localSsds: number;
  onDemand: boolean;
  /** Where it is sold in us-central1, if we know. In other regions every zone is tried. */
  homeZones?: string;
  /** On demand in us-central1, from copies of Google's list. prices.ts has their date. */
  hourlyUsd: number | null;
  /** The prices as Spot and as flex-start, where we know them. */
  discountedUsd?: { SPOT?: number; FLEX_START?: number };
}

export const HOME_REGION = "us-central1";
export const DEFAULT_IMAGE =
  "projects/deeplearning-platform-release/global/images/family/pytorch-2-9-cu129-ubuntu-2204-nvidia-580";
export const DEFAULT_IMAGE_GB = 100;
/** The boot disk that most machines get. */
export const DISK_TYPE = "pd-ssd";
/** What the others get. Unless the user gives its price, it is priced as `DISK_TYPE`. */
export const NEWER_DISK_TYPE = "hyperdisk-balanced";

export const INTENTS: Record<string, string> = {
  "lora-7b": "a2-ultragpu-1g",
  lora: "a2-ultragpu-1g",
  "capture-7b": "a2-ultragpu-1g",
  "ft-7b": "a2-ultragpu-4g",
  "sweep-8g-a100": "a2-ultragpu-8g",
  eval: "g2-standard-4",
  debug: "g2-standard-4",
  "lora-7b-h100": "a3-highgpu-1g",
  "eval-h100": "a3-highgpu-2g",
  "sweep-8g-h100": "a3-highgpu-8g",
  "cpu-small": "e2-standard-2",
  "cpu-mid": "e2-standard-8",
  "cpu-bigmem": "n2-highmem-16",
};

interface GpuFamily {
  ramGb: number;
  gpuMemGb: number;
  localSsds: number;
  /** The fewest GPUs that are sold on demand. */
  onDemandFrom?: number;
  homeZones?: string;
  usd?: [onDemand: number, spot: number, flexStart: number];
}

/** For each GPU of the machine. */
const GPU_FAMILIES: Record<string, GpuFamily> = {
  "a2-highgpu": { ramGb: 85, gpuMemGb: 38, localSsds: 0, homeZones: "abcf", usd: [3.67, 2.2, 2] },
  "a2-megagpu": { ramGb: 85, gpuMemGb: 38, localSsds: 0 },
  "a2-ultragpu": { ramGb: 170, gpuMemGb: 80, localSsds: 1, homeZones: "ac", usd: [5.07, 3.04, 2.4] },
  "a3-highgpu": {
    ramGb: 234,
    gpuMemGb: 80,
    localSsds: 2,
    onDemandFrom: 8,
    homeZones: "abc",
    usd: [88.49 / 8, 52.96 / 8, 38.32 / 8],
  },
  "a3-edgegpu": { ramGb: 234, gpuMemGb: 80, localSsds: 2 },
  "a3-megagpu": { ramGb: 234, gpuMemGb: 80, localSsds: 2 },
  "a3-ultragpu": { ramGb: 369, gpuMemGb: 141, localSsds: 4, onDemandFrom: Infinity },
  "a4-highgpu": { ramGb: 496, gpuMemGb: 180, localSsds: 4, onDemandFrom: Infinity },
};
/** For each vCPU of the machine. */
const CPU_FAMILIES: Record<string, { ramGb: number; usd: number }> = {
  "e2-standard": { ramGb: 4, usd: 0.0335 },
  "n1-standard": { ramGb: 3.75, usd: 0.0475 },
  "n2-standard": { ramGb: 4, usd: 0.0486 },
  "n2-highmem": { ramGb: 8, usd: 0.0655 },
};

/** A g2 is priced by its parts. A vCPU comes with its 4 GB. */
const G2_USD = { gpu: 0.56, cpu: 0.0367, spotShare: 0.42 / 0.71 };

const inCents = (usd: number): number => Math.round(usd * 100) / 100;

export function describeMachine(machineType: string): Machine {
  const [, family = "", size] = /^(.*?)-(\d+)(?:g|-\d+)?$/.exec(machineType) ?? [];
  const units = Number(size);
  const unknown = { machineType, gpus: 0, ramGb: null, gpuMemGb: null, localSsds: 0, onDemand: true, hourlyUsd: null };
  const [gpu, cpu] = [GPU_FAMILIES[family], CPU_FAMILIES[family]];
  if (gpu) {
    const { usd, ramGb, localSsds, onDemandFrom = 1, ...rest } = gpu;
    return {
      ...rest,
      machineType,
      gpus: units,
      ramGb: ramGb * units,
      localSsds: localSsds * units,
      onDemand: units >= onDemandFrom,
      hourlyUsd: usd ? usd[0] * units : null,
      discountedUsd: usd && { SPOT: usd[1] * units, FLEX_START: usd[2] * units },
    };
  }
  if (family === "g2-standard" || family === "g2-custom") {
    const gpus = [24, 48, 96].includes(units) ? units / 12 : 1;
    const shape = { ...unknown, gpus, gpuMemGb: 24, homeZones: "abc" };
    if (family === "g2-custom") return shape;
    const hourlyUsd = inCents(G2_USD.gpu * gpus + G2_USD.cpu * units);
    return { ...shape, ramGb: 4 * units, hourlyUsd, discountedUsd: { SPOT: inCents(G2_USD.spotShare * hourlyUsd) } };
  }
  // Below 48 vCPUs it has a share of one GPU.
  if (family === "g4-standard")
    return {
      ...unknown,
      gpus: Math.ceil(units / 48),
      ramGb: Math.floor(3.75 * units),
      gpuMemGb: Math.min(2 * units, 96),
    };
  return cpu ? { ...unknown, ramGb: cpu.ramGb * units, hourlyUsd: cpu.usd * units } : unknown;
}

/** From the fourth generation on, and on the H200 machine, there is no Persistent Disk. */
export const bootDiskType = (machineType: string): string =>
  /^([a-z]([4-9]|\d\d)|a3-ultragpu)/.test(machineType) ? NEWER_DISK_TYPE : DISK_TYPE;

/** A CPU type with local SSDs has `-lssd` in its name, which does not tell how many there are. */
export const hasLocalSsds = ({ machineType, localSsds }: Machine): boolean =>
  localSsds > 0 || machineType.includes("-lssd");

/** Such as `2 × a3-highgpu-8g`. */
export const describeMachines = (machineType: string | null | undefined, nodes?: number | null): string =>
  `${Number(nodes) > 1 ? `${nodes} × ` : ""}${machineType ?? ""}`;

/** Whether Compute Engine can place such machines close together. Of those without GPUs only some series can be. */
export const takesPlacement = ({ machineType }: Machine): boolean => /^(a[234]|g[24])-/.test(machineType);

export function describeCustomIntent(custom: CustomIntent): Machine {
  const machine = describeMachine(custom.machineType);
  const hasOwnPrice = custom.accelerator !== undefined || custom.hourlyUsd !== undefined;
  return {
    ...machine,
    ...(custom.accelerator && { gpus: 1, hourlyUsd: null }),
    ...(hasOwnPrice && { discountedUsd: undefined }),
    ...custom,
  };
}
