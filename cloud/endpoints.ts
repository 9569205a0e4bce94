import type { Environment } from "../util/surroundings";

export interface Endpoints {
  compute: string;
  storage: string;
  secrets: string;
  resourceManager: string;
  serviceUsage: string;
  iam: string;
  cloudRun: string;
  scheduler: string;
  logging: string;
  token: string;
  tokenInfo: string;
  hub: string;
}

/** The real services, unless the environment names others. */
export function endpointsFrom(env: Environment): Endpoints {
  const pick = (name: string, fallback: string): string => (env[name] || fallback).replace(/\/+$/, "");
  return {
    compute: pick("LANES_COMPUTE_ENDPOINT", "https://compute.googleapis.com/compute/v1"),
    storage: pick("LANES_STORAGE_ENDPOINT", "https://storage.googleapis.com"),
    secrets: pick("LANES_SECRETS_ENDPOINT", "https://secretmanager.googleapis.com/v1"),
    resourceManager: pick("LANES_RESOURCE_MANAGER_ENDPOINT", "https://cloudresourcemanager.googleapis.com/v1"),
    serviceUsage: pick("LANES_SERVICE_USAGE_ENDPOINT", "https://serviceusage.googleapis.com/v1"),
    iam: pick("LANES_IAM_ENDPOINT", "https://iam.googleapis.com/v1"),
    cloudRun: pick("LANES_CLOUD_RUN_ENDPOINT", "https://run.googleapis.com/v2"),
    scheduler: pick("LANES_SCHEDULER_ENDPOINT", "https://cloudscheduler.googleapis.com/v1"),
    logging: pick("LANES_LOGGING_ENDPOINT", "https://logging.googleapis.com/v2"),
    token: pick("LANES_TOKEN_ENDPOINT", "https://oauth2.googleapis.com/token"),
    tokenInfo: pick("LANES_TOKENINFO_ENDPOINT", "https://oauth2.googleapis.com/tokeninfo"),
    hub: pick("HF_ENDPOINT", "https://huggingface.co"),
  };
}
