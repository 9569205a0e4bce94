import { buildLadder } from "../../lanes/capacity/ladder";
import { savingSeconds, settle } from "../../lanes/lifecycle/decision";
import { rememberRequest } from "../../lanes/lifecycle/request-id";
import { instanceName, stackName, type LaneId } from "../../lanes/names";
import {
  checkOptions,
  checkRequirementsAhead,
  resolveRequest,
  uploadCode,
  withZones,
} from "../../lanes/request/request";
import { infoOf, OPTION_KEYS } from "../../lanes/settings/options";
import { checkDailyCap, recentAttempts } from "../../lanes/state/history";
import { worstCaseUsd } from "../../lanes/state/summary";
import type { Code } from "../../startup/contract/input";
import { withWarnings } from "../../util/warnings";
import { Stack } from "../engine/stack";
import type { Session } from "../session";
import { afterInterruption } from "./interrupted";
import { LadderWalk, type LaunchResult } from "./ladder-walk";
import { announceLaunch } from "./result";

export const DEFAULT_LAUNCH_SECONDS = 300;

export interface TryContext {
  /** For a retry, which runs what the first try ran. */
  code?: Code;
  resumesInterrupted?: boolean;
}

export function launch(
  session: Session,
  lane: LaneId,
  limitSeconds = DEFAULT_LAUNCH_SECONDS,
  asTry: TryContext = {},
): Promise<LaunchResult> {
  return withWarnings(session, (own) => launchOrReconnect(own, lane, limitSeconds, asTry));
}

async function launchOrReconnect(
  session: Session,
  lane: LaneId,
  limitSeconds: number,
  { code, resumesInterrupted = false }: TryContext,
): Promise<Omit<LaunchResult, "warnings">> {
  const asked = await resolveRequest(session, lane, session.options, code);
  // The program decides for itself. Asking first keeps a refusal quick, and keeps it from leaving a stack behind.
  const { view, decision, acknowledgedBefore } = await settle(session, asked);
  if (decision.action === "replay") return announceLaunch(session, decision.attempt, "replayed");
  const creating = decision.action === "create";
  const request = creating ? await afterInterruption(session, asked, view, resumesInterrupted) : asked;
  const history = creating ? await recentAttempts(session, lane, view) : [];
  checkDailyCap(lane, history, request.options.maxAttemptsPerDay);
  const lasting = Object.entries(session.given).filter(
    ([key]) => !OPTION_KEYS.some((each) => each === key && infoOf(each).once),
  );
  const stack = await Stack.open(session, lane);
  stack.isSettled = !creating && decision.attempt.ack !== undefined;
  // A lane that is held most likely has its stack. If not, the update finds that out, and makes it.
  await Promise.all([!view.lease?.held && stack.createIfNew(), creating && uploadCode(session, request)]);
  stack.configure(Object.fromEntries(lasting));
  const draining = creating ? view.attempts.filter(({ instance }) => instance).map(savingSeconds) : [];
  session.say(
    creating ? `${draining.length > 0 ? "Replacing the lane's VM" : "Creating the VM"}.` : "Found the same workload.",
  );
  const limitMs = 1000 * (limitSeconds + Math.max(0, ...draining));
  const result = await new LadderWalk(session, { ...request, acknowledgedBefore }, stack, history, limitMs).walk();
  // A new attempt's claim has done this. An attempt that was joined answers the request just as well.
  const { requestId } = request.options;
  if (requestId && result.reason === "reconnected") await rememberRequest(session, lane, requestId, result.attempt_id);
  return result;
}

export type DryRunResult = Awaited<ReturnType<typeof dryRun>>;

/** What a launch would try, and at what price. It creates nothing. */
// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
export async function dryRun(session: Session, lane: LaneId) {
  checkOptions(session, lane, session.options);
  checkRequirementsAhead(session, session.options);
  const ladder = buildLadder(await withZones(session, session.options)).map((rung) => ({
    machine_type: rung.machine.machineType,
    provisioning_model: rung.model,
    zone: rung.zone,
    gpu_count: rung.machine.gpus,
    hourly_usd: rung.hourlyUsd,
    max_run_seconds: rung.maxRunSeconds,
    worst_case_cost_usd: worstCaseUsd(rung.hourlyUsd, rung.maxRunSeconds),
  }));
  const costs = ladder.map((rung) => rung.worst_case_cost_usd);
  return {
    ok: true,
    dry_run: true,
    workload_dispatched: false,
    issue: lane.issue,
    lane: stackName(lane),
    instance_name: instanceName(session.namePrefix, lane),
    ladder,
    worst_case_cost_usd: costs.includes(null) ? null : Math.max(...costs.map(Number)),
  };
}
