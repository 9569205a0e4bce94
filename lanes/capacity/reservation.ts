// --reservation: capacity that the user already holds. Only Compute Engine knows its zone and its machine.
import type { Reservation } from "../../cloud/compute-resources";
import type { Context } from "../context";
import { laneError } from "../errors";
import type { Options } from "../settings/options";
import { GPU_TYPES } from "./gpus";
import { describeCustomIntent, describeMachine, type Machine } from "./machines";

/** What a VM must have in order to take a place in a reservation. */
export interface Reserved {
  /** As the user gave it, which is also how a VM names it. */
  name: string;
  zone: string;
  machine: Machine;
  places: number;
  /** An open reservation goes to any VM that matches it, and Compute Engine refuses a VM that names one. */
  isOpen: boolean;
  /** One from calendar mode takes a provisioning model of its own. */
  isBound: boolean;
  minCpuPlatform?: string;
  placementPolicy?: string;
}

/** `reserved` has the reservations of that name, one for each zone, once they have been looked up. */
export type PlacedOptions = Options & { reserved?: Reserved[] };

function machineOf({ specificReservation: { instanceProperties } }: Reservation): Machine {
  const { machineType, guestAccelerators, localSsds } = instanceProperties;
  const [attached] = guestAccelerators;
  const plain = describeMachine(machineType);
  const known = GPU_TYPES.flatMap(({ machines }) => machines);
  // A machine that comes with its GPUs lists them too, and a VM must not attach them again.
  const own = attached &&
    plain.gpus === 0 && { accelerator: attached.acceleratorType, gpus: attached.acceleratorCount };
  const machine = own
    ? (known.find(
        (each) => each.machineType === machineType && each.accelerator === own.accelerator && each.gpus === own.gpus,
      ) ?? describeCustomIntent({ machineType, ...own }))
    : plain;
  return { ...machine, localSsds: machine.localSsds || localSsds.length };
}

function lookUp({ cloud }: Context, given: string): Promise<Reservation[]> {
  const [, project] = /^projects\/([^/]+)/.exec(given) ?? [];
  return cloud.compute.listReservations(given.slice(given.lastIndexOf("/") + 1), project);
}

export async function withReservation(context: Context, options: Options): Promise<PlacedOptions> {
  const { reservation: name } = options;
  if (!name) return options;
  const found = await lookUp(context, name);
  if (found.length === 0) {
    const advice =
      "`gcloud compute reservations list` shows them. Write a shared one as projects/OWNER/reservations/NAME.";
    throw laneError("unknown_reservation", `There is no reservation ${name}. ${advice}`);
  }
  const reserved = found.map((each) => ({
    name,
    zone: each.zone,
    machine: machineOf(each),
    places: each.specificReservation.count,
    isOpen: !each.specificReservationRequired,
    isBound: each.deploymentType === "DENSE" || each.reservationMode === "CALENDAR",
    minCpuPlatform: each.specificReservation.instanceProperties.minCpuPlatform,
    placementPolicy: Object.values(each.resourcePolicies)[0],
  }));
  return { ...options, reserved };
}

/** Says so if the reservation lacks room for `nodes` VMs at this moment. */
export async function shortageIn(
  context: Context,
  { name, zone }: Reserved,
  nodes: number,
): Promise<string | undefined> {
  const found = (await lookUp(context, name)).find((each) => each.zone === zone);
  if (!found) return `The reservation ${name} in ${zone} has ended.`;
  const { count, inUseCount } = found.specificReservation;
  if (count - inUseCount >= nodes) return undefined;
  return `The reservation ${name} in ${zone} is full: ${inUseCount} of its ${count} places are in use, and this lane needs ${nodes}.`;
}
