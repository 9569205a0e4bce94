// Cloud Run's jobs, in version 2 of its API.
import { randomUUID } from "node:crypto";
import { z } from "zod";
import { accountExists, demand, policyOf, PROJECT_RESOURCE, setPolicyFrom } from "../access";
import { regionOf, ZONES } from "../compute/catalog";
import { labelsSchema } from "../compute/rules";
import { ApiError, dispatch, forbidden, invalid, notFound, paginate, parse, readJson, route, type Call } from "../http";
import type { JobResource } from "../state";
import type { World } from "../world";
import type { Executions } from "./executions";

const LOCATION = `/run/v2/${PROJECT_RESOURCE}/locations/:`;
const JOB = `${LOCATION}/jobs/([^:/]+)`;
const LONGEST_SECONDS = 168 * 3_600;
/** The least and the most GiB of memory that go with each number of processors. */
const MEMORY_GIB: Record<string, [number, number]> = { 1: [0.5, 4], 2: [0.5, 8], 4: [2, 16], 6: [4, 24], 8: [4, 32] };

const gibOf = (memory: string): number => parseInt(memory) / (memory.endsWith("Mi") ? 1024 : 1);
const limits = z
  .strictObject({
    cpu: z.string().default("1"),
    memory: z
      .string()
      .regex(/^\d+[MG]i$/)
      .default("512Mi"),
  })
  .refine(({ cpu, memory }) => {
    const [least = Infinity, most = 0] = MEMORY_GIB[cpu] ?? [];
    return gibOf(memory) >= least && gibOf(memory) <= most;
  }, "this much memory does not go with this many processors");
const variable = z.strictObject({
  name: z.string().regex(/^(?!CLOUD_RUN_|K_(SERVICE|REVISION|CONFIGURATION)$|PORT$|X_GOOGLE_)[^=]+$/, "is reserved"),
  value: z.string().max(32_768).default(""),
});
const container = z.strictObject({
  // The sandbox has no registry, and stands in for this one image.
  image: z.string().regex(/^(docker\.io\/library\/)?node(:[\w.-]+)?(@sha256:[0-9a-f]{64})?$/, "was not found"),
  command: z.array(z.string()).min(1),
  args: z.array(z.string()).max(1_000).default([]),
  env: z.array(variable).default([]),
  resources: z.strictObject({ limits: limits.prefault({}) }).prefault({}),
});
const jobSchema = z.looseObject({
  labels: labelsSchema.optional(),
  template: z.strictObject({
    taskCount: z.literal(1).default(1),
    template: z.strictObject({
      containers: z.tuple([container]),
      serviceAccount: z.string(),
      timeout: z
        .string()
        .regex(/^\d+(\.\d+)?s$/)
        .refine((text) => parseFloat(text) <= LONGEST_SECONDS, "must be 168 hours at most")
        .default("600s"),
      maxRetries: z.number().int().min(0).max(10).default(3),
      executionEnvironment: z.literal("EXECUTION_ENVIRONMENT_GEN2").default("EXECUTION_ENVIRONMENT_GEN2"),
    }),
  }),
});

export function locationName(region: string): string {
  if (!ZONES.map(regionOf).includes(region))
    throw forbidden(`Location ${region} is not found or access is unauthorized.`);
  return `${PROJECT_RESOURCE}/locations/${region}`;
}

export class CloudRunApi {
  private readonly operations = new Map<string, object>();
  private readonly routes = [
    route("POST", `${LOCATION}/jobs`, async (call, region) => {
      const id = parse(z.string().regex(/^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$/), call.query.get("jobId"));
      const name = `${locationName(region)}/jobs/${id}`;
      if (this.jobs.has(name)) throw new ApiError(409, "alreadyExists", `Resource '${id}' already exists.`);
      const fresh = {
        name,
        uid: randomUUID(),
        createTime: new Date().toISOString(),
        generation: "0",
        executionCount: 0,
      };
      return this.store(call, region, fresh);
    }),
    route("GET", JOB, (_, region, id) => this.job(region, id)),
    route("PATCH", JOB, (call, region, id) => this.store(call, region, this.job(region, id))),
    route("DELETE", JOB, async (_, region, id) => {
      const job = this.job(region, id);
      this.jobs.delete(job.name);
      this.world.state.policies.delete(job.name);
      await this.executions.cancel(`${job.name}/`);
      for (const { name } of this.executions.of(job.name)) this.world.state.executions.delete(name);
      this.world.record("job-delete", null, { name: id });
      return this.operation(region, job);
    }),
    route("GET", `${JOB}:getIamPolicy`, (_, region, id) => policyOf(this.world, this.job(region, id).name)),
    route("POST", `${JOB}:setIamPolicy`, (call, region, id) =>
      setPolicyFrom(this.world, call, this.job(region, id).name),
    ),
    route("POST", `${JOB}:run`, async (call, region, id) => {
      await readJson(call, z.strictObject({}));
      const metadata = this.run(
        `${locationName(region)}/jobs/${id}`,
        call,
        call.vm ? "guest" : call.account ? "runner" : "client",
      );
      return { name: `${locationName(region)}/operations/${randomUUID()}`, metadata };
    }),
    route("GET", `${JOB}/executions`, (call, region, id) => {
      const { items, nextPageToken } = paginate(call, this.executions.of(this.job(region, id).name), 100);
      return { executions: items.length > 0 ? items : undefined, nextPageToken };
    }),
    route("GET", `${LOCATION}/operations/:`, (call, region, id) => {
      const found = this.operations.get(`${locationName(region)}/operations/${id}`);
      if (!found) throw notFound(call.path);
      return found;
    }),
  ];

  constructor(
    private readonly world: World,
    private readonly executions: Executions,
  ) {}

  private get jobs(): Map<string, JobResource> {
    return this.world.state.jobs;
  }

  handle(call: Call): unknown {
    if ((call.vm ?? call.account) && !call.path.endsWith(":run")) throw forbidden("Permission denied.");
    return dispatch(this.routes, call);
  }

  run(name: string, caller: Pick<Call, "vm" | "account">, by: string): object {
    demand(this.world, caller, "run.jobs.run", name);
    const job = this.jobs.get(name);
    if (!job) throw notFound(name);
    return this.executions.start(job, by);
  }

  private job(region: string, id: string): JobResource {
    const name = `${locationName(region)}/jobs/${id}`;
    const job = this.jobs.get(name);
    if (!job) throw notFound(name);
    return job;
  }

  /** Like the service, it answers with an operation that is not done yet, and that the caller has to read. */
  private operation(region: string, job: JobResource): object {
    const name = `${locationName(region)}/operations/${randomUUID()}`;
    this.operations.set(name, { name, done: true, response: job });
    return { name, metadata: job };
  }

  private async store(
    call: Call,
    region: string,
    before: Pick<JobResource, "name" | "generation" | "executionCount">,
  ): Promise<object> {
    const { labels, template } = await readJson(call, jobSchema);
    const { serviceAccount } = template.template;
    if (!accountExists(this.world, serviceAccount))
      throw invalid(
        `Permission 'iam.serviceaccounts.actAs' denied on service account ${serviceAccount} (or it may not exist).`,
      );
    const generation = String(Number(before.generation) + 1);
    const job = {
      ...before,
      labels,
      template,
      generation,
      observedGeneration: generation,
      updateTime: new Date().toISOString(),
      launchStage: "GA",
      terminalCondition: { type: "Ready", state: "CONDITION_SUCCEEDED" },
    };
    this.jobs.set(job.name, job);
    this.world.record("job", null, { name: job.name, generation });
    return this.operation(region, job);
  }
}
