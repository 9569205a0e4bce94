// `lanes plan fetch`: the record of each lane's last attempt, in a folder with the lane's name.
import { join } from "node:path";
import { laneError } from "../../lanes/errors";
import { parseStackName } from "../../lanes/names";
import { mapAhead } from "../../util/map-ahead";
import { withWarnings, type Warning } from "../../util/warnings";
import { orError } from "../fleet/or-error";
import { fetchRecord, type FetchOptions, type FetchResult } from "../inspect/fetch";
import type { Session } from "../session";
import type { PlanResult } from "./report";

/** Each fetch has many requests of its own under way. */
const PARALLEL_FETCHES = 4;

export interface FetchedLane extends Pick<FetchResult, "ok" | "complete" | "files" | "bytes" | "reason" | "note"> {
  name: string;
  state: string;
  /** These two are null for a lane that has not been launched. */
  attempt_id: string | null;
  to: string | null;
}

export interface PlanFetch extends Pick<FetchResult, "ok" | "issue" | "to" | "complete" | "reason" | "note"> {
  plan: string;
  lanes: FetchedLane[];
  warnings: Warning[];
}

/** One lane that fails keeps none of the others from being fetched. */
async function fetchLane(
  session: Session,
  { name, lane, state, attempt_id }: PlanResult["lanes"][number],
  folder: string,
  options: Parameters<typeof fetchRecord>[3],
): Promise<FetchedLane> {
  const nothing = { name, state, attempt_id, to: null, complete: false, files: 0, bytes: 0 };
  if (!attempt_id) return { ...nothing, ok: true, reason: null, note: "It has not been launched." };
  const own = {
    ...session,
    progress: undefined,
    warn: (text: string, code?: string) => session.warn(`${name}: ${text}`, code),
  };
  const target = { lane: parseStackName(lane), attemptId: attempt_id };
  const { found, error } = await orError(fetchRecord(own, target, join(folder, name), options));
  if (error) return { ...nothing, ok: false, reason: error.reason, note: error.message };
  const { ok, to, complete, files, bytes, reason, note } = found;
  session.say(`${name}: ${files} files in ${to}.`);
  return { ...nothing, ok, to, complete, files, bytes, reason, note };
}

export const fetchPlan = (outer: Session, result: PlanResult, to: string, options: FetchOptions): Promise<PlanFetch> =>
  withWarnings(outer, async (session) => {
    const [lanes, unmatched]: [FetchedLane[], string[][]] = [[], []];
    const own = { ...options, onUnmatched: (globs: string[]) => void unmatched.push(globs) };
    for await (const lane of mapAhead(result.lanes, PARALLEL_FETCHES, (each) => fetchLane(session, each, to, own)))
      lanes.push(lane);
    // The lanes of a plan write different files, so a glob need only match in one of them.
    const idle = unmatched[0]?.find((glob) => unmatched.every((globs) => globs.includes(glob)));
    if (idle) throw laneError("nothing_selected", `--only ${idle} matches nothing in any lane.`);
    const failed = lanes.filter(({ ok }) => !ok);
    return {
      ok: failed.length === 0,
      issue: result.issue,
      plan: result.plan,
      to,
      complete: lanes.every(({ complete }) => complete),
      reason: failed[0]?.reason ?? null,
      note: failed.map(({ name, note }) => `${name}: ${note}`).join(" ") || null,
      lanes,
    };
  });
