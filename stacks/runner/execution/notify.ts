// --notify for what no guest reports: a launch that was given up, a VM that ended without reporting, and the end of a plan.
import { CloudError, send } from "../../../cloud/http";
import { stackName } from "../../../lanes/names";
import { recordUrl } from "../../../lanes/record/objects";
import { storedSecretVariable } from "../../../lanes/request/secrets";
import { classify, type Verdict } from "../../../lanes/state/verdict";
import { LaneError } from "../../../util/errors";
import type { Plan, PlanLane } from "../../plan/document";
import { reportPlan, type PlanView } from "../../plan/report";
import type { Session } from "../../session";
import { loadSecrets } from "../secrets";
import type { Submission } from "../work";

export interface Notice {
  /** The same in every execution. */
  key: string;
  /** The setting `notify`: a URL, or the name of a secret that holds one. */
  target: string;
  body: object;
}

/** With the fields of the guest's own message. */
function ofLane({ lane }: PlanLane, { reason, note }: Pick<Verdict, "reason" | "note">, attempt = {}): object {
  const name = stackName(lane);
  const unknown = { attempt_id: null, exit_code: null, gate: null, persist: null, sentinels: [], record_url: null };
  return {
    text: `${name} is dead. ${note}`,
    issue: lane.issue,
    lane: name,
    status: "dead",
    reason,
    note,
    ...unknown,
    ...attempt,
  };
}

/** Of several nodes, one that saw the failure posts for all. One that only lost its peer cannot give the cause. */
const guestHasPosted = ({ ending, nodes }: Verdict): boolean =>
  ending !== undefined ||
  (nodes ?? []).some(
    (node) => node.status === "dead" && node.ending && !node.ending.lostPeer && node.ending.reason !== "peer_failed",
  );

export function laneNotices({ site }: Session, { at }: Submission, { lanes, refusals }: PlanView): Notice[] {
  return lanes.flatMap(({ planned, tries, settings }) => {
    const target = settings.options.notify;
    if (!target) return [];
    const silent = tries.flatMap((seen) => {
      const verdict = classify(seen);
      const wasKnown = seen.teardown !== undefined && seen.teardown.at < at;
      if (verdict.stage !== "ended" || guestHasPosted(verdict) || verdict.reason === "cancelled" || wasKnown) return [];
      const attempt = { attempt_id: seen.attemptId, record_url: recordUrl(site.bucket, seen) };
      return { key: seen.attemptId, target, body: ofLane(planned, verdict, attempt) };
    });
    const refusal = refusals?.get(planned.name);
    if (!refusal || refusal.isPassing || refusal.reason === "cancelled") return silent;
    const body = ofLane(planned, { reason: refusal.reason, note: refusal.message });
    return [...silent, { key: `refused ${planned.name}`, target, body }];
  });
}

/** One for each webhook that any of its lanes has. */
export function planNotices(plan: Plan, view: PlanView): Notice[] {
  const { status, lanes, cost_usd } = reportPlan(plan, view);
  const { issue, name } = plan;
  const states = Object.fromEntries(lanes.map((lane) => [lane.name, lane.state]));
  const text = `The plan "${name}" of issue ${issue} ${status === "failed" ? "has" : "is"} ${status}.`;
  const body = { text, issue, plan: name, status, cost_usd, lanes: states };
  const targets = new Set(plan.lanes.flatMap(({ settings }) => settings.options.notify ?? []));
  return [...targets].map((target, index) => ({ key: `plan ${index}`, target, body }));
}

/** A webhook that is down must not hold up the work. Its URL may be a secret, so no message has it. */
export async function sendNotice(session: Session, submission: Submission, { target, body }: Notice): Promise<void> {
  try {
    const stored = target.includes(":") ? {} : await loadSecrets(session, submission, [target]);
    const url = stored[storedSecretVariable(target)] ?? target;
    if (!/^https?:\/\//.test(url) || !URL.canParse(url)) return session.warn(`The secret ${target} is not a URL.`);
    const headers = { "content-type": "application/json" };
    await send({ method: "POST", url, headers, body: JSON.stringify(body), signal: session.signal });
  } catch (error) {
    if (!(error instanceof CloudError || error instanceof LaneError)) throw error;
    const cause = error instanceof LaneError ? error.message : `Its status was ${error.status ?? "never sent"}.`;
    session.warn(`THE WEBHOOK WAS NOT NOTIFIED. ${cause}`);
  }
}
