import { IAMMember } from "@pulumi/gcp/projects/iammember";
import { BucketIAMMember } from "@pulumi/gcp/storage/bucketIAMMember";
import type { CustomResourceOptions, Resource } from "@pulumi/pulumi";
import type { Grant } from "../needs";

/** As a member, and not as a binding or a policy, which would remove everybody else's. */
export function declareGrant(project: string, member: string, grant: Grant, options: CustomResourceOptions): Resource {
  const { purpose, role, bucket, condition } = grant;
  return bucket
    ? new BucketIAMMember(purpose, { bucket, role, member, condition }, options)
    : new IAMMember(purpose, { project, role, member, condition }, options);
}
