// What the sandbox's Compute Engine sells. It is kept apart from the product's own table, which it is there to check.
const STANDARD_ZONES = [
  ...["a", "b", "c", "f"].map((letter) => `us-central1-${letter}`),
  ...["b", "c", "d"].map((letter) => `us-east1-${letter}`),
  ...["a", "b", "c"].map((letter) => `europe-west4-${letter}`),
];
const AI_ZONE = "europe-west4-ai1a";
export const ZONES = [...STANDARD_ZONES, AI_ZONE];
export const regionOf = (zone: string): string => zone.slice(0, zone.lastIndexOf("-"));

export interface MachineType {
  gpus: number;
  localSsds: number;
  /** The first is the one that a request without a type gets. */
  diskTypes: string[];
  zones: string[];
  onDemand: boolean;
}

const ALL_DISKS = ["pd-standard", "pd-balanced", "pd-ssd"];
const SSDS = ["pd-balanced", "pd-ssd"];
const HYPERDISK = ["hyperdisk-balanced"];
const except = (...zones: string[]): string[] => STANDARD_ZONES.filter((zone) => !zones.includes(zone));

export function machineType(name: string): MachineType | undefined {
  const plain = { gpus: 0, localSsds: 0, diskTypes: ALL_DISKS, zones: STANDARD_ZONES, onDemand: true };
  const gpus = Number(/-([1248])g$/.exec(name)?.[1]);
  const cpus = Number(/-(\d+)(-lssd)?$/.exec(name)?.[1]);
  if (gpus && name.startsWith("a2-highgpu-")) return { ...plain, gpus };
  if (name === "a2-megagpu-16g") return { ...plain, gpus: 16 };
  if (gpus && name.startsWith("a2-ultragpu-")) {
    return { ...plain, gpus, localSsds: gpus, zones: except("us-central1-b", "us-central1-f") };
  }
  if (gpus && /^a3-(highgpu-|(mega|edge)gpu-8)/.test(name)) {
    const diskTypes = [...HYPERDISK, ...SSDS];
    return { gpus, localSsds: 2 * gpus, diskTypes, zones: except("us-central1-f"), onDemand: gpus === 8 };
  }
  if (["a3-ultragpu-8g", "a4-highgpu-8g"].includes(name))
    return { gpus, localSsds: 32, diskTypes: HYPERDISK, zones: except("us-central1-f"), onDemand: false };
  if (/^g2-standard-(4|8|12|16|24|32|48|96)$/.test(name)) {
    return { ...plain, gpus: cpus % 24 ? 1 : cpus / 12, diskTypes: SSDS, zones: except("us-central1-f") };
  }
  if (/^g4-standard-(48|96|192|384)$/.test(name))
    return { ...plain, gpus: cpus / 48, diskTypes: HYPERDISK, zones: [...except("us-central1-c"), AI_ZONE] };
  if (/^c3-standard-(4|8)(-lssd)?$/.test(name))
    return { ...plain, localSsds: name.endsWith("-lssd") ? cpus / 4 : 0, diskTypes: [...SSDS, ...HYPERDISK] };
  if (/^[nc]4-(standard|highmem|highcpu)-(2|4|8|16|32)$/.test(name)) return { ...plain, diskTypes: HYPERDISK };
  return /^(e2|n1|n2)-((standard|highmem|highcpu)-(1|2|4|8|16|32|64)|micro|small|medium)$/.test(name)
    ? plain
    : undefined;
}

/** The least disk size in GB that an image fits on, or nothing for an unknown image. */
export function imageSizeGb(project: string, familyOrName: string): number | undefined {
  if (project === "deeplearning-platform-release") {
    return /^(common|pytorch-2-9)-cu129-ubuntu-(2204|2404)-nvidia-580/.test(familyOrName) ? 100 : undefined;
  }
  return /^(debian-cloud\/debian-1[23]|ubuntu-os-cloud\/ubuntu-2[24]04)/.test(`${project}/${familyOrName}`)
    ? 10
    : undefined;
}
