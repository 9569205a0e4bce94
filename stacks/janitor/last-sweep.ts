// When the janitor last ran. A schedule that has silently stopped looks just like a clean project.
import type { Context } from "../../lanes/context";
import { RECORD } from "../../lanes/record/objects";
import { epochSeconds, isoTime } from "../../util/clock";
import { orError } from "../fleet/or-error";

/** A daily schedule, with some slack. */
const OVERDUE_SECONDS = 26 * 3_600;

export async function recordSweep({ cloud }: Context): Promise<void> {
  await RECORD.sweep.write(cloud.bucket, undefined, { at: epochSeconds() });
}

export async function checkLastSweep({
  cloud,
  warn,
}: Context): Promise<{ last_sweep_at: string | null; sweep_overdue: boolean }> {
  const { found: sweep, error } = await orError(RECORD.sweep.read(cloud.bucket));
  const overdue = !sweep || epochSeconds() - sweep.at > OVERDUE_SECONDS;
  const when = sweep ? `since ${isoTime(sweep.at)}` : "yet";
  if (error) warn(`The time of the last sweep is not known. \`lanes audit --delete\` notes it anew. ${error.message}`);
  else if (overdue)
    warn(
      `No sweep has run ${when}, so stopped VMs and kept disks stay. A runner sweeps every hour. Without one, schedule \`lanes audit --delete\`; see docs/janitor.md.`,
    );
  return { last_sweep_at: sweep ? isoTime(sweep.at) : null, sweep_overdue: overdue };
}
