// What a project must have for Lanes. `init` makes it, `doctor` checks it, and docs/project-setup.md gives the reasons.
import { z } from "zod";
import type { Binding } from "../../cloud/project";
import { rescueName, secretId } from "../../lanes/names";

export const APIS = ["cloudresourcemanager", "compute", "iam", "secretmanager", "serviceusage", "storage"].map(
  (name) => `${name}.googleapis.com`,
);

/** Lanes run without it, but nothing of a VM's console outlasts the VM. */
export const LOGGING_API = "logging.googleapis.com";

export const permissions = (prefix: string, verbs: string): string[] =>
  verbs.split(" ").map((verb) => `${prefix}.${verb}`);

/** For whoever launches lanes: by the predefined role that holds them. */
export const PROJECT_PERMISSIONS = {
  "roles/compute.instanceAdmin.v1": [
    ...permissions("compute.instances", "create get list delete stop getGuestAttributes"),
    ...permissions("compute.instances", "setMetadata setLabels setTags setServiceAccount"),
    ...permissions("compute.disks", "create get list delete setLabels createSnapshot"),
    ...permissions("compute.snapshots", "create get list delete setLabels useReadOnly"),
    ...permissions("compute.zoneOperations", "get list"),
    "compute.globalOperations.get",
    ...permissions("compute.zones", "get list"),
  ],
  "roles/secretmanager.admin": [
    ...permissions("secretmanager.secrets", "create delete list"),
    "secretmanager.versions.add",
  ],
};
export const BUCKET_PERMISSIONS = permissions("storage.objects", "create get list delete");
export const BUCKET_ROLE = "roles/storage.objectUser";
export const ACCOUNT_PERMISSION = "iam.serviceAccounts.actAs";
export const subnetPermissions = (externalIp: boolean): string[] =>
  permissions("compute.subnetworks", externalIp ? "use useExternalIp" : "use");

/** What the firewall lets through between VMs of the lanes' account. Trainers pick their ports at random. */
export const NODE_PROTOCOLS = ["tcp", "udp", "icmp"];

/** No predefined role is this narrow. They are two because only the delete can be confined by a VM's name. */
export const CUSTOM_ROLES = [
  { id: "lanesVmDeleter", title: "Lanes: delete lane VMs", permissions: ["compute.instances.delete"] },
  { id: "lanesOperationLister", title: "Lanes: list operations", permissions: ["compute.zoneOperations.list"] },
] as const;

export const grantSchema = z.object({
  purpose: z.string(),
  role: z.string(),
  /** On the project, when absent. */
  bucket: z.string().optional(),
  condition: z.object({ title: z.string(), expression: z.string() }).optional(),
});
export type Grant = z.infer<typeof grantSchema>;

export interface GrantScope {
  project: string;
  projectNumber: string;
  bucket: string;
  namePrefix: string;
}

/** The objects in an attempt's folder that commands write and trust. */
const TRUSTED_IN_AN_ATTEMPT = ["spec.json", "ack.json", "teardown.json", "decision.json"];

/**
 * Holds for every object under an attempt's folder, except the trusted ones. A condition has no patterns, and
 * `endsWith` would also refuse a user's `outputs/spec.json`. So each `extract` of `/{…}` drops one more folder from the
 * name. IAM allows 12 logic operators.
 */
function guestsObjects(bucket: string): string {
  const inLane = "resource.name.extract('/objects/issue-{lane}').extract('/{attempt}')";
  const inAttempt = `${inLane}.extract('/{object}')`;
  return [
    `resource.name.startsWith('projects/_/buckets/${bucket}/objects/issue-')`,
    `${inLane}.startsWith('att-')`,
    ...["", ...TRUSTED_IN_AN_ATTEMPT].map((name) => `${inAttempt} != '${name}'`),
  ].join(" && ");
}

/** Reading has no condition, because a listing is checked against the bucket's name and not an object's. */
export const recordGrants = (bucket: string): Grant[] => [
  { purpose: "read-records", role: "roles/storage.objectViewer", bucket },
  {
    purpose: "write-records",
    role: BUCKET_ROLE,
    bucket,
    condition: { title: "lane-evidence", expression: guestsObjects(bucket) },
  },
];

export const inputGrant = (bucket: string): Grant => ({
  purpose: `read-bucket-${bucket}`,
  role: "roles/storage.objectViewer",
  bucket,
});

/** What version 0.1.0 gave on the record bucket in place of `recordGrants`. */
export const WIDE_GRANT: Grant = { purpose: "write-whole-bucket", role: BUCKET_ROLE };

/** Google's agent on the VM copies the startup script's output to Cloud Logging. */
export const LOG_GRANT: Grant = { purpose: "write-logs", role: "roles/logging.logWriter" };

/** All that the VMs' account is given. */
export function vmGrants({ project, projectNumber, bucket, namePrefix }: GrantScope): Grant[] {
  const [deleter, lister] = CUSTOM_ROLES;
  const isNamed = (start: string): string => `resource.name.extract('/instances/{name}').startsWith('${start}')`;
  // Secret Manager shows a condition the project's number, never its id.
  const secrets = `projects/${projectNumber}/secrets/${secretId("att", "")}`;
  return [
    ...recordGrants(bucket),
    {
      purpose: "read-lane-secrets",
      role: "roles/secretmanager.secretAccessor",
      condition: { title: "lane-secrets", expression: `resource.name.startsWith('${secrets}')` },
    },
    {
      purpose: "delete-lane-vms",
      role: `projects/${project}/roles/${deleter.id}`,
      condition: { title: "lane-vms", expression: [`${namePrefix}-issue-`, rescueName("")].map(isNamed).join(" || ") },
    },
    { purpose: "list-operations", role: `projects/${project}/roles/${lister.id}` },
    LOG_GRANT,
  ];
}

export const bindingsOf = (email: string, bindings: Binding[]): Binding[] =>
  bindings.filter(({ members }) => members.includes(`serviceAccount:${email}`));

/** An administrator may have broken the condition into lines. */
const expressionOf = ({ condition }: Grant | Binding): string | undefined =>
  condition?.expression.replace(/\s+/g, " ").trim();

export const isGrant = (grant: Grant, binding: Binding): boolean =>
  binding.role === grant.role && expressionOf(binding) === expressionOf(grant);

/** Predefined roles that let their holder change objects. */
const WRITES_OBJECTS =
  /^roles\/(owner|editor|storage\.(admin|folderAdmin|object(Admin|User|Creator)|legacy(BucketOwner|BucketWriter|ObjectOwner)))$/;

export const writesAnyObject = ({ role, condition }: Binding): boolean => !condition && WRITES_OBJECTS.test(role);

/** The part of an account's address after the `@`. A project `example.com:app` has `app.example.com` there. */
export const accountDomain = (project: string): string =>
  `${project.split(":").toReversed().join(".")}.iam.gserviceaccount.com`;

export const stateBucketOf = (backend: string | undefined): string | undefined =>
  /^gs:\/\/([^/?]+)/.exec(backend ?? "")?.[1];

export function defaultNames(project: string): { bucket: string; stateBackend: string; serviceAccount: string } {
  const stem = `${project.replace(/[.:]/g, "-")}-lanes`;
  return {
    bucket: `${stem}-records`,
    stateBackend: `gs://${stem}-state`,
    serviceAccount: `lanes-vm@${accountDomain(project)}`,
  };
}
