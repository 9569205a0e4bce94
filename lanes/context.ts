import { connectCloud, type Cloud, type Site } from "../cloud/cloud";
import type { Surroundings } from "../util/surroundings";

/** What code needs to work on the lanes of one project. */
export interface Context extends Surroundings {
  site: Site;
  namePrefix: string;
  cloud: Cloud;
}

export function connect(surroundings: Surroundings, site: Site, namePrefix: string): Context {
  return { ...surroundings, site, namePrefix, cloud: connectCloud(site, surroundings.env) };
}
