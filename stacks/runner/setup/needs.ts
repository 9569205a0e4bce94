// What the runner is made of, and the rights that it gets. docs/runner.md gives the reasons.
import { readFileSync } from "node:fs";
import { z } from "zod";
import type { Context } from "../../../lanes/context";
import { leftoverSnapshotName, rescueName, secretId, snapshotName, submittedSecretId } from "../../../lanes/names";
import { builtFile } from "../../../util/package";
import { accountDomain, BUCKET_ROLE, grantSchema, permissions, type Grant, type GrantScope } from "../../project/needs";
import { archivePath, SETTINGS_VARIABLE, type JobSettings } from "../execution/settings";
import { runnerId } from "../installation";

export const RUNNER_APIS = ["run.googleapis.com", "cloudscheduler.googleapis.com"];
export const INVOKER_ROLE = "roles/run.invoker";
export const ACCOUNT_ROLE = "roles/iam.serviceAccountUser";
export const EXECUTION_SECONDS = 24 * 3_600;

/** Not the slim image, which has no certificate authorities for the engine. */
const IMAGE = "node:22.20.0-bookworm@sha256:915acd9e9b885ead0c620e27e37c81b74c226e0e1c8177f37a60217b6eabb0d7";

/** They are two because Google checks the first one's permissions against the project, or against things that are not ours. */
export const RUNNER_ROLES = [
  {
    id: "lanesRunnerReader",
    title: "Lanes: look up lanes",
    permissions: [
      ...permissions("compute.instances", "get list getGuestAttributes"),
      ...permissions("compute.disks", "get list"),
      ...permissions("compute.snapshots", "get list"),
      ...permissions("compute.images", "get getFromFamily useReadOnly"),
      ...permissions("compute.subnetworks", "use useExternalIp"),
      ...permissions("compute.zoneOperations", "get list"),
      ...permissions("compute.zones", "get list"),
      ...permissions("secretmanager.secrets", "create list"),
      // A condition cannot name a placement policy. One that is in use cannot be deleted.
      ...permissions("compute.resourcePolicies", "create delete use"),
      "compute.reservations.list",
      "compute.regionOperations.get",
      "compute.globalOperations.get",
      "compute.regions.get",
    ],
  },
  {
    id: "lanesRunnerWriter",
    title: "Lanes: make and end lanes",
    permissions: [
      ...permissions("compute.instances", "create delete stop setMetadata setLabels setTags setServiceAccount"),
      "compute.instances.addResourcePolicies",
      ...permissions("compute.disks", "create delete setLabels createSnapshot"),
      ...permissions("compute.snapshots", "create delete setLabels"),
      "secretmanager.secrets.delete",
      "secretmanager.versions.add",
    ],
  },
] as const;

/** It also needs `ACCOUNT_ROLE` on the VMs' account, and both need `INVOKER_ROLE` on the job. */
export function runnerGrants({ project, projectNumber, bucket, namePrefix }: GrantScope, stateBucket: string): Grant[] {
  const [reader, writer] = RUNNER_ROLES.map(({ id }) => `projects/${project}/roles/${id}`) as [string, string];
  const isNamed = (kind: string, start: string): string =>
    `resource.name.extract('/${kind}/{name}').startsWith('${start}')`;
  const isSecret = (start: string): string => `resource.name.startsWith('projects/${projectNumber}/secrets/${start}')`;
  const isSubmitted = isSecret(submittedSecretId("", "").slice(0, -1));
  const isOurs = [
    ...["instances", "disks"].flatMap((kind) =>
      [`${namePrefix}-issue-`, rescueName("")].map((start) => isNamed(kind, start)),
    ),
    ...[`${snapshotName("att")}-`, leftoverSnapshotName("")].map((start) => isNamed("snapshots", start)),
    isSecret(secretId("att", "")),
    isSubmitted,
  ];
  return [
    { purpose: "look-up-lanes", role: reader },
    { purpose: "make-and-end-lanes", role: writer, condition: { title: "lanes", expression: isOurs.join(" || ") } },
    {
      purpose: "read-submitted-secrets",
      role: "roles/secretmanager.secretAccessor",
      condition: { title: "submitted-secrets", expression: isSubmitted },
    },
    { purpose: "write-records", role: BUCKET_ROLE, bucket },
    { purpose: "write-state", role: BUCKET_ROLE, bucket: stateBucket },
  ];
}

export function runnerNames(context: Context, region: string): { id: string; job: string; account: string } {
  const { project } = context.site;
  const id = `lanes-runner-${runnerId(context)}`;
  return { id, job: `projects/${project}/locations/${region}/jobs/${id}`, account: `${id}@${accountDomain(project)}` };
}

export const RUNNER_VARIABLE = "LANES_RUNNER_DECLARATION";

/** What the Pulumi program is given. `task` has the form of Cloud Run's API. */
export const declarationSchema = z.object({
  job: z.string(),
  schedule: z.string(),
  labels: z.record(z.string(), z.string()),
  task: z.object({
    serviceAccount: z.string(),
    timeout: z.string(),
    maxRetries: z.number(),
    containers: z.array(
      z.object({
        image: z.string(),
        command: z.array(z.string()),
        args: z.array(z.string()),
        env: z.array(z.object({ name: z.string(), value: z.string() })),
        resources: z.object({ limits: z.record(z.string(), z.string()) }),
      }),
    ),
  }),
  /** Absent if an administrator gives the roles. */
  access: z.object({ vmAccount: z.string().nullable(), grants: z.array(grantSchema) }).optional(),
});
export type Declaration = z.infer<typeof declarationSchema>;

export function taskOf(settings: JobSettings, serviceAccount: string): Declaration["task"] {
  const { project, home, bundle, seconds } = settings;
  const variables = {
    // Google's library would otherwise search for it at each login.
    GOOGLE_CLOUD_PROJECT: project,
    LANES_BUNDLE_URL: home + archivePath(bundle.lanes),
    LANES_BUNDLE_SHA256: bundle.lanes,
    [SETTINGS_VARIABLE]: JSON.stringify(settings),
  };
  const container = {
    image: IMAGE,
    command: ["node"],
    args: ["-e", readFileSync(builtFile("stacks/runner/bundle/boot.js"), "utf8")],
    env: Object.entries(variables).map(([name, value]) => ({ name, value })),
    resources: { limits: { cpu: "1", memory: "2Gi" } },
  };
  return { serviceAccount, timeout: `${seconds}s`, maxRetries: 3, containers: [container] };
}

/** The first tick comes an hour after the runner is made, when its grants surely work. */
export const hourlyFrom = (epochSeconds: number): string => `${Math.floor(epochSeconds / 60 - 1) % 60} * * * *`;

export const runUrl = (job: string): string => `https://run.googleapis.com/v2/${job}:run`;
