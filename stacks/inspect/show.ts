// `lanes show`: poll's verdict, with all that the record says of what ran and what it left.
import { roundUsd } from "../../lanes/capacity/prices";
import { laneWord, type LaneId } from "../../lanes/names";
import { nodeFolder, RECORD } from "../../lanes/record/objects";
import { sumCosts } from "../../lanes/state/cost";
import { nextStepOf, type NextStep } from "../../lanes/state/next-step";
import { nodesOf } from "../../lanes/state/nodes";
import { latestStatus, observeLane, type Observation } from "../../lanes/state/observe";
import { queuedLaunchOf } from "../../lanes/state/queue";
import { refusalOf } from "../../lanes/state/detached";
import { summaryOf } from "../../lanes/state/summary";
import type { Missing } from "../../startup/contract/reports";
import { isoTime } from "../../util/clock";
import { withWarnings, type Warning } from "../../util/warnings";
import { orError } from "../fleet/or-error";
import { attemptSpending, type AttemptSpending } from "../fleet/spending";
import { describeInputs } from "../launch/inputs";
import { circumstancesOf, gateName, planOfAttempt } from "../plan/gates";
import type { StoredPlan } from "../plan/stored";
import type { Session } from "../session";
import { exists, unknownTargetError, type Target } from "../target";
import { poll, type PollResult } from "./poll";
import { whatRan } from "./what-ran";

const MOST_FILES = 1_000;

export interface SavedFiles {
  /** By their paths in a fetch, with the outputs first. */
  files: { path: string; size: number }[];
  /** What was left out by rule. */
  skipped: Missing[];
  missing: Missing[];
}

const isOutput = ({ path }: { path: string }): number => Number(/^(nodes\/\d+\/)?(outputs|external)\//.test(path));

/** Nothing until a manifest has arrived. */
export async function readSavedFiles({ cloud }: Session, seen: Observation): Promise<SavedFiles | undefined> {
  const manifests = await Promise.all(nodesOf(seen).map((node) => RECORD.manifest.read(cloud.bucket, node)));
  if (manifests.every((manifest) => !manifest)) return undefined;
  const ofAll = <Entry extends { path: string }>(lists: (Entry[] | undefined)[]): Entry[] =>
    lists.flatMap((list = [], node) => list.map((entry) => ({ ...entry, path: nodeFolder(node) + entry.path })));
  return {
    files: ofAll(manifests.map((each) => each?.files.map(({ path, size }) => ({ path, size })))).sort(
      (a, b) => isOutput(b) - isOutput(a) || (a.path < b.path ? -1 : 1),
    ),
    skipped: ofAll(manifests.map((each) => each?.skipped)),
    missing: ofAll(manifests.map((each) => each?.missing)),
  };
}

export type AttemptReport = Awaited<ReturnType<typeof reportAttempt>>;

/** All that `show` has but the files. */
// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
export async function reportAttempt(
  session: Session,
  spending: AttemptSpending & { seen: Observation },
  { isLatest, plan }: { isLatest: boolean; plan?: StoredPlan },
) {
  const { seen, cost } = spending;
  const { spec } = seen;
  const [summary, circumstances] = await Promise.all([
    summaryOf(session, seen),
    circumstancesOf(session, seen, plan, isLatest),
  ]);
  const startedAt = latestStatus(seen)?.workloadStartedAt;
  return {
    ...summary,
    ...whatRan(spending),
    setup_command: spec?.guest.setupCommand ?? null,
    requirements: spec?.guest.requirements ?? null,
    container: spec?.guest.container ?? null,
    /** Only their names. */
    secrets: Object.keys(spec?.guest.secrets ?? {}),
    pinned_inputs: describeInputs(session.site.bucket, spec?.guest.pinnedInputs ?? {}),
    /** From each input's name to its source, also in a record of format 1, which has no `pinned_inputs`. */
    input_sources: {
      ...spec?.guest.inputs,
      ...Object.fromEntries(
        Object.entries(spec?.guest.pinnedInputs ?? {}).map(([name, { kind, source, location }]) => [
          name,
          kind === "lane" ? location : source,
        ]),
      ),
    },
    gpu_count: spec?.gpuCount ?? null,
    workload_started_at: startedAt ? isoTime(startedAt) : null,
    seconds: Object.fromEntries(cost.spans.map(({ part, from, to }) => [part, Math.round(to - from)])),
    usd_by_part: cost.usd && sumCosts([cost]),
    estimated_hourly_usd: cost.hourlyUsd && roundUsd(cost.hourlyUsd),
    plan: plan?.name ?? null,
    gate: gateName(seen, plan) ?? null,
    decision: circumstances.decision ?? null,
    next_step: nextStepOf(summary, circumstances),
  };
}

export type ShownAttempt = AttemptReport & {
  /** The first 1,000. It is null until a manifest has arrived. */
  files: SavedFiles["files"] | null;
  file_count: number | null;
  file_bytes: number | null;
};

/** A launch that waits, or that the runner gave up on, has no attempt. It then has only what poll says. */
export type ShowResult = (ShownAttempt | (PollResult & { next_step: NextStep })) & { warnings: Warning[] };

async function withoutAttempt(session: Session, lane: LaneId): Promise<ShowResult> {
  const result = await poll(session, { lane });
  const commands = (result.final ? ["history"] : ["wait", "cancel"]).map((verb) => `lanes ${verb} ${laneWord(lane)}`);
  return { ...result, next_step: { note: "It has no VM.", commands, needs_person: false } };
}

export const show = (outer: Session, target: Target): Promise<ShowResult> =>
  withWarnings(outer, async (session) => {
    const { lane, attemptId } = target;
    const view = await observeLane(session, lane, { attemptId, withDetached: !attemptId });
    if (!attemptId && (queuedLaunchOf(view) ?? refusalOf(view))) return withoutAttempt(session, lane);
    const seen = view.current;
    if (!exists(seen)) throw unknownTargetError(session, target);
    const spending = attemptSpending(lane, { attemptId: seen.attemptId, reading: { found: seen } }, session.options);
    const isLatest = !attemptId || view.lease?.attemptId === attemptId;
    const [report, { found: saved, error }] = await Promise.all([
      planOfAttempt(session, seen).then((plan) => reportAttempt(session, { ...spending, seen }, { isLatest, plan })),
      orError(readSavedFiles(session, seen)),
    ]);
    for (const { note, code } of report.warnings) session.warn(note, code);
    if (error) session.warn(`Its files cannot be listed: ${error.message}`, "record_damaged");
    return {
      ...report,
      files: saved?.files.slice(0, MOST_FILES) ?? null,
      file_count: saved?.files.length ?? null,
      file_bytes: saved?.files.reduce((sum, { size }) => sum + size, 0) ?? null,
    };
  });
