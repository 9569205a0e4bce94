import { CloudError, LoginError } from "../../cloud/http";
import { canRenewLogin } from "../../cloud/identity";
import type { Context } from "../../lanes/context";
import { latestStatus, observeOne, type Observation } from "../../lanes/state/observe";
import { classify, classifyNodes, isFinal, type Verdict } from "../../lanes/state/verdict";
import { Deadline, pollUntil } from "../../util/waiting";
import { chooseNode, observeTarget, type Target } from "../target";
import { LogReader, type Sink } from "./log-reader";
import { lastLines } from "./log-tail";

const OUTAGE_SECONDS = 300;
/** A login that expires on a Friday may not be renewed before Monday. */
const LOGIN_SECONDS = 4 * 86_400;
const LOGIN_INTERVAL_SECONDS = 5;

export interface LogOptions {
  follow: boolean;
  setup: boolean;
  /** Begins with that many of the last lines. */
  tail?: number;
  /** The setup's output first, and then the workload's. */
  withSetup?: boolean;
}

export async function logs(
  context: Context,
  target: Target,
  { follow, setup, tail, withSetup }: LogOptions,
  sink: Sink,
): Promise<void> {
  const attempt = await observeTarget(context, target);
  let seen = chooseNode(attempt, target.node);
  if (attempt.nodes && target.node === undefined)
    context.say(`This is the log of node 0 of ${attempt.nodes.length}. --node chooses another.`);
  // Only the other nodes may know that this one has ended.
  const verdictOn = (all: Observation): Verdict => classifyNodes(all)[target.node ?? 0]?.verdict ?? classify(all);
  let verdict = verdictOn(attempt);
  const outage = new Deadline(OUTAGE_SECONDS);
  // A pager may hold a piece for hours, and that is no outage.
  const write: Sink = (bytes) => sink(bytes).then(() => outage.reset(OUTAGE_SECONDS));
  const end = tail === undefined ? undefined : lastLines(tail, latestStatus(seen)?.logTail);
  let before = withSetup ? new LogReader(context, seen, write, { log: "setup" }) : undefined;
  // The guest pushes all of the setup's output before any of the workload's, so one more read of it leaves no gap.
  const afterSetup: Sink = async (bytes) => {
    await before?.read();
    before = undefined;
    await write(bytes);
  };
  const reader = new LogReader(context, seen, afterSetup, { log: setup ? "setup" : "workload", tail: end });
  let isFirst = true;
  let loginWait: Deadline | undefined;
  const read = async (): Promise<{ isWhole: boolean } | undefined> => {
    try {
      if (!isFirst) {
        const all = await observeOne(context, seen.lane, seen.attemptId);
        [seen, verdict] = [chooseNode(all, target.node), verdictOn(all)];
      }
      isFirst = false;
      await before?.read();
      const isWhole = await reader.read();
      outage.reset(OUTAGE_SECONDS);
      if (loginWait) context.say("The login works again.");
      loginWait = undefined;
      return { isWhole };
    } catch (error) {
      if (!follow || !(error instanceof CloudError)) throw error;
      if (error instanceof LoginError) {
        if (!canRenewLogin(context.env) || loginWait?.passed()) throw error;
        if (!loginWait) context.say(`${error.message}. The log goes on once there is a new login.`);
        loginWait ??= new Deadline(LOGIN_SECONDS);
        outage.reset(OUTAGE_SECONDS);
      } else if (outage.passed()) throw error;
      else context.say(`Still following, though a lookup failed: ${error.message}`);
      return undefined;
    }
  };
  const last = await pollUntil({
    read,
    isDone: (found) => found !== undefined && (found.isWhole || !follow || isFinal(verdict)),
    // The VM's run limit ends the lane, and with it this wait.
    deadline: new Deadline(Infinity),
    interval: () => (loginWait ? LOGIN_INTERVAL_SECONDS : 1),
    signal: context.signal,
  });
  if (last?.isWhole) return;
  if (setup) {
    if (reader.cursor.position === 0) context.say("There is no output of setup in the record.");
  } else if (verdict.ending?.workloadStarted === false) {
    if (!withSetup) context.warn("The workload never began. See `lanes logs --setup`.");
  } else if (isFinal(verdict))
    context.warn("The whole log was not saved. This is what was pushed while it ran; `lanes fetch` may have its tail.");
}
