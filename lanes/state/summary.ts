// An attempt's facts as commands print them. A field that we cannot know is null.
import type { Snapshot } from "../../cloud/compute-resources";
import { OBJECT_NAMES } from "../../startup/contract/constants";
import type { Code } from "../../startup/contract/input";
import type { Missing } from "../../startup/contract/reports";
import { isoTime } from "../../util/clock";
import type { Warning } from "../../util/warnings";
import { describeMachines } from "../capacity/machines";
import { roundUsd } from "../capacity/prices";
import type { Context } from "../context";
import { laneWord, snapshotName, stackName, type LaneId } from "../names";
import { isRetried } from "../reasons";
import { nodeFolder, recordUrl } from "../record/objects";
import { keptDiskOf, type KeptDisk } from "./kept-disk";
import { metricsOf } from "./metrics";
import { nodesOf } from "./nodes";
import { latestStatus, placeOf, type Observation } from "./observe";
import { phaseName } from "./phase-name";
import { sentinelCount, sentinelErrorsOf, sentinelsOf, withSentinels } from "./sentinels";
import { startedAt } from "./started";
import {
  classify,
  classifyNodes,
  hasUnsavedEvidence,
  heartbeatAt,
  isFinal,
  type ClassifiedNode,
  type Verdict,
} from "./verdict";

/** What the old dispatcher prints for an age that it does not know. */
export const UNKNOWN_AGE = 1_000_000_000;
const QUIET_LOG_SECONDS = 1_800;

export function deadlineOf(seen: Observation): string | null {
  const { instance, spec } = seen;
  const enforced = instance?.resourceStatus?.scheduling?.terminationTimestamp;
  if (enforced) return new Date(enforced).toISOString();
  const start = startedAt(seen);
  return spec && start !== undefined ? isoTime(start + spec.guest.seconds.maxRun) : null;
}

export const worstCaseUsd = (hourlyUsd: number | null, maxRunSeconds: number): number | null =>
  hourlyUsd && roundUsd((hourlyUsd * maxRunSeconds) / 3_600);

/** For a command that leaves a VM running behind it. */
export function billingNote(
  lane: LaneId,
  vm: {
    machine_type?: string | null;
    node_count?: number | null;
    hourly_usd?: number | null;
    deadline?: string | null;
  },
): string {
  const price = vm.hourly_usd ? `up to $${vm.hourly_usd.toFixed(2)} an hour` : "a price that is not known";
  const runs = `${stackName(lane)} STILL RUNS on ${describeMachines(vm.machine_type, vm.node_count)}, at ${price}, until it ends or ${vm.deadline}`;
  return `${runs}. To stop it, run \`lanes cancel ${laneWord(lane)}\`.`;
}

export function describeCode(code: Code): string {
  if (code.kind === "empty") return "none; the workload starts in an empty folder";
  if (code.kind === "git") return `${code.branch} at ${code.commit.slice(0, 12)} of ${code.repo}`;
  const files = `files ${code.digest.slice(0, 12)}`;
  if (!code.commit) return files;
  return `${code.branch ?? "HEAD"} at ${code.commit.slice(0, 12)}${code.localChanges ? " with local changes" : ""} (${files})`;
}

/** By their paths in a fetch of all nodes. */
function missingEvidence({ seen: { damaged, node }, verdict }: ClassifiedNode): Missing[] {
  if (!hasUnsavedEvidence(verdict)) return [];
  const why = damaged?.includes(OBJECT_NAMES.result) ? "the result cannot be read" : "no manifest arrived";
  const missing = verdict.ending?.missing.length
    ? verdict.ending.missing
    : [{ path: "*", reason: `${why}, so any file may be missing` }];
  return missing.map((entry) => ({ ...entry, path: nodeFolder(node) + entry.path }));
}

/** Null if it is not known. */
function missingCount(nodes: ClassifiedNode[]): number | null {
  const counts = nodes.map(({ verdict }) => verdict.ending?.missingCount ?? (hasUnsavedEvidence(verdict) ? null : 0));
  return counts.includes(null) ? null : counts.reduce<number>((sum, count) => sum + Number(count), 0);
}

const persistOf = ({ seen, verdict }: ClassifiedNode): string | null =>
  verdict.ending?.persist ?? seen.attributes.persist ?? (verdict.phase === "saving" ? "attempted" : null);

/** It is `ok` only if that of every node is, or the node had nothing to save. */
function persistOfAll(nodes: ClassifiedNode[]): string | null {
  const unsaved = nodes.find(({ verdict }) => verdict.unsaved);
  return unsaved ? persistOf(unsaved) : (nodes.map(persistOf).find(Boolean) ?? null);
}

/** The nodes mostly warn of the same things, so each code is given once, with the first node that has it. */
function guestWarnings(nodes: ClassifiedNode[]): Warning[] {
  const all = nodes.map(({ seen }) => latestStatus(seen)?.warnings ?? []);
  return all.flatMap((own, node) =>
    own
      .filter(
        ({ code }) =>
          !all
            .slice(0, node)
            .flat()
            .some((earlier) => earlier.code === code),
      )
      .map(({ code, note }) => ({ code, note: node > 0 ? `Node ${node}: ${note}` : note })),
  );
}

const ageOf = ({ now }: Observation, time: number | null | undefined): number | null =>
  time ? Math.max(0, Math.round(now - time)) : null;

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
function summarizeNode(judged: ClassifiedNode, { failedNode }: Verdict, snapshots: Snapshot[]) {
  const { seen, verdict } = judged;
  const { instance, attemptId, node = 0 } = seen;
  const snapshot = snapshots.find(({ name }) => name === snapshotName(attemptId, node));
  return {
    node,
    instance_name: instance?.name ?? placeOf(seen)?.name ?? null,
    instance_status: instance?.status ?? null,
    status: verdict.status,
    phase: verdict.phase,
    reason: verdict.reason,
    note: verdict.note,
    exit_code: verdict.ending?.exitCode ?? null,
    failed_first: node === failedNode,
    persist: persistOf(judged),
    kept_disk: keptDiskOf(seen, verdict, snapshot),
    heartbeat_sec_ago: ageOf(seen, heartbeatAt(seen)),
    gpu_util: latestStatus(seen)?.gpuUtil?.join(",") ?? null,
  };
}

const damageWarnings = ({ damaged = [], attemptId }: Observation): Warning[] =>
  damaged.map((name) => ({ code: "record_damaged", note: `${name} of ${attemptId} is damaged or of a newer format.` }));

function advice(seen: Observation, verdict: Verdict, keptDisk: KeptDisk | null): string {
  const word = laneWord(seen.lane);
  const lines = [verdict.note];
  if (verdict.ending?.persist === "skipped_no_token")
    lines.push("THE VM HAD NO CREDENTIALS, so nothing could be saved; check the setting serviceAccount.");
  if (keptDisk)
    lines.push(
      `NOT ALL EVIDENCE IS SAVED. The ${keptDisk.kind} is kept until ${keptDisk.expires_at}; run \`lanes rescue ${word} --attempt ${seen.attemptId}\`.`,
    );
  else if (hasUnsavedEvidence(verdict)) lines.push("NOT ALL EVIDENCE IS SAVED, and no disk is left.");
  if (verdict.ending?.hub && verdict.ending.hub !== "ok")
    lines.push(`The copy to the Hub is incomplete (${verdict.ending.hub}).`);
  if (verdict.status === "gate" && !seen.teardown) lines.push(`Run \`lanes park ${word}\`.`);
  if (isRetried(verdict.reason) && latestStatus(seen)?.workloadStartedAt)
    lines.push(`To go on from what it saved, launch with --resume-from ${seen.attemptId}.`);
  const held =
    verdict.stage === "live" &&
    nodesOf(seen)
      .map(({ status }) => status?.checkpointHeldBy)
      .find(Boolean);
  if (held)
    lines.push(
      `A CHECKPOINT IS NOT BEING COPIED, because ${held} is always open or changing. Move it, or --exclude it.`,
    );
  if (verdict.incomplete && seen.instance) lines.push(`Its VMs may still bill. Run \`lanes cancel ${word}\`.`);
  if (verdict.failedNode) lines.push(`Its log is in \`lanes logs ${word} --node ${verdict.failedNode}\`.`);
  lines.push(...sentinelErrorsOf(seen).map(({ name, problem }) => `The sentinel ${name} is not valid: ${problem}.`));
  return lines.filter(Boolean).join(" ");
}

export type Summary = ReturnType<typeof summarize>;

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
export function summarize(bucket: string, seen: Observation, snapshots: Snapshot[], maxSentinels?: number) {
  const verdict = classify(seen);
  const judged = classifyNodes(seen);
  const nodes = judged.map((node) => summarizeNode(node, verdict, snapshots));
  const keptDisk = nodes.map(({ kept_disk }) => kept_disk).find(Boolean) ?? null;
  const { instance, spec, lane, attemptId } = seen;
  // What a single guest reports is taken from the node that failed first, and otherwise from node 0.
  const shown = nodesOf(seen)[verdict.failedNode ?? 0] ?? seen;
  const status = latestStatus(shown);
  const logAge = ageOf(seen, status?.logModifiedAt);
  const checkpointAt = Math.max(...nodesOf(seen).map((node) => latestStatus(node)?.checkpointAt ?? 0));
  return {
    ok: true,
    issue: lane.issue,
    lane_suffix: lane.suffix ?? null,
    lane: stackName(lane),
    attempt_id: attemptId,
    status: verdict.status,
    final: isFinal(verdict),
    reason: verdict.reason,
    note: advice(seen, verdict, keptDisk) || null,
    warnings: [...guestWarnings(judged), ...damageWarnings(seen)],
    phase: verdict.phase ?? (instance?.status === "PENDING" && !isFinal(verdict) ? "queued" : null),
    current_phase: phaseName(seen, verdict),
    progress: status?.progress ?? null,
    inputs: (status?.inputs ?? []).map(({ bytesDone, filesDone, sizeOnlyFiles, ...rest }) => ({
      ...rest,
      bytes_done: bytesDone,
      files_done: filesDone,
      size_only_files: sizeOnlyFiles,
    })),
    metrics: metricsOf(seen),
    exit_code: verdict.ending?.exitCode ?? null,
    gate: verdict.status === "gate" ? (verdict.ending?.gate ?? null) : null,
    sentinels: sentinelsOf(seen, maxSentinels),
    sentinel_count: sentinelCount(seen),
    sentinel_errors: sentinelErrorsOf(seen),
    sentinels_processed: sentinelCount(seen),
    persist: persistOfAll(judged),
    missing: judged.flatMap(missingEvidence),
    missing_count: missingCount(judged),
    kept_disk: keptDisk,
    hub_persist: verdict.ending?.hub ?? null,
    resumed_from: status?.resumedFrom ?? null,
    checkpoint_at: checkpointAt ? isoTime(checkpointAt) : null,
    node_count: nodes.length,
    nodes,
    failed_node: verdict.failedNode ?? null,
    instance_name: nodes[0]?.instance_name ?? null,
    instance_status: instance?.status ?? null,
    zone: instance?.zone ?? spec?.zone ?? null,
    machine_type: instance?.machineType ?? spec?.machineType ?? null,
    owner: spec?.owner ?? null,
    deadline: deadlineOf(seen),
    record_url: recordUrl(bucket, seen),
    heartbeat_sec_ago: ageOf(seen, heartbeatAt(shown)),
    pid_alive: judged.some((node) => node.verdict.stage === "live" && node.seen.status?.workloadAlive),
    last_log_mtime_sec_ago: logAge ?? UNKNOWN_AGE,
    log_tail_excerpt: status?.logTail ?? "",
    gpu_util: status?.gpuUtil?.join(",") ?? null,
    gpu_idle_sec: typeof status?.gpuIdleSeconds === "number" ? Math.round(status.gpuIdleSeconds) : null,
    stall_reason: verdict.status === "stalled" ? verdict.reason : null,
    next_interval: (logAge ?? 0) > QUIET_LOG_SECONDS ? 1_800 : 540,
  };
}

export async function summaryOf(context: Context, seen: Observation, maxSentinels?: number): Promise<Summary> {
  const mayHaveSnapshot = classifyNodes(seen).filter((node) => !node.seen.instance && hasUnsavedEvidence(node.verdict));
  const [whole, ...snapshots] = await Promise.all([
    withSentinels(context, seen, maxSentinels),
    ...mayHaveSnapshot.map((node) => context.cloud.compute.findSnapshot(snapshotName(seen.attemptId, node.seen.node))),
  ]);
  return summarize(
    context.site.bucket,
    whole,
    snapshots.filter((each) => each !== undefined),
    maxSentinels,
  );
}
