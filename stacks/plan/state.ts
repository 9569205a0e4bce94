// Where a plan stands. It is read from the records each time: no runner keeps anything of its own.
import pLimit from "p-limit";
import { z } from "zod";
import type { Context } from "../../lanes/context";
import { attemptForRequest } from "../../lanes/lifecycle/request-id";
import { stackName } from "../../lanes/names";
import { isRetried } from "../../lanes/reasons";
import { recordPath } from "../../lanes/record/schemas";
import { workloadDigest } from "../../lanes/request/request";
import { costOf } from "../../lanes/state/cost";
import { latestStatus, type Observation } from "../../lanes/state/observe";
import { classify, isFinal, type Verdict } from "../../lanes/state/verdict";
import { formatVersion } from "../../startup/contract/reports";
import { PARALLEL_LANES } from "../fleet/scan";
import { tryId } from "../launch/retries";
import { withOptions, type Session } from "../session";
import type { Plan, PlanLane } from "./read";

/** `decision.json`, in the record of the attempt that raised the gate. It is written once. */
export const decisionSchema = z.object({
  format: formatVersion,
  decision: z.enum(["approved", "rejected"]),
  gate: z.string(),
  note: z.string(),
  by: z.string(),
  at: z.number(),
});
export type GateDecision = z.infer<typeof decisionSchema>;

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
  session: Session;
  /** The first try's request id. */
  base: string;
  /** Oldest first. */
  tries: Observation[];
  verdict?: Verdict;
  decision?: GateDecision;
  spentUsd: number;
}

export const SUCCEEDED: StateName[] = ["done", "approved"];
const MAY_STILL_SUCCEED: StateName[] = ["waiting", "ready", "running", "gate", "unsaved"];

export const cancellationPath = ({ issue, name }: Plan): string => `plans/issue-${issue}/${name}/cancelled.json`;
export const readDecision = ({ cloud }: Context, { lane, attemptId }: Observation): Promise<GateDecision | undefined> =>
  cloud.bucket.readJson(recordPath(lane, attemptId, "decision.json"), decisionSchema);

function withNeeds({ session }: PlanLane, needs: LaneState[]): Session {
  if (needs.length === 0) return session;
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
  return withOptions(session, { input: Object.fromEntries(sources) as unknown, env });
}

/** An invalid sentinel may have been meant as a gate, so it too holds the lanes that follow until someone decides. */
export function gateOf(seen: Observation | undefined, verdict: Verdict | undefined): string | undefined {
  if (verdict?.status === "gate") return verdict.ending?.gate ?? "";
  const [invalid] = (seen && verdict?.status === "done" && latestStatus(seen)?.sentinelErrors) || [];
  return invalid && `invalid sentinel ${invalid.name}: ${invalid.problem}`;
}

function stateOf(
  tries: Observation[],
  verdict: Verdict | undefined,
  decision: GateDecision | undefined,
  retries: number,
): StateName {
  if (!verdict) return "ready";
  if (!isFinal(verdict)) return "running";
  if (verdict.status === "dead")
    return !isRetried(verdict.reason) ? "failed" : tries.length <= retries ? "ready" : "lost";
  if (decision?.decision === "rejected") return "rejected";
  if (verdict.unsaved) return "unsaved";
  return gateOf(tries.at(-1), verdict) === undefined ? "done" : (decision?.decision ?? "gate");
}

/** Reads a plan's lanes. It remembers only attempts that can no longer change. */
export class PlanReader {
  private readonly settled = new Map<string, Observation>();
  private readonly inTurn = pLimit(PARALLEL_LANES);

  constructor(
    private readonly context: Context,
    private readonly plan: Plan,
  ) {}

  async read(): Promise<LaneState[]> {
    const states = new Map<string, Promise<LaneState>>();
    for (const planned of this.plan.lanes) {
      const needs = Promise.all(planned.needs.map((name) => states.get(name) as Promise<LaneState>));
      states.set(
        planned.name,
        needs.then((found) => this.inTurn(() => this.readLane(planned, found))),
      );
    }
    return Promise.all(states.values());
  }

  async readWithCancellation(): Promise<{ lanes: LaneState[]; cancelled: boolean }> {
    const [lanes, mark] = await Promise.all([this.read(), this.context.cloud.bucket.read(cancellationPath(this.plan))]);
    return { lanes, cancelled: mark !== undefined };
  }

  private async readTry({ lane }: PlanLane, id: string): Promise<Observation | undefined> {
    const key = `${stackName(lane)} ${id}`;
    const seen = this.settled.get(key) ?? (await attemptForRequest(this.context, lane, id));
    if (seen?.teardown && !classify(seen).unsaved) this.settled.set(key, seen);
    return seen;
  }

  private async readLane(planned: PlanLane, needs: LaneState[]): Promise<LaneState> {
    const idle = { planned, session: planned.session, base: "", tries: [], spentUsd: 0 };
    const open = needs.filter(({ state }) => !SUCCEEDED.includes(state));
    if (open.length > 0)
      return { ...idle, state: open.every(({ state }) => MAY_STILL_SUCCEED.includes(state)) ? "waiting" : "skipped" };
    const session = withNeeds(planned, needs);
    // Without the code, which moves on while a plan runs. A changed command, or new inputs, make it a new lane.
    const base = `plan/${this.plan.name}/${workloadDigest({ options: session.options, code: { kind: "empty" } })}`;
    const tries: Observation[] = [];
    for (let seen; (seen = await this.readTry(planned, tryId(base, tries.length)));) tries.push(seen);
    const last = tries.at(-1);
    const verdict = last && classify(last);
    const decision = last && gateOf(last, verdict) !== undefined ? await readDecision(this.context, last) : undefined;
    const spentUsd = tries.reduce((sum, seen) => sum + (costOf(seen, session.options.prices).usd?.total ?? 0), 0);
    return {
      planned,
      session,
      base,
      tries,
      verdict,
      decision,
      spentUsd,
      state: stateOf(tries, verdict, decision, session.options.retries),
    };
  }
}
