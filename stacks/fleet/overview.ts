// What the dashboard shows.
import { stackName, type LaneId } from "../../lanes/names";
import { RECORD } from "../../lanes/record/objects";
import { costOf, sumCosts, type AttemptCost } from "../../lanes/state/cost";
import { latestStatus, type Observation } from "../../lanes/state/observe";
import { classify, type Verdict } from "../../lanes/state/verdict";
import type { Manifest } from "../../startup/contract/reports";
import { epochSeconds } from "../../util/clock";
import { groupBy } from "../../util/group-by";
import { LogReader } from "../inspect/logs";
import { findingsIn, isLeak, type AuditRecord } from "../janitor/findings";
import { DEFAULT_LIMITS } from "../janitor/limits";
import type { Session } from "../session";
import { observeTarget } from "../target";
import { orError, Scan, type OrError, type Resources } from "./scan";

export interface AttemptView {
  seen: Observation;
  verdict: Verdict;
  cost: AttemptCost;
}

export interface Overview {
  now: number;
  lanes: Map<string, AttemptView[]>;
  spentUsd: number;
  hourlyUsd: number;
  openGates: AttemptView[];
  /** Or why they are not known. */
  leaks: AuditRecord[] | string;
}

export interface Scope {
  issue?: number;
  seconds: number;
}

const LOG_TAIL_BYTES = 64 * 1024;

const viewOf = ({ options }: Session, seen: Observation): AttemptView => ({
  seen,
  verdict: classify(seen),
  cost: costOf(seen, options.prices),
});

function leaksIn({ options }: Session, { found, error }: OrError<Resources>): Overview["leaks"] {
  if (error) return `The project could not be listed whole: ${error.message}`;
  return findingsIn(found, DEFAULT_LIMITS, options.keepDiskFor)
    .map(({ record }) => record)
    .filter(isLeak);
}

export async function readOverview(
  session: Session,
  { issue, seconds }: Scope,
  cache: Map<string, Observation>,
): Promise<Overview> {
  const scan = new Scan(session);
  const [attempts, resources] = await Promise.all([
    scan.allAttempts({ issue, since: epochSeconds() - seconds }, cache),
    orError(scan.resources()),
  ]);
  const views = attempts.map((seen) => viewOf(session, seen));
  const lanes = groupBy(views, ({ seen }) => stackName(seen.lane));
  // A gate is open until it is decided, or until its lane has been launched again.
  const gates = [...lanes.values()]
    .flatMap((ofLane) => ofLane.slice(-1))
    .filter(({ verdict }) => verdict.status === "gate");
  const decisions = await Promise.all(gates.map(({ seen }) => RECORD.decision.read(session.cloud.bucket, seen)));
  return {
    now: epochSeconds(),
    lanes,
    spentUsd: sumCosts(views.map(({ cost }) => cost)).total,
    hourlyUsd: views.reduce((sum, { cost }) => sum + (cost.hourlyUsd ?? 0), 0),
    openGates: gates.filter((_, index) => !decisions[index]),
    leaks: leaksIn(session, resources),
  };
}

export interface AttemptDetail extends AttemptView {
  log: string;
  manifest?: Manifest;
}

export async function readAttemptDetail(session: Session, lane: LaneId, attemptId: string): Promise<AttemptDetail> {
  const seen = await observeTarget(session, { lane, attemptId });
  const chunks: Buffer[] = [];
  const reader = new LogReader(session, seen, (bytes) => Promise.resolve(void chunks.push(bytes)));
  const [manifest] = await Promise.all([
    RECORD.manifest.read(session.cloud.bucket, seen),
    reader.readTail(LOG_TAIL_BYTES),
  ]);
  return {
    ...viewOf(session, seen),
    manifest,
    log: Buffer.concat(chunks).toString() || (latestStatus(seen)?.logTail ?? ""),
  };
}
