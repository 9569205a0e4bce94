// A launch that follows an attempt which the cloud ended: it goes on from there, or says how to.
import { isDeepStrictEqual } from "node:util";
import type { Context } from "../../lanes/context";
import { isRetried } from "../../lanes/reasons";
import { pinInputs } from "../../lanes/request/inputs/pin";
import type { LaunchRequest } from "../../lanes/request/request";
import { resumeAfter } from "../../lanes/request/resume";
import { workloadDigest } from "../../lanes/request/workload";
import { latestStatus, observeAttempt, type LaneView } from "../../lanes/state/observe";
import { classify, wasNeverLaunched } from "../../lanes/state/verdict";

/** `isRetrying` is for `--retries`, whose first run may have died with the laptop before it could retry. A rerun starts over. */
export async function afterInterruption(
  context: Context,
  request: LaunchRequest,
  { current, lease }: LaneView,
  isRetrying: boolean,
): Promise<LaunchRequest> {
  const { lane, options } = request;
  const before = current && wasNeverLaunched(classify(current)) ? lease?.previousAttemptId : undefined;
  const last = before ? await observeAttempt(context, lane, before) : current;
  const reason = last && classify(last).reason;
  if (!last?.spec || !isRetried(reason)) return request;
  const { guest } = last.spec;
  // If the interrupted attempt had the same --resume-from, this is the same command again, and its work should go on.
  if (options.resumeFrom !== undefined && !guest.resumeFrom.includes(options.resumeFrom)) return request;
  const ended = `${last.attemptId} ended as ${reason}`;
  const isSame = last.spec.workloadDigest === workloadDigest(request) && last.spec.owner === request.owner;
  if (isRetrying && isSame) {
    context.warn(`${ended}, so this launch resumes it. To start over, launch without --retries.`, "resuming");
    const resumeFrom = await resumeAfter(context, lane, guest, options);
    if (isDeepStrictEqual(guest.pinnedInputs, request.pinnedInputs))
      return { ...request, options: { ...options, resumeFrom } };
    // A source has moved on, and the work that is resumed began with its earlier data.
    const inputs = await pinInputs(context, options, guest.pinnedInputs);
    const bootDiskGb = Math.max(options.bootDiskGb, last.spec.bootDiskGb);
    return { ...request, ...inputs, options: { ...options, resumeFrom, bootDiskGb } };
  }
  if (!latestStatus(last)?.workloadStartedAt) return request;
  const why = isRetrying ? ", since the code or the command has changed" : "";
  context.warn(
    `${ended}, and this launch does not resume it${why}. To do so, pass --replace --resume-from ${last.attemptId}.`,
    "not_resumed",
  );
  return request;
}
