// A file or bucket backend's lock has no lease, so a killed engine leaves it behind.
import { hostname } from "node:os";
import { isProcessAlive } from "../../util/process";

export interface Lock {
  holder: string;
  host: string;
  pid: number;
  ageSeconds: number;
}

/** Longer than any update: a wait for a save, a snapshot and a create, each at its default limit. */
const STALE_SECONDS = 2 * 3_600;

export function locksIn(engineOutput: string): Lock[] {
  // Pulumi Cloud names no holder, so its lock is never taken for dead.
  if (/another update is currently in progress/i.test(engineOutput))
    return [{ holder: "another update", host: "", pid: 0, ageSeconds: 0 }];
  return [...engineOutput.matchAll(/created by (.*@(\S+) \(pid (\d+)\)) at (\S+)/g)].map(
    ([, holder = "", host = "", pid, time = ""]) => ({
      holder,
      host,
      pid: Number(pid),
      ageSeconds: (Date.now() - Date.parse(time)) / 1000,
    }),
  );
}

export const isDead = ({ host, pid, ageSeconds }: Lock): boolean =>
  host === hostname() ? !isProcessAlive(pid) : ageSeconds > STALE_SECONDS;
