// What a person does to a plan: look at it, decide at its gates, or cancel it.
import pLimit from "p-limit";
import { NO_GENERATION } from "../../cloud/storage";
import { asLaneError, laneError } from "../../lanes/errors";
import { MARK_SECONDS } from "../../lanes/lifecycle/cancellation";
import { RECORD } from "../../lanes/record/objects";
import type { GateDecision } from "../../lanes/record/schemas";
import { epochSeconds } from "../../util/clock";
import { pause } from "../../util/waiting";
import type { Session } from "../session";
import { cancelIfInUse } from "../teardown/cancel";
import type { Plan } from "./document";
import { reportPlan, type PlanResult } from "./report";
import { gateOf, PlanReader, type EndedTries, type LaneState } from "./state";

/** It reaches the next lane as a variable. */
const NOTE_LIMIT = 8_000;

export async function planStatus(session: Session, plan: Plan, ended?: EndedTries): Promise<PlanResult> {
  return reportPlan(plan, await new PlanReader(session, plan, ended).readWithCancellation());
}

/** `name` may be a matrix's, for all its lanes that are at a gate. It may be left out when only one gate is open. */
export async function decideGate(
  session: Session,
  plan: Plan,
  name: string | undefined,
  decision: GateDecision["decision"],
  note: string,
): Promise<PlanResult> {
  if (note.length > NOTE_LIMIT)
    throw laneError("invalid_settings", `--note may have ${NOTE_LIMIT} characters at most.`);
  const lanes = await new PlanReader(session, plan).read();
  const open = lanes.filter(({ state }) => state === "gate");
  const isNamed = ({ planned }: LaneState): boolean =>
    name === undefined || [planned.name, planned.group].includes(name);
  // If no such gate is open, the decided ones are used. So repeating a decision succeeds, and changing it is refused.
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
    const wanted = {
      decision,
      gate: gateOf(planned, seen, verdict) ?? "",
      note,
      by,
      at: epochSeconds(),
    };
    await RECORD.decision.write(session.cloud.bucket, seen, wanted, NO_GENERATION);
    const stands = await RECORD.decision.read(session.cloud.bucket, seen);
    if (stands?.decision !== decision || stands.note !== note) {
      const advice =
        "A decision stands, since later lanes may have acted on it. After a rejection, `plan run --rerun-failed` runs the lane again.";
      throw laneError("already_decided", `${planned.name} was already ${stands?.decision} by ${stands?.by}. ${advice}`);
    }
  }
  return planStatus(session, plan);
}

/** The cancellation is stored first, so that nothing starts another lane meanwhile. */
export async function cancelPlan(session: Session, plan: Plan): Promise<PlanResult> {
  // If it cannot be stored, the VMs are stopped all the same, and the failure is reported afterwards.
  const marking = await Promise.allSettled([
    RECORD.planCancellation.write(session.cloud.bucket, plan, { at: epochSeconds() }),
  ]);
  const limit = pLimit(plan.maxParallel);
  // Lanes are found by name, and not by the plan's request ids: a lane may have been edited since its VM was launched.
  const ends = await Promise.allSettled(plan.lanes.map(({ lane }) => limit(() => cancelIfInUse(session, lane))));
  await pause(MARK_SECONDS, session.signal);
  for (const end of [...ends, ...marking]) if (end.status === "rejected") throw end.reason;
  return planStatus(session, plan).catch((error: unknown) => {
    const known = asLaneError(error);
    throw known?.with({}, `The plan is cancelled, but its state could not be read back: ${known.message}`) ?? error;
  });
}
