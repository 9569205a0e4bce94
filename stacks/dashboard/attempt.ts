// What the dashboard shows of one attempt.
import { DamagedError } from "../../cloud/storage";
import { asLaneError } from "../../lanes/errors";
import type { LaneId } from "../../lanes/names";
import { listAttempts } from "../../lanes/record/objects";
import { nodeCountOf } from "../../lanes/record/schemas";
import { despiteDamage, latestStatus, observeAttempt, observeLane, type Observation } from "../../lanes/state/observe";
import { classify, isFinal } from "../../lanes/state/verdict";
import { isReported } from "../fleet/lane-status";
import { orError, type OrError } from "../fleet/or-error";
import { attemptSpending, type AttemptSpending } from "../fleet/spending";
import { readSavedFiles, reportAttempt, type AttemptReport, type SavedFiles } from "../inspect/show";
import { planOfAttempt } from "../plan/gates";
import type { Session } from "../session";
import { exists, unknownTargetError } from "../target";
import { chartsOfAttempts, CurveReader, type Charts } from "./charts";

export interface AttemptDetail extends AttemptSpending {
  /** What could be read, if the record is too damaged for `seen`. */
  readable: Observation;
  /** Absent in that case too. */
  report?: AttemptReport;
  files: OrError<SavedFiles | undefined>;
  /** The lane's attempts around this one, and this one, newest first. */
  attempts: AttemptSpending[];
  charts: Charts;
}

/** On each side of the one that is shown. */
const MOST_NEIGHBOURS = 10;

export const isAtRest = (seen: Observation | undefined): boolean =>
  seen !== undefined && !seen.instance && isFinal(classify(seen)) && !classify(seen).unsaved;

/** A retry has the same workload, and an attempt with mended code may resume another. */
function isSameRun(one: Observation, other: Observation | undefined): boolean {
  const resumes = (a: Observation, b: Observation): boolean => latestStatus(a)?.resumedFrom === b.attemptId;
  if (!other) return false;
  return one.spec?.workloadDigest === other.spec?.workloadDigest || resumes(one, other) || resumes(other, one);
}

export class AttemptReader {
  private readonly others = new Map<string, Observation>();
  private readonly curves: CurveReader;
  /** A manifest may have a million entries, and changes only with a node's result. */
  private files?: { results: string; saved: OrError<SavedFiles | undefined> };

  constructor(
    private readonly session: Session,
    private readonly lane: LaneId,
    private readonly attemptId: string,
  ) {
    this.curves = new CurveReader(session);
  }

  async read(): Promise<AttemptDetail> {
    const { session, lane, attemptId } = this;
    const [{ reading, readable }, ids] = await Promise.all([this.observe(), listAttempts(session.cloud.bucket, lane)]);
    const own = attemptSpending(lane, { attemptId, reading }, session.options);
    const at = Math.max(0, ids.indexOf(attemptId));
    const near = ids.slice(Math.max(0, at - MOST_NEIGHBOURS), at + MOST_NEIGHBOURS + 1);
    const [others, files, plan] = await Promise.all([
      Promise.all(near.filter((id) => id !== attemptId).map((id) => this.readOther(id))),
      this.readFiles(readable),
      planOfAttempt(session, readable),
    ]);
    const attempts = [own, ...others.flat()].sort((a, b) => (a.attemptId < b.attemptId ? 1 : -1));
    const { seen } = own;
    const run = attempts.flatMap((each) => (each.seen && isSameRun(readable, each.seen) ? each.seen : [])).reverse();
    const [report, curves] = await Promise.all([
      seen && reportAttempt(session, { ...own, seen }, { isLatest: attempts[0] === own, plan }),
      Promise.all(run.map((each) => this.curves.read(each, nodeCountOf(each.spec), isAtRest(each)))),
    ]);
    return { ...own, readable, report, files, attempts, charts: chartsOfAttempts(curves) };
  }

  /** A failed lookup is thrown, so that the page keeps what it had. Damage does not pass, so the rest is shown. */
  private async observe(): Promise<{ reading: OrError<Observation>; readable: Observation }> {
    const { session, lane, attemptId } = this;
    const look = async (context: Session): Promise<Observation> => {
      const { current } = await observeLane(context, lane, { attemptId });
      if (!exists(current)) throw unknownTargetError(session, { lane, attemptId });
      return current;
    };
    try {
      const found = await look(session);
      return { reading: { found }, readable: found };
    } catch (cause) {
      const error = cause instanceof DamagedError && asLaneError(cause);
      if (!error) throw cause;
      return { reading: { error }, readable: await look(despiteDamage(session)) };
    }
  }

  private async readOther(attemptId: string): Promise<AttemptSpending[]> {
    const { session, lane } = this;
    const known = this.others.get(attemptId);
    const reading = known ? { found: known } : await orError(observeAttempt(session, lane, attemptId));
    // Without a result or a teardown, its launch may still be under way.
    const { found } = reading;
    if (found && isAtRest(found) && (found.result ?? found.teardown)) this.others.set(attemptId, found);
    return isReported(reading) ? [attemptSpending(lane, { attemptId, reading }, session.options)] : [];
  }

  private async readFiles(seen: Observation): Promise<AttemptDetail["files"]> {
    const results = JSON.stringify([
      classify(seen).stage,
      (seen.nodes ?? [seen]).map(({ result }) => result?.status.heartbeatAt),
    ]);
    if (this.files?.results !== results || this.files.saved.error)
      this.files = { results, saved: await orError(readSavedFiles(this.session, seen)) };
    return this.files.saved;
  }
}
