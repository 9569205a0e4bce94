// Reservations: capacity that no stockout touches, for VMs that match it exactly.
import { ApiError, invalid, notFound } from "../http";
import type { ReservationEntry } from "../state";
import type { World } from "../world";
import { machineType } from "./catalog";
import { lastSegment, link } from "./links";
import type { InsertRequest } from "./rules";

const keyOf = ({ zone, name }: ReservationEntry): string => `${zone}/${name}`;

export function reserve(world: World, entry: ReservationEntry): void {
  if (!machineType(entry.machine)?.zones.includes(entry.zone))
    throw invalid(`${entry.zone} does not sell ${entry.machine}`);
  world.state.reservations.set(keyOf(entry), entry);
}

/** A stopped VM frees its place. */
const placesInUse = ({ state }: World, entry: ReservationEntry): number =>
  [...state.vms.values()].filter((vm) => vm.reservation === keyOf(entry) && vm.resource.status !== "TERMINATED").length;

export const describeReservations = (world: World): { selfLink: string }[] =>
  [...world.state.reservations.values()].map((entry) => ({
    kind: "compute#reservation",
    name: entry.name,
    zone: link(`zones/${entry.zone}`),
    selfLink: link(`zones/${entry.zone}/reservations/${entry.name}`),
    status: "READY",
    specificReservationRequired: entry.kind !== "open",
    ...(entry.kind === "calendar" && { reservationMode: "CALENDAR", deploymentType: "DENSE" }),
    specificReservation: {
      count: String(entry.places),
      inUseCount: String(placesInUse(world, entry)),
      instanceProperties: {
        machineType: entry.machine,
        localSsds: Array.from({ length: machineType(entry.machine)?.localSsds ?? 0 }, () => ({ interface: "NVME" })),
      },
    },
  }));

function named(world: World, request: InsertRequest, zone: string): ReservationEntry {
  const { key, values: [given = ""] = [] } = request.reservationAffinity ?? {};
  const entry = world.state.reservations.get(`${zone}/${lastSegment(given)}`);
  if (!entry || key !== "compute.googleapis.com/reservation-name")
    throw notFound(`zones/${zone}/reservations/${given}`);
  const model = entry.kind === "calendar" ? "RESERVATION_BOUND" : "STANDARD";
  if (entry.kind === "open") throw invalid(`The reservation ${given} cannot be targeted by name.`);
  if (entry.machine !== lastSegment(request.machineType) || request.scheduling.provisioningModel !== model)
    throw invalid(`The instance does not match the properties of the reservation ${given}.`);
  if (placesInUse(world, entry) < entry.places) return entry;
  throw new ApiError(
    400,
    "invalid",
    `Specified reservations [${given}] do not have available resources for the request.`,
  );
}

/** The key of the reservation in which a new VM takes a place, if it takes one. */
export function placeFor(world: World, request: InsertRequest, zone: string): string | undefined {
  const affinity = request.reservationAffinity?.consumeReservationType ?? "ANY_RESERVATION";
  const { provisioningModel: model } = request.scheduling;
  if (affinity === "SPECIFIC_RESERVATION") return keyOf(named(world, request, zone));
  if (model === "RESERVATION_BOUND") throw invalid("RESERVATION_BOUND needs a specific reservation.");
  if (affinity === "NO_RESERVATION" || model !== "STANDARD") return undefined;
  const open = [...world.state.reservations.values()].find(
    (entry) =>
      entry.kind === "open" &&
      entry.zone === zone &&
      entry.machine === lastSegment(request.machineType) &&
      placesInUse(world, entry) < entry.places,
  );
  return open && keyOf(open);
}
