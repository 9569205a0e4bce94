// One Cloud Run job, the Cloud Scheduler job of the same name that starts it, and what its executions have printed.
import { z } from "zod";
import { backoff, Deadline, pollUntil } from "../util/waiting";
import type { Credentials } from "./credentials";
import type { Endpoints } from "./endpoints";
import { CloudError } from "./http";
import { ask, find } from "./project";

const DELETE_SECONDS = 300;
const RECENT_EXECUTIONS = 20;
const LOG_PAGE = 1_000;

const executionSchema = z.object({
  name: z.string().transform((path) => path.slice(path.lastIndexOf("/") + 1)),
  createTime: z.string(),
  completionTime: z.string().optional(),
  succeededCount: z.number().default(0),
  conditions: z.array(z.object({ type: z.string(), message: z.string().optional() })).default([]),
});
export type Execution = z.infer<typeof executionSchema>;

const scheduleSchema = z.object({
  state: z.string(),
  lastAttemptTime: z.string().optional(),
  /** Of its last call. The code is absent if that succeeded, and -1 before the first. */
  status: z.object({ code: z.number().optional() }).optional(),
});
export type Schedule = z.infer<typeof scheduleSchema>;

const entrySchema = z
  .object({
    timestamp: z.string(),
    textPayload: z.string().optional(),
    labels: z.record(z.string(), z.string()).default({}),
  })
  .transform(({ timestamp, textPayload, labels }) => ({
    time: timestamp,
    execution: labels["run.googleapis.com/execution_name"] ?? null,
    text: textPayload ?? "",
  }));
export type LogLine = z.infer<typeof entrySchema>;
const entryPage = z.object({ nextPageToken: z.string().optional(), entries: z.array(entrySchema).default([]) });

export class ScheduledJob {
  /** `name` is `projects/P/locations/R/jobs/J`. */
  constructor(
    private readonly endpoints: Endpoints,
    readonly name: string,
    private readonly credentials: Credentials,
  ) {}

  private get url(): string {
    return `${this.endpoints.cloudRun}/${this.name}`;
  }

  private get scheduleUrl(): string {
    return `${this.endpoints.scheduler}/${this.name}`;
  }

  async exists(): Promise<boolean> {
    return (await find(this.credentials, this.url, z.object({}))) !== undefined;
  }

  findSchedule(): Promise<Schedule | undefined> {
    return find(this.credentials, this.scheduleUrl, scheduleSchema);
  }

  /** Starts an execution, and does not wait for it. */
  async run(): Promise<void> {
    await this.credentials.send({ method: "POST", url: `${this.url}:run`, json: {} });
  }

  /** Newest first. */
  async recentExecutions(): Promise<Execution[]> {
    const page = z.object({ executions: z.array(executionSchema).default([]) });
    const url = `${this.url}/executions?pageSize=${RECENT_EXECUTIONS}`;
    return (await find(this.credentials, url, page))?.executions ?? [];
  }

  /** The last `count` lines since that time, oldest first. A page may be empty and still not be the last. */
  async lastLines(count: number, since: string): Promise<LogLine[]> {
    const [, project, , , , id] = this.name.split("/");
    const query = {
      resourceNames: [`projects/${project}`],
      filter: `resource.type="cloud_run_job" resource.labels.job_name="${id}" timestamp>="${since}"`,
      orderBy: "timestamp desc",
      pageSize: LOG_PAGE,
    };
    const lines: LogLine[] = [];
    let pageToken: string | undefined;
    do {
      const page = await ask(this.credentials, `${this.endpoints.logging}/entries:list`, entryPage, {
        ...query,
        pageToken,
      });
      lines.push(...page.entries.filter(({ text }) => text !== ""));
      pageToken = page.nextPageToken;
    } while (pageToken && lines.length < count);
    return lines.slice(0, count).reverse();
  }

  /** Deletes both, if they are there. */
  async delete(): Promise<void> {
    for (const url of [this.scheduleUrl, this.url])
      await this.credentials.send({ method: "DELETE", url, accept: [404] });
    const polling = {
      deadline: new Deadline(DELETE_SECONDS),
      interval: backoff(0.5, 5),
      signal: this.credentials.signal,
    };
    if (await pollUntil({ read: () => this.exists(), isDone: (exists) => !exists, ...polling }))
      throw new CloudError(`${this.name} is still being deleted`);
  }
}
