// An attempt's facts as commands print them. A field that we cannot know is null.
import type { Snapshot } from "../../cloud/compute-resources";
import { OBJECT_NAMES } from "../../startup/contract/constants";
import type { Code } from "../../startup/contract/input";
import type { Missing } from "../../startup/contract/reports";
import { isoTime } from "../../util/clock";
import type { Warning } from "../../util/warnings";
import { roundUsd } from "../capacity/machines";
import type { Context } from "../context";
import { laneFlags, snapshotName, stackName, type LaneId } from "../names";
import { isRetried } from "../reasons";
import { recordUrl } from "../record/objects";
import { keptDiskOf, type KeptDisk } from "./kept-disk";
import { latestStatus, type Observation } from "./observe";
import { phaseName } from "./phase-name";
import { sentinelCount, sentinelsOf, withSentinels } from "./sentinels";
import { startedAt } from "./started";
import { classify, hasUnsavedEvidence, heartbeatAt, isFinal, type Verdict } from "./verdict";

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
  vm: { machine_type?: string | null; hourly_usd?: number | null; deadline?: string | null },
): string {
  const price = vm.hourly_usd ? `up to $${vm.hourly_usd.toFixed(2)} an hour` : "a price that is not known";
  const runs = `${stackName(lane)} STILL RUNS on ${vm.machine_type}, at ${price}, until it ends or ${vm.deadline}`;
  return `${runs}. To stop it, run \`lanes cancel ${laneFlags(lane)}\`.`;
}

export function describeCode(code: Code): string {
  if (code.kind === "empty") return "none; the workload starts in an empty folder";
  if (code.kind === "git") return `${code.branch} at ${code.commit.slice(0, 12)} of ${code.repo}`;
  const files = `files ${code.digest.slice(0, 12)}`;
  if (!code.commit) return files;
  return `${code.branch ?? "HEAD"} at ${code.commit.slice(0, 12)}${code.localChanges ? " with local changes" : ""} (${files})`;
}

function missingEvidence({ damaged }: Observation, verdict: Verdict): Missing[] {
  if (!hasUnsavedEvidence(verdict)) return [];
  const why = damaged?.includes(OBJECT_NAMES.result) ? "the result cannot be read" : "no manifest arrived";
  return verdict.ending?.missing.length
    ? verdict.ending.missing
    : [{ path: "*", reason: `${why}, so any file may be missing` }];
}

const damageWarnings = ({ damaged = [], attemptId }: Observation): Warning[] =>
  damaged.map((name) => ({ code: "record_damaged", note: `${name} of ${attemptId} is damaged or of a newer format.` }));

function advice(seen: Observation, verdict: Verdict, keptDisk: KeptDisk | null): string {
  const flags = laneFlags(seen.lane);
  const lines = [verdict.note];
  if (verdict.ending?.persist === "skipped_no_token")
    lines.push("THE VM HAD NO CREDENTIALS, so nothing could be saved; check the setting serviceAccount.");
  if (keptDisk)
    lines.push(
      `NOT ALL EVIDENCE IS SAVED. The ${keptDisk.kind} is kept until ${keptDisk.expires_at}; run \`lanes rescue ${flags} --attempt ${seen.attemptId}\`.`,
    );
  else if (hasUnsavedEvidence(verdict)) lines.push("NOT ALL EVIDENCE IS SAVED, and no disk is left.");
  if (verdict.ending?.hub && verdict.ending.hub !== "ok")
    lines.push(`The copy to the Hub is incomplete (${verdict.ending.hub}).`);
  if (verdict.status === "gate" && !seen.teardown) lines.push(`Run \`lanes park ${flags}\`.`);
  if (isRetried(verdict.reason) && latestStatus(seen)?.workloadStartedAt)
    lines.push(`To go on from what it saved, launch with --resume-from ${seen.attemptId}.`);
  const held = verdict.stage === "live" && seen.status?.checkpointHeldBy;
  if (held)
    lines.push(
      `A CHECKPOINT IS NOT BEING COPIED, because ${held} is always open or changing. Move it, or --exclude it.`,
    );
  const errors = latestStatus(seen)?.sentinelErrors ?? [];
  lines.push(...errors.map(({ name, problem }) => `The sentinel ${name} is not valid: ${problem}.`));
  return lines.filter(Boolean).join(" ");
}

export type Summary = ReturnType<typeof summarize>;

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
export function summarize(bucket: string, seen: Observation, snapshot: Snapshot | undefined, maxSentinels?: number) {
  const verdict = classify(seen);
  const keptDisk = keptDiskOf(seen, verdict, snapshot);
  const { instance, spec, lane, attemptId } = seen;
  const status = latestStatus(seen);
  const ageOf = (time: number | null | undefined): number | null =>
    time ? Math.max(0, Math.round(seen.now - time)) : null;
  const logAge = ageOf(status?.logModifiedAt);
  const missing = missingEvidence(seen, verdict);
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
    warnings: [...(status?.warnings ?? []), ...damageWarnings(seen)],
    phase: verdict.phase ?? (instance?.status === "PENDING" && !isFinal(verdict) ? "queued" : null),
    current_phase: phaseName(seen, verdict),
    progress: status?.progress ?? null,
    inputs: (status?.inputs ?? []).map(({ bytesDone, filesDone, sizeOnlyFiles, ...rest }) => ({
      ...rest,
      bytes_done: bytesDone,
      files_done: filesDone,
      size_only_files: sizeOnlyFiles,
    })),
    exit_code: verdict.ending?.exitCode ?? null,
    gate: verdict.status === "gate" ? (verdict.ending?.gate ?? null) : null,
    sentinels: sentinelsOf(seen, maxSentinels),
    sentinel_count: sentinelCount(seen),
    sentinel_errors: status?.sentinelErrors ?? [],
    sentinels_processed: sentinelCount(seen),
    persist: verdict.ending?.persist ?? seen.attributes.persist ?? (verdict.phase === "saving" ? "attempted" : null),
    missing,
    missing_count: verdict.ending?.missingCount ?? (missing.length > 0 ? null : 0),
    kept_disk: keptDisk,
    hub_persist: verdict.ending?.hub ?? null,
    resumed_from: status?.resumedFrom ?? null,
    checkpoint_at: status?.checkpointAt ? isoTime(status.checkpointAt) : null,
    instance_name: instance?.name ?? spec?.instanceName ?? null,
    instance_status: instance?.status ?? null,
    zone: instance?.zone ?? spec?.zone ?? null,
    machine_type: instance?.machineType ?? spec?.machineType ?? null,
    owner: spec?.owner ?? null,
    deadline: deadlineOf(seen),
    record_url: recordUrl(bucket, seen),
    heartbeat_sec_ago: ageOf(heartbeatAt(seen)),
    pid_alive: verdict.stage === "live" && (status?.workloadAlive ?? false),
    last_log_mtime_sec_ago: logAge ?? UNKNOWN_AGE,
    log_tail_excerpt: status?.logTail ?? "",
    gpu_util: status?.gpuUtil?.join(",") ?? null,
    gpu_idle_sec: typeof status?.gpuIdleSeconds === "number" ? Math.round(status.gpuIdleSeconds) : null,
    stall_reason: verdict.status === "stalled" ? verdict.reason : null,
    next_interval: (logAge ?? 0) > QUIET_LOG_SECONDS ? 1_800 : 540,
  };
}

export async function summaryOf(context: Context, seen: Observation, maxSentinels?: number): Promise<Summary> {
  const mayHaveSnapshot = !seen.instance && hasUnsavedEvidence(classify(seen));
  const [whole, snapshot] = await Promise.all([
    withSentinels(context, seen, maxSentinels),
    mayHaveSnapshot ? context.cloud.compute.findSnapshot(snapshotName(seen.attemptId)) : undefined,
  ]);
  return summarize(context.site.bucket, whole, snapshot, maxSentinels);
}
