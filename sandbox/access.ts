// IAM: policies, and what they let a service account do. People may do everything.
import { createHash, randomBytes } from "node:crypto";
import { z } from "zod";
import { DEFAULT_ACCOUNT, PROJECT } from "./address";
import { ApiError, forbidden, invalid, readJson, type Call } from "./http";
import { parseCondition } from "./iam/conditions";
import { readyMadeAllows } from "./iam/ready-made";
import type { Policy } from "./state";
import type { World } from "./world";

export const PROJECT_RESOURCE = `projects/${PROJECT}`;
export const bucketResource = (bucket: string): string => `projects/_/buckets/${bucket}`;
export const accountResource = (email: string): string => `${PROJECT_RESOURCE}/serviceAccounts/${email}`;

export const accountExists = ({ state }: World, email: string): boolean =>
  email === DEFAULT_ACCOUNT || state.accounts.has(email);

const objects = (...verbs: string[]): string[] => verbs.map((verb) => `storage.objects.${verb}`);
const EVERY_OBJECT_VERB = objects("create", "delete", "get", "list");
/** Of each role, only the permissions that the sandbox ever asks for. */
const PREDEFINED_ROLES = new Map([
  ["roles/editor", [...EVERY_OBJECT_VERB, "compute.instances.delete", "compute.zoneOperations.list"]],
  ["roles/storage.objectAdmin", EVERY_OBJECT_VERB],
  ["roles/storage.objectUser", EVERY_OBJECT_VERB],
  ["roles/storage.objectViewer", objects("get", "list")],
  ["roles/storage.objectCreator", objects("create")],
  ["roles/secretmanager.secretAccessor", ["secretmanager.versions.access"]],
  ["roles/logging.logWriter", []],
  ["roles/iam.serviceAccountUser", ["iam.serviceAccounts.actAs"]],
  ["roles/run.invoker", ["run.jobs.run"]],
]);

export const policySchema = z.object({
  version: z.number().default(1),
  etag: z.string().optional(),
  bindings: z
    .array(
      z.object({
        role: z.string(),
        members: z.array(z.string()),
        condition: z
          .object({ title: z.string(), description: z.string().optional(), expression: z.string() })
          .optional(),
      }),
    )
    .default([]),
});

const permissionsOf = ({ state }: World, role: string): string[] | undefined =>
  PREDEFINED_ROLES.get(role) ?? state.roles.get(role)?.includedPermissions;

export const policyOf = ({ state }: World, resource: string): Policy =>
  state.policies.get(resource) ?? { version: 1, etag: "ACAB", bindings: [] };

/** To a reader that asks for less than version 3, a binding with a condition shows as another role without one. */
export function policyAsOf(version: number, policy: Policy): Policy {
  if (version >= 3) return policy;
  const bindings = policy.bindings.map(({ role, members, condition }) => ({
    role: condition
      ? `${role}_withcond_${createHash("sha1").update(condition.expression).digest("hex").slice(0, 20)}`
      : role,
    members,
  }));
  return { ...policy, version: 1, bindings };
}

export function setPolicy(world: World, resource: string, given: z.infer<typeof policySchema>): Policy {
  if (given.etag && given.etag !== policyOf(world, resource).etag)
    throw new ApiError(
      resource.startsWith(PROJECT_RESOURCE) ? 409 : 412,
      "aborted",
      "There were concurrent policy changes.",
    );
  for (const { role, members, condition } of given.bindings) {
    if (!permissionsOf(world, role)) throw invalid(`Role (${role}) does not exist in the resource's hierarchy.`);
    if (condition && given.version < 3) throw invalid("A policy with conditions must have version 3.");
    if (condition) parseCondition(condition.expression);
    const accounts = members.flatMap((member) => /^serviceAccount:(.*)/.exec(member)?.[1] ?? []);
    const absent = accounts.find((email) => !accountExists(world, email));
    if (absent) throw invalid(`Service account ${absent} does not exist.`);
  }
  const policy = { ...given, etag: randomBytes(8).toString("base64") };
  world.state.policies.set(resource, policy);
  world.record("policy", null, { resource, bindings: policy.bindings });
  return policy;
}

/** The method `setIamPolicy`, which most services share. */
export const setPolicyFrom = async (world: World, call: Call, resource: string): Promise<Policy> =>
  setPolicy(world, resource, (await readJson(call, z.object({ policy: policySchema }))).policy);

function isGranted(world: World, email: string, permission: string, name: string): boolean {
  // Only accounts that were made in the sandbox have policies.
  if (!world.state.accounts.has(email)) return readyMadeAllows(permission, name);
  return [PROJECT_RESOURCE, /^projects\/_\/buckets\/[^/]+/.exec(name)?.[0] ?? name]
    .flatMap((resource) => policyOf(world, resource).bindings)
    .some(
      ({ role, members, condition }) =>
        members.includes(`serviceAccount:${email}`) &&
        permissionsOf(world, role)?.includes(permission) &&
        (!condition || parseCondition(condition.expression)(name)),
    );
}

/** Refuses a guest or an execution whose account lacks the permission. */
export function demand(world: World, caller: Pick<Call, "vm" | "account">, permission: string, name: string): void {
  const email = caller.account ?? caller.vm?.resource.serviceAccounts[0]?.email;
  if (!email || isGranted(world, email, permission, name)) return;
  world.record("denied", caller.vm?.resource.name ?? null, { permission, name });
  throw forbidden(`${email} does not have ${permission} access to ${name}.`);
}

export const permissionsRequest = z.object({ permissions: z.array(z.string()).max(100) });

/** The answer to `testIamPermissions`, which leaves the field out when none is held. */
export function heldPermissions(world: World, asked: string[]): { permissions?: string[] } {
  const held = asked.filter((permission) => !world.faults.take("report-no-permission", { permission }));
  return held.length > 0 ? { permissions: held } : {};
}
