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

export const isDead = ({ host, pid, ageSeconds }: Lock): boolean =>
  host === hostname() ? !isProcessAlive(pid) : ageSeconds > STALE_SECONDS;
