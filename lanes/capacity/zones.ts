// The zones of --region, which only Compute Engine knows.
import type { Context } from "../context";
import { laneError } from "../errors";
import { regionOf, regionOfSubnet } from "../names";
import type { Options } from "../settings/options";
import { HOME_REGION } from "./machines";

/** The regions whose zones have to be looked up before the ladder is built. */
function regionsToExpand(options: Options): string[] {
  const region = regionOfSubnet(options.subnet);
  return options.zone ? [] : (options.region ?? (region && region !== HOME_REGION ? [region] : []));
}

/** For checking a ladder without a lookup: any zone of a region will do. */
export function withSampleZones(options: Options): Options {
  const zone = regionsToExpand(options).map((region) => `${region}-a`);
  return zone.length > 0 ? { ...options, zone } : options;
}

/** Replaces regions by their zones. */
export async function withZones({ cloud }: Context, options: Options): Promise<Options> {
  const regions = regionsToExpand(options);
  if (regions.length === 0) return options;
  const all = await cloud.compute.listZones();
  const unknown = regions.find((region) => !all.some((zone) => regionOf(zone) === region));
  if (unknown) throw laneError("invalid_settings", `The project has no region ${unknown}.`);
  return {
    ...options,
    region: undefined,
    zone: regions.flatMap((region) => all.filter((zone) => regionOf(zone) === region)),
  };
}
