// What an earlier attempt saved, for a launch that resumes from it or takes it as an input.
import { COMPLETION_SENTINEL, OBJECT_NAMES } from "../../startup/contract/constants";
import type { LaneError } from "../../util/errors";
import type { Context } from "../context";
import { laneError } from "../errors";
import { laneWord, stackName, type LaneId } from "../names";
import { RECORD, type AttemptKey } from "../record/objects";
import { nodeCountOf } from "../record/schemas";
import { observeOne } from "../state/observe";
import { classify, isFinal } from "../state/verdict";

/** How far back `last` looks. */
export const MOST_CANDIDATES = 50;

export interface Saved {
  hasManifest: boolean;
  hasOutputs: boolean;
  /** Its own, or that of the attempt which it resumed. */
  hasCheckpoint: boolean;
  /** Its workload began, and some of its outputs are not in its record, or may not be. */
  isPartial: boolean;
  /** Of its outputs and its snapshot together. */
  files: number;
  bytes: number;
}

const isOutput = ({ path }: { path: string }): boolean =>
  [OBJECT_NAMES.outputs, OBJECT_NAMES.external].some((folder) => path.startsWith(folder));

/** `sizes` has the size of each file, by its path. */
type SavedByNode = Omit<Saved, "files" | "bytes"> & { sizes: [path: string, size: number][] };

async function readNode(context: Context, attempt: AttemptKey): Promise<SavedByNode> {
  const { bucket } = context.cloud;
  const { lane, attemptId } = attempt;
  const [manifest, checkpoint, result] = await Promise.all([
    RECORD.manifest.read(bucket, attempt),
    RECORD.checkpoint.read(bucket, attempt),
    RECORD.result.read(bucket, attempt),
  ]);
  const status = result?.status ?? (await RECORD.status.read(bucket, attempt));
  const isPartial = manifest ? manifest.missing.some(isOutput) : Boolean(status?.workloadStartedAt);
  const resumedFrom = isPartial && !checkpoint ? status?.resumedFrom : undefined;
  const earlier = resumedFrom && resumedFrom !== attemptId ? await readSaved(context, lane, resumedFrom) : undefined;
  const isUsers = (entry: { path: string }): boolean =>
    isOutput(entry) && !entry.path.endsWith(`/${COMPLETION_SENTINEL}`);
  const files = [checkpoint, manifest].flatMap((tree) => tree?.files.filter(isUsers) ?? []);
  return {
    hasManifest: manifest !== undefined,
    hasOutputs: [manifest?.files, manifest?.links].some((entries) => entries?.some(isUsers)),
    hasCheckpoint: checkpoint !== undefined || Boolean(earlier?.hasCheckpoint),
    isPartial,
    sizes: files.map(({ path, size }) => [path, size]),
  };
}

/** The files of several nodes count as those of one shared disk. guest/record/earlier_attempts.py reads the same objects. */
export async function readSaved(context: Context, lane: LaneId, attemptId: string): Promise<Saved> {
  const [first, spec] = await Promise.all([
    readNode(context, { lane, attemptId }),
    RECORD.spec.read(context.cloud.bucket, { lane, attemptId }),
  ]);
  const further = Array.from({ length: nodeCountOf(spec) - 1 }, (_, index) => ({ lane, attemptId, node: index + 1 }));
  const nodes = [first, ...(await Promise.all(further.map((node) => readNode(context, node))))];
  const sizes = new Map(nodes.flatMap((node) => node.sizes));
  return {
    hasManifest: nodes.every(({ hasManifest }) => hasManifest),
    hasOutputs: nodes.some(({ hasOutputs }) => hasOutputs),
    hasCheckpoint: nodes.some(({ hasCheckpoint }) => hasCheckpoint),
    isPartial: nodes.some(({ isPartial }) => isPartial),
    files: sizes.size,
    bytes: [...sizes.values()].reduce((sum, size) => sum + size, 0),
  };
}

export const hasEnded = async (context: Context, lane: LaneId, attemptId: string): Promise<boolean> =>
  isFinal(classify(await observeOne(context, lane, attemptId)));

export const rescueCommand = (lane: LaneId, attemptId: string): string =>
  `\`lanes rescue ${laneWord(lane)} --attempt ${attemptId}\``;

export const nothingSaved = (lane: LaneId, attemptId: string, start = ""): LaneError =>
  laneError(
    "nothing_to_resume",
    `${start}${stackName(lane)} has no saved outputs from ${attemptId}. If its disk is kept, run \`lanes rescue\` first.`,
  );

export function partialError(problem: string, lane: LaneId, attemptId: string): LaneError {
  const advice = `Run ${rescueCommand(lane, attemptId)} first, or pass --allow-partial to go on with what was saved.`;
  return laneError("partial_attempt", `${problem}. ${advice}`, {
    fields: { partial_attempt_id: attemptId },
  });
}
