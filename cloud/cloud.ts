import type { Environment } from "../util/surroundings";
import { Compute } from "./compute";
import { Credentials } from "./credentials";
import { endpointsFrom } from "./endpoints";
import { SecretManager } from "./secret-manager";
import { Bucket } from "./storage";

/** The project that holds the VMs, and the bucket that holds their records. */
export interface Site {
  project: string;
  bucket: string;
}

export interface Cloud {
  credentials: Credentials;
  compute: Compute;
  bucket: Bucket;
  secrets: SecretManager;
}

export function connectCloud(site: Site, env: Environment, credentials: Credentials): Cloud {
  const endpoints = endpointsFrom(env);
  return {
    credentials,
    compute: new Compute(endpoints.compute, site.project, credentials),
    bucket: new Bucket(endpoints.storage, site.bucket, credentials),
    secrets: new SecretManager(endpoints.secrets, site.project, credentials),
  };
}
