// `lanes runner status` and `lanes runner logs`.
import type { Execution, LogLine } from "../../cloud/scheduled-job";
import { laneError } from "../../lanes/errors";
import { epochSeconds, isoTime } from "../../util/clock";
import type { Session } from "../session";
import { checkHealth, failureOf, lastCompleted } from "./health";
import { findInstallation, jobOf, NO_RUNNER } from "./installation";
import { describeWork, WorkStore } from "./work";

interface ExecutionResult {
  name: string;
  status: "running" | "succeeded" | "failed";
  started_at: string;
  ended_at: string | null;
  failure: string | null;
}

export interface RunnerStatus {
  ok: boolean;
  status: "ready" | "absent" | "failing" | "outdated";
  reason: string | null;
  note: string | null;
  job: string | null;
  version: string | null;
  build: string | null;
  /** In cron's syntax, and in UTC. */
  schedule: string | null;
  /** The executions that run now. */
  running: ExecutionResult[];
  /** The one that ended last. */
  last_execution: ExecutionResult | null;
  /** What it has been given, and has not finished. */
  work: { kind: "launch" | "plan"; name: string; issue: number; owner: string; submitted_at: string }[];
}

function describe(execution: Execution): ExecutionResult {
  const { name, createTime, completionTime } = execution;
  const failure = failureOf(execution) ?? null;
  const status = !completionTime ? "running" : failure ? "failed" : "succeeded";
  return { name, status, started_at: createTime, ended_at: completionTime ?? null, failure };
}

export async function runnerStatus(session: Session): Promise<RunnerStatus> {
  const found = await findInstallation(session);
  const installation = found?.removed ? undefined : found;
  const [{ problem, executions }, open] = await Promise.all([
    checkHealth(session, installation),
    installation ? new WorkStore(session, installation.home).readAllOpen() : [],
  ]);
  const last = lastCompleted(executions);
  return {
    ok: !problem,
    status: problem ? (problem.code.slice("runner_".length) as RunnerStatus["status"]) : "ready",
    reason: problem?.code ?? null,
    note: problem?.note ?? null,
    job: installation?.job ?? null,
    version: installation?.version ?? null,
    build: installation?.build ?? null,
    schedule: installation?.schedule ?? null,
    running: executions.filter(({ completionTime }) => !completionTime).map(describe),
    last_execution: last ? describe(last) : null,
    work: open.map(({ submission }) => {
      const { kind, plan, owner, at } = submission;
      const name = kind === "plan" ? plan.name : describeWork(submission);
      return { kind, name, issue: plan.issue, owner, submitted_at: isoTime(at) };
    }),
  };
}

export interface RunnerLogs {
  ok: true;
  /** Oldest first. */
  lines: LogLine[];
}

/** Cloud Logging keeps the lines of a runner that has been removed. */
export async function runnerLogs(session: Session, count: number, seconds: number): Promise<RunnerLogs> {
  const installation = await findInstallation(session);
  if (!installation) throw laneError("runner_absent", NO_RUNNER);
  return {
    ok: true,
    lines: await jobOf(session, installation.job).lastLines(count, isoTime(Math.max(0, epochSeconds() - seconds))),
  };
}
