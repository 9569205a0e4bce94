// A lane whose launch waits, for capacity or for the runner. It has no attempt between two tries, so none shows that.
import { isoTime } from "../../util/clock";
import { laneWord, stackName, type LaneId } from "../names";
import type { QueuedLaunch } from "../record/schemas";
import { describeWait, waitsForRunner, type DetachedView } from "./detached";
import { vmsOf } from "./nodes";
import { isAtWork } from "./observe";
import type { Summary } from "./summary";
import { classify, isFinal } from "./verdict";

export type WaitingLaunch = Pick<QueuedLaunch, "owner" | "machineType" | "since">;

function waitingForCapacity({ lease, current }: DetachedView): WaitingLaunch | undefined {
  if (!lease?.queued || !isAtWork(lease.queued)) return undefined;
  const trying = lease.held ? current : undefined;
  if (!trying) return lease.queued;
  const hasVm = vmsOf(trying).some(({ status }) => status !== "PENDING");
  if (hasVm || trying.ack || trying.status || trying.result) return undefined;
  // Its first try may still succeed.
  return lease.queued.failures > 0 || isFinal(classify(trying)) ? lease.queued : undefined;
}

/** The launch that waits, if there is one. It then outranks the lane's latest attempt in every report. */
export function queuedLaunchOf(view: DetachedView): WaitingLaunch | undefined {
  return waitingForCapacity(view) ?? (waitsForRunner(view) ? view.detached : undefined);
}

export const waitsFor = (view: DetachedView): "capacity" | "runner" =>
  waitingForCapacity(view) ? "capacity" : "runner";

/** In the fields of an attempt's summary. */
// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
export function summarizeQueued(lane: LaneId, { owner, machineType, since }: WaitingLaunch, view: DetachedView) {
  const summary = {
    ok: true,
    issue: lane.issue,
    lane_suffix: lane.suffix ?? null,
    lane: stackName(lane),
    status: "running",
    final: false,
    reason: null,
    note:
      waitsFor(view) === "capacity"
        ? `A launch waits for capacity, and nothing bills yet. \`lanes cancel ${laneWord(lane)}\` ends it.`
        : describeWait(lane, view),
    phase: "queued",
    current_phase: "pending",
    machine_type: machineType,
    owner,
  } satisfies Partial<Summary>;
  return { ...summary, attempt_id: null, queued_since: isoTime(since), waits_for: waitsFor(view) };
}
