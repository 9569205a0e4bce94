// Cloud Scheduler, for jobs that start a Cloud Run job at one minute of every hour.
import { z } from "zod";
import { accountExists, PROJECT_RESOURCE } from "../access";
import { ApiError, dispatch, forbidden, invalid, notFound, readJson, route, type Call } from "../http";
import type { ScheduleResource } from "../state";
import type { World } from "../world";
import { locationName, type CloudRunApi } from "./jobs";

const JOBS = `/cloudscheduler/v1/${PROJECT_RESOURCE}/locations/:/jobs`;
const JOB = `${JOBS}/([^:/]+)`;
const RUN_URL = /^https:\/\/run\.googleapis\.com\/v2\/(projects\/[^/]+\/locations\/[^/]+\/jobs\/[^/]+):run$/;
const MINUTE_MS = 60_000;

const scheduleSchema = z.looseObject({
  name: z.string().optional(),
  schedule: z.string().regex(/^[1-5]?\d \* \* \* \*$/, "the sandbox takes only hourly schedules"),
  timeZone: z.string().default("Etc/UTC"),
  attemptDeadline: z.string().default("180s"),
  httpTarget: z.looseObject({
    uri: z.string().regex(RUN_URL, "the sandbox calls only Cloud Run jobs"),
    httpMethod: z.literal("POST").default("POST"),
    // Google's own APIs refuse an OIDC token.
    oauthToken: z.object({
      serviceAccountEmail: z.string(),
      scope: z.string().default("https://www.googleapis.com/auth/cloud-platform"),
    }),
  }),
});

export class SchedulerApi {
  private readonly routes = [
    route("POST", JOBS, async (call, region) => {
      const { name = "", ...given } = await readJson(call, scheduleSchema);
      if (!name.startsWith(`${locationName(region)}/jobs/`)) throw invalid("The job's name must be in its location.");
      if (this.schedules.has(name)) throw new ApiError(409, "alreadyExists", `Job ${name} already exists.`);
      return this.store({ ...given, name, state: "ENABLED" });
    }),
    route("GET", JOB, (_, region, id) => this.schedule(region, id)),
    route("PATCH", JOB, async (call, region, id) => {
      const { name, state } = this.schedule(region, id);
      return this.store({ ...(await readJson(call, scheduleSchema)), name, state });
    }),
    route("POST", `${JOB}:(pause|resume)`, (_, region, id, action) =>
      this.store({ ...this.schedule(region, id), state: action === "pause" ? "PAUSED" : "ENABLED" }),
    ),
    route("DELETE", JOB, (_, region, id) => {
      this.schedules.delete(this.schedule(region, id).name);
      this.world.record("schedule-delete", null, { name: id });
    }),
  ];

  constructor(
    private readonly world: World,
    private readonly cloudRun: CloudRunApi,
  ) {
    setInterval(() => this.tick(new Date().getUTCMinutes()), MINUTE_MS).unref();
  }

  private get schedules(): Map<string, ScheduleResource> {
    return this.world.state.schedules;
  }

  handle(call: Call): unknown {
    if (call.vm ?? call.account) throw forbidden("Permission denied.");
    return dispatch(this.routes, call);
  }

  /** Calls the targets that are due at that minute, or all. A call that is refused is noted, and not tried again. */
  tick(minute?: number): void {
    for (const schedule of this.schedules.values()) {
      if (schedule.state !== "ENABLED" || (minute !== undefined && parseInt(schedule.schedule) !== minute)) continue;
      const { uri, oauthToken } = schedule.httpTarget;
      Object.assign(schedule, { lastAttemptTime: new Date().toISOString(), status: {} });
      try {
        this.cloudRun.run(String(RUN_URL.exec(uri)?.[1]), { account: oauthToken.serviceAccountEmail }, "schedule");
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        schedule.status = { code: error.status === 404 ? 5 : 7 };
      }
    }
  }

  private schedule(region: string, id: string): ScheduleResource {
    const name = `${locationName(region)}/jobs/${id}`;
    const found = this.schedules.get(name);
    if (!found) throw notFound(name);
    return found;
  }

  private store(schedule: ScheduleResource): ScheduleResource {
    const email = schedule.httpTarget.oauthToken.serviceAccountEmail;
    if (!accountExists(this.world, email)) throw notFound(email);
    this.schedules.set(schedule.name, schedule);
    this.world.record("schedule", null, { name: schedule.name, state: schedule.state });
    return schedule;
  }
}
