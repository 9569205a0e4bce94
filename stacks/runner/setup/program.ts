// The Pulumi program of the runner: its account, its grants, its Cloud Run job and its schedule.
import "../../../lanes/component/lean-sdk";
import { Job } from "@pulumi/gcp/cloudrunv2/job";
import { JobIamMember } from "@pulumi/gcp/cloudrunv2/jobIamMember";
import { Job as Schedule } from "@pulumi/gcp/cloudscheduler/job";
import { Account } from "@pulumi/gcp/serviceaccount/account";
import { IAMMember as AccountMember } from "@pulumi/gcp/serviceaccount/iammember";
import type { Resource } from "@pulumi/pulumi";
import { declareGrant } from "../../project/init/declare-grant";
import { ACCOUNT_ROLE, declarationSchema, INVOKER_ROLE, RUNNER_VARIABLE, runUrl, type Declaration } from "./needs";

function declare({ job: path, schedule, labels, task, access }: Declaration): void {
  const [, project = "", , location = "", , name = ""] = path.split("/");
  const account = new Account("runner", {
    project,
    accountId: name,
    displayName: "Lanes runner",
    description: "Launches, retries and ends the lanes that are submitted with --detach",
    // An account that a killed run has just made can stay out of lookups for a minute.
    createIgnoreAlreadyExists: true,
  });
  const containers = task.containers.map(({ command, env, ...rest }) => ({ ...rest, commands: command, envs: env }));
  const job = new Job(
    "runner",
    { project, location, name, labels, deletionProtection: false, template: { template: { ...task, containers } } },
    { dependsOn: [account] },
  );
  new Schedule(
    "tick",
    {
      project,
      region: location,
      name,
      schedule,
      paused: false,
      httpTarget: { uri: runUrl(path), httpMethod: "POST", oauthToken: { serviceAccountEmail: task.serviceAccount } },
    },
    { dependsOn: [job] },
  );
  if (!access) return;
  const member = `serviceAccount:${task.serviceAccount}`;
  for (const grant of access.grants) declareGrant(project, member, grant, { dependsOn: [account] });
  // Without overrides, starting the job gives no say in what it runs.
  const mayStart = (purpose: string, email: string): Resource =>
    new JobIamMember(
      purpose,
      { project, location, name, role: INVOKER_ROLE, member: `serviceAccount:${email}` },
      { dependsOn: [job] },
    );
  mayStart("runner-starts-runner", task.serviceAccount);
  const { vmAccount } = access;
  if (!vmAccount) return;
  mayStart("vms-start-runner", vmAccount);
  // The VMs' account may be another project's.
  const vmProject = /@([^.]+)\.iam\.gserviceaccount\.com$/.exec(vmAccount)?.[1] ?? project;
  const serviceAccountId = `projects/${vmProject}/serviceAccounts/${vmAccount}`;
  new AccountMember("act-as-vms", { serviceAccountId, role: ACCOUNT_ROLE, member }, { dependsOn: [account] });
}

declare(declarationSchema.parse(JSON.parse(process.env[RUNNER_VARIABLE] ?? "null")));
