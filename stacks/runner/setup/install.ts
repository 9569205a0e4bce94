// `lanes init --runner` and `lanes runner update`. Unlike the rest of `init`, the runner has a stack that lasts, since it
// is changed and removed later.
import { laneError } from "../../../lanes/errors";
import { RECORD } from "../../../lanes/record/objects";
import { epochSeconds } from "../../../util/clock";
import { builtFile, TOOL_VERSION } from "../../../util/package";
import { withScratch } from "../../../util/scratch";
import { withTimeLimit } from "../../../util/waiting";
import { backendOf } from "../../engine/backend";
import { Stack } from "../../engine/stack";
import { addMissing, announce, explainDenial, UPDATE_SECONDS } from "../../project/init/apply";
import { missingRoles, setupChangesSchema, type Change } from "../../project/init/changes";
import { projectOf } from "../../project/lookups";
import { bindingsOf, stateBucketOf, writesAnyObject } from "../../project/needs";
import type { Session } from "../../session";
import { buildId } from "../bundle/contents";
import { sendBundle } from "../bundle/pack";
import { jobOf, readInstallation, requireInstallation, runnerId, wake } from "../installation";
import { runnerStatus, type RunnerStatus } from "../status";
import {
  EXECUTION_SECONDS,
  hourlyFrom,
  RUNNER_APIS,
  RUNNER_ROLES,
  RUNNER_VARIABLE,
  runnerGrants,
  runnerNames,
  taskOf,
  type Declaration,
} from "./needs";

export interface RunnerChoices {
  /** For a new runner. One that exists stays where it is. */
  region: string;
  /** Null only for the sandbox's ready-made runner, whose VMs may have any account. */
  vmAccount: string | null;
  grants: boolean;
  preview?: boolean;
}

export const openStack = (session: Session): Promise<Stack> =>
  Stack.named(session, runnerId(session), { name: "lanes-runner", main: builtFile("stacks/runner/setup/program.js") });

/** Its bundle and its work go beside the state. */
export function homeFor(session: Session): string {
  const backend = backendOf(session);
  if (stateBucketOf(backend)) return `${backend?.replace(/\/*(\?.*)?$/, "")}/lanes-runner/${runnerId(session)}/`;
  const note = `The runner keeps its bundle and its work in the state bucket, so it needs a gs:// backend, and yours is ${backend ?? "not set"}. Pass --state-backend gs://BUCKET.`;
  throw laneError("invalid_settings", note);
}

/** A workload that could rewrite runner.json, or the work itself, would gain the runner's rights. */
async function refuseWideGrants(session: Session, vmAccount: string, buckets: string[]): Promise<void> {
  const project = projectOf(session);
  for (const bucket of [...buckets, undefined]) {
    const bindings = await (bucket ? project.bucketBindings(bucket) : project.bindings());
    const wide = bindingsOf(vmAccount, bindings).find(writesAnyObject);
    if (!wide) continue;
    const advice = bucket === session.site.bucket ? "Run `lanes init --upgrade --runner`." : "Revoke that first.";
    const problem = `the VMs' account has ${wide.role} on all of ${bucket ?? "the project"}`;
    throw laneError("invalid_settings", `The runner was not made or changed: ${problem}. ${advice}`);
  }
}

async function declare(session: Session, declaration: Declaration): Promise<void> {
  const stack = await openStack(session);
  const env = { GOOGLE_PROJECT: session.site.project, [RUNNER_VARIABLE]: JSON.stringify(declaration) };
  await stack.createIfNew();
  await withTimeLimit(UPDATE_SECONDS, session.signal, async ({ signal }) => {
    let run = await stack.up(signal, env, { refreshes: true });
    if (stack.metExistingResource(run)) {
      // A killed update, or a lost state, has left a job that the stack does not know. The job itself holds nothing.
      await jobOf(session, declaration.job).delete();
      run = await stack.up(signal, env, { refreshes: true });
    }
    if (!run.ok) throw stack.failure(run, "init_failed");
  });
}

/** Makes the runner, or brings it up to this version. It gives what was added. */
export async function installRunner(session: Session, choices: RunnerChoices): Promise<Change[]> {
  const { vmAccount, grants, preview = false } = choices;
  const { site, namePrefix, options } = session;
  // In a preview of a new project there is no bucket yet.
  const found =
    preview && !(await projectOf(session).findBucket(site.bucket)) ? undefined : await readInstallation(session);
  const before = found?.removed ? undefined : found;
  const stateBackend = String(backendOf(session));
  const home = before?.stateBackend === stateBackend ? before.home : homeFor(session);
  if (before && before.home !== home)
    throw laneError(
      "invalid_settings",
      `The runner's backend is ${before.stateBackend}. To move it, run \`lanes runner remove\` first.`,
    );
  const region = before?.job.split("/")[3] ?? choices.region;
  const { id, job, account } = runnerNames(session, region);
  const stateBucket = String(stateBucketOf(home));
  if (grants && vmAccount && !preview) await refuseWideGrants(session, vmAccount, [site.bucket, stateBucket]);

  const [projectNumber, enabled] = await Promise.all([projectOf(session).number(), projectOf(session).enabledApis()]);
  const apis = RUNNER_APIS.filter((api) => !enabled.includes(api));
  const roles = await missingRoles(session, grants ? RUNNER_ROLES : [], enabled.includes("iam.googleapis.com"));
  const labels = options.labels ?? {};
  const missing = setupChangesSchema.parse({
    project: site.project,
    region,
    labels,
    serviceAccount: account,
    apis,
    roles,
  });
  const made: Change[] = before ? [] : [{ kind: "runner", name: id }];
  const changes = [...(await addMissing(session, missing, preview)), ...made];
  announce(session, made, preview);
  if (preview) return changes;

  const { bundle, toolchain } = await sendBundle(session, home);
  const schedule = before?.schedule ?? hourlyFrom(epochSeconds());
  const settings = { ...site, job, home, stateBackend, namePrefix, bundle, toolchain, seconds: EXECUTION_SECONDS };
  const access = { vmAccount, grants: runnerGrants({ ...site, projectNumber, namePrefix }, stateBucket) };
  const declaration = { job, schedule, labels, task: taskOf(settings, account), access: grants ? access : undefined };
  await withScratch(() => declare(session, declaration));
  const version = { version: TOOL_VERSION, build: buildId(), bundle };
  const installation = { job, home, stateBackend, vmAccount, namePrefix, grants, schedule, ...version, removed: false };
  await RECORD.runner.write(session.cloud.bucket, undefined, installation);
  // It goes on with the open work, and shows whether a runner that was failing is mended.
  if (before) await wake(session, installation);
  return changes;
}

export async function updateRunner(session: Session): Promise<RunnerStatus> {
  const { job, grants, vmAccount: before } = await requireInstallation(session);
  const vmAccount = before && (session.options.serviceAccount ?? before);
  await installRunner(session, { region: String(job.split("/")[3]), grants, vmAccount }).catch(explainDenial(session));
  return runnerStatus(session);
}
