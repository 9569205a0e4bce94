import { join } from "node:path";
import { z } from "zod";

export const PROJECT = "lanes-sandbox";
export const PROJECT_NUMBER = "1";
export const BUCKET = "lanes-sandbox-records";
/** For the ready-made runner's bundle and work. The ready-made backend is a folder, so there is no state bucket. */
export const RUNNER_BUCKET = "lanes-sandbox-runner";
export const DEFAULT_ACCOUNT = `${PROJECT_NUMBER}-compute@developer.gserviceaccount.com`;
/** A name that never resolves. It is reached only through the sandbox as a proxy. */
export const STORAGE_HOST = "storage.sandbox.invalid";
export const ADDRESS_FILE = "address.json";

/** Where gcloud would keep a login. It exists only after the fault `new-login`. */
export const loginFile = (folder: string): string => join(folder, "gcloud", "application_default_credentials.json");

export const addressSchema = z.object({
  pid: z.number(),
  url: z.string(),
  token: z.string(),
  hubKey: z.string(),
  /** Whether VMs have namespaces of their own, and so see their disk at /workspace. */
  isolated: z.boolean(),
});
export type Address = z.infer<typeof addressSchema>;

/** Where each service is, for Lanes and for Google's provider. No request goes to any other host. */
export function endpointVariables(url: string, hubKey: string, accessToken: string): Record<string, string> {
  // With an emulator, the engine's gs:// backend sends no token. It does send a proxy's password.
  const storageProxy = `http://lanes:${encodeURIComponent(accessToken)}@${new URL(url).host}`;
  return {
    LANES_COMPUTE_ENDPOINT: `${url}/compute/v1`,
    LANES_STORAGE_ENDPOINT: url,
    LANES_SECRETS_ENDPOINT: `${url}/secretmanager/v1`,
    LANES_TOKEN_ENDPOINT: `${url}/token`,
    LANES_TOKENINFO_ENDPOINT: `${url}/tokeninfo`,
    LANES_RESOURCE_MANAGER_ENDPOINT: `${url}/cloudresourcemanager/v1`,
    LANES_SERVICE_USAGE_ENDPOINT: `${url}/serviceusage/v1`,
    LANES_IAM_ENDPOINT: `${url}/iam/v1`,
    LANES_CLOUD_RUN_ENDPOINT: `${url}/run/v2`,
    LANES_SCHEDULER_ENDPOINT: `${url}/cloudscheduler/v1`,
    LANES_LOGGING_ENDPOINT: `${url}/logging/v2`,
    HF_ENDPOINT: `${url}/hub/${hubKey}`,
    PULUMI_GCP_SKIP_REGION_VALIDATION: "true",
    GOOGLE_COMPUTE_CUSTOM_ENDPOINT: `${url}/compute/beta/`,
    GOOGLE_STORAGE_CUSTOM_ENDPOINT: `${url}/storage/v1/`,
    GOOGLE_RESOURCE_MANAGER_CUSTOM_ENDPOINT: `${url}/cloudresourcemanager/v1/`,
    GOOGLE_SERVICE_USAGE_CUSTOM_ENDPOINT: `${url}/serviceusage/v1/`,
    GOOGLE_IAM_BETA_CUSTOM_ENDPOINT: `${url}/iam/v1/`,
    GOOGLE_CLOUD_RUN_V2_CUSTOM_ENDPOINT: `${url}/run/v2/`,
    GOOGLE_CLOUD_SCHEDULER_CUSTOM_ENDPOINT: `${url}/cloudscheduler/v1/`,
    STORAGE_EMULATOR_HOST: STORAGE_HOST,
    HTTP_PROXY: storageProxy,
    http_proxy: storageProxy,
    HTTPS_PROXY: url,
    https_proxy: url,
    NO_PROXY: "127.0.0.1,localhost",
    no_proxy: "127.0.0.1,localhost",
  };
}

/** Aims Lanes, Pulumi, Google's provider and gcloud at the sandbox, and keeps each of them from any real host. */
export function clientEnvironment(
  folder: string,
  { url, token, hubKey }: Address,
  user?: string,
): Record<string, string> {
  const authority = new URL(url).host;
  const backend = `file://${join(folder, "pulumi-state")}`;
  const accessToken = user ? `${token}.${user}` : token;
  return {
    LANES_SANDBOX: "1",
    LANES_PROJECT: PROJECT,
    LANES_BUCKET: BUCKET,
    LANES_STATE_BACKEND: backend,
    ...endpointVariables(url, hubKey, accessToken),
    PULUMI_BACKEND_URL: backend,
    PULUMI_ACCESS_TOKEN: token,
    PULUMI_HOME: join(folder, "pulumi-home"),
    PULUMI_CONFIG_PASSPHRASE: "",
    PULUMI_SKIP_UPDATE_CHECK: "true",
    GOOGLE_PROJECT: PROJECT,
    GOOGLE_OAUTH_ACCESS_TOKEN: accessToken,
    GCE_METADATA_HOST: authority,
    GCE_METADATA_ROOT: authority,
    GCE_METADATA_IP: authority,
    METADATA_SERVER_DETECTION: "none",
    CLOUDSDK_CONFIG: join(folder, "gcloud"),
    CLOUDSDK_CORE_PROJECT: PROJECT,
    CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE: `${url}/compute/v1/`,
    CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE: `${url}/storage/v1/`,
    CLOUDSDK_AUTH_ACCESS_TOKEN_FILE: join(folder, "token"),
    CLOUDSDK_CORE_CHECK_GCE_METADATA: "false",
    CLOUDSDK_CORE_DISABLE_USAGE_REPORTING: "true",
    CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK: "true",
  };
}
