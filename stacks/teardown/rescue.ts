// Finishes a failed save: boots a copy of the kept disk on a small machine, whose guest saves and runs nothing.
import { isStopped, type Instance } from "../../cloud/compute-resources";
import { CloudError } from "../../cloud/http";
import { describeMachine } from "../../lanes/capacity/machines";
import { fromSettings, insertBody, type Vm } from "../../lanes/component/vm";
import { laneError } from "../../lanes/errors";
import { storeSecrets } from "../../lanes/lifecycle/claim";
import { savingSeconds } from "../../lanes/lifecycle/decision";
import { clearParts } from "../../lanes/lifecycle/parts";
import { deleteVm, release, removeSecrets, stopVm } from "../../lanes/lifecycle/release";
import { deleteSnapshots, snapshotNode } from "../../lanes/lifecycle/snapshot";
import { attemptLabels, LABEL, laneWord, rescueName, snapshotName, stackName } from "../../lanes/names";
import type { Spec } from "../../lanes/record/schemas";
import { readSecrets } from "../../lanes/request/secrets";
import { readAttributes } from "../../lanes/state/attributes";
import { nodesOf } from "../../lanes/state/nodes";
import { observeOne, type Observation } from "../../lanes/state/observe";
import { summaryOf, type Summary } from "../../lanes/state/summary";
import { classify, classifyNodes, isFinal } from "../../lanes/state/verdict";
import { guestMetadata } from "../../startup/script";
import { allDespiteFailure } from "../../util/errors";
import { TOOL_VERSION } from "../../util/package";
import { backoff, Deadline, pollUntil } from "../../util/waiting";
import type { Session } from "../session";
import { observeTarget, type Target } from "../target";

const MACHINE_TYPE = "e2-standard-2";
const DEFAULT_SAVE_SECONDS = 1_800;
const BOOT_SECONDS = 300;

/** The account and the network come from today's settings, never from the record, which guests can write to. */
function rescueVm(
  { options, site }: Session,
  seen: Observation,
  spec: Spec,
  saveSeconds: number,
  diskType: string,
): object {
  const maxRun = Math.ceil(saveSeconds + BOOT_SECONDS);
  const seconds = { ...spec.guest.seconds, maxRun, saveAfterSuccess: saveSeconds };
  const metadata = guestMetadata({
    ...spec.guest,
    ...site,
    attemptId: seen.attemptId,
    nodeRank: seen.node ?? 0,
    lane: stackName(seen.lane),
    toolVersion: TOOL_VERSION,
    proxy: options.proxy ?? null,
    rescue: true,
    seconds,
  });
  const vm: Vm = {
    ...fromSettings(options, { ...attemptLabels(seen.lane, seen.attemptId, seen.node), [LABEL.rescue]: "true" }),
    project: site.project,
    name: rescueName(seen.attemptId, seen.node),
    zone: spec.zone,
    machine: describeMachine(MACHINE_TYPE),
    model: "STANDARD",
    bootDisk: { type: diskType, snapshot: snapshotName(seen.attemptId, seen.node) },
    maxRunSeconds: maxRun,
    // Its disk is only a copy, so it may go with the machine.
    terminationAction: "DELETE",
  };
  return insertBody(vm, metadata);
}

const describe = ({ attemptId, node }: Observation): string =>
  node === undefined ? attemptId : `node ${node} of ${attemptId}`;

const placeOfRescue = ({ attemptId, node }: Observation, { zone }: Spec): { zone: string; name: string } => ({
  zone,
  name: rescueName(attemptId, node),
});

/** Whether an interrupted rescue's VM still runs. One that has stopped is cleared away. */
async function isUnderWay(session: Session, node: Observation, spec: Spec): Promise<boolean> {
  const earlier = await session.cloud.compute.findInstance(placeOfRescue(node, spec));
  if (earlier && isStopped(earlier.status)) await deleteVm(session, earlier);
  return earlier !== undefined && !isStopped(earlier.status);
}

/** The nodes that need a rescue to be started, and that have a disk for it. */
async function nodesToStart(session: Session, attempt: Observation, spec: Spec): Promise<Observation[]> {
  const nodes = classifyNodes(attempt);
  const underWay = await Promise.all(nodes.map(({ seen }) => isUnderWay(session, seen, spec)));
  const due = nodes.filter(({ verdict }, node) => verdict.unsaved && !underWay[node]).map(({ seen }) => seen);
  const disks = await Promise.all(
    due.map(
      async ({ instance, attemptId, node }) =>
        instance ?? session.cloud.compute.findSnapshot(snapshotName(attemptId, node)),
    ),
  );
  const [first] = due;
  if (first && !disks.some(Boolean) && !underWay.includes(true))
    throw laneError("nothing_to_rescue", `There is neither a disk nor a snapshot left of ${describe(first)}.`);
  return due.filter((_, index) => disks[index]);
}

async function startRescue(session: Session, seen: Observation, spec: Spec, saveSeconds: number): Promise<void> {
  const { compute } = session.cloud;
  session.say(`Booting a copy of the disk of ${describe(seen)} on ${MACHINE_TYPE}. The workload does not run again.`);
  if (seen.instance) await snapshotNode({ ...session, warn: session.say }, await stopVm(session, seen));
  const boot = (diskType: string): Promise<void> =>
    compute.insertInstance(spec.zone, rescueVm(session, seen, spec, saveSeconds, diskType));
  // The API's default is a hard disk. It is slow, but its quota is not the one that the kept disk takes.
  await boot("pd-balanced").catch((error: unknown) => {
    if (!(error instanceof CloudError && /QUOTA_EXCEEDED|Quota '[^']*' exceeded/.test(error.message))) throw error;
    session.say(`Trying a slower disk, because ${error.message}`);
    return boot("pd-standard");
  });
}

/** Returns the rescue's VM, if it is still there once it has saved or its time is up. */
async function awaitEnd(
  session: Session,
  place: { zone: string; name: string },
  seconds: number,
): Promise<Instance | undefined> {
  const read = async (): Promise<{ vm?: Instance; hasEnded: boolean }> => {
    const vm = await session.cloud.compute.findInstance(place);
    if (!vm || isStopped(vm.status)) return { vm, hasEnded: true };
    const { phase, persist } = await readAttributes(session, vm);
    return { vm, hasEnded: Boolean(persist) && persist !== "attempted" && phase !== "saving" };
  };
  const polling = { deadline: new Deadline(seconds), interval: backoff(0.3, 10, 1 / 10), signal: session.signal };
  return (await pollUntil({ read, isDone: ({ hasEnded }) => hasEnded, ...polling })).vm;
}

export type RescueResult = Summary & { rescued: boolean };

export async function rescue(session: Session, target: Target): Promise<RescueResult> {
  const seen = await observeTarget(session, target);
  const { lane, attemptId, spec } = seen;
  const verdict = classify(seen);
  if (!isFinal(verdict))
    throw laneError("lane_live", `${stackName(lane)} has not ended. Run \`lanes wait ${laneWord(lane)}\`.`);
  if (!spec)
    throw laneError("nothing_to_rescue", `${attemptId} was not launched by Lanes, so its disk has to be read by hand.`);
  const saveSeconds = session.options.saveTimeout ?? DEFAULT_SAVE_SECONDS;
  const due = await nodesToStart(session, seen, spec);
  // A teardown removed the secrets, and the guest needs their values to mask them.
  if (seen.teardown && due.length > 0) {
    readSecrets(Object.keys(spec.guest.secrets), session);
    await storeSecrets(session, lane, spec);
  }
  const finish = async (node: Observation): Promise<void> => {
    if (due.some((each) => each.node === node.node)) await startRescue(session, node, spec, saveSeconds);
    const seconds = Math.max(savingSeconds(seen), saveSeconds) + BOOT_SECONDS;
    const left = await awaitEnd(session, placeOfRescue(node, spec), seconds);
    if (left) await deleteVm(session, left);
  };
  await allDespiteFailure(nodesOf(seen).map(finish));
  const after = await observeOne(session, lane, attemptId);
  if (after.teardown) await removeSecrets(session, after);
  if (classify(after).unsaved) {
    const { missing, kept_disk } = await summaryOf(session, after);
    const note = `The rescue could not save everything (${missing[0]?.path}: ${missing[0]?.reason}). The disk is still kept. Mend the cause, and run it again.`;
    throw laneError("rescue_incomplete", note, { fields: { attempt_id: attemptId, missing, kept_disk } });
  }
  if (after.instance) await release(session, lane, attemptId, session.options);
  else await clearParts(session, after);
  await deleteSnapshots(session, after);
  return { ...(await summaryOf(session, await observeOne(session, lane, attemptId))), rescued: verdict.unsaved };
}
