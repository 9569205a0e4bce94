import { canRenewLogin } from "../../cloud/identity";
import { interruptedError, laneError, waitingForLogin } from "../../lanes/errors";
import { attemptTime, laneWord, type LaneId } from "../../lanes/names";
import { billingNote } from "../../lanes/state/summary";
import { OBJECT_NAMES } from "../../startup/contract/constants";
import { epochSeconds, parseTime } from "../../util/clock";
import { formatDuration } from "../../util/duration";
import type { LaneError } from "../../util/errors";
import { plainText } from "../../util/terminal-text";
import { backoff, Deadline, ignoreAbort, pollUntil } from "../../util/waiting";
import { warningOnce } from "../../util/warnings";
import { UNKNOWN_FIELDS } from "../compat/fields";
import type { Session } from "../session";
import { poll, type PollResult, type PollTarget } from "./poll";

/** Compute Engine may stop a VM a little late, and its shutdown takes time. */
const AFTER_DEADLINE_SECONDS = 300;
const LONGEST_HEARTBEAT_SECONDS = 330;
const WITHOUT_DEADLINE_SECONDS = 3_600;

function describeProgress({ lane, phase, current_phase, progress, status, reason }: PollResult): string {
  return `${lane}: ${[phase === "queued" ? phase : current_phase, progress, status === "stalled" && reason].filter(Boolean).join(", ")}`;
}

/** A launch that gives up leaves the lane's earlier attempt as its latest, whose verdict is not this launch's. */
function unlessEarlier(result: PollResult, last: Running | undefined): PollResult {
  const since = last?.queued_since ? Math.floor(parseTime(last.queued_since)) : attemptTime(last?.attempt_id ?? "");
  const isEarlier = result.attempt_id ? attemptTime(result.attempt_id) < since : last?.queued_since !== undefined;
  // The runner notes why it gave up, so its lanes need no such guess.
  if (!isEarlier || last?.detached) return result;
  const { issue, lane, lane_suffix } = result;
  const note = "The launch was cancelled or gave up before it had a VM.";
  const verdict = { status: "dead", final: true, reason: "launch_incomplete", note } as const;
  return { ...UNKNOWN_FIELDS, ok: true, issue, lane, lane_suffix, current_phase: "terminal_queue_vanish", ...verdict };
}

/** What the message after an interruption needs. A launch's result has it too. */
type Running = Pick<
  PollResult,
  | "attempt_id"
  | "instance_name"
  | "machine_type"
  | "node_count"
  | "hourly_usd"
  | "deadline"
  | "queued_since"
  | "detached"
>;

function interruption(lane: LaneId, last: Running | undefined): LaneError {
  if (!last) return interruptedError("The lane was not touched, and may be billing.");
  const { attempt_id, instance_name, machine_type, hourly_usd, deadline } = last;
  const note = last.queued_since
    ? `Its launch still waits${last.detached ? ", and the runner goes on with it" : " for capacity"}. To end it, run \`lanes cancel ${laneWord(lane)}\`.`
    : billingNote(lane, last);
  return interruptedError(note, { attempt_id, instance_name, machine_type, hourly_usd, deadline });
}

/** Without `timeoutSeconds` it waits until a little after the VM's own deadline. */
export async function wait(
  context: Session,
  target: PollTarget,
  timeoutSeconds?: number,
  launched?: Running,
): Promise<PollResult> {
  const deadline = new Deadline(timeoutSeconds ?? WITHOUT_DEADLINE_SECONDS);
  const polling = warningOnce(context);
  let { attemptId } = target;
  let lastSaid = "";
  let lastSeen = launched;
  let needsLogin = false;
  const undamaged = new Deadline(LONGEST_HEARTBEAT_SECONDS);
  const read = async (): Promise<PollResult> => {
    const result = await poll(polling, { ...target, attemptId });
    if (result.final) return unlessEarlier(result, lastSeen);
    if (result.ok) lastSeen = result;
    // A live guest writes its status anew at each heartbeat. No other damage passes by itself.
    if (result.damaged_object && !(result.damaged_object.endsWith(OBJECT_NAMES.status) && !undamaged.passed()))
      throw laneError("lookup_failed", String(result.note), { fields: { damaged_object: result.damaged_object } });
    if (!result.damaged_object) undamaged.reset(LONGEST_HEARTBEAT_SECONDS);
    if (result.reason === "login_expired" && !canRenewLogin(context.env))
      throw laneError("login_expired", String(result.note), { fields: { retryable: true } });
    if (result.reason === "login_expired" && !needsLogin)
      context.warn(waitingForLogin(String(result.note)), result.reason);
    needsLogin = result.reason === "login_expired";
    // A queued launch has a deadline of its own.
    if (timeoutSeconds === undefined && result.phase === "queued" && result.status === "running")
      deadline.reset(WITHOUT_DEADLINE_SECONDS);
    // Once it has a VM, the wait is for this attempt, even if the lane is launched again meanwhile. The runner's retries
    // are followed.
    if (result.instance_status === "RUNNING" && !result.detached) attemptId ??= String(result.attempt_id);
    if (timeoutSeconds === undefined && result.deadline)
      deadline.reset(
        Math.max(parseTime(result.deadline) - epochSeconds(), -deadline.elapsed()) + AFTER_DEADLINE_SECONDS,
      );
    const progress = describeProgress(result);
    context.progress?.(
      `${progress}\n${plainText(result.log_tail_excerpt ?? "")
        .split("\n")
        .at(-1)}`,
    );
    if (progress !== lastSaid) context.say(progress);
    lastSaid = progress;
    return result;
  };
  const interval = backoff(0.5, 15, 1 / 60);
  const { signal } = context;
  const result = await pollUntil({ read, isDone: ({ final }) => final, deadline, interval, signal }).catch(
    ignoreAbort(signal),
  );
  if (!result) throw interruption(target.lane, lastSeen);
  if (result.final) return result;
  const note = `There is no final verdict after ${formatDuration(deadline.elapsed())}. The lane was not touched; wait again. ${result.note ?? ""}`;
  return { ...result, ok: false, timed_out: true, reason: "wait_timeout", note: note.trim() };
}
