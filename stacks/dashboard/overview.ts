// What the dashboard's first page shows.
import { stackName, tryParseStackName } from "../../lanes/names";
import type { Circumstances } from "../../lanes/state/next-step";
import type { Observation } from "../../lanes/state/observe";
import { classify, isFinal } from "../../lanes/state/verdict";
import { epochSeconds } from "../../util/clock";
import { runnerProblemFor } from "../fleet/lane-status";
import { orError, type OrError } from "../fleet/or-error";
import { lastActivity, type PlannedGates } from "../fleet/period";
import { Scan, type Resources, type ScanMemory, type ScannedLane } from "../fleet/scan";
import { spendingOf, type LaneSpending, type Spending } from "../fleet/spending";
import { findingsIn, isLeak, type AuditRecord } from "../janitor/findings";
import { DEFAULT_LIMITS } from "../janitor/limits";
import { circumstancesOf, gateName, ownPlan } from "../plan/gates";
import { listStoredPlans, readUnlessDamaged, type StoredPlan } from "../plan/stored";
import type { Session } from "../session";
import { EndedLanes } from "./ended-lanes";

export interface Scope {
  issue?: number;
  seconds: number;
}

export type Gate = Circumstances & { seen: Observation };

export interface Overview extends Spending {
  now: number;
  since: number;
  /** By lane, for those whose latest attempt ended at one. */
  gates: Map<string, Gate>;
  /** Those with a lane in the period. */
  plans: StoredPlan[];
  /** Or why they are not known. */
  leaks: AuditRecord[] | string;
  /** What is wrong with the runner, if a lane depends on it. */
  runnerProblem?: string;
  /** Set while the first scan is under way. Only the lanes and their money are then known, and only in part. */
  progress?: { read: number; all: number };
}

interface ScanProgress {
  scan: Scan;
  lanes: ScannedLane[];
  read: number;
  all: number;
}

export class OverviewReader {
  private readonly attempts: ScanMemory["attempts"] = new Map();
  private readonly ended: EndedLanes;
  /** By generation. */
  private plans = new Map<string, StoredPlan>();
  /** By attempt. A decision is written once. */
  private readonly decided = new Map<string, Gate>();
  private underWay?: ScanProgress;

  constructor(
    private readonly session: Session,
    private readonly scope: Scope,
  ) {
    this.ended = new EndedLanes(session);
  }

  /** The lanes that the scan under way has read so far. */
  async soFar(): Promise<Overview | undefined> {
    if (!this.underWay?.lanes.length) return undefined;
    const { scan, read, all } = this.underWay;
    const lanes = [...this.underWay.lanes];
    const billing = await scan.billing(
      undefined,
      lanes.map(({ lane }) => lane),
    );
    const [now, since] = [epochSeconds(), epochSeconds() - this.scope.seconds];
    const spending = spendingOf({ billing, lanes }, this.session.options, since);
    return { ...spending, now, since, gates: new Map(), plans: [], leaks: [], progress: { read, all } };
  }

  async read(): Promise<Overview> {
    const { session, scope } = this;
    const scan = new Scan(session);
    const since = epochSeconds() - scope.seconds;
    const reading = this.readPlans();
    const [{ billing, lanes }, plans] = await Promise.all([this.scanLanes(scan, since, reading), reading]);
    // It shares the lanes' reads. Asked for first, it would queue all of those ahead of the first lane's last.
    const resources = await orError(scan.resources({ withStacks: false }));
    const inPeriod = lanes.filter((lane) => !isBefore(lane, since, plans));
    const spending = spendingOf({ billing, lanes: inPeriod }, session.options, since);
    const [gates, problem] = await Promise.all([
      Promise.all(spending.lanes.map((lane) => this.gateOf(lane, plans))),
      runnerProblemFor(session, lanes),
    ]);
    const names = new Set(spending.lanes.map(({ lane }) => stackName(lane)));
    return {
      ...spending,
      now: epochSeconds(),
      since,
      gates: new Map(gates.flatMap((gate) => (gate ? [[stackName(gate.seen.lane), gate]] : []))),
      plans: plans.filter((plan) => plan.lanes.some(({ lane }) => names.has(stackName(lane)))),
      leaks: this.leaksIn(resources),
      runnerProblem: problem?.note,
    };
  }

  private scanLanes(scan: Scan, since: number, plans: Promise<StoredPlan[]>): ReturnType<Scan["allAttempts"]> {
    const progress: ScanProgress = (this.underWay = { scan, lanes: [], read: 0, all: 0 });
    const plannedGates: PlannedGates = async (lane) => {
      const own = (await plans).filter(
        (plan) => plan.issue === lane.issue && plan.lanes.some(({ name }) => name === lane.suffix),
      );
      return own.length > 0 ? (seen) => gateName(seen, ownPlan(seen, own)) !== undefined : undefined;
    };
    return this.ended.during(scan, (remembering) => {
      const lane: ScanMemory["lane"] = async (id, read) => {
        progress.all++;
        const reading = await remembering(id, read);
        progress.read++;
        if (reading.scanned) progress.lanes.push(reading.scanned);
        return reading;
      };
      return scan.allAttempts({ issue: this.scope.issue, since, plannedGates }, { attempts: this.attempts, lane });
    });
  }

  /** The lanes of one that is damaged are shown without it. */
  private async readPlans(): Promise<StoredPlan[]> {
    const { session } = this;
    const ofPlan = async (id: Awaited<ReturnType<typeof listStoredPlans>>[number]): Promise<[string, StoredPlan][]> => {
      const key = `${id.issue} ${id.name} ${id.generation}`;
      const found = this.plans.get(key) ?? (await readUnlessDamaged(session, id));
      return found ? [[key, found]] : [];
    };
    const listed = await listStoredPlans(session, this.scope.issue);
    this.plans = new Map((await Promise.all(listed.map(ofPlan))).flat());
    return [...this.plans.values()];
  }

  private async gateOf({ shown, attempts }: LaneSpending, plans: StoredPlan[]): Promise<Gate | undefined> {
    const seen = attempts.at(-1)?.seen;
    const plan = seen && ownPlan(seen, plans);
    if (!seen || gateName(seen, plan) === undefined || shown?.phase === "queued") return undefined;
    const known = this.decided.get(seen.attemptId);
    if (known) return known;
    const gate = { seen, ...(await circumstancesOf(this.session, seen, plan, true)) };
    if (gate.decision) this.decided.set(seen.attemptId, gate);
    return gate;
  }

  private leaksIn({ found, error }: OrError<Resources>): Overview["leaks"] {
    if (error) return `The project could not be listed whole: ${error.message}`;
    const { issue } = this.scope;
    return findingsIn(found, DEFAULT_LIMITS, this.session.options)
      .map(({ record }) => record)
      .filter(isLeak)
      .filter(({ lane }) => issue === undefined || (lane !== null && tryParseStackName(lane)?.issue === issue));
  }
}

/** A remembered lane leaves the period as time goes on. One that ended at a gate may still hold others up. */
function isBefore({ latest, attempts }: ScannedLane, since: number, plans: StoredPlan[]): boolean {
  const isOver = ({ reading: { found: seen } }: ScannedLane["attempts"][number]): boolean =>
    seen?.spec !== undefined &&
    isFinal(classify(seen)) &&
    lastActivity(seen) < since &&
    !seen.instance &&
    !classify(seen).unsaved &&
    gateName(seen, ownPlan(seen, plans)) === undefined;
  return attempts.length > 0 && !latest.found?.lease?.queued && !latest.found?.detached && attempts.every(isOver);
}
