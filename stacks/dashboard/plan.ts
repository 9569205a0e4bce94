// What the dashboard shows of a plan.
import { laneError } from "../../lanes/errors";
import { parseStackName } from "../../lanes/names";
import { planFolder, type PlanId } from "../../lanes/record/objects";
import { mapAhead } from "../../util/map-ahead";
import { Deadline } from "../../util/waiting";
import { PARALLEL_LANES } from "../fleet/scan";
import type { PlanResult } from "../plan/report";
import type { EndedTries } from "../plan/state";
import { readStoredPlan } from "../plan/stored";
import { showPlan } from "../runner/plans";
import type { Session } from "../session";
import { chartsOfLanes, CurveReader, joinTries, type Charts, type Labelled } from "./charts";
import { LONGEST_PAUSE_SECONDS } from "./ended-lanes";

export interface PlanDetail {
  result: PlanResult;
  charts: Charts;
}

/** A lane in any other state may change though nobody runs the plan. */
const RESTING_STATES = ["done", "approved", "rejected", "failed", "lost", "skipped"];

export class PlanDetailReader {
  private readonly tries: EndedTries = new Map();
  private readonly curves: CurveReader;
  private readonly unbroken = new Deadline(0);
  private last?: { listing: string; detail: PlanDetail };

  constructor(
    private readonly session: Session,
    private readonly id: PlanId,
  ) {
    this.curves = new CurveReader(session);
  }

  /** Whoever runs a plan holds its lease. So while its folder stays the same, a plan that has ended is not read again. */
  async read(): Promise<PlanDetail> {
    const listing = JSON.stringify(await this.session.cloud.bucket.list(planFolder(this.id)));
    const isResting = this.last?.detail.result.lanes.every(({ state }) => RESTING_STATES.includes(state));
    if (!isResting || this.last?.listing !== listing || this.unbroken.passed())
      this.last = { listing, detail: await this.readAnew() };
    this.unbroken.reset(LONGEST_PAUSE_SECONDS);
    return this.last.detail;
  }

  private async readAnew(): Promise<PlanDetail> {
    const { session, id } = this;
    const stored = await readStoredPlan(session, id);
    if (!stored) throw laneError("unknown_plan", `Issue ${id.issue} has no plan named ${id.name}.`);
    const result = await showPlan(session, id, this.tries);
    const curvesOf = async ({
      name,
      lane,
      state,
      attempt_id,
      metrics_from,
    }: PlanResult["lanes"][number]): Promise<Labelled> => {
      const nodes = Number(stored.lanes.find((each) => each.name === name)?.given.nodes ?? 1);
      const hasEnded = (attemptId: string): boolean => attemptId !== attempt_id || RESTING_STATES.includes(state);
      const read = (attemptId: string): Promise<Labelled> =>
        this.curves.read({ lane: parseStackName(lane), attemptId }, nodes, hasEnded(attemptId));
      return joinTries(name, await Promise.all(metrics_from.map(read)));
    };
    const lanes: Labelled[] = [];
    for await (const curves of mapAhead(result.lanes, PARALLEL_LANES, curvesOf)) lanes.push(curves);
    return { result, charts: chartsOfLanes(lanes) };
  }
}
