// `lanes runner remove`.
import { laneError } from "../../../lanes/errors";
import { release } from "../../../lanes/lifecycle/release";
import type { LaneId } from "../../../lanes/names";
import { changeLease } from "../../../lanes/record/lease";
import { RECORD } from "../../../lanes/record/objects";
import { observeLane } from "../../../lanes/state/observe";
import { waitsInQueue } from "../../../lanes/state/started";
import { withScratch } from "../../../util/scratch";
import { withOptions, type Session } from "../../session";
import { closeWork } from "../close";
import { findInstallation, jobOf } from "../installation";
import { describeWork, WorkStore, type Work } from "../work";
import { openStack } from "./install";

export interface RunnerRemoval {
  ok: true;
  /** False if there was none. */
  removed: boolean;
  /** The work that --force has ended. */
  abandoned: string[];
  note: string;
}

/** A request in Compute Engine's queue would otherwise start a workload that has been reported as given up. */
async function withdrawRequest(session: Session, lane: LaneId): Promise<void> {
  const { current } = await observeLane(session, lane);
  if (current && waitsInQueue(current)) await release(session, lane, current.attemptId, session.options);
  // Its launcher was an execution, and those are gone.
  await changeLease(session.cloud.bucket, lane, ({ queued }) => (queued ? { queued: null } : undefined));
}

/** Live VMs are left to save and end by themselves. */
export async function removeRunner(session: Session): Promise<RunnerRemoval> {
  const installation = await findInstallation(session);
  if (!installation) return { ok: true, removed: false, abandoned: [], note: "There was no runner." };
  const store = new WorkStore(session, installation.home);
  const names = (open: Work[]): string[] => open.map(({ submission }) => describeWork(submission));
  const waiting = names(await store.readAllOpen());
  if (waiting.length > 0 && !session.options.force) {
    const note = `The runner still has ${waiting.join(", ")}. Wait for that or cancel it, or pass --force to leave it with nothing to retry or advance it.`;
    throw laneError("runner_busy", note, { fields: { work: waiting } });
  }
  // This comes first, so that nothing is submitted to a runner that is half gone.
  await RECORD.runner.write(session.cloud.bucket, undefined, { ...installation, removed: true });
  const own = withOptions(session, { stateBackend: installation.stateBackend });
  await withScratch(async () =>
    (await openStack(own)).destroy({ GOOGLE_PROJECT: session.site.project }, { refreshes: true }),
  );
  await jobOf(session, installation.job).delete();
  const open = await store.readAllOpen();
  const end = {
    reason: "runner_absent",
    note: "The runner was removed before it had launched the lane.",
    tornDown: false,
  };
  for (const work of open) {
    for (const { lane } of work.submission.plan.lanes) await withdrawRequest(session, lane);
    await closeWork(session, store, work, () => end);
  }
  const note = "Nothing sweeps the project now, unless you schedule `lanes audit --delete`.";
  return { ok: true, removed: !installation.removed, abandoned: names(open), note };
}
