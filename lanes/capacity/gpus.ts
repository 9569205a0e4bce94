// --gpu and --min-gpu-mem-gb: from a GPU, as people name it, to the machine that has it.
import { laneError } from "../errors";
import type { Options } from "../settings/options";
import { describeCustomIntent, describeMachine, type Machine } from "./machines";
import { machineHourlyUsd } from "./prices";

export interface GpuType {
  name: string;
  /** Its other names, in the form that `fold` gives. */
  aliases: string[];
  /** One for each count that is sold, from the fewest GPUs up. */
  machines: Machine[];
}

const T4 = { accelerator: "nvidia-tesla-t4", gpuMemGb: 16 };
/** One T4 with its four vCPUs. */
const T4_USD = 0.54;

const series = (family: string, counts: number[]): Machine[] =>
  counts.map((count) => describeMachine(`${family}-${count}g`));
const sized = (family: string, cpus: number[]): Machine[] => cpus.map((count) => describeMachine(`${family}-${count}`));
const withT4s = (gpus: number): Machine =>
  describeCustomIntent({ ...T4, machineType: `n1-standard-${4 * gpus}`, gpus, hourlyUsd: T4_USD * gpus });

export const GPU_TYPES: GpuType[] = [
  { name: "T4", aliases: ["t416gb"], machines: [1, 2, 4].map(withT4s) },
  { name: "L4", aliases: ["l424gb"], machines: sized("g2-standard", [4, 24, 48, 96]) },
  { name: "A100", aliases: ["a10040gb"], machines: series("a2-highgpu", [1, 2, 4, 8]) },
  { name: "A100-80GB", aliases: [], machines: series("a2-ultragpu", [1, 2, 4, 8]) },
  { name: "H100", aliases: ["h10080gb"], machines: series("a3-highgpu", [1, 2, 4, 8]) },
  { name: "H100-MEGA", aliases: ["h100mega80gb"], machines: series("a3-megagpu", [8]) },
  { name: "RTX-PRO-6000", aliases: ["rtxpro600096gb"], machines: sized("g4-standard", [48, 96, 192, 384]) },
  { name: "H200", aliases: ["h200141gb"], machines: series("a3-ultragpu", [8]) },
  { name: "B200", aliases: ["b200180gb"], machines: series("a4-highgpu", [8]) },
];

/** Makes the usual spellings equal, such as `nvidia-a100-80gb`, `A100_80G` and nvidia-smi's `NVIDIA A100-SXM4-80GB`. */
const fold = (name: string): string =>
  name
    .toLowerCase()
    .replace(/nvidia|tesla|sxm\d?(?!\d)|hbm\d/g, "")
    .replace(/[-_ ]/g, "")
    .replace(/(00(?:40|80))$|(\d)g$/, "$1$2gb");

export const countsOf = ({ machines }: GpuType): number[] => machines.map(({ gpus }) => gpus);

const describeChoices = (types: GpuType[]): string =>
  types.map((type) => `${type.name}:${countsOf(type).join("|")}`).join(", ");

/** `H100:8`, `H100x8` or `8xH100`. */
function splitCount(given: string): { name: string; count?: number } {
  const { name = given, count } =
    (
      /^(?<count>\d+) *[x×] *(?<name>.+)$/i.exec(given) ??
      /^(?<name>.+?)(?: *: *|(?<!s) *[x×] *)(?<count>\d+)$/i.exec(given)
    )?.groups ?? {};
  return { name, count: count === undefined ? undefined : Number(count) };
}

function machineFor(given: string, gpus: number | undefined): Machine {
  const { name, count = gpus ?? 1 } = splitCount(given);
  const type = GPU_TYPES.find((each) => [fold(each.name), ...each.aliases].includes(fold(name)));
  if (!type) {
    const note = `There is no GPU ${JSON.stringify(given.slice(0, 80))}. Choose from these, with their counts: ${describeChoices(GPU_TYPES)}.`;
    throw laneError("unknown_gpu", note);
  }
  if (gpus !== undefined && gpus !== count)
    throw laneError("gpus_machine_mismatch", `--gpu ${given} and --gpus ${gpus} disagree. Give the count once.`);
  const machine = type.machines.find((each) => each.gpus === count);
  if (machine) return machine;
  const advice = count > Math.max(...countsOf(type)) ? " For more, add --nodes." : "";
  const note = `No machine has ${count} of the ${type.name}. Choose from: ${describeChoices([type])}.${advice}`;
  throw laneError("gpus_machine_mismatch", note);
}

/** In the order that was asked for, and each only once. */
export const machinesForGpus = ({ gpu = [], gpus }: Options): Machine[] => [
  ...new Set(gpu.map((given) => machineFor(given, gpus))),
];

/** The cheapest first. A machine without a known price is taken only if there is no other, since it may cost anything. */
export function machinesForMemory({ minGpuMemGb = 0, gpus = 1, prices }: Options): Machine[] {
  const large = GPU_TYPES.filter(({ machines }) => machines.some(({ gpuMemGb }) => Number(gpuMemGb) >= minGpuMemGb));
  const fitting = large.flatMap(({ machines }) => machines.filter((machine) => machine.gpus === gpus));
  if (large.length === 0) {
    const sizes = GPU_TYPES.map(({ name, machines }) => `${name} (${machines[0]?.gpuMemGb})`).join(", ");
    throw laneError("no_machine_fits", `No GPU has ${minGpuMemGb} GB of memory. There are: ${sizes}.`);
  }
  if (fitting.length === 0) {
    const note = `No machine has ${gpus} of a GPU with ${minGpuMemGb} GB. Choose a count for --gpus from: ${describeChoices(large)}.`;
    throw laneError("gpus_machine_mismatch", note);
  }
  const priceOf = (machine: Machine): number => machineHourlyUsd(machine, "STANDARD", prices) ?? 0;
  const priced = fitting.filter(priceOf).sort((a, b) => priceOf(a) - priceOf(b));
  return priced.length > 0 ? priced : fitting;
}
