// Ends submitted work, so that the runner starts nothing more for it.
import pLimit from "p-limit";
import type { Context } from "../../lanes/context";
import { endDetached, type DetachedEnd } from "../../lanes/lifecycle/detached";
import type { LaneId } from "../../lanes/names";
import { PARALLEL_LANES } from "../fleet/scan";
import { deleteSecrets } from "./secrets";
import { launchId, WorkStore, type Submission, type Work } from "./work";

/** By a lane's name in its plan, why it gets no further attempt. */
export type EndOf = (name: string) => DetachedEnd | undefined;

/** Ends the marks of its lanes, and deletes its secrets. */
export async function discardSubmission(context: Context, submission: Submission, endOf?: EndOf): Promise<void> {
  const { plan, revision } = submission;
  const limit = pLimit(PARALLEL_LANES);
  await Promise.all(plan.lanes.map(({ name, lane }) => limit(endDetached, context, lane, revision, endOf?.(name))));
  await deleteSecrets(context, submission);
}

/** The work stays open until the last step, so whoever finds it open after a crash can close it again. */
export async function closeWork(context: Context, store: WorkStore, work: Work, endOf?: EndOf): Promise<void> {
  const { submission } = work;
  await discardSubmission(context, submission, endOf);
  // A single launch is found through its lane, so nothing would read it again.
  if (submission.kind === "plan") await store.writeEnded(submission);
  await store.delete(work);
}

/** For a cancel, which must also work when the runner does not. A later submission stays. */
export async function closeLaunch(context: Context, lane: LaneId, revision: string): Promise<void> {
  const store = await WorkStore.of(context);
  const work = await store?.readOpen(launchId(lane));
  if (store && work?.submission.revision === revision) await closeWork(context, store, work);
}
