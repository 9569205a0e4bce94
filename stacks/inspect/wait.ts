import type { Context } from "../../lanes/context";
import { epochSeconds, parseTime } from "../../util/clock";
import { formatDuration } from "../../util/duration";
import { backoff, Deadline, pollUntil } from "../../util/waiting";
import { warningOnce } from "../../util/warnings";
import type { Target } from "../target";
import { poll, type PollResult } from "./poll";

/** Compute Engine may stop a VM a little late, and its shutdown takes time. */
const AFTER_DEADLINE_SECONDS = 300;
const WITHOUT_DEADLINE_SECONDS = 3_600;

function describeProgress({ lane, current_phase, progress, status, reason }: PollResult): string {
  return `${lane}: ${[current_phase, progress, status === "stalled" && reason].filter(Boolean).join(", ")}`;
}

/** Without `timeoutSeconds` it waits until a little after the VM's own deadline. */
export async function wait(context: Context, target: Target, timeoutSeconds?: number): Promise<PollResult> {
  const deadline = new Deadline(timeoutSeconds ?? WITHOUT_DEADLINE_SECONDS);
  const polling = warningOnce(context);
  let { attemptId } = target;
  let lastSaid = "";
  const read = async (): Promise<PollResult> => {
    const result = await poll(polling, { ...target, attemptId });
    if (result.final) return result;
    // Once it has a VM, the wait is for this attempt, even if the lane is launched again meanwhile.
    if (result.instance_status === "RUNNING") attemptId ??= String(result.attempt_id);
    if (timeoutSeconds === undefined && result.deadline)
      deadline.reset(
        Math.max(parseTime(result.deadline) - epochSeconds(), -deadline.elapsed()) + AFTER_DEADLINE_SECONDS,
      );
    const progress = describeProgress(result);
    context.progress?.(
      `${progress}\n${String(result.log_tail_excerpt)
        .split(/[\r\n]/)
        .at(-1)}`,
    );
    if (progress !== lastSaid) context.say(progress);
    lastSaid = progress;
    return result;
  };
  const interval = backoff(0.5, 15, 1 / 60);
  const result = await pollUntil({ read, isDone: ({ final }) => final, deadline, interval, signal: context.signal });
  if (result.final) return result;
  const note = `There is no final verdict after ${formatDuration(deadline.elapsed())}. The lane was not touched; wait again. ${result.note ?? ""}`;
  return { ...result, ok: false, timed_out: true, reason: "wait_timeout", note: note.trim() };
}
