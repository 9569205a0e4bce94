// The work that the runner has been given. It is kept in the state bucket, where no workload can write.
import { z } from "zod";
import { NO_GENERATION, type Bucket } from "../../cloud/storage";
import type { Context } from "../../lanes/context";
import { marksSchema } from "../../lanes/lifecycle/cancellation";
import { stackName, type LaneId } from "../../lanes/names";
import { JsonObject, type PlanId } from "../../lanes/record/objects";
import { codeSchema } from "../../startup/contract/input";
import { pinnedInputSchema } from "../../startup/contract/inputs";
import { formatVersion } from "../../startup/contract/reports";
import type { Plan } from "../plan/document";
import { fromStored, storedPlanSchema } from "../plan/stored";
import { openHome, readInstallation } from "./installation";

const byName = <Value extends z.ZodType>(value: Value): z.ZodRecord<z.ZodString, Value> => z.record(z.string(), value);

const submissionSchema = z.object({
  format: formatVersion,
  /** A single launch is stored as a plan of one lane. */
  kind: z.enum(["launch", "plan"]),
  /** Each submission has a new one. */
  revision: z.string(),
  owner: z.string(),
  at: z.number(),
  plan: storedPlanSchema,
  /** For each lane that may yet be launched. */
  frozen: byName(z.object({ code: codeSchema, pinnedInputs: byName(pinnedInputSchema) })),
  marks: byName(marksSchema),
  /** The attempts that get one more try, though their lanes had ended. */
  reruns: z.array(z.string()),
  /** The lanes of --rerun. */
  rerunNames: z.array(z.string()).optional(),
  /** The names of its secrets, and a digest of their values that is salted with the revision. */
  secrets: z.array(z.string()),
  secretsDigest: z.string(),
});
export type Submission = Omit<z.infer<typeof submissionSchema>, "format">;

/** What one execution leaves for the next, beyond the lanes' records. */
const progressSchema = z.object({
  format: formatVersion,
  revision: z.string(),
  failedLaunches: byName(z.number()),
  refusals: byName(z.object({ reason: z.string(), message: z.string(), isPassing: z.boolean() })),
  queuedSince: byName(z.number()),
  /** The events that have gone to the webhook. */
  notified: z.array(z.string()),
});
export type Progress = Omit<z.infer<typeof progressSchema>, "format">;

export interface Work {
  submission: Submission;
  generation: string;
  /** False once the runner has nothing more to do for it. */
  isOpen: boolean;
}

const SUBMISSION = new JsonObject((path: string) => path, submissionSchema, 1);
const PROGRESS = new JsonObject((path: string) => path, progressSchema, 1);

/** No plan's own name has a dot. */
export const launchId = (lane: LaneId): PlanId => ({ issue: lane.issue, name: `launch.${stackName(lane)}` });

export const describeWork = ({ kind, plan }: Submission): string =>
  kind === "plan" ? `the plan "${plan.name}" of issue ${plan.issue}` : plan.name.slice("launch.".length);

export const planOf = ({ plan }: Submission, site?: Record<string, unknown>): Plan => fromStored(plan, site);

export class WorkStore {
  private readonly bucket: Bucket;
  private readonly prefix: string;

  constructor(context: Context, home: string) {
    ({ bucket: this.bucket, prefix: this.prefix } = openHome(context, home));
  }

  /** Nothing if the bucket has never had a runner. */
  static async of(context: Context): Promise<WorkStore | undefined> {
    const installation = await readInstallation(context);
    return installation && new WorkStore(context, installation.home);
  }

  private path(folder: "open" | "ended" | "progress", { issue, name }: PlanId): string {
    return `${this.prefix}${folder}/issue-${issue}/${name}.json`;
  }

  /** Ended work is in another folder, so this takes one request however much there has been. */
  async listOpen(): Promise<{ id: PlanId; generation: string }[]> {
    const objects = await this.bucket.list(`${this.prefix}open/`);
    return objects.flatMap(({ name: path, generation }) => {
      const [, issue, name] = /\/issue-(\d+)\/([^/]+)\.json$/.exec(path) ?? [];
      return name ? { id: { issue: Number(issue), name }, generation } : [];
    });
  }

  private async read(folder: "open" | "ended", id: PlanId): Promise<Work | undefined> {
    const found = await SUBMISSION.readWithGeneration(this.bucket, this.path(folder, id));
    return found && { submission: found.value, generation: found.generation, isOpen: folder === "open" };
  }

  readOpen(id: PlanId): Promise<Work | undefined> {
    return this.read("open", id);
  }

  async readAllOpen(): Promise<Work[]> {
    const found = await Promise.all((await this.listOpen()).map(({ id }) => this.readOpen(id)));
    return found.flatMap((work) => work ?? []);
  }

  /** Work is copied before it is deleted, so in this order the two reads cannot both miss it. */
  async find(id: PlanId): Promise<Work | undefined> {
    return (await this.readOpen(id)) ?? this.read("ended", id);
  }

  /** False if the open work is no longer `earlier`. */
  writeOpen(submission: Submission, earlier: Work | undefined): Promise<boolean> {
    const generation = earlier?.isOpen ? earlier.generation : NO_GENERATION;
    return SUBMISSION.write(this.bucket, this.path("open", submission.plan), submission, generation);
  }

  async writeEnded(submission: Submission): Promise<void> {
    await SUBMISSION.write(this.bucket, this.path("ended", submission.plan), submission);
  }

  /** A later submission stays. */
  async delete({ submission, generation, isOpen }: Work): Promise<void> {
    await SUBMISSION.delete(this.bucket, this.path(isOpen ? "open" : "ended", submission.plan), generation);
  }

  async readProgress({ plan, revision }: Submission): Promise<Progress> {
    const found = await PROGRESS.read(this.bucket, this.path("progress", plan));
    if (found?.revision === revision) return found;
    return { revision, failedLaunches: {}, refusals: {}, queuedSince: {}, notified: [] };
  }

  async writeProgress({ plan }: Submission, progress: Progress): Promise<void> {
    await PROGRESS.write(this.bucket, this.path("progress", plan), progress);
  }
}
