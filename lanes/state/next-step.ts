// What a person does next about an attempt. `lanes show` and the dashboard give the same advice.
import { quote } from "shlex";
import { isStopped } from "../../cloud/compute-resources";
import { laneWord, parseStackName } from "../names";
import { isRetried } from "../reasons";
import type { PlanId } from "../record/objects";
import type { GateDecision } from "../record/schemas";
import type { Summary } from "./summary";

export interface NextStep {
  note: string;
  commands: string[];
  /** Whether money, evidence or other lanes depend on somebody doing it. */
  needs_person: boolean;
}

export interface Circumstances {
  /** False once the lane has been launched again. */
  isLatest: boolean;
  /** The plan that launched it. It is `unknown` where version 0.1.0 may have run one, since that stored no plans. */
  plan?: (PlanId & { file?: string }) | "unknown";
  /** The name of its gate, while that waits for a decision. */
  openGate?: string;
  decision?: GateDecision;
  /** Why its decision cannot be read. The gate then counts as open. */
  unreadableDecision?: string;
}

export const gateCommands = (lane: string, plan: Circumstances["plan"]): string[] => {
  const id = parseStackName(lane);
  if (!plan) return [`lanes park ${laneWord(id)}`];
  const which = plan === "unknown" ? "FILE" : `--issue ${plan.issue} --name ${plan.name}`;
  return ["approve", "reject"].map((verb) => `lanes plan ${verb} ${which} ${id.suffix}`);
};

export function nextStepOf(
  summary: Summary,
  { isLatest, plan, openGate, decision, unreadableDecision }: Circumstances,
): NextStep {
  const { lane, attempt_id, status, final, kept_disk, instance_status } = summary;
  const word = laneWord(parseStackName(lane));
  const exact = `${word} --attempt ${attempt_id}`;
  const on = isLatest ? word : exact;
  const step = (note: string, commands: string[], needs_person = false): NextStep => ({ note, commands, needs_person });
  if (!final && status === "stalled")
    return step(
      `It has stalled (${summary.reason}), and still bills.`,
      [`lanes logs ${on} --tail 50`, `lanes cancel ${on}`],
      true,
    );
  if (!final) return step("It is still running.", [`lanes logs ${on} --follow`, `lanes cancel ${on}`]);
  const end = `lanes ${status === "done" ? "finalize" : "cancel"} ${on}`;
  if (instance_status && !isStopped(instance_status))
    return step("Its work has ended, but its VM is still on, and bills.", [end], true);
  if (kept_disk)
    return step(
      `Not all evidence is saved. Its ${kept_disk.kind} bills, and is kept until ${kept_disk.expires_at}.`,
      [`lanes rescue ${exact}`],
      true,
    );
  const doubt = unreadableDecision ? ` Its decision is unreadable: ${unreadableDecision}` : "";
  if (openGate !== undefined)
    return step(`It waits for a decision at the gate ${openGate}.${doubt}`, gateCommands(lane, plan), true);
  if (instance_status) return step("Its VM has stopped, and its disk still bills.", [end], true);
  const fetch = `lanes fetch ${on} --to results/${word}`;
  if (decision) return step(`Its gate was ${decision.decision} by ${decision.by}.`, [fetch]);
  if (status !== "dead") return step("It has ended, and nothing bills.", [fetch]);
  // A plan does not count an attempt that was launched outside it.
  const runPlan = isLatest && typeof plan === "object" && `lanes plan run ${plan.file ? quote(plan.file) : "FILE"}`;
  if (isRetried(summary.reason))
    return step("The cloud ended it.", [runPlan || `lanes rerun ${on} --resume-from last`]);
  const again = runPlan ? `${runPlan} --rerun ${parseStackName(lane).suffix}` : `lanes rerun ${on}`;
  const which = summary.reason === "setup_failed" ? " --setup" : "";
  const node = summary.failed_node ? ` --node ${summary.failed_node}` : "";
  return step("It did not succeed, and nothing bills.", [`lanes logs ${on}${which}${node} --tail 50`, again]);
}
