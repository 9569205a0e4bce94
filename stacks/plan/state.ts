// Where a plan stands. It is read from the records each time, so any process can go on with it.
import { relative } from "node:path";
import pLimit from "p-limit";
import type { Context } from "../../lanes/context";
import { wasCancelledSince } from "../../lanes/lifecycle/cancellation";
import { attemptForRequest } from "../../lanes/lifecycle/request-id";
import { stackName } from "../../lanes/names";
import { isRetried } from "../../lanes/reasons";
import { RECORD } from "../../lanes/record/objects";
import type { GateDecision } from "../../lanes/record/schemas";
import { workloadDigest } from "../../lanes/request/workload";
import { isLocalSource } from "../../lanes/settings/input-source";
import { overrideSettings, type Settings } from "../../lanes/settings/sources";
import { costOf } from "../../lanes/state/cost";
import type { Observation } from "../../lanes/state/observe";
import { sentinelErrorsOf, withSentinels } from "../../lanes/state/sentinels";
import { classify, isFinal, type Verdict } from "../../lanes/state/verdict";
import { PARALLEL_LANES } from "../fleet/scan";
import { shouldRetry, tryId } from "../launch/retry-policy";
import type { Plan, PlanLane } from "./document";

export type StateName =
  | "waiting" // for a lane that it needs
  | "ready"
  | "running"
  | "gate"
  | "approved"
  | "rejected"
  | "done"
  | "unsaved" // it succeeded, but its outputs need a rescue
  | "lost" // the cloud ended it, and it has no retries left
  | "failed"
  | "skipped";

export interface LaneState {
  planned: PlanLane;
  state: StateName;
  /** With the outputs and decisions of its needs. */
  settings: Settings;
  /** The first try's request id. */
  requestId: string;
  /** Oldest first. */
  tries: Observation[];
  verdict?: Verdict;
  decision?: GateDecision;
  /** At the cautious rate, since the plan's limit rests on it. */
  spentUsd: number;
}

export const SUCCEEDED: StateName[] = ["done", "approved"];
const MAY_STILL_SUCCEED: StateName[] = ["waiting", "ready", "running", "gate", "unsaved"];

function withNeeds({ folder }: Plan, { settings }: PlanLane, needs: LaneState[]): Settings {
  if (needs.length === 0) return settings;
  const sources = needs.map(({ planned, tries }) => [
    planned.name,
    `${stackName(planned.lane)}/${tries.at(-1)?.attemptId}`,
  ]);
  const notes = needs.flatMap(({ planned, decision }) => (decision ? [[planned.name, decision.note]] : []));
  const env =
    notes.length > 0
      ? {
          EPS_GATE_NOTE: notes.map(([, note]) => note).join("\n"),
          EPS_GATE_NOTES: JSON.stringify(Object.fromEntries(notes)),
        }
      : {};
  return overrideSettings(settings, { input: Object.fromEntries(sources) as unknown, env }, folder);
}

/**
 * The id leaves out the content of the code and of local inputs, which may be edited while a plan runs. A changed command
 * or source gives a new id. A local path counts from the plan's folder, so that every checkout finds the same lanes.
 */
function requestIdOf({ name, folder }: Plan, { options }: Settings): string {
  const portable = (source: string): string => (isLocalSource(source) ? `./${relative(folder, source)}` : source);
  const input = Object.fromEntries(Object.entries(options.input ?? {}).map(([key, source]) => [key, portable(source)]));
  return `plan/${name}/${workloadDigest({ options: { ...options, input }, code: { kind: "empty" } })}`;
}

/** The name of the gate that `gate: true` gives a lane. */
const PLANNED_GATE = "review";

/** An invalid sentinel may have been meant as a gate, so it too holds the lanes that follow until someone decides. */
export function gateOf(
  { gate }: Pick<PlanLane, "gate">,
  seen: Observation | undefined,
  verdict: Verdict | undefined,
): string | undefined {
  if (verdict?.status === "gate") return verdict.ending?.gate ?? "";
  if (!seen || verdict?.status !== "done") return undefined;
  const [invalid] = sentinelErrorsOf(seen);
  if (invalid) return `invalid sentinel ${invalid.name}: ${invalid.problem}`;
  return gate ? PLANNED_GATE : undefined;
}

function stateOf(
  tries: Observation[],
  verdict: Verdict | undefined,
  decision: GateDecision | undefined,
  planned: PlanLane,
): StateName {
  if (!verdict) return "ready";
  if (!isFinal(verdict)) return "running";
  if (verdict.status === "dead")
    return shouldRetry(verdict.reason, tries.length - 1, planned.settings.options.retries)
      ? "ready"
      : isRetried(verdict.reason)
        ? "lost"
        : "failed";
  if (decision?.decision === "rejected") return "rejected";
  if (verdict.unsaved) return "unsaved";
  return gateOf(planned, tries.at(-1), verdict) === undefined ? "done" : (decision?.decision ?? "gate");
}

/**
 * A lane whose last attempt is one of `reruns` is ready again. The lanes that need it then wait for its new outputs,
 * whatever they did with the old ones.
 */
export function withReruns(lanes: LaneState[], reruns: string[]): LaneState[] {
  const states = new Map<string, StateName>();
  return lanes.map((lane) => {
    const waiting = stateBeforeNeeds(lane.planned.needs.map((name) => states.get(name) as StateName));
    const state = waiting ?? (reruns.includes(lane.tries.at(-1)?.attemptId ?? "") ? "ready" : lane.state);
    states.set(lane.planned.name, state);
    return waiting ? { ...lane, state, tries: [], verdict: undefined, decision: undefined } : { ...lane, state };
  });
}

/** Nothing once all of a lane's needs have succeeded. */
function stateBeforeNeeds(needs: StateName[]): StateName | undefined {
  const open = needs.filter((state) => !SUCCEEDED.includes(state));
  if (open.length === 0) return undefined;
  return open.every((state) => MAY_STILL_SUCCEED.includes(state)) ? "waiting" : "skipped";
}

/** By lane and request id. A caller that reads a plan again and again keeps it. */
export type EndedTries = Map<string, Observation>;

/** Reads a plan's lanes. It remembers only attempts that can no longer change. */
export class PlanReader {
  private readonly limit = pLimit(PARALLEL_LANES);

  constructor(
    private readonly context: Context,
    private readonly plan: Plan,
    private readonly unchanging: EndedTries = new Map(),
  ) {}

  async read(): Promise<LaneState[]> {
    const states = new Map<string, Promise<LaneState>>();
    for (const planned of this.plan.lanes) {
      const needs = Promise.all(planned.needs.map((name) => states.get(name) as Promise<LaneState>));
      states.set(
        planned.name,
        needs.then((found) => this.limit(() => this.readLane(planned, found))),
      );
    }
    return Promise.all(states.values());
  }

  async readWithCancellation(): Promise<{ lanes: LaneState[]; cancelled: boolean }> {
    const [lanes, mark] = await Promise.all([
      this.read(),
      this.context.cloud.bucket.version(RECORD.planCancellation.path(this.plan)),
    ]);
    return { lanes, cancelled: mark !== undefined };
  }

  private async readTries({ lane }: PlanLane, requestId: string): Promise<Observation[]> {
    const tries: Observation[] = [];
    for (;;) {
      const id = tryId(requestId, tries.length);
      const key = `${stackName(lane)} ${id}`;
      const found = this.unchanging.get(key) ?? (await attemptForRequest(this.context, lane, id));
      if (!found) return tries;
      const seen = await withSentinels(this.context, found);
      if (seen.teardown && !classify(seen).unsaved) this.unchanging.set(key, seen);
      tries.push(seen);
    }
  }

  private async readLane(planned: PlanLane, needs: LaneState[]): Promise<LaneState> {
    const waiting = stateBeforeNeeds(needs.map(({ state }) => state));
    if (waiting) return { planned, settings: planned.settings, requestId: "", tries: [], spentUsd: 0, state: waiting };
    const settings = withNeeds(this.plan, planned, needs);
    const requestId = planned.requestId ?? requestIdOf(this.plan, settings);
    const tries = await this.readTries(planned, requestId);
    const last = tries.at(-1);
    const verdict = last && classify(last);
    const decision =
      last && gateOf(planned, last, verdict) !== undefined
        ? await RECORD.decision.read(this.context.cloud.bucket, last)
        : undefined;
    const { prices, intents } = settings.options;
    const spentUsd = tries.reduce((sum, seen) => sum + (costOf(seen, prices, intents, "cautious").usd?.total ?? 0), 0);
    const found = stateOf(tries, verdict, decision, planned);
    const mayBeRetried = last && ["ready", "lost"].includes(found);
    const state = mayBeRetried && (await wasCancelledSince(this.context, last)) ? "failed" : found;
    return { planned, settings, requestId, tries, verdict, decision, spentUsd, state };
  }
}
