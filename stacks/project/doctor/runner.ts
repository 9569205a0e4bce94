import { checkHealth, lastCompleted } from "../../runner/health";
import { readInstallation } from "../../runner/installation";
import type { Session } from "../../session";
import { fail, ok, type Finding } from "./check";

/** A project does without a runner, unless `isNeeded`. */
export async function checkRunner(session: Session, isNeeded: boolean): Promise<Finding> {
  const installation = await readInstallation(session);
  if (!installation && session.readyMadeRunner) return ok("The sandbox makes its runner when it is first needed.");
  if (!installation || installation.removed) {
    if (isNeeded) return fail("There is no runner.", "Run `lanes init --runner`.");
    return ok("There is no runner. Only --detach needs one, and `lanes init --runner` makes it.");
  }
  const { problem, executions } = await checkHealth(session, installation);
  if (problem) return fail(problem.note, "Do as the detail says, and run this again.");
  const last = lastCompleted(executions)?.completionTime;
  return ok(`It has version ${installation.version}, and ${last ? `last ran at ${last}` : "has not run yet"}.`);
}
