// --resume-from and --input: files that a new attempt gets from earlier ones. The guest does the copying.
import { checkpointSchema, manifestSchema } from "../startup/record";
import { LaneError } from "./errors";
import { ATTEMPT_ID, parseStackName, stackName, type LaneId } from "./names";
import type { Options } from "./options";
import { recordPath } from "./record";
import type { Context } from "./surroundings";

const MOST_CANDIDATES = 50;

/** The value that means: the first of these attempts that saved any outputs, if one did. */
export const newestOf = (attemptIds: string[]): string => `last:${attemptIds.slice(0, MOST_CANDIDATES).join(",")}`;
export const candidatesIn = (resumeFrom: string | undefined): string[] =>
  (resumeFrom ?? "")
    .replace(/^last:?/, "")
    .split(",")
    .filter(Boolean);

/** Newest first. */
export async function listAttempts({ cloud }: Context, lane: LaneId): Promise<string[]> {
  const folders = await cloud.bucket.listFolders(`${stackName(lane)}/`);
  return folders
    .map((folder) => String(folder.split("/")[1]))
    .filter((id) => ATTEMPT_ID.test(id))
    .sort()
    .reverse();
}

async function checkSaved({ cloud }: Context, lane: LaneId, attemptId: string, flag: string): Promise<void> {
  const [manifest, checkpoint] = await Promise.all([
    cloud.bucket.readJson(recordPath(lane, attemptId, "manifest.json"), manifestSchema),
    cloud.bucket.readJson(recordPath(lane, attemptId, "checkpoint.json"), checkpointSchema),
  ]);
  if (checkpoint ?? manifest?.files.some(({ path }) => flag === "--input" || /^(outputs|external)\//.test(path)))
    return;
  throw new LaneError(
    "nothing_to_resume",
    `${flag}: ${stackName(lane)} has no saved outputs from ${attemptId}. If its disk is kept, run \`lanes rescue\` first.`,
  );
}

/** The guest chooses among the candidates for `last`, since the newest may only finish saving during this launch. */
export async function withEarlierAttempts(context: Context, lane: LaneId, options: Options): Promise<Options> {
  const { resumeFrom, input = {} } = options;
  const sources = Object.values(input).map((source) => source.split("/") as [string, string]);
  await Promise.all(
    sources.map(([stack, attemptId]) => checkSaved(context, parseStackName(stack), attemptId, "--input")),
  );
  if (resumeFrom?.startsWith("att-")) await checkSaved(context, lane, resumeFrom, "--resume-from");
  if (resumeFrom !== "last") return options;
  const attempts = await listAttempts(context, lane);
  if (attempts.length === 0)
    context.warn("There is no earlier attempt to resume from, so the workload starts afresh.", "nothing_to_resume");
  return { ...options, resumeFrom: newestOf(attempts) };
}
