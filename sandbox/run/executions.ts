// Cloud Run's executions: each tries its task until one try succeeds, and they may overlap.
import { randomInt } from "node:crypto";
import { appendFileSync } from "node:fs";
import { accountExists } from "../access";
import { lastSegment } from "../compute/links";
import type { Host } from "../machine/host";
import type { ExecutionResource, JobResource } from "../state";
import type { World } from "../world";
import { Task } from "./task";

function complete(execution: ExecutionResource, failure: string | undefined): void {
  const state = failure ? "CONDITION_FAILED" : "CONDITION_SUCCEEDED";
  Object.assign(execution, {
    completionTime: new Date().toISOString(),
    runningCount: undefined,
    [failure ? "failedCount" : "succeededCount"]: 1,
    conditions: [{ type: "Completed", state, message: failure ?? "Execution completed successfully." }],
  });
}

export class Executions {
  /** By execution. */
  private readonly running = new Map<string, { task: Task; ended: Promise<unknown> }>();
  private readonly cancelled = new Set<string>();

  constructor(
    private readonly world: World,
    private readonly host: Host,
  ) {
    for (const execution of world.state.executions.values())
      if (!execution.completionTime) complete(execution, "The sandbox was stopped.");
  }

  /** The task whose token this is. A token ends with its task, and with its account. */
  taskOf(token: string): Task | undefined {
    const task = [...this.running.values()].find((each) => each.task.token === token)?.task;
    return task && accountExists(this.world, task.template.serviceAccount) ? task : undefined;
  }

  /** Newest first. */
  of(job: string): ExecutionResource[] {
    return [...this.world.state.executions.values()].filter(({ name }) => name.startsWith(`${job}/`)).reverse();
  }

  start(job: JobResource, by: string): ExecutionResource {
    const id = `${lastSegment(job.name)}-${randomInt(36 ** 4, 36 ** 5).toString(36)}`;
    const now = new Date().toISOString();
    const execution = {
      name: `${job.name}/executions/${id}`,
      job: lastSegment(job.name),
      createTime: now,
      startTime: now,
      taskCount: 1,
      runningCount: 1,
      conditions: [{ type: "Completed", state: "CONDITION_RECONCILING" }],
    };
    job.executionCount++;
    this.world.state.executions.set(execution.name, execution);
    this.world.record("execution", null, { name: id, by });
    this.tryUntilDone(job, execution).catch(console.error);
    return execution;
  }

  private async tryUntilDone(
    { name, template: { template } }: JobResource,
    execution: ExecutionResource,
  ): Promise<void> {
    const id = lastSegment(execution.name);
    const log = (textPayload: string): void => {
      const entry = { timestamp: new Date().toISOString(), textPayload };
      appendFileSync(this.world.path("executions", `${id}.jsonl`), `${JSON.stringify(entry)}\n`);
    };
    let failure: string | undefined;
    for (let attempt = 0; attempt <= template.maxRetries && !this.cancelled.has(execution.name); attempt++) {
      const task = new Task(this.world, this.host, template, {
        CLOUD_RUN_JOB: lastSegment(name),
        CLOUD_RUN_EXECUTION: id,
        CLOUD_RUN_TASK_INDEX: "0",
        CLOUD_RUN_TASK_COUNT: "1",
        CLOUD_RUN_TASK_ATTEMPT: String(attempt),
      });
      const ended = task.run(log);
      this.running.set(execution.name, { task, ended });
      if (!(failure = await ended)) break;
      log(failure);
    }
    this.running.delete(execution.name);
    complete(execution, failure);
    this.world.record("execution-end", null, { name: id, failure: failure ?? null });
  }

  /** Ends those of one job, or all. */
  async cancel(job = ""): Promise<void> {
    const ending = [...this.running].filter(([name]) => name.startsWith(job));
    for (const [name, { task }] of ending) {
      this.cancelled.add(name);
      task.kill();
    }
    await Promise.all(ending.map(([, { ended }]) => ended));
  }
}
