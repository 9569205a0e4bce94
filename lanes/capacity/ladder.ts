// Which machines a launch may use, best first.
import { isStandardZone } from "../../cloud/compute-catalog";
import { laneError } from "../errors";
import { regionOf, regionOfSubnet } from "../names";
import type { Options, ProvisioningModel } from "../settings/options";
import { machinesForGpus, machinesForMemory } from "./gpus";
import {
  DEFAULT_IMAGE_GB,
  describeCustomIntent,
  describeMachine,
  HOME_REGION,
  INTENTS,
  type Machine,
} from "./machines";
import { roundUsd, vmHourlyUsd, type Rate } from "./prices";
import type { PlacedOptions, Reserved } from "./reservation";
import { withSampleZones } from "./zones";

export interface Rung {
  machine: Machine;
  model: ProvisioningModel;
  zone: string;
  /** The cautious rate of all the lane's machines and their disks, on which limits rest. */
  hourlyUsd: number | null;
  /** The same at the price of its provisioning model. */
  estimatedHourlyUsd: number | null;
  maxRunSeconds: number;
  reserved?: Reserved;
}

const SHORTEST_RUN_SECONDS = 30;

const SHORT_GPU_HOURS = 2;
const FLEX_SECONDS = { least: 600, most: 604_800 };
const WIDE_FAMILY = "a2-ultragpu";
const WIDTHS = [8, 4, 2, 1];
const WITH_A100_40_FALLBACK = ["a2-ultragpu-1g", "g2-standard-4"];

function baseMachine({ intent, intents = {}, machineType }: Options): Machine {
  const known = [...Object.keys(INTENTS), ...Object.keys(intents)];
  if (intent === undefined ? !machineType : !known.includes(intent)) {
    const problem = intent === undefined ? "--intent is missing" : `There is no intent ${JSON.stringify(intent)}`;
    throw laneError("unknown_intent", `${problem}. Choose from: ${known.join(", ")}; or pass --gpu or --machine-type.`);
  }
  if (machineType) return describeMachine(machineType);
  const custom = Object.hasOwn(intents, String(intent)) ? intents[String(intent)] : undefined;
  return custom ? describeCustomIntent(custom) : describeMachine(String(INTENTS[String(intent)]));
}

const isBuiltIn = ({ intent, intents = {}, machineType, gpu }: Options): boolean =>
  intent !== undefined && !machineType && !gpu && !Object.hasOwn(intents, intent);

export const namesMachine = ({ intent, machineType, gpu, minGpuMemGb }: Options): boolean =>
  Boolean(intent ?? machineType ?? gpu ?? minGpuMemGb);

/** The machines to try, from the most GPUs to the fewest. */
function widths(base: Machine, options: Options): Machine[] {
  const { gpus = base.gpus, intent, widthRequired } = options;
  const widensL4 = options.compat === "dispatcher" && base.machineType === "g2-standard-4";
  const canWiden = isBuiltIn(options) && (base.machineType.startsWith(WIDE_FAMILY) || widensL4);
  if (gpus !== base.gpus && !(canWiden && WIDTHS.includes(gpus) && gpus > base.gpus)) {
    const offered = canWiden ? WIDTHS.filter((width) => width >= base.gpus).toReversed() : [base.gpus];
    const note = `--gpus ${gpus} does not fit ${options.machineType ?? `the intent ${intent}`}, which offers ${offered.join(", ")}.`;
    throw laneError("gpus_machine_mismatch", note);
  }
  if (!canWiden) return [base];
  const least = widthRequired ? gpus : intent === "sweep-8g-a100" ? 2 : base.gpus;
  return WIDTHS.filter((width) => width <= gpus && width >= least).map((width) =>
    width === base.gpus ? base : describeMachine(`${WIDE_FAMILY}-${width}g`),
  );
}

/** The machines that the options ask for, best first. */
function machinesOf(options: Options): Machine[] {
  const { intent, machineType, gpu, minGpuMemGb } = options;
  if (gpu && machineType) throw laneError("invalid_settings", "Give either --gpu or --machine-type, not both.");
  if (gpu) return machinesForGpus(options);
  return minGpuMemGb && !intent && !machineType ? machinesForMemory(options) : widths(baseMachine(options), options);
}

function steps(machine: Machine, options: Options): [Machine, ProvisioningModel][] {
  const { provisioningModel: pinned, spotTolerant, timeBudgetHours = Infinity } = options;
  const isShort = spotTolerant || timeBudgetHours * Math.max(machine.gpus, 1) * options.nodes <= SHORT_GPU_HOURS;
  const hasFallback = isBuiltIn(options) && WITH_A100_40_FALLBACK.includes(machine.machineType);
  const choices = hasFallback ? [machine, describeMachine("a2-highgpu-1g")] : [machine];
  const on = (model: ProvisioningModel): [Machine, ProvisioningModel][] => choices.map((choice) => [choice, model]);
  if (pinned) return pinned === "FLEX_START" ? [[machine, pinned]] : on(pinned);
  if (machine.gpus === 0)
    return isShort && options.intent !== "cpu-bigmem" ? [...on("SPOT"), ...on("STANDARD")] : on("STANDARD");
  return [...(isShort ? on("SPOT") : []), [machine, "FLEX_START"], ...on("STANDARD")];
}

export const diskGb = ({ image, bootDiskGb }: Options): number => Math.max(bootDiskGb, image ? 10 : DEFAULT_IMAGE_GB);

export function zonesFor(machine: Machine, options: Options): string[] {
  const { homeZones, gpus } = machine;
  const home = [...(homeZones ?? (gpus > 0 ? "abcf" : "abc"))].map((letter) => `${HOME_REGION}-${letter}`);
  const isSold = (zone: string): boolean => !homeZones || regionOf(zone) !== HOME_REGION || home.includes(zone);
  return (options.zone ?? home).filter(
    (zone) =>
      isStandardZone(zone) && isSold(zone) && regionOf(zone) === (regionOfSubnet(options.subnet) ?? regionOf(zone)),
  );
}

function limitsOf(
  machine: Machine,
  model: ProvisioningModel,
  options: Options,
): Pick<Rung, "hourlyUsd" | "estimatedHourlyUsd" | "maxRunSeconds"> {
  const ofAll = (rate: Rate): number | null => {
    const ofOne = vmHourlyUsd(machine, model, diskGb(options), options.prices, rate);
    return ofOne && roundUsd(ofOne * options.nodes);
  };
  const [hourlyUsd, estimatedHourlyUsd] = [ofAll("cautious"), ofAll("estimated")];
  const affordable = options.maxCost && hourlyUsd ? (3_600 * options.maxCost) / hourlyUsd : Infinity;
  return { hourlyUsd, estimatedHourlyUsd, maxRunSeconds: Math.floor(Math.min(options.maxRunDuration, affordable)) };
}

/** Which of the user's limits rules the machine out, if any does. */
function brokenLimit(machine: Machine, model: ProvisioningModel, options: Options): string | undefined {
  const { machineType: type, ramGb, gpuMemGb } = machine;
  const { minRamGb, minGpuMemGb, maxCost } = options;
  const { hourlyUsd, maxRunSeconds } = limitsOf(machine, model, options);
  if (maxCost && !hourlyUsd)
    return `the price of ${type} is not known, so --max-cost cannot be kept; add it to the setting prices`;
  if (maxRunSeconds < SHORTEST_RUN_SECONDS) return `--max-cost ${maxCost} buys less than 30s of ${type}`;
  if (minRamGb && !(ramGb && ramGb >= minRamGb))
    return `${type} has ${ramGb ?? "an unknown number of"} GB of memory, for --min-ram-gb ${minRamGb}`;
  if (minGpuMemGb && !(gpuMemGb && gpuMemGb >= minGpuMemGb))
    return `${type} has ${gpuMemGb ?? "no known"} GB of GPU memory, for --min-gpu-mem-gb ${minGpuMemGb}`;
  return undefined;
}

/** Why the machine is not sold in that way or in those zones, if it is not. */
function unsold(machine: Machine, model: ProvisioningModel, options: Options): string | undefined {
  const { machineType: type } = machine;
  const { maxRunSeconds } = limitsOf(machine, model, options);
  const isH100Intent = isBuiltIn(options) && type.startsWith("a3-");
  if (model === "STANDARD" && (!machine.onDemand || isH100Intent))
    return `${type} is only for --provisioning-model SPOT or FLEX_START`;
  if (model === "FLEX_START" && machine.gpus === 0) return "FLEX_START is only for machines with GPUs";
  if (model === "FLEX_START" && (maxRunSeconds < FLEX_SECONDS.least || maxRunSeconds > FLEX_SECONDS.most)) {
    return "FLEX_START needs a run limit between 10m and 7d";
  }
  return zonesFor(machine, options).length > 0
    ? undefined
    : `${type} is not sold in the zones that --zone and the subnet allow`;
}

/** Why the lane cannot use the reservation, if it cannot. `asked` is empty if the reservation alone chooses the machine. */
function mismatchOf({ machine, zone, places }: Reserved, asked: Machine[], options: Options): string | undefined {
  const { provisioningModel = "STANDARD", nodes, subnet, gpus = machine.gpus } = options;
  const isAsked = ({ machineType, accelerator, gpus: count }: Machine): boolean =>
    machineType === machine.machineType && accelerator === machine.accelerator && count === machine.gpus;
  if (asked.length > 0 && !asked.some(isAsked))
    return `it holds ${machine.machineType}, and the launch asks for ${asked.map((each) => each.machineType).join(" or ")}`;
  if (asked.length === 0 && gpus !== machine.gpus) return `its machines have ${machine.gpus} GPUs, not ${gpus}`;
  if (options.zone?.includes(zone) === false || regionOf(zone) !== (regionOfSubnet(subnet) ?? regionOf(zone)))
    return `it is in ${zone}, which --zone, --region or the subnet rules out`;
  if (provisioningModel !== "STANDARD") return `a reservation cannot be used as ${provisioningModel}`;
  if (places < nodes) return `it has ${places} places, for --nodes ${nodes}`;
  return brokenLimit(machine, "STANDARD", options);
}

function reservedRungs(asked: Machine[], options: PlacedOptions): Rung[] {
  const { reserved: all = [], reservation } = options;
  const mismatches = all.map((each) => mismatchOf(each, asked, options));
  if (all.length > 0 && mismatches.every(Boolean))
    throw laneError("reservation_mismatch", `The reservation ${reservation} does not match: ${mismatches.join("; ")}.`);
  return all
    .filter((_, index) => !mismatches[index])
    .map((reserved) => {
      // An intent of the user's own may know the machine's price.
      const known = asked.find(({ machineType }) => machineType === reserved.machine.machineType);
      const machine = { ...reserved.machine, ...known, localSsds: reserved.machine.localSsds };
      return { machine, model: "STANDARD", zone: reserved.zone, ...limitsOf(machine, "STANDARD", options), reserved };
    });
}

export function buildLadder(options: PlacedOptions): [Rung, ...Rung[]] {
  const machines = options.reserved && !namesMachine(options) ? [] : machinesOf(options);
  const all = machines.flatMap((machine) => steps(machine, options));
  const obstacles = all.map((step) => brokenLimit(...step, options) ?? unsold(...step, options));
  const forSale = all
    .filter((_, index) => !obstacles[index])
    .flatMap(([machine, model]) =>
      zonesFor(machine, options).map((zone) => ({ machine, model, zone, ...limitsOf(machine, model, options) })),
    );
  const [first, ...rest] = [...reservedRungs(machines, options), ...forSale];
  if (first) return [first, ...rest];
  throw laneError("no_machine_fits", `No machine fits the request: ${[...new Set(obstacles)].join("; ")}.`);
}

/**
 * For checks that make no lookup. Any zone of a region will do. A reservation is taken to match, and if it alone chooses
 * the machine, nothing is known of the ladder yet and this is empty.
 */
export function sampleLadder(given: Options): Rung[] {
  const options = withSampleZones(given);
  if (!options.reservation) return buildLadder(options);
  if (!namesMachine(options)) return [];
  const place = { name: options.reservation, places: options.nodes, isOpen: false, isBound: false };
  const zone = options.zone?.[0] ?? `${HOME_REGION}-a`;
  return buildLadder({ ...options, reserved: machinesOf(options).map((machine) => ({ ...place, zone, machine })) });
}
