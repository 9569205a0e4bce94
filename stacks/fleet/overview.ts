// What the dashboard shows.
import { asLaneError } from "../../lanes/errors";
import { stackName, type LaneId } from "../../lanes/names";
import { recordPath } from "../../lanes/record/schemas";
import { costOf, sumCosts, type AttemptCost } from "../../lanes/state/cost";
import { latestStatus, type Observation } from "../../lanes/state/observe";
import { classify, type Verdict } from "../../lanes/state/verdict";
import { manifestSchema, type Manifest } from "../../startup/contract/reports";
import { epochSeconds } from "../../util/clock";
import { groupBy } from "../../util/group-by";
import { LogReader } from "../inspect/logs";
import { audit } from "../janitor/audit";
import { DEFAULT_LIMITS, isLeak, type AuditRecord } from "../janitor/findings";
import { readDecision } from "../plan/state";
import { observeTarget, type Session } from "../session";
import { observeAttempts } from "./attempts";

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

async function findLeaks(session: Session): Promise<Overview["leaks"]> {
  try {
    const { result } = await audit({ ...session, warn: () => undefined }, DEFAULT_LIMITS, false);
    return result.records.filter(isLeak);
  } catch (error) {
    const known = asLaneError(error);
    if (!known) throw error;
    return known.message;
  }
}

export async function readOverview(
  session: Session,
  { issue, seconds }: Scope,
  settled: Map<string, Observation>,
): Promise<Overview> {
  const [attempts, leaks] = await Promise.all([
    observeAttempts(session, { issue, since: epochSeconds() - seconds }, settled),
    findLeaks(session),
  ]);
  const views = attempts.map((seen) => viewOf(session, seen));
  const lanes = groupBy(views, ({ seen }) => stackName(seen.lane));
  // A gate is open until it is decided, or until its lane has been launched again.
  const gates = [...lanes.values()]
    .flatMap((ofLane) => ofLane.slice(-1))
    .filter(({ verdict }) => verdict.status === "gate");
  const decisions = await Promise.all(gates.map(({ seen }) => readDecision(session, seen)));
  return {
    now: epochSeconds(),
    lanes,
    spentUsd: sumCosts(views.map(({ cost }) => cost)).total,
    hourlyUsd: views.reduce((sum, { cost }) => sum + (cost.hourlyUsd ?? 0), 0),
    openGates: gates.filter((_, index) => !decisions[index]),
    leaks,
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
    session.cloud.bucket.readJson(recordPath(lane, attemptId, "manifest.json"), manifestSchema),
    reader.readTail(LOG_TAIL_BYTES),
  ]);
  return {
    ...viewOf(session, seen),
    manifest,
    log: Buffer.concat(chunks).toString() || (latestStatus(seen)?.logTail ?? ""),
  };
}
