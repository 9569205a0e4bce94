// Whether the runner can be counted on, and what to do if not.
import { CloudError } from "../../cloud/http";
import type { Execution, Schedule } from "../../cloud/scheduled-job";
import type { Context } from "../../lanes/context";
import type { Installation } from "../../lanes/record/schemas";
import { TOOL_VERSION } from "../../util/package";
import type { Warning } from "../../util/warnings";
import { jobOf, NO_RUNNER, readInstallation } from "./installation";

export interface RunnerProblem extends Warning {
  code: "runner_absent" | "runner_failing" | "runner_outdated" | "runner_unknown";
}

export interface Health {
  problem?: RunnerProblem;
  /** Newest first. */
  executions: Execution[];
  schedule?: Schedule;
}

const UPDATE = "Run `lanes runner update`.";
const failing = (note: string): RunnerProblem => ({ code: "runner_failing", note });

export const failureOf = ({ completionTime, succeededCount, conditions }: Execution): string | undefined =>
  completionTime && succeededCount === 0
    ? (conditions.find(({ type }) => type === "Completed")?.message ?? "Cloud Run gives no cause.")
    : undefined;

/** Executions overlap, so the one that began last need not be the one that ended last. */
export const lastCompleted = (executions: Execution[]): Execution | undefined =>
  executions
    .filter(({ completionTime }) => completionTime)
    .sort((a, b) => Date.parse(String(b.completionTime)) - Date.parse(String(a.completionTime)))[0];

function problemIn({ version }: Installation, { executions, schedule }: Health): RunnerProblem | undefined {
  const last = executions.every(({ completionTime }) => completionTime) ? lastCompleted(executions) : undefined;
  const failure = last && failureOf(last);
  if (failure)
    return failing(
      `The runner's last execution, ${last.name}, failed. ${failure} Read \`lanes runner logs\`, mend the cause, and run \`lanes runner update\`.`,
    );
  if (!schedule) return failing(`The runner's schedule is gone, so it has no hourly tick. ${UPDATE}`);
  if (schedule.state !== "ENABLED") return failing(`The runner's schedule is ${schedule.state}. ${UPDATE}`);
  if ((schedule.status?.code ?? 0) > 0 && !executions.some((each) => isAfterTick(each, schedule)))
    return failing(`Cloud Scheduler could not start the runner at its last tick. ${UPDATE}`);
  if (version.localeCompare(TOOL_VERSION, "en", { numeric: true }) >= 0) return undefined;
  return { code: "runner_outdated", note: `The runner has version ${version}, and this is ${TOOL_VERSION}. ${UPDATE}` };
}

/** A tick's failure stays on the schedule for an hour, also when its cause has been mended. */
const isAfterTick = ({ createTime }: Execution, { lastAttemptTime }: Schedule): boolean =>
  Date.parse(createTime) > Date.parse(lastAttemptTime ?? "");

export async function checkHealth(context: Context, installation: Installation | undefined): Promise<Health> {
  if (!installation || installation.removed)
    return { problem: { code: "runner_absent", note: NO_RUNNER }, executions: [] };
  const job = jobOf(context, installation.job);
  const [exists, executions, schedule] = await Promise.all([job.exists(), job.recentExecutions(), job.findSchedule()]);
  const found = { executions, schedule };
  if (exists) return { ...found, problem: problemIn(installation, found) };
  return { ...found, problem: { code: "runner_absent", note: `The runner's Cloud Run job is gone. ${UPDATE}` } };
}

/** For a report on something else, which a failed lookup here must not prevent. `known` saves reading runner.json. */
export async function runnerProblem(context: Context, known?: Installation): Promise<RunnerProblem | undefined> {
  try {
    return (await checkHealth(context, known ?? (await readInstallation(context)))).problem;
  } catch (error) {
    if (!(error instanceof CloudError)) throw error;
    return { code: "runner_unknown", note: `Whether the runner works is not known. ${error.message}` };
  }
}

/** Whether work that waits for the runner may wait for ever. */
export const holdsUpWork = (problem: RunnerProblem | undefined): problem is RunnerProblem =>
  problem?.code === "runner_absent" || problem?.code === "runner_failing";

/** What a report says of a lane whose wait the runner will not end. */
export const stalledBy = ({
  code,
  note,
}: RunnerProblem): { status: "stalled"; reason: string; stall_reason: string; note: string } => ({
  status: "stalled",
  reason: code,
  stall_reason: code,
  note: `The lane waits for the runner, and no workload is running. ${note}`,
});
