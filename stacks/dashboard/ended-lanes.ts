// Remembers the lanes that have ended, so that an open dashboard reads only those that can change.
import pLimit from "p-limit";
import { stackName, type LaneId } from "../../lanes/names";
import { RECORD } from "../../lanes/record/objects";
import { awaitsPark, classify, isFinal } from "../../lanes/state/verdict";
import { Deadline } from "../../util/waiting";
import { laneStatus } from "../fleet/lane-status";
import type { LaneReading, Scan } from "../fleet/scan";
import type { Session } from "../session";

/** After a longer pause, a whole attempt may have come and gone between two listings. */
export const LONGEST_PAUSE_SECONDS = 20;
const PARALLEL_LEASES = 96;

function hasEnded({ scanned, leaseGeneration }: LaneReading): boolean {
  if (!scanned) return leaseGeneration !== undefined;
  if (scanned.latest.error || laneStatus(scanned.latest)?.phase === "queued") return false;
  const { current } = scanned.latest.found;
  // Without a state backend, no listing shows that a lane was parked.
  if (current && awaitsPark(current)) return false;
  return scanned.attempts.every(({ reading: { found } }) => found && isFinal(classify(found)));
}

type Remembering = (lane: LaneId, read: () => Promise<LaneReading>) => Promise<LaneReading>;

export class EndedLanes {
  private readonly known = new Map<string, { summary: string; reading: LaneReading }>();
  private readonly unbroken = new Deadline(LONGEST_PAUSE_SECONDS);
  private readonly limit = pLimit(PARALLEL_LEASES);

  constructor(private readonly session: Session) {}

  /** Runs one scan. Only one that reaches its end counts as a look at the project. */
  async during<T>(scan: Scan, work: (remembering: Remembering) => Promise<T>): Promise<T> {
    const [checksLeases, sinceBegun] = [this.unbroken.passed(), new Deadline(LONGEST_PAUSE_SECONDS)];
    const summaries = scan.summaries();
    const remembering: Remembering = async (lane, read) => {
      const [name, { text, isActive }] = [stackName(lane), (await summaries)(lane)];
      const known = this.known.get(name);
      const holds = !isActive && known?.summary === text;
      if (holds && (!checksLeases || (await this.hasSameLease(lane, known.reading)))) return known.reading;
      this.known.delete(name);
      const reading = await read();
      if (!isActive && hasEnded(reading)) this.known.set(name, { summary: text, reading });
      return reading;
    };
    const [result] = await Promise.all([work(remembering), summaries]);
    this.unbroken.reset(sinceBegun.left());
    return result;
  }

  private async hasSameLease(lane: LaneId, { leaseGeneration }: LaneReading): Promise<boolean> {
    const lease = await this.limit(() => this.session.cloud.bucket.stat(RECORD.lease.path(lane)));
    return lease?.generation === leaseGeneration;
  }
}
