import { z } from "zod";
import { bucketResource, heldPermissions, policyAsOf, policyOf, policySchema, setPolicy } from "../access";
import { BUCKET, PROJECT, PROJECT_NUMBER } from "../address";
import { labelsSchema } from "../compute/rules";
import { ApiError, forbidden, invalid, readJson, route, type Handler, type Route } from "../http";
import type { BucketResource, Policy } from "../state";
import type { World } from "../world";

const WEEK = 604_800;
const softDeletePolicy = z.looseObject({
  retentionDurationSeconds: z.coerce
    .number()
    .refine((seconds) => seconds === 0 || (seconds >= WEEK && seconds <= 90 * 86_400), "must be 0, or 7 to 90 days")
    .transform(String),
});
const iamConfiguration = z.looseObject({
  uniformBucketLevelAccess: z.looseObject({ enabled: z.boolean().default(false) }).prefault({}),
});
const newBucket = z.looseObject({
  name: z.string().regex(/^(?!goog|.*google)[a-z0-9][-a-z0-9_.]{1,61}[a-z0-9]$/),
  location: z.string().toUpperCase().default("US"),
  labels: labelsSchema.optional(),
  softDeletePolicy: softDeletePolicy.prefault({ retentionDurationSeconds: WEEK }),
  iamConfiguration: iamConfiguration.prefault({}),
});
const bucketPatch = z.looseObject({ softDeletePolicy, iamConfiguration }).partial();

const describe = (given: z.infer<typeof newBucket>): BucketResource => ({
  kind: "storage#bucket",
  id: given.name,
  projectNumber: PROJECT_NUMBER,
  metageneration: "1",
  storageClass: "STANDARD",
  ...given,
});

/** The sandbox comes with one bucket, so that a rehearsal needs no `lanes init`. */
const READY_MADE = describe({
  name: BUCKET,
  location: "US-CENTRAL1",
  softDeletePolicy: { retentionDurationSeconds: "0" },
  iamConfiguration: { uniformBucketLevelAccess: { enabled: true } },
});

export function bucketNamed({ state }: World, name: string): BucketResource {
  const bucket = state.buckets.get(name) ?? (name === BUCKET ? READY_MADE : undefined);
  if (!bucket) throw new ApiError(404, "notFound", "The specified bucket does not exist.");
  return bucket;
}

function patch(world: World, name: string, given: z.infer<typeof bucketPatch>): BucketResource {
  const other = Object.keys(given).find((field) => !(field in bucketPatch.shape));
  if (other) throw new ApiError(501, "notImplemented", `The sandbox cannot change a bucket's ${other}`);
  const before = bucketNamed(world, name);
  const access = { ...iamConfiguration.parse(before.iamConfiguration ?? {}), ...given.iamConfiguration };
  const bucket = { ...before, ...given, iamConfiguration: access };
  world.state.buckets.set(name, bucket);
  world.record("bucket-patch", null, { name, body: given });
  return bucket;
}

function setBucketPolicy(world: World, name: string, policy: z.infer<typeof policySchema>): Policy {
  const access = iamConfiguration.parse(bucketNamed(world, name).iamConfiguration ?? {});
  if (!access.uniformBucketLevelAccess.enabled && policy.bindings.some(({ condition }) => condition))
    throw new ApiError(412, "conditionNotMet", "IAM conditions need uniform bucket-level access on the bucket.");
  return setPolicy(world, bucketResource(name), policy);
}

/** Buckets themselves, and their policies. */
export function bucketRoutes(world: World): Route[] {
  const forPeople = (method: string, path: string, handler: Handler): Route =>
    route(method, `/storage/v1/b${path}`, (call, ...parts) => {
      if (call.vm ?? call.account) throw forbidden("The caller does not have access to the bucket's settings.");
      return handler(call, ...parts);
    });
  return [
    forPeople("POST", "", async (call) => {
      const bucket = describe(await readJson(call, newBucket));
      if (call.query.get("project") !== PROJECT) throw invalid("Unknown project id");
      if (bucket.name === BUCKET || world.state.buckets.has(bucket.name))
        throw new ApiError(409, "conflict", "The requested bucket name is not available.");
      world.state.buckets.set(bucket.name, bucket);
      world.record("bucket", null, { name: bucket.name, body: bucket });
      return bucket;
    }),
    forPeople("GET", "/:", (_, name) => {
      const isForeign = world.faults.take("foreign-bucket", { bucket: name });
      return { ...bucketNamed(world, name), ...(isForeign ? { projectNumber: "2" } : {}) };
    }),
    // gcloud asks this before it copies a folder. It takes only the right to list objects.
    route("GET", "/storage/v1/b/:/storageLayout", (_, name) => ({
      kind: "storage#storageLayout",
      bucket: name,
      location: bucketNamed(world, name).location,
      locationType: "region",
    })),
    forPeople("PATCH", "/:", async (call, name) => patch(world, name, await readJson(call, bucketPatch))),
    forPeople("GET", "/:/iam", (call, name) =>
      policyAsOf(Number(call.query.get("optionsRequestedPolicyVersion")), policyOf(world, bucketResource(name))),
    ),
    forPeople("PUT", "/:/iam", async (call, name) => setBucketPolicy(world, name, await readJson(call, policySchema))),
    forPeople("GET", "/:/iam/testPermissions", (call) => heldPermissions(world, call.query.getAll("permissions"))),
  ];
}
