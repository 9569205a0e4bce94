// Cloud Logging, for what executions print.
import { existsSync, readFileSync } from "node:fs";
import { z } from "zod";
import { PROJECT_RESOURCE } from "../access";
import { lastSegment } from "../compute/links";
import { ApiError, dispatch, forbidden, readJson, route, type Call } from "../http";
import type { World } from "../world";

const EXECUTION_LABEL = "run.googleapis.com/execution_name";
const FILTER = /^resource\.type="cloud_run_job" resource\.labels\.job_name="([\w-]+)" timestamp>="([^"]+)"$/;

const listRequest = z.strictObject({
  resourceNames: z.tuple([z.literal(PROJECT_RESOURCE)]),
  filter: z.string(),
  orderBy: z.enum(["timestamp asc", "timestamp desc"]).default("timestamp asc"),
  pageSize: z.number().int().min(1).max(1_000).default(50),
  pageToken: z.coerce.number().default(0),
});

function entriesOf(world: World, execution: string): { timestamp: string }[] {
  const path = world.path("executions", `${execution}.jsonl`);
  const lines = existsSync(path) ? readFileSync(path, "utf8").split("\n").slice(0, -1) : [];
  return lines.map((line) => ({
    ...(JSON.parse(line) as { timestamp: string }),
    labels: { [EXECUTION_LABEL]: execution },
  }));
}

async function listEntries(world: World, call: Call): Promise<object> {
  const { filter, orderBy, pageSize, pageToken } = await readJson(call, listRequest);
  const [, job, since = ""] = FILTER.exec(filter) ?? [];
  if (!job) throw new ApiError(501, "notImplemented", `The sandbox cannot evaluate the filter ${filter}`);
  const all = [...world.state.executions.values()]
    .filter((execution) => execution.job === job)
    .flatMap(({ name }) => entriesOf(world, lastSegment(name)))
    .filter(({ timestamp }) => Date.parse(timestamp) >= Date.parse(since))
    .sort((a, b) => Date.parse(a.timestamp) - Date.parse(b.timestamp));
  if (orderBy === "timestamp desc") all.reverse();
  const end = pageToken + pageSize;
  const entries = all.slice(pageToken, end);
  return {
    entries: entries.length > 0 ? entries : undefined,
    nextPageToken: end < all.length ? String(end) : undefined,
  };
}

export function serveLogging(world: World, call: Call): unknown {
  if (call.vm ?? call.account) throw forbidden("Permission denied.");
  return dispatch([route("POST", "/logging/v2/entries:list", () => listEntries(world, call))], call);
}
