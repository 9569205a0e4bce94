// `cancel`: once it has succeeded, nothing that was asked for before it starts or keeps billing.
import { isStopped, type Instance } from "../../cloud/compute-resources";
import { CloudError, LoginError } from "../../cloud/http";
import { asLaneError, laneError } from "../../lanes/errors";
import { MARK_SECONDS, markCancelled } from "../../lanes/lifecycle/cancellation";
import { LAUNCH_SECONDS } from "../../lanes/lifecycle/claim";
import { hasOtherOwner, otherOwnerError } from "../../lanes/lifecycle/decision";
import { endDetached, tearDownDetached } from "../../lanes/lifecycle/detached";
import { deleteVm, release, stopInstance } from "../../lanes/lifecycle/release";
import {
  attemptRunBy,
  instanceName,
  LABEL,
  leaderNameOf,
  nodeNamePattern,
  ownerLabel,
  stackName,
  type LaneId,
} from "../../lanes/names";
import { changeLease } from "../../lanes/record/lease";
import { RECORD } from "../../lanes/record/objects";
import { detachedState } from "../../lanes/state/detached";
import { despiteDamage, observeLane, type LaneView, type Observation } from "../../lanes/state/observe";
import { queuedLaunchOf } from "../../lanes/state/queue";
import { classify, classifyNodes, isFinal } from "../../lanes/state/verdict";
import { allDespiteFailure, andInAnyCase, LaneError } from "../../util/errors";
import { backoff, Deadline, pause, pollUntil } from "../../util/waiting";
import { warningOnce, type Warning } from "../../util/warnings";
import { closeLaunch } from "../runner/close";
import { wakeIfInstalled } from "../runner/installation";
import type { Session } from "../session";
import { exists, unknownTargetError } from "../target";
import { endAttempt, tearDownLatest, withoutAttempt, type TeardownResult, type TeardownTarget } from "./end-attempt";

/** For an insert that Compute Engine has accepted, and whose VM it does not show yet. */
const INSERT_SECONDS = 300;

/** The mark would end another owner's launch, so this comes before it. */
function checkOwner({ options }: Session, lane: LaneId, view: LaneView, principal: string): void {
  if (options.force) return;
  const isLive = (seen: Observation): boolean => ["live", "pending"].includes(classify(seen).stage);
  const others = view.attempts.find((seen) => isLive(seen) && hasOtherOwner(seen, principal));
  if (others) throw otherOwnerError(lane, others.spec?.owner);
  const { owner = principal } = queuedLaunchOf(view) ?? {};
  if (owner !== principal) throw otherOwnerError(lane, owner);
}

/** Waits until a launch that has claimed the lane has given up, or its VM can be seen and so deleted. */
async function awaitLaunch(session: Session, lane: LaneId): Promise<LaneView> {
  // A launcher reads the mark just before its insert. One that has been silent this long is dead or asleep.
  const launcher = new Deadline(LAUNCH_SECONDS);
  const mayStillGetVm = (attempt: Observation): boolean =>
    classifyNodes({ ...attempt, launching: attempt.launching && !launcher.passed() }).some(
      ({ seen, verdict }) => !seen.instance && !isFinal(verdict),
    );
  let hasSaid = false;
  const isDone = ({ attempts }: LaneView): boolean => {
    if (!attempts.some(mayStillGetVm)) return true;
    if (!hasSaid) session.say("A launch is under way. Waiting for it to give up, or for its VM.");
    hasSaid = true;
    return false;
  };
  const polling = { deadline: new Deadline(INSERT_SECONDS), interval: backoff(0.3, 3), signal: session.signal };
  const view = await pollUntil({ read: () => observeLane(session, lane), isDone, ...polling });
  if (isDone(view)) return view;
  throw laneError(
    "stop_unconfirmed",
    `Compute Engine is still creating the VM of ${stackName(lane)}. Run the command again.`,
  );
}

/** A freed lease that names the latest attempt also tells a VM that boots late to run nothing. */
async function replaceLease(session: Session, lane: LaneId, view: LaneView): Promise<LaneView> {
  const { damagedLease, current } = view;
  if (!damagedLease) return view;
  session.warn(
    `The lease of ${stackName(lane)} could not be read. It is replaced, and a copy is kept.`,
    "record_damaged",
  );
  const lease = {
    attemptId: current?.attemptId ?? null,
    previousAttemptId: null,
    project: session.site.project,
    instanceName: current?.instance ? leaderNameOf(current.instance) : instanceName(session.namePrefix, lane),
    held: current !== undefined,
    launcher: null,
    queued: null,
  };
  await RECORD.lease.replaceDamaged(session.cloud.bucket, lane, lease, damagedLease);
  return observeLane(session, lane);
}

/** It comes after the VM's end, which it must not hold up. The mark alone keeps the runner from launching the lane. */
async function takeFromRunner(session: Session, lane: LaneId, first: LaneView, note: string): Promise<void> {
  if (!first.detached) return;
  const { revision, plan } = first.detached;
  await endDetached(session, lane, revision, { reason: "cancelled", note, tornDown: true });
  await tearDownDetached(session, lane);
  if (plan === null) await closeLaunch(session, lane, revision);
}

/** From the mark until no launch is left that could make a VM. */
async function stopLaunches(session: Session, lane: LaneId, first: LaneView): Promise<LaneView> {
  const principal = await session.cloud.credentials.principal();
  checkOwner(session, lane, first, principal);
  await markCancelled(session, lane, principal, first.current?.attemptId);
  const view = await replaceLease(session, lane, await awaitLaunch(session, lane));
  // Freeing a held lease clears this too, and an object takes only one write a second.
  if (view.lease?.queued && !view.lease.held)
    await changeLease(session.cloud.bucket, lane, ({ queued }) => (queued ? { queued: null } : undefined));
  return view;
}

/**
 * Ends every attempt that the view has, whichever of them the lease names by now. An interrupted --replace leaves the
 * lease to an attempt without a VM while the earlier VM runs on, and a reconnect may then take the lease back.
 */
async function endAll(session: Session, target: TeardownTarget, view: LaneView): Promise<TeardownResult> {
  const reported = view.attempts.find(({ instance }) => instance) ?? view.current;
  for (const { attemptId } of view.attempts.filter((seen) => seen !== reported))
    await release(session, target.lane, attemptId, session.options);
  return tearDownLatest(session, { ...target, attemptId: undefined }, { ...view, current: reported });
}

/** When the record cannot be reached, Compute Engine's own labels are enough to stop the VM. Its disk stays. */
async function stopWithoutRecord(
  session: Session,
  { lane, attemptId }: TeardownTarget,
  cause: CloudError,
): Promise<never> {
  const { compute, credentials } = session.cloud;
  const { vms } = await compute.reachableInstances(nodeNamePattern(instanceName(session.namePrefix, lane), lane));
  const own = vms.filter((vm) => {
    const found = attemptRunBy(vm);
    return found && stackName(found.lane) === stackName(lane) && (attemptId ?? found.attemptId) === found.attemptId;
  });
  if (own.length === 0) throw cause;
  const stop = async (vm: Instance): Promise<void> => {
    const owner = vm.labels[LABEL.owner];
    if (owner && !session.options.force && owner !== ownerLabel(await credentials.principal()))
      throw otherOwnerError(lane, undefined);
    // A VM in Compute Engine's queue cannot be stopped, and has no disk yet.
    await (vm.status === "PENDING" ? deleteVm(session, vm) : stopInstance(session, vm));
  };
  await allDespiteFailure(own.filter(({ status }) => !isStopped(status)).map(stop));
  const known = asLaneError(cause) as LaneError;
  const stopped = "The VM is stopped, and any unsaved evidence is kept on its disk. The rest of the cancel failed:";
  throw known.with({ vm_stopped: true }, `${stopped} ${known.message}`);
}

/** Runs `work` so that neither a damaged record nor one that cannot be reached keeps the VM running. */
async function whateverTheRecord<T>(
  session: Session,
  target: TeardownTarget,
  work: (session: Session) => Promise<T>,
): Promise<T> {
  try {
    return await work(despiteDamage(session));
  } catch (error) {
    if (!(error instanceof CloudError) || error instanceof LoginError) throw error;
    return stopWithoutRecord(session, target, error);
  }
}

/** A later launch counts only once it has a VM. Until then it may be this attempt's retry. */
function isLatest(attemptId: string, { current, lease }: LaneView): boolean {
  const hasHadVm = current && Boolean(current.ack ?? current.status ?? current.result) && !classify(current).incomplete;
  return attemptId === current?.attemptId || (!hasHadVm && attemptId === lease?.previousAttemptId);
}

/** With an attempt that is not the lane's latest, it ends only that attempt. */
export async function cancel(given: Session, target: TeardownTarget): Promise<TeardownResult> {
  const warnings: Warning[] = [];
  const result = await cancelLane(warningOnce(given, warnings), target);
  return { ...result, warnings: [...warnings, ...(result.warnings ?? [])] };
}

function cancelLane(given: Session, target: TeardownTarget): Promise<TeardownResult> {
  const { lane, attemptId } = target;
  return whateverTheRecord(given, target, async (session) => {
    const first = await observeLane(session, lane, { withDetached: true });
    if (attemptId && !isLatest(attemptId, first)) return endAttempt(session, { ...target, attemptId });
    const view = await stopLaunches(session, lane, first);
    const marked = new Deadline(MARK_SECONDS);
    try {
      const isUnknown = !view.lease && !exists(view.current);
      if (isUnknown && !first.detached) {
        const unknown = unknownTargetError(session, { lane });
        throw unknown.with({}, `${unknown.message} If a launch of it was only beginning, that launch is cancelled.`);
      }
      const ending = isUnknown ? Promise.resolve(withoutAttempt(lane, null)) : endAll(session, target, view);
      const result = await andInAnyCase(ending, () =>
        takeFromRunner(session, lane, first, "It was cancelled while it waited for the runner."),
      );
      // Other lanes of its plan may need this one, or wait for its slot under maxParallel.
      if (first.detached?.plan && !first.detached.ended) await wakeIfInstalled(session);
      // The lane's last attempt is not what was cancelled.
      const waited = ["waiting", "ended"].includes(detachedState({ ...view, detached: first.detached }) ?? "");
      return waited ? { ...withoutAttempt(lane, result.pod_name), stack_removed: result.stack_removed } : result;
    } finally {
      await pause(marked.left(), undefined);
    }
  });
}

/** For a plan's lane, which may never have been launched or be long gone. The caller has to wait `MARK_SECONDS`. */
export function cancelIfInUse(given: Session, lane: LaneId): Promise<unknown> {
  return whateverTheRecord(given, { lane }, async (session) => {
    const first = await observeLane(session, lane, { withDetached: true });
    const view = await stopLaunches(session, lane, first);
    const isInUse = ({ lease, attempts }: LaneView): boolean =>
      Boolean(lease?.held || lease?.queued) ||
      attempts.some(({ instance, spec, teardown }) => instance ?? (spec && !teardown));
    const ending: Promise<unknown> = [first, view].some(isInUse) ? endAll(session, { lane }, view) : Promise.resolve();
    await andInAnyCase(ending, () =>
      takeFromRunner(session, lane, first, "Its plan was cancelled before it was launched."),
    );
  });
}
