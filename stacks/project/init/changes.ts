// Compares the project with what Lanes needs. Only what is missing is changed.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { CloudError } from "../../../cloud/http";
import type { Binding } from "../../../cloud/project";
import { laneError } from "../../../lanes/errors";
import type { Reason } from "../../../lanes/reasons";
import type { Session } from "../../session";
import { projectOf } from "../lookups";
import {
  accountDomain,
  bindingsOf,
  CUSTOM_ROLES,
  defaultNames,
  grantSchema,
  isGrant,
  stateBucketOf,
  vmGrants,
  WIDE_GRANT,
  type Grant,
} from "../needs";

export const CHANGES_VARIABLE = "LANES_INIT_CHANGES";

export const setupChangesSchema = z.object({
  project: z.string(),
  region: z.string(),
  labels: z.record(z.string(), z.string()),
  serviceAccount: z.string(),
  apis: z.array(z.string()).default([]),
  buckets: z.array(z.object({ name: z.string(), holds: z.enum(["records", "state"]) })).default([]),
  makesAccount: z.boolean().default(false),
  roles: z.array(z.object({ id: z.string(), title: z.string(), permissions: z.array(z.string()) })).default([]),
  grants: z.array(grantSchema).default([]),
  firewall: z.object({ name: z.string(), network: z.string() }).optional(),
});
export type SetupChanges = z.infer<typeof setupChangesSchema>;

export interface ProjectFacts {
  projectNumber: string;
  serviceAccount: string;
  /** False when an administrator gives the account its roles. */
  grants: boolean;
  upgrade: boolean;
  /** APIs that are off, so that what they keep cannot be looked up. Only a preview goes on without them. */
  disabled: string[];
}

/** For a lookup where Google answers 403 to two causes that it will not tell apart. */
const explainRefusal =
  (reason: Reason, advice: string) =>
  (error: unknown): never => {
    if (!(error instanceof CloudError && error.status === 403)) throw error;
    throw laneError(reason, `${advice} (${error.message})`);
  };

const flagFor = (holds: string): string => (holds === "records" ? "--bucket" : "--state-backend");

async function missingBuckets(
  session: Session,
  { projectNumber, disabled }: ProjectFacts,
): Promise<SetupChanges["buckets"]> {
  const { project, bucket } = session.site;
  const state = stateBucketOf(session.options.stateBackend);
  const wanted: SetupChanges["buckets"] = [{ name: bucket, holds: "records" }];
  if (state) wanted.push({ name: state, holds: "state" });
  if (disabled.includes("storage.googleapis.com")) return wanted;
  const found = await Promise.all(
    wanted.map(({ name, holds }) => {
      const advice = `The bucket ${name} is someone else's, or you lack storage.buckets.get on it. Name another with ${flagFor(holds)}.`;
      return projectOf(session).findBucket(name).catch(explainRefusal("bucket_taken", advice));
    }),
  );
  const usual = defaultNames(project);
  for (const [index, { name, holds }] of wanted.entries()) {
    // Bucket names are global, and anyone can guess ours. Whoever holds the state runs commands on its users' machines.
    const isGuessable = [usual.bucket, stateBucketOf(usual.stateBackend)].includes(name);
    if (isGuessable && (found[index]?.projectNumber ?? projectNumber) !== projectNumber) {
      throw laneError(
        "bucket_taken",
        `The bucket ${name} belongs to another project. Name another with ${flagFor(holds)}.`,
      );
    }
  }
  return wanted.filter((_, index) => !found[index]);
}

async function lacksAccount(session: Session, { serviceAccount: email, disabled }: ProjectFacts): Promise<boolean> {
  const isOwn = email.endsWith(`@${accountDomain(session.site.project)}`);
  if (disabled.includes("iam.googleapis.com")) return isOwn;
  const lookup = projectOf(session).findAccount(email, isOwn);
  const advice = `There is no service account ${email}, or you lack iam.serviceAccounts.get on it.`;
  const found = await (isOwn ? lookup : lookup.catch(explainRefusal("service_account_unusable", advice)));
  if (found?.disabled) {
    const note = `The service account ${email} is disabled. Run \`gcloud iam service-accounts enable ${email}\`.`;
    throw laneError("service_account_unusable", note);
  }
  if (!found && !isOwn) {
    const note = `There is no service account ${email}. Only one that ends in @${accountDomain(session.site.project)} can be made here.`;
    throw laneError("service_account_unusable", note);
  }
  return !found;
}

type Role = Readonly<{ id: string; title: string; permissions: readonly string[] }>;

export async function missingRoles(
  session: Session,
  wanted: readonly Role[],
  isIamOn: boolean,
): Promise<SetupChanges["roles"]> {
  const missing: SetupChanges["roles"] = [];
  for (const { id, title, permissions } of wanted) {
    const found = isIamOn ? await projectOf(session).findRole(id) : undefined;
    // Google's provider restores a deleted role.
    if (!found || found.deleted) missing.push({ id, title, permissions: [...permissions] });
    else if (!isDeepStrictEqual(found.includedPermissions.toSorted(), permissions.toSorted())) {
      const mend = `gcloud iam roles update ${id} --project ${session.site.project} --permissions ${permissions.join()}`;
      throw laneError("role_differs", `The role ${id} has other permissions than Lanes gives it. Run \`${mend}\`.`);
    }
  }
  return missing;
}

async function missingGrants(
  session: Session,
  facts: ProjectFacts,
  newBuckets: SetupChanges["buckets"],
): Promise<Grant[]> {
  if (!facts.grants) return [];
  const { site, namePrefix } = session;
  const project = projectOf(session);
  const isNew = newBuckets.some(({ name }) => name === site.bucket);
  const own = async (bindings: Promise<Binding[]>): Promise<Binding[]> =>
    bindingsOf(facts.serviceAccount, await bindings);
  const [onProject, onBucket, found] = await Promise.all([
    own(project.bindings()),
    isNew ? [] : own(project.bucketBindings(site.bucket)),
    isNew ? undefined : project.findBucket(site.bucket),
  ]);
  const missing = vmGrants({ ...site, namePrefix, projectNumber: facts.projectNumber }).filter(
    (grant) => !(grant.bucket ? onBucket : onProject).some((it) => isGrant(grant, it)),
  );
  if (!found || found.hasUniformAccess) return missing;
  // Such a bucket takes no conditions. It can go on with the old grant until the upgrade.
  if (!facts.upgrade && onBucket.some((it) => isGrant(WIDE_GRANT, it))) return missing.filter(({ bucket }) => !bucket);
  // Lanes does not turn it on itself, because that locks out whoever relies on an object's ACL.
  const mend = `gcloud storage buckets update gs://${site.bucket} --uniform-bucket-level-access`;
  const note = `The VMs' grant on ${site.bucket} can be confined only under uniform bucket-level access, which disables the objects' ACLs. Run \`${mend}\`, or name another bucket with --bucket.`;
  throw laneError("invalid_settings", note);
}

export async function findMissing(
  session: Session,
  facts: ProjectFacts,
): Promise<Pick<SetupChanges, "buckets" | "makesAccount" | "roles" | "grants">> {
  const [buckets, makesAccount, roles] = await Promise.all([
    missingBuckets(session, facts),
    lacksAccount(session, facts),
    missingRoles(session, facts.grants ? CUSTOM_ROLES : [], !facts.disabled.includes("iam.googleapis.com")),
  ]);
  return { buckets, makesAccount, roles, grants: await missingGrants(session, facts, buckets) };
}

export interface Change {
  kind:
    | "api"
    | "bucket"
    | "service_account"
    | "role"
    | "grant"
    | "firewall_rule"
    | "revocation"
    | "bucket_setting"
    | "runner";
  name: string;
}

export function changesIn({
  apis,
  buckets,
  makesAccount,
  serviceAccount,
  roles,
  grants,
  firewall,
}: SetupChanges): Change[] {
  const all = (kind: Change["kind"], names: string[]): Change[] => names.map((name) => ({ kind, name }));
  return [
    ...all("api", apis),
    ...all(
      "bucket",
      buckets.map(({ name }) => name),
    ),
    ...all("service_account", makesAccount ? [serviceAccount] : []),
    ...all(
      "role",
      roles.map(({ id }) => id),
    ),
    ...all(
      "grant",
      grants.map(({ purpose }) => purpose),
    ),
    ...all("firewall_rule", firewall ? [firewall.name] : []),
  ];
}
