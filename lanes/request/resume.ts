// --resume-from and --input: files that a new attempt gets from earlier ones. The guest does the copying.
import { COMPLETION_SENTINEL, OBJECT_NAMES } from "../../startup/contract/constants";
import { LaneError } from "../../util/errors";
import type { Context } from "../context";
import { laneError } from "../errors";
import { laneFlags, parseStackName, stackName, type LaneId } from "../names";
import { listAttempts, RECORD } from "../record/objects";
import type { Options } from "../settings/options";
import { observeOne } from "../state/observe";
import { classify, isFinal } from "../state/verdict";

const MOST_CANDIDATES = 50;

/** The value of `resumeFrom` that has the guest resume from the first of these attempts that saved any outputs. */
const newestOf = (attemptIds: string[]): string => `last:${attemptIds.slice(0, MOST_CANDIDATES).join(",")}`;
export const candidatesIn = (resumeFrom: string | undefined): string[] =>
  (resumeFrom ?? "")
    .replace(/^last:?/, "")
    .split(",")
    .filter(Boolean);

interface Saved {
  hasManifest: boolean;
  hasOutputs: boolean;
  /** Its own, or that of the attempt which it resumed. */
  hasCheckpoint: boolean;
  /** Its workload began, and some of its outputs are not in its record, or may not be. */
  isPartial: boolean;
}

const isOutput = ({ path }: { path: string }): boolean =>
  [OBJECT_NAMES.outputs, OBJECT_NAMES.external].some((folder) => path.startsWith(folder));

/** guest/record/earlier_attempts.py reads the same files. */
async function readSaved(context: Context, lane: LaneId, attemptId: string): Promise<Saved> {
  const { bucket } = context.cloud;
  const attempt = { lane, attemptId };
  const [manifest, checkpoint, result] = await Promise.all([
    RECORD.manifest.read(bucket, attempt),
    RECORD.checkpoint.read(bucket, attempt),
    RECORD.result.read(bucket, attempt),
  ]);
  const status = result?.status ?? (await RECORD.status.read(bucket, attempt));
  const isPartial = manifest ? manifest.missing.some(isOutput) : Boolean(status?.workloadStartedAt);
  const resumedFrom = isPartial && !checkpoint ? status?.resumedFrom : undefined;
  const earlier = resumedFrom && resumedFrom !== attemptId ? await readSaved(context, lane, resumedFrom) : undefined;
  const outputs = [manifest?.files, manifest?.links].flatMap((entries) => entries?.filter(isOutput) ?? []);
  return {
    hasManifest: manifest !== undefined,
    hasOutputs: outputs.some((entry) => !entry.path.endsWith(`/${COMPLETION_SENTINEL}`)),
    hasCheckpoint: checkpoint !== undefined || Boolean(earlier?.hasCheckpoint),
    isPartial,
  };
}

const hasEnded = async (context: Context, lane: LaneId, attemptId: string): Promise<boolean> =>
  isFinal(classify(await observeOne(context, lane, attemptId)));

const rescueCommand = (lane: LaneId, attemptId: string): string =>
  `\`lanes rescue ${laneFlags(lane)} --attempt ${attemptId}\``;

const nothingSaved = (flag: string, lane: LaneId, attemptId: string): LaneError =>
  laneError(
    "nothing_to_resume",
    `${flag}: ${stackName(lane)} has no saved outputs from ${attemptId}. If its disk is kept, run \`lanes rescue\` first.`,
  );

function partialError(flag: string, lane: LaneId, attemptId: string): LaneError {
  const problem = `${attemptId} has unsaved files${flag === "--input" ? "" : ", and no complete checkpoint"}`;
  const advice = `Run ${rescueCommand(lane, attemptId)} first, or pass --allow-partial to go on with what was saved.`;
  return laneError("partial_attempt", `${flag}: ${problem}. ${advice}`, {
    fields: { partial_attempt_id: attemptId },
  });
}

async function checkInput(context: Context, source: string, { allowPartial }: Options): Promise<void> {
  const [stack, attemptId] = source.split("/") as [string, string];
  const lane = parseStackName(stack);
  const saved = await readSaved(context, lane, attemptId);
  const isLive = !saved.hasManifest && !(await hasEnded(context, lane, attemptId));
  if (saved.isPartial && !isLive && !allowPartial) throw partialError("--input", lane, attemptId);
  if (!saved.hasManifest && !saved.hasCheckpoint) throw nothingSaved("--input", lane, attemptId);
  if (isLive) context.warn(`${source} has not ended, so the input may be only its checkpoint.`, "partial_input");
  else if (saved.isPartial) context.warn(`${source} has unsaved files, which the input lacks.`, "partial_input");
}

/** False if the attempt has nothing to resume from. */
function checkResumable(context: Context, lane: LaneId, attemptId: string, saved: Saved, options: Options): boolean {
  if (saved.isPartial && !saved.hasCheckpoint && !options.allowPartial)
    throw partialError("--resume-from", lane, attemptId);
  if (saved.isPartial) {
    const source = saved.hasCheckpoint ? "its last complete checkpoint" : "what was saved";
    const advice = `${rescueCommand(lane, attemptId)} can save the rest.`;
    context.warn(`${attemptId} has unsaved files, so this attempt goes on from ${source}. ${advice}`, "partial_resume");
  }
  return saved.hasOutputs || saved.hasCheckpoint;
}

/** The guest chooses among the candidates for `last`, since the newest may only finish saving during this launch. */
export async function withEarlierAttempts(context: Context, lane: LaneId, options: Options): Promise<Options> {
  const { resumeFrom, input = {} } = options;
  await Promise.all(Object.values(input).map((source) => checkInput(context, source, options)));
  if (resumeFrom?.startsWith("att-")) {
    const saved = await readSaved(context, lane, resumeFrom);
    const isResumable = checkResumable(context, lane, resumeFrom, saved, options);
    if (!isResumable) throw nothingSaved("--resume-from", lane, resumeFrom);
  }
  if (resumeFrom !== "last") return options;
  const attempts = (await listAttempts(context.cloud.bucket, lane)).slice(0, MOST_CANDIDATES);
  if (attempts.length === 0)
    context.warn("There is no earlier attempt to resume from, so the workload starts afresh.", "nothing_to_resume");
  for (const attemptId of attempts) {
    const saved = await readSaved(context, lane, attemptId);
    if (saved.isPartial && !saved.hasManifest && !(await hasEnded(context, lane, attemptId))) break;
    if (checkResumable(context, lane, attemptId, saved, options)) break;
  }
  return { ...options, resumeFrom: newestOf(attempts) };
}

/**
 * The value of `resumeFrom` for a retry after the cloud has ended an attempt. A launch refuses an attempt with unsaved
 * files and no checkpoint. A retry has nobody to ask, so it skips that attempt instead.
 */
export async function resumeAfter(
  context: Context,
  lane: LaneId,
  { attemptId, resumeFrom }: { attemptId: string; resumeFrom: string[] },
  { allowPartial }: Options,
): Promise<string> {
  const { isPartial, hasCheckpoint } = await readSaved(context, lane, attemptId);
  if (isPartial && !hasCheckpoint && !allowPartial) {
    const advice = `${rescueCommand(lane, attemptId)} can save them. With --allow-partial, a retry takes what was saved.`;
    context.warn(
      `${attemptId} has unsaved files and no complete checkpoint, so its work is done again. ${advice}`,
      "partial_resume",
    );
    return newestOf(resumeFrom);
  }
  if (isPartial)
    context.warn(`${attemptId} has unsaved files, so the retry goes on from what was saved.`, "partial_resume");
  return newestOf([attemptId, ...resumeFrom]);
}
