// The sandbox's ready-made runner. It is what `lanes init --runner` declares, made by direct calls, which take seconds less.
import { endpointsFrom } from "../../cloud/endpoints";
import { HOME_REGION } from "../../lanes/capacity/machines";
import { RECORD } from "../../lanes/record/objects";
import { PROJECT, PROJECT_NUMBER, RUNNER_BUCKET } from "../../sandbox/address";
import { projectOf } from "../../stacks/project/lookups";
import type { Grant } from "../../stacks/project/needs";
import { buildId } from "../../stacks/runner/bundle/contents";
import { sendBundle } from "../../stacks/runner/bundle/pack";
import { readInstallation } from "../../stacks/runner/installation";
import * as needs from "../../stacks/runner/setup/needs";
import type { Session } from "../../stacks/session";
import { epochSeconds } from "../../util/clock";
import { withFileLock } from "../../util/install";
import { TOOL_VERSION } from "../../util/package";

async function make(session: Session, stateBackend: string): Promise<void> {
  const { site, namePrefix, cloud } = session;
  const api = endpointsFrom(session.env);
  // An earlier try may have been interrupted.
  const post = (url: string, json: object): Promise<unknown> =>
    cloud.credentials.send({ method: "POST", url, json, accept: [409] });
  const { id, job, account } = needs.runnerNames(session, HOME_REGION);
  const [project, location] = [`projects/${PROJECT}`, `projects/${PROJECT}/locations/${HOME_REGION}`];
  const iamConfiguration = { uniformBucketLevelAccess: { enabled: true } };
  await post(`${api.storage}/storage/v1/b?project=${PROJECT}`, { name: RUNNER_BUCKET, iamConfiguration });
  await post(`${api.iam}/${project}/serviceAccounts`, { accountId: id });
  for (const { id: roleId, title, permissions } of needs.RUNNER_ROLES)
    await post(`${api.iam}/${project}/roles`, { roleId, role: { title, includedPermissions: permissions } });

  const members = [`serviceAccount:${account}`];
  const grants: Grant[] = [
    ...needs.runnerGrants({ ...site, projectNumber: PROJECT_NUMBER, namePrefix }, RUNNER_BUCKET),
    // A rehearsal keeps the real project's VM account, which does not exist here and so has no policy of its own.
    { purpose: "act-as-vms", role: needs.ACCOUNT_ROLE },
  ];
  const bindingsOn = (on: string | undefined): { role: string; members: string[] }[] =>
    grants.filter(({ bucket }) => bucket === on).map(({ role, condition }) => ({ role, members, condition }));
  const bindings = [...(await projectOf(session).bindings()), ...bindingsOn(undefined)];
  await post(`${api.resourceManager}/${project}:setIamPolicy`, { policy: { version: 3, bindings } });
  for (const bucket of [site.bucket, RUNNER_BUCKET]) {
    const policy = await projectOf(session).bucketPolicy(bucket);
    await projectOf(session).setBucketPolicy(bucket, {
      ...policy,
      bindings: [...policy.bindings, ...bindingsOn(bucket)],
    });
  }

  const home = `gs://${RUNNER_BUCKET}/lanes-runner/`;
  const { bundle, toolchain } = await sendBundle(session, home);
  const settings = {
    ...site,
    job,
    home,
    stateBackend,
    namePrefix,
    bundle,
    toolchain,
    seconds: needs.EXECUTION_SECONDS,
  };
  await post(`${api.cloudRun}/${location}/jobs?jobId=${id}`, {
    template: { template: needs.taskOf(settings, account) },
  });
  await post(`${api.cloudRun}/${job}:setIamPolicy`, { policy: { bindings: [{ role: needs.INVOKER_ROLE, members }] } });
  const schedule = needs.hourlyFrom(epochSeconds());
  const httpTarget = { uri: needs.runUrl(job), oauthToken: { serviceAccountEmail: account } };
  await post(`${api.scheduler}/${location}/jobs`, { name: job, schedule, httpTarget });
  const version = { version: TOOL_VERSION, build: buildId(), bundle };
  const serves = { stateBackend, vmAccount: null, namePrefix, grants: true };
  await RECORD.runner.write(cloud.bucket, undefined, { job, home, ...serves, schedule, ...version, removed: false });
}

/** It is made when it is first needed, so that a rehearsal without one does not wait for its bundle. */
export const makeReadyMadeRunner = (session: Session, sandboxFolder: string): Promise<void> =>
  withFileLock(`${sandboxFolder}/runner`, async () => {
    if (!(await readInstallation(session))) await make(session, String(session.options.stateBackend));
  });
