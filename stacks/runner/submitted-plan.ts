// What a person does to a plan that the runner has been given. Each acts on the plan as it was submitted.
import { laneError } from "../../lanes/errors";
import type { GateDecision } from "../../lanes/record/schemas";
import { andInAnyCase } from "../../util/errors";
import { backoff, Deadline, ignoreAbort, pollUntil } from "../../util/waiting";
import { warningOnce } from "../../util/warnings";
import { cancelPlan, decideGate } from "../plan/decide";
import { reportPlan, type PlanResult } from "../plan/report";
import { asksForRerun } from "../plan/reruns";
import { LONGEST_RUN_SECONDS, staysFor, type RunOptions } from "../plan/run";
import { PlanReader, withReruns, type EndedTries } from "../plan/state";
import type { Session } from "../session";
import { closeWork } from "./close";
import { runnerProblem } from "./health";
import { wakeIfInstalled } from "./installation";
import { describeWork, planOf, type Submission, type Work, type WorkStore } from "./work";

function noteOf({ plan }: Submission, { status, gates }: PlanResult, isOpen: boolean): string | null {
  const flags = `--issue ${plan.issue} --name ${plan.name}`;
  const again = "`lanes plan run FILE --detach --rerun-failed`";
  const left = "The runner no longer has this plan. Run it again to go on.";
  return {
    done: null,
    not_started: isOpen ? "No lane has started yet. The runner will start them." : left,
    running: isOpen ? "Lanes are still running or ready, and the runner goes on with them." : left,
    gate: `Nothing is billing. Decide with \`lanes plan approve ${flags} ${gates[0]} --note …\`, or \`reject\`.${isOpen ? "" : ` ${left}`}`,
    failed: `Not every lane succeeded. Mend what failed, and run ${again}.`,
    cancelled: `The plan was cancelled. ${again} takes it up again.`,
  }[status];
}

export async function submittedStatus(
  session: Session,
  store: WorkStore,
  work: Work,
  ended?: EndedTries,
): Promise<PlanResult> {
  const { submission, isOpen } = work;
  const plan = planOf(submission);
  const [{ lanes, cancelled }, { refusals }, problem] = await Promise.all([
    new PlanReader(session, plan, ended).readWithCancellation(),
    store.readProgress(submission),
    isOpen ? runnerProblem(session) : undefined,
  ]);
  const view = { lanes: withReruns(lanes, submission.reruns), cancelled, refusals: new Map(Object.entries(refusals)) };
  const result = reportPlan(plan, view);
  return {
    ...result,
    detached: true,
    note: noteOf(submission, result, isOpen),
    warnings: [...result.warnings, ...(problem ? [problem] : [])],
  };
}

export type Decision = { lane?: string } & Pick<GateDecision, "decision" | "note">;

export async function decideSubmitted(
  session: Session,
  store: WorkStore,
  work: Work,
  { lane, decision, note }: Decision,
): Promise<PlanResult> {
  const warnings: PlanResult["warnings"] = [];
  try {
    await decideGate(session, planOf(work.submission), lane, decision, note);
  } finally {
    // Of a matrix, some gates may have been decided before another was refused.
    if (work.isOpen) await wakeIfInstalled(warningOnce(session, warnings));
  }
  const result = await submittedStatus(session, store, work);
  return { ...result, warnings: [...warnings, ...result.warnings] };
}

/** It needs no runner, so it also ends the work of one that is failing or gone. */
export async function cancelSubmitted(session: Session, store: WorkStore, work: Work): Promise<PlanResult> {
  const { submission, isOpen } = work;
  const { owner } = submission;
  if (isOpen && !session.options.force && owner !== (await session.cloud.credentials.principal())) {
    const note = `${owner} submitted ${describeWork(submission)}. Ending it takes --force.`;
    throw laneError("owned_by_another", note, { fields: { owner } });
  }
  await andInAnyCase(cancelPlan(session, planOf(submission)), async () => isOpen && closeWork(session, store, work));
  return submittedStatus(session, store, { ...work, isOpen: false });
}

/** `lanes plan run` without --detach, while the runner has the plan. */
export async function watchSubmitted(
  given: Session,
  store: WorkStore,
  first: Work,
  options: RunOptions,
): Promise<PlanResult> {
  const session = warningOnce(given);
  const name = describeWork(first.submission);
  if (asksForRerun(options))
    throw laneError(
      "plan_busy",
      `The runner has ${name}. Add --detach to ${options.rerunFailed ? "--rerun-failed" : "--rerun"}, or cancel the plan first.`,
    );
  session.say(`The runner has ${name}, so this command only watches it. To hand it an edited file, pass --detach.`);
  let last: PlanResult | undefined;
  const read = async (): Promise<boolean> => {
    const work = (await store.find(first.submission.plan)) ?? { ...first, isOpen: false };
    last = await submittedStatus(session, store, work);
    for (const { code, note } of last.warnings) if (code.startsWith("runner_")) session.warn(note, code);
    await options.onProgress?.(last);
    return options.once || !work.isOpen || !staysFor(last, options);
  };
  const deadline = new Deadline(options.timeoutSeconds ?? LONGEST_RUN_SECONDS);
  const { signal } = session;
  if (!(await read()))
    await pollUntil({ read, isDone: Boolean, deadline, interval: backoff(1, 15, 1 / 60), signal }).catch(
      ignoreAbort(signal),
    );
  return last as PlanResult;
}
