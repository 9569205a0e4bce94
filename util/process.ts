import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { basename } from "node:path";

/**
 * Names the machine on which this process's id means something. On Cloud Run, all executions may have one host name, and
 * each try of an execution's task hands out the same process ids again.
 */
export function hostId(): string {
  const { CLOUD_RUN_EXECUTION: execution, CLOUD_RUN_TASK_ATTEMPT: attempt = "0" } = process.env;
  return execution ? `${execution}/${attempt}` : hostname();
}

/** Cloud Run tries a task again only after it has ended. */
export const isEarlierTry = (host: string): boolean =>
  host.startsWith(`${process.env.CLOUD_RUN_EXECUTION}/`) && host !== hostId();

export const isRunner = (): boolean => Boolean(process.env.LANES_RUNNER);

/** Only one execution of the runner acts at a time. So to that one, the processes of every other have ended. */
export const isEarlierExecution = (host: string): boolean =>
  isRunner() && host.startsWith(`${process.env.CLOUD_RUN_JOB}-`) && host !== hostId();

export function isProcessAlive(pid: number): boolean {
  try {
    process.kill(pid, 0);
    // In a container without an init, a killed process stays a zombie for ever, and still takes signals.
    return process.platform !== "linux" || !/\) Z [^)]*$/.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch (error) {
    // Another user's process refuses the signal.
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}

/** How long the nearest ancestor that runs `program` has run, in whole seconds. Nothing if `ps` shows none. */
export function ageOfAncestor(program: string): number | undefined {
  const listing = spawnSync("ps", ["-A", "-o", "pid=,ppid=,etime=,comm="], { encoding: "utf8" }).stdout ?? "";
  const rows = [...listing.matchAll(/^ *(\d+) +(\d+) +(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+) +(.*)$/gm)];
  const byPid = new Map(rows.map((row) => [Number(row[1]), row]));
  for (let row = byPid.get(process.ppid); row; row = row[1] === "0" ? undefined : byPid.get(Number(row[2]))) {
    const [days = 0, hours = 0, minutes = 0, seconds = 0] = row.slice(3, 7).map((part) => Number(part ?? 0));
    if (basename(String(row[7])) === program) return ((days * 24 + hours) * 60 + minutes) * 60 + seconds;
  }
  return undefined;
}
