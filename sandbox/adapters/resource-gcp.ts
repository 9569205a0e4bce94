// Stands in for pulumi-resource-gcp. It only translates: validation, diffs and every API call are Google's provider's.
import { isDeepStrictEqual } from "node:util";
import * as messages from "@pulumi/pulumi/proto/provider_pb";
import { fromStruct, serveProvider, toStruct, type Properties } from "./provider";
import { pack, TerraformProvider, unpack, type Packed, type Reply } from "./terraform-client";
import { propose, toPulumi, toTerraform, type Block } from "./terraform-values";

const RESOURCE_TYPES = new Map([
  ["gcp:cloudrunv2/job:Job", "google_cloud_run_v2_job"],
  ["gcp:cloudrunv2/jobIamMember:JobIamMember", "google_cloud_run_v2_job_iam_member"],
  ["gcp:cloudscheduler/job:Job", "google_cloud_scheduler_job"],
  ["gcp:compute/firewall:Firewall", "google_compute_firewall"],
  ["gcp:compute/instance:Instance", "google_compute_instance"],
  ["gcp:projects/service:Service", "google_project_service"],
  ["gcp:projects/iAMCustomRole:IAMCustomRole", "google_project_iam_custom_role"],
  ["gcp:projects/iAMMember:IAMMember", "google_project_iam_member"],
  ["gcp:serviceaccount/account:Account", "google_service_account"],
  ["gcp:serviceaccount/iAMMember:IAMMember", "google_service_account_iam_member"],
  ["gcp:storage/bucket:Bucket", "google_storage_bucket"],
  ["gcp:storage/bucketIAMMember:BucketIAMMember", "google_storage_bucket_iam_member"],
]);
const DATA_SOURCES = new Map([["gcp:organizations/getIAMPolicy:getIAMPolicy", "google_iam_policy"]]);

if (!process.env.GOOGLE_COMPUTE_CUSTOM_ENDPOINT?.startsWith("http://127.0.0.1:")) {
  throw new Error("This adapter is for the sandbox only. A real project needs the official Pulumi and its plugins");
}
const google = new TerraformProvider(String(process.argv[2]));
let configured: Promise<unknown> | undefined;

async function whenConfigured(type: string): Promise<{ type: string; block: Block }> {
  // The provider takes all its settings from the environment.
  configured ??= google
    .schema("provider")
    .then((block) => google.call("Configure", { config: pack(toTerraform(block, {})) }));
  await configured;
  return { type, block: await google.schema(type) };
}

async function resourceOf(urn: string): Promise<{ type: string; block: Block }> {
  const type = RESOURCE_TYPES.get(urn.split("::")[2]?.split("$").at(-1) ?? "");
  if (!type) throw new Error(`The sandbox cannot make ${urn}`);
  return whenConfigured(type);
}

async function invoke(request: messages.InvokeRequest): Promise<messages.InvokeResponse> {
  const source = DATA_SOURCES.get(request.getTok());
  if (!source) throw new Error(`The sandbox cannot call ${request.getTok()}`);
  const { type, block } = await whenConfigured(source);
  const config = pack(toTerraform(block, fromStruct(request.getArgs())));
  const { state } = await google.call("ReadDataSource", { type, config });
  return new messages.InvokeResponse().setReturn(toStruct(toPulumi(block, unpack(state) ?? {})));
}

/** Pulumi's own bridge also keeps the provider's private data under `__meta`. */
function outputsOf(block: Block, { state, kept }: Pick<Reply, "state" | "kept">): Properties | null {
  const fields = unpack(state);
  return fields && { ...toPulumi(block, fields), __meta: Buffer.from(kept).toString() };
}

const keptIn = (outputs: Properties | null): Buffer =>
  Buffer.from(typeof outputs?.__meta === "string" ? outputs.__meta : "");

async function plan(
  urn: string,
  outputs: Properties | null,
  inputs: Properties,
): Promise<{ prior: Packed; config: Packed; planned: Reply }> {
  const { type, block } = await resourceOf(urn);
  const before = outputs && toTerraform(block, outputs);
  const wanted = toTerraform(block, inputs);
  const [prior, config, proposed] = [pack(before), pack(wanted), pack(propose(block, before, wanted))];
  return {
    prior,
    config,
    planned: await google.call("PlanResourceChange", { type, prior, config, proposed, kept: keptIn(outputs) }),
  };
}

async function apply(
  urn: string,
  outputs: Properties | null,
  inputs: Properties,
  timeout: number,
): Promise<Properties> {
  const { type, block } = await resourceOf(urn);
  // As with Pulumi's bridge, a step gets only its own custom timeout.
  const timeouts = timeout > 0 ? { timeouts: { [outputs ? "update" : "create"]: `${timeout}s` } } : {};
  const { prior, config, planned } = await plan(urn, outputs, { ...inputs, ...timeouts });
  const applied = await google.call("ApplyResourceChange", {
    type,
    prior,
    config,
    planned: planned.state,
    kept: planned.kept,
  });
  const made = outputsOf(block, applied);
  if (!made) throw new Error("The resource was gone as soon as it was made");
  delete made.timeouts;
  return made;
}

async function diff(request: messages.DiffRequest): Promise<messages.DiffResponse> {
  const { prior, planned } = await plan(request.getUrn(), fromStruct(request.getOlds()), fromStruct(request.getNews()));
  const { DIFF_SOME, DIFF_NONE } = messages.DiffResponse.DiffChanges;
  if (isDeepStrictEqual(unpack(prior), unpack(planned.state))) return new messages.DiffResponse().setChanges(DIFF_NONE);
  return new messages.DiffResponse()
    .setChanges(DIFF_SOME)
    .setReplacesList(planned.replace.map(({ steps }) => steps[0]?.attribute ?? ""));
}

async function read(request: messages.ReadRequest): Promise<messages.ReadResponse> {
  const { type, block } = await resourceOf(request.getUrn());
  const known = fromStruct(request.getProperties());
  const [start] =
    "__meta" in known
      ? [{ state: pack(toTerraform(block, known)), kept: keptIn(known) }]
      : (await google.call("ImportResourceState", { type, id: request.getId() })).imported;
  const outputs = outputsOf(block, await google.call("ReadResource", { type, state: start?.state, kept: start?.kept }));
  const response = new messages.ReadResponse();
  return outputs
    ? response.setId(request.getId()).setProperties(toStruct(outputs)).setInputs(request.getInputs())
    : response;
}

serveProvider("10.1.0", {
  check: async (request: messages.CheckRequest) => {
    const { type, block } = await resourceOf(request.getUrn());
    await google.call("ValidateResourceTypeConfig", {
      type,
      config: pack(toTerraform(block, fromStruct(request.getNews()))),
    });
    return new messages.CheckResponse().setInputs(request.getNews());
  },
  diff,
  read,
  invoke,
  create: async (request: messages.CreateRequest) => {
    const outputs = await apply(request.getUrn(), null, fromStruct(request.getProperties()), request.getTimeout());
    return new messages.CreateResponse().setId(String(outputs.id)).setProperties(toStruct(outputs));
  },
  update: async (request: messages.UpdateRequest) => {
    const outputs = await apply(
      request.getUrn(),
      fromStruct(request.getOlds()),
      fromStruct(request.getNews()),
      request.getTimeout(),
    );
    return new messages.UpdateResponse().setProperties(toStruct(outputs));
  },
  delete: async (request: messages.DeleteRequest) => {
    const { type, block } = await resourceOf(request.getUrn());
    const outputs = fromStruct(request.getProperties());
    const prior = pack(toTerraform(block, outputs));
    await google.call("ApplyResourceChange", {
      type,
      prior,
      planned: pack(null),
      config: pack(null),
      kept: keptIn(outputs),
    });
  },
});
