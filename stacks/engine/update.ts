// One `pulumi up` of a launch, on one rung.
import { CloudError } from "../../cloud/http";
import { readReports, reportedError, writeHandoff, type Handoff, type Report } from "../../lanes/component/handoff";
import { despiteInterruption } from "../../lanes/context";
import type { LaneId } from "../../lanes/names";
import { variableOf } from "../../lanes/settings/options";
import { nodesOf } from "../../lanes/state/nodes";
import { observeOne } from "../../lanes/state/observe";
import { classify } from "../../lanes/state/verdict";
import { LaneError } from "../../util/errors";
import { Deadline, ignoreAbort, pollUntil, withTimeLimit } from "../../util/waiting";
import type { Session } from "../session";
import { capacityErrorIn, refusesSpotNotice } from "./output";
import type { EngineRun } from "./run";
import { Stack } from "./stack";
import { enginesOf } from "./start-limit";

type Decided = Extract<Report, { kind: "decision" }>;

export type Update = { decision: Decided; failure?: undefined } | { decision?: Decided; failure: Failure };

interface Failure {
  error: LaneError;
  /** Whether the program or a hook gave the error, as opposed to the engine or the provider. */
  isOurs: boolean;
  capacity: ReturnType<typeof capacityErrorIn>;
  refusedSpotNotice: boolean;
}

const STALL_CHECK_SECONDS = 5;
const DECISION_CHECK_SECONDS = 0.1;

const decisionIn = (reports: Report[]): Decided | undefined => reports.find((each) => each.kind === "decision");

/** Google's provider waits twenty minutes for a VM that has come and gone unseen, or that never leaves its queue. */
async function isStalled(session: Session, lane: LaneId, stack: Stack): Promise<boolean> {
  const decision = decisionIn(readReports(stack.folder));
  if (!decision || decision.outcome === "reconnected") return false;
  try {
    const seen = await observeOne(despiteInterruption(session), lane, decision.attemptId);
    return (
      !seen.ack && nodesOf(seen).some((node) => classify(node).stage === "ended" && node.instance?.status !== "RUNNING")
    );
  } catch (error) {
    if (!(error instanceof CloudError)) throw error;
    session.say(`A lookup failed during the create: ${error.message}`);
    return false;
  }
}

/** Runs the engine until it ends or stalls. Once the program has decided, the engine mostly waits, so `onDecided` is told. */
async function watchedUp(
  session: Session,
  stack: Stack,
  { lane, options }: Handoff["request"],
  seconds: number,
  onDecided: () => void,
): Promise<EngineRun> {
  // The update deletes the lease of the attempt before, whose hook takes these from its environment.
  const env = {
    [variableOf("force")]: String(options.force),
    [variableOf("discardEvidence")]: String(options.discardEvidence),
  };
  const [run] = await withTimeLimit(seconds, session.signal, (limit) => {
    const { signal } = limit;
    const until = (read: () => Promise<unknown>, every: number): Promise<unknown> =>
      pollUntil({ read, isDone: Boolean, deadline: new Deadline(seconds), interval: () => every, signal });
    const decided = until(() => Promise.resolve(decisionIn(readReports(stack.folder))), DECISION_CHECK_SECONDS);
    const stalled = until(() => isStalled(session, lane, stack), STALL_CHECK_SECONDS);
    const stop = (): void => limit.abort();
    return Promise.all([
      stack.up(signal, env).finally(stop),
      decided.then(onDecided, ignoreAbort(signal)),
      stalled.then(stop, ignoreAbort(signal)),
    ]);
  });
  return run;
}

export async function runUpdate(session: Session, stack: Stack, handoff: Handoff, seconds: number): Promise<Update> {
  writeHandoff(stack.folder, handoff);
  const run = await enginesOf(session).run(session.signal, (endTurn) =>
    watchedUp(session, stack, handoff.request, seconds, endTurn),
  );
  const reports = readReports(stack.folder);
  for (const each of reports) if (each.kind === "warning") session.warn(each.message, each.code);
  const decision = decisionIn(reports);
  if (run.ok && decision) return { decision };
  return {
    decision,
    failure: {
      error: stack.failure(run, decision ? "create_failed" : "launch_failed"),
      isOurs: reportedError(reports) !== undefined,
      capacity: capacityErrorIn(run.output),
      refusedSpotNotice: refusesSpotNotice(run.output),
    },
  };
}
