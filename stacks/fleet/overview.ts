// What the dashboard shows.
import type { LaneId } from "../../lanes/names";
import { RECORD } from "../../lanes/record/objects";
import { latestStatus, type Observation } from "../../lanes/state/observe";
import { withSentinels } from "../../lanes/state/sentinels";
import { classify } from "../../lanes/state/verdict";
import type { Manifest } from "../../startup/contract/reports";
import { epochSeconds } from "../../util/clock";
import { readLogEnd } from "../inspect/log-reader";
import { findingsIn, isLeak, type AuditRecord } from "../janitor/findings";
import { DEFAULT_LIMITS } from "../janitor/limits";
import type { Session } from "../session";
import { chooseNode, observeTarget } from "../target";
import { runnerProblemFor } from "./lane-status";
import { orError, type OrError } from "./or-error";
import { Scan, type Resources } from "./scan";
import { attemptSpending, spendingOf, type AttemptSpending, type Spending } from "./spending";

export interface OpenGate {
  seen: Observation;
  /** Why its decision cannot be read, if it has one that cannot. */
  unreadable?: string;
}

export interface Overview extends Spending {
  now: number;
  since: number;
  openGates: OpenGate[];
  /** Or why they are not known. */
  leaks: AuditRecord[] | string;
  /** What is wrong with the runner, if a lane depends on it. */
  runnerProblem?: string;
}

export interface Scope {
  issue?: number;
  seconds: number;
}

const LOG_TAIL_BYTES = 64 * 1024;

function leaksIn({ options }: Session, { found, error }: OrError<Resources>): Overview["leaks"] {
  if (error) return `The project could not be listed whole: ${error.message}`;
  return findingsIn(found, DEFAULT_LIMITS, options)
    .map(({ record }) => record)
    .filter(isLeak);
}

/** A gate is open until it is decided, or until its lane has been launched again. */
async function openGatesIn({ cloud }: Session, { lanes }: Spending): Promise<OpenGate[]> {
  const gates = lanes.flatMap(({ shown, attempts }) => {
    const last = attempts.at(-1);
    return (shown?.phase !== "queued" && last?.shown.status === "gate" && last.seen) || [];
  });
  const decisions = await Promise.all(gates.map((seen) => orError(RECORD.decision.read(cloud.bucket, seen))));
  return gates.flatMap((seen, index) =>
    decisions[index]?.found ? [] : { seen, unreadable: decisions[index]?.error?.message },
  );
}

export async function readOverview(
  session: Session,
  { issue, seconds }: Scope,
  cache: Map<string, Observation>,
): Promise<Overview> {
  const scan = new Scan(session);
  const since = epochSeconds() - seconds;
  const [attempts, resources] = await Promise.all([
    scan.allAttempts({ issue, since }, cache),
    orError(scan.resources()),
  ]);
  const spending = spendingOf(attempts, session.options, since);
  const [openGates, problem] = await Promise.all([
    openGatesIn(session, spending),
    runnerProblemFor(session, attempts.lanes),
  ]);
  return {
    ...spending,
    now: epochSeconds(),
    since,
    openGates,
    leaks: leaksIn(session, resources),
    runnerProblem: problem?.note,
  };
}

/** Each part is read by itself, so that one which is damaged hides no other. */
export interface AttemptDetail extends AttemptSpending {
  /** The node whose log and manifest these are. */
  node: number;
  log: OrError<string>;
  manifest: OrError<Manifest | undefined>;
}

async function readLogTail(session: Session, seen: Observation): Promise<string> {
  return (await readLogEnd(session, seen, LOG_TAIL_BYTES)).toString() || (latestStatus(seen)?.logTail ?? "");
}

export async function readAttemptDetail(
  session: Session,
  lane: LaneId,
  attemptId: string,
  chosen?: number,
): Promise<AttemptDetail> {
  const reading = await orError(
    observeTarget(session, { lane, attemptId }).then((seen) => withSentinels(session, seen)),
  );
  if (reading.error?.reason === "unknown_attempt") throw reading.error;
  const node = chosen ?? (reading.found && classify(reading.found).failedNode) ?? 0;
  const key = { lane, attemptId, node };
  const seen = reading.found && chooseNode(reading.found, node);
  const [manifest, log] = await Promise.all([
    orError(RECORD.manifest.read(session.cloud.bucket, key)),
    orError(
      readLogTail(session, seen ?? { ...key, now: epochSeconds(), launching: false, attributes: {}, operations: [] }),
    ),
  ]);
  return { ...attemptSpending(lane, { attemptId, reading }, session.options), node, manifest, log };
}
