// The Pulumi program of `lanes init`. It declares what `init` found missing.
import "../../../lanes/component/lean-sdk";
import { Firewall } from "@pulumi/gcp/compute/firewall";
import { IAMCustomRole } from "@pulumi/gcp/projects/iamcustomRole";
import { Service } from "@pulumi/gcp/projects/service";
import { Account } from "@pulumi/gcp/serviceaccount/account";
import { Bucket } from "@pulumi/gcp/storage/bucket";
import type { CustomResourceOptions, Resource } from "@pulumi/pulumi";
import { NODE_PROTOCOLS } from "../needs";
import { CHANGES_VARIABLE, setupChangesSchema, type SetupChanges } from "./changes";
import { declareGrant } from "./declare-grant";

const OLD_STATE_DAYS = 30;

/** Records, and APIs that other things have come to use, must outlive any destroy. */
const after = (dependsOn: Resource[]): CustomResourceOptions => ({ dependsOn, retainOnDelete: true });

function declareBuckets({ project, region, labels, buckets }: SetupChanges, apis: Resource[]): Resource[] {
  const keepsHistory = {
    versioning: { enabled: true },
    lifecycleRules: [{ action: { type: "Delete" }, condition: { daysSinceNoncurrentTime: OLD_STATE_DAYS } }],
  };
  // By default a bucket bills each deleted object, such as a pruned checkpoint, for another week.
  const deletesAtOnce = { softDeletePolicy: { retentionDurationSeconds: 0 } };
  const common = {
    project,
    labels,
    location: region.toUpperCase(),
    uniformBucketLevelAccess: true,
    publicAccessPrevention: "enforced",
    forceDestroy: false,
  };
  return buckets.map(
    ({ name, holds }) =>
      new Bucket(holds, { ...common, name, ...(holds === "state" ? keepsHistory : deletesAtOnce) }, after(apis)),
  );
}

function declareAccount({ project, serviceAccount, makesAccount }: SetupChanges, apis: Resource[]): Resource[] {
  const args = {
    project,
    accountId: serviceAccount.replace(/@.*/, ""),
    displayName: "Lanes VMs",
    description: "Writes records and logs, reads lane secrets and deletes lane VMs",
    // An account that a killed run has just made can stay out of lookups for a minute.
    createIgnoreAlreadyExists: true,
  };
  return makesAccount ? [new Account("vm", args, after(apis))] : [];
}

function declareFirewall({ project, serviceAccount, firewall }: SetupChanges): void {
  if (!firewall) return;
  const args = {
    ...firewall,
    project,
    description: "Lets the nodes of a lane reach each other",
    allows: NODE_PROTOCOLS.map((protocol) => ({ protocol })),
    sourceServiceAccounts: [serviceAccount],
    targetServiceAccounts: [serviceAccount],
  };
  new Firewall("nodes", args, after([]));
}

function declare(missing: SetupChanges): void {
  const { project } = missing;
  const apis = missing.apis.map(
    (service) => new Service(service, { project, service, disableOnDestroy: false }, after([])),
  );
  const roles = missing.roles.map(
    ({ id, title, permissions }) => new IAMCustomRole(id, { project, roleId: id, title, permissions }, after(apis)),
  );
  const made = after([...apis, ...roles, ...declareBuckets(missing, apis), ...declareAccount(missing, apis)]);
  const member = `serviceAccount:${missing.serviceAccount}`;
  for (const grant of missing.grants) declareGrant(project, member, grant, made);
  declareFirewall(missing);
}

declare(setupChangesSchema.parse(JSON.parse(process.env[CHANGES_VARIABLE] ?? "null")));
