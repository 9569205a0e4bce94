// One `pulumi up` of a launch, on one rung.
import { setTimeout as sleep } from "node:timers/promises";
import { CloudError } from "../../cloud/http";
import { readReports, reportedError, writeHandoff, type Handoff, type Report } from "../../lanes/component/handoff";
import type { Request } from "../../lanes/request/request";
import { infoOf, OPTION_KEYS, variableOf } from "../../lanes/settings/options";
import { observeOne } from "../../lanes/state/observe";
import { classify } from "../../lanes/state/verdict";
import type { LaneError } from "../../util/errors";
import type { Session } from "../session";
import type { EngineRun } from "./run";
import type { Stack } from "./stack";

export interface Update {
  run: EngineRun;
  decision?: Extract<Report, { kind: "decision" }>;
  error?: LaneError;
}

const STALL_CHECK_MS = 10_000;

const decisionIn = (reports: Report[]): Update["decision"] => reports.find((each) => each.kind === "decision");

/** Google's provider waits twenty minutes for a VM that has come and gone unseen, or that never leaves its queue. */
async function stopWhenStalled(
  session: Session,
  { lane }: Request,
  stack: Stack,
  stop: AbortController,
): Promise<void> {
  while (await sleep(STALL_CHECK_MS, true, { signal: stop.signal }).catch(() => false)) {
    const decision = decisionIn(readReports(stack.folder));
    if (!decision || decision.outcome === "reconnected") continue;
    try {
      const seen = await observeOne(session, lane, decision.attemptId);
      if (!seen.ack && classify(seen).stage === "ended" && seen.instance?.status !== "RUNNING") stop.abort();
    } catch (error) {
      if (!(error instanceof CloudError)) throw error;
      session.say(`A lookup failed during the create: ${error.message}`);
    }
  }
}

export async function runUpdate(
  session: Session,
  request: Request,
  stack: Stack,
  rung: Handoff["rung"],
  limitMs: number,
): Promise<Update> {
  const { code, owner, acknowledgedBefore, options } = request;
  writeHandoff(stack.folder, { folder: session.folder, code, owner, acknowledgedBefore, rung });
  // These apply to this command alone, so they must not be kept in the stack's config.
  const switches = OPTION_KEYS.filter((key) => infoOf(key).once).map((key): [string, string] => [
    variableOf(key),
    String((options[key] as string | boolean | undefined) ?? ""),
  ]);
  const stop = new AbortController();
  const limit = session.until(limitMs);
  limit.addEventListener("abort", () => stop.abort());
  if (limit.aborted) stop.abort();
  const updating = stack.up(stop.signal, Object.fromEntries(switches)).finally(() => stop.abort());
  const [run] = await Promise.all([updating, stopWhenStalled(session, request, stack, stop)]);
  const reports = readReports(stack.folder);
  for (const each of reports) if (each.kind === "warning") session.warn(each.message, each.code);
  return { run, decision: decisionIn(reports), error: reportedError(reports) };
}
