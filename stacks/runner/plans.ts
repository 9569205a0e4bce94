// Which plan a command means: the one that was submitted under its issue and name, and otherwise the file as it is now.
import { CloudError } from "../../cloud/http";
import { laneError } from "../../lanes/errors";
import type { PlanId } from "../../lanes/record/objects";
import { LaneError } from "../../util/errors";
import { compilePlan, identifyPlan } from "../plan/compile";
import { cancelPlan, decideGate, planStatus } from "../plan/decide";
import type { Plan } from "../plan/document";
import type { PlanResult } from "../plan/report";
import { runPlan, type RunOptions } from "../plan/run";
import type { EndedTries } from "../plan/state";
import { fromStored, readStoredPlan } from "../plan/stored";
import type { Session } from "../session";
import { cancelSubmitted, decideSubmitted, submittedStatus, watchSubmitted, type Decision } from "./submitted-plan";
import { WorkStore, type Work } from "./work";

interface PlanAction {
  local: (plan: Plan) => Promise<PlanResult>;
  submitted: (store: WorkStore, work: Work) => Promise<PlanResult>;
  /** What is still done to the file's plan, before the failure is reported, if the submitted one cannot be looked up. */
  despiteOutage?: (plan: Plan) => Promise<unknown>;
}

function identify(session: Session, path: string): PlanId {
  try {
    return identifyPlan(session, path);
  } catch (error) {
    if (!(error instanceof LaneError)) throw error;
    throw error.with(
      {},
      `${error.message} A plan that was run or submitted can be named by --issue and --name instead.`,
    );
  }
}

/** `which` is a file's path, or the issue and name of a plan that was submitted or run. */
async function onPlan(session: Session, which: string | PlanId, action: PlanAction): Promise<PlanResult> {
  const id = typeof which === "string" ? identify(session, which) : which;
  let store: WorkStore | undefined;
  let work: Work | undefined;
  try {
    store = await WorkStore.of(session);
    work = await store?.find(id);
  } catch (error) {
    if (error instanceof CloudError && typeof which === "string")
      await action.despiteOutage?.(compilePlan(session, which));
    throw error;
  }
  if (store && work) return action.submitted(store, work);
  if (typeof which === "string") return action.local(compilePlan(session, which));
  const stored = await readStoredPlan(session, which);
  if (stored) return action.local(fromStored(stored));
  const note = `No plan named ${which.name} has been run or submitted for issue ${which.issue}. \`lanes runner status\` lists the submitted ones that have not ended.`;
  throw laneError("unknown_plan", note);
}

export const showPlan = (session: Session, which: string | PlanId, ended?: EndedTries): Promise<PlanResult> =>
  onPlan(session, which, {
    local: (plan) => planStatus(session, plan, ended),
    submitted: (store, work) => submittedStatus(session, store, work, ended),
  });

export const decideOnPlan = (session: Session, which: string | PlanId, asked: Decision): Promise<PlanResult> =>
  onPlan(session, which, {
    local: (plan) => decideGate(session, plan, asked.lane, asked.decision, asked.note),
    submitted: (store, work) => decideSubmitted(session, store, work, asked),
  });

export const endPlan = (session: Session, which: string | PlanId): Promise<PlanResult> =>
  onPlan(session, which, {
    local: (plan) => cancelPlan(session, plan),
    submitted: (store, work) => cancelSubmitted(session, store, work),
    despiteOutage: (plan) => cancelPlan(session, plan),
  });

/** `lanes plan run` without --detach. */
export async function runOrWatch(session: Session, path: string, options: RunOptions): Promise<PlanResult> {
  const plan = compilePlan(session, path);
  const store = await WorkStore.of(session);
  const work = await store?.find(plan);
  if (store && work?.isOpen) return watchSubmitted(session, store, work, options);
  // From here on the file is the plan again.
  if (work) await store?.delete(work);
  return runPlan(session, plan, options, async () => !(await (await WorkStore.of(session))?.readOpen(plan)));
}
