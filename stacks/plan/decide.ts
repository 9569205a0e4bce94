// What a person does to a plan: look at it, decide at its gates, or cancel it.
import pLimit from "p-limit";
import { NO_GENERATION } from "../../cloud/storage";
import { laneError } from "../../lanes/errors";
import { recordPath } from "../../lanes/record/schemas";
import { observeLane } from "../../lanes/state/observe";
import { epochSeconds } from "../../util/clock";
import { exists, type Outcome, type Session } from "../session";
import { cancel } from "../teardown/teardown";
import type { Plan } from "./read";
import { reportPlan, type PlanResult } from "./report";
import { cancellationPath, gateOf, PlanReader, readDecision, type GateDecision, type LaneState } from "./state";

/** It reaches the next lane as a variable. */
const NOTE_LIMIT = 8_000;

export async function planStatus(session: Session, plan: Plan): Promise<Outcome<PlanResult>> {
  return { result: reportPlan(plan, await new PlanReader(session, plan).readWithCancellation()).result };
}

/** `name` may be a matrix's, for all its lanes that are at a gate. It may be left out when only one gate is open. */
export async function decideGate(
  session: Session,
  plan: Plan,
  name: string | undefined,
  decision: GateDecision["decision"],
  note: string,
): Promise<Outcome<PlanResult>> {
  if (note.length > NOTE_LIMIT)
    throw laneError("invalid_settings", `--note may have ${NOTE_LIMIT} characters at most.`);
  const lanes = await new PlanReader(session, plan).read();
  const open = lanes.filter(({ state }) => state === "gate");
  const isNamed = ({ planned }: LaneState): boolean =>
    name === undefined || [planned.name, planned.group].includes(name);
  // With none open, the decided ones are taken, so that repeating a decision succeeds and changing it is refused.
  const decided = name === undefined ? [] : lanes.filter(isNamed).filter((lane) => lane.decision);
  const chosen = open.some(isNamed) ? open.filter(isNamed) : decided;
  if (chosen.length === 0 || (name === undefined && chosen.length > 1)) {
    const choices =
      open.length > 0 ? `Name one of: ${open.map(({ planned }) => planned.name).join(", ")}.` : "No gate is open.";
    throw laneError(
      "not_at_gate",
      `${name === undefined ? "There is not exactly one open gate" : `${name} is not at a gate`}. ${choices}`,
    );
  }
  const by = await session.cloud.credentials.principal();
  for (const { tries, verdict, planned } of chosen) {
    const seen = tries.at(-1);
    if (!seen) continue;
    const wanted: GateDecision = {
      format: 1,
      decision,
      gate: gateOf(seen, verdict) ?? "",
      note,
      by,
      at: epochSeconds(),
    };
    await session.cloud.bucket.writeJson(recordPath(seen.lane, seen.attemptId, "decision.json"), wanted, NO_GENERATION);
    const stands = await readDecision(session, seen);
    if (stands?.decision !== decision || stands.note !== note) {
      const advice =
        "A decision stands, since later lanes may have acted on it. After a rejection, `plan run --rerun-failed` runs the lane again.";
      throw laneError("already_decided", `${planned.name} was already ${stands?.decision} by ${stands?.by}. ${advice}`);
    }
  }
  return planStatus(session, plan);
}

/** The mark comes first, so that no runner starts anything more. */
export async function cancelPlan(session: Session, plan: Plan): Promise<Outcome<PlanResult>> {
  await session.cloud.bucket.writeJson(cancellationPath(plan), { format: 1, at: epochSeconds() });
  const inTurn = pLimit(plan.maxParallel);
  // By name, and not by the plan's own tries: a lane may have been edited since its VM was launched.
  const views = await Promise.all(plan.lanes.map(({ lane }) => inTurn(() => observeLane(session, lane))));
  const attempts = views
    .map(({ current }) => current)
    .filter(exists)
    .filter(({ teardown }) => !teardown);
  const ends = await Promise.allSettled(
    attempts.map(({ lane, attemptId }) => inTurn(() => cancel(session, { lane, attemptId }))),
  );
  for (const end of ends) if (end.status === "rejected") throw end.reason;
  return planStatus(session, plan);
}
