import { z } from "zod";
import { bucketResource, heldPermissions, policyAsOf, policyOf, policySchema, setPolicy } from "../access";
import { BUCKET, PROJECT, PROJECT_NUMBER } from "../address";
import { labelsSchema } from "../compute/rules";
import { ApiError, forbidden, invalid, readJson, route, type Handler, type Route } from "../http";
import type { BucketResource } from "../state";
import type { World } from "../world";

const newBucket = z.looseObject({
  name: z.string().regex(/^(?!goog|.*google)[a-z0-9][-a-z0-9_.]{1,61}[a-z0-9]$/),
  location: z.string().toUpperCase().default("US"),
  labels: labelsSchema.optional(),
});

const describe = (given: z.infer<typeof newBucket>): BucketResource => ({
  kind: "storage#bucket",
  id: given.name,
  projectNumber: PROJECT_NUMBER,
  metageneration: "1",
  storageClass: "STANDARD",
  ...given,
});

/** The sandbox comes with one bucket, so that a rehearsal needs no `lanes init`. */
const READY_MADE = describe({ name: BUCKET, location: "US-CENTRAL1" });

export function bucketNamed({ state }: World, name: string): BucketResource {
  const bucket = name === BUCKET ? READY_MADE : state.buckets.get(name);
  if (!bucket) throw new ApiError(404, "notFound", "The specified bucket does not exist.");
  return bucket;
}

/** Buckets themselves, and their policies. */
export function bucketRoutes(world: World): Route[] {
  const forPeople = (method: string, path: string, handler: Handler): Route =>
    route(method, `/storage/v1/b${path}`, (call, ...parts) => {
      if (call.vm) throw forbidden("The caller does not have access to the bucket's settings.");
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
    forPeople("GET", "/:/iam", (call, name) =>
      policyAsOf(Number(call.query.get("optionsRequestedPolicyVersion")), policyOf(world, bucketResource(name))),
    ),
    forPeople("PUT", "/:/iam", async (call, name) =>
      setPolicy(world, bucketResource(name), await readJson(call, policySchema)),
    ),
    forPeople("GET", "/:/iam/testPermissions", (call) => heldPermissions(world, call.query.getAll("permissions"))),
  ];
}
