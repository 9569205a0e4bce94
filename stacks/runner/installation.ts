// The runner that serves a bucket: where it is, and how to start it.
import { endpointsFrom } from "../../cloud/endpoints";
import { CloudError } from "../../cloud/http";
import { ScheduledJob } from "../../cloud/scheduled-job";
import { Bucket } from "../../cloud/storage";
import type { Context } from "../../lanes/context";
import { laneError } from "../../lanes/errors";
import { shortDigest } from "../../lanes/names";
import { RECORD } from "../../lanes/record/objects";
import type { Installation } from "../../lanes/record/schemas";
import type { Session } from "../session";

export const NO_RUNNER = "This project has no runner. Run `lanes init --runner` to make one.";

/** A project may have several record buckets, and each has a runner of its own. */
export const runnerId = ({ site }: Context): string => shortDigest(site.bucket).slice(0, 8);

export const jobOf = ({ env, cloud }: Context, name: string): ScheduledJob =>
  new ScheduledJob(endpointsFrom(env), name, cloud.credentials);

/** The bucket of a runner's `home`, and the start of the names in it. */
export function openHome({ env, cloud }: Context, home: string): { bucket: Bucket; prefix: string } {
  const [name = "", ...folders] = home.slice("gs://".length).split("/");
  return { bucket: new Bucket(endpointsFrom(env).storage, name, cloud.credentials), prefix: folders.join("/") };
}

/** It may have been removed since. */
export const readInstallation = ({ cloud }: Context): Promise<Installation | undefined> =>
  RECORD.runner.read(cloud.bucket);

/** For a command that is going to use the runner. */
export async function findInstallation(session: Session): Promise<Installation | undefined> {
  const found = await readInstallation(session);
  if (found || !session.readyMadeRunner) return found;
  await session.readyMadeRunner(session);
  return readInstallation(session);
}

export async function requireInstallation(session: Session): Promise<Installation> {
  const found = await findInstallation(session);
  if (!found || found.removed) throw laneError("runner_absent", NO_RUNNER);
  return found;
}

/** The work is stored by now, so a failure only delays it. */
export async function wake(context: Context, { job }: Pick<Installation, "job">): Promise<void> {
  try {
    await jobOf(context, job).run();
  } catch (error) {
    if (!(error instanceof CloudError)) throw error;
    const advice = error.status === 403 ? " Starting it takes roles/run.invoker on the job." : "";
    const note = `The runner could not be started, so it goes on at its next hourly tick.${advice} ${error.message}`;
    context.warn(note, "runner_not_woken");
  }
}

/** For a command that has not read runner.json yet. */
export async function wakeIfInstalled(context: Context): Promise<void> {
  const installation = await readInstallation(context);
  if (installation) await wake(context, installation);
}
