// Checks of what the caller, and the VMs' account, may do.
import { CloudError } from "../../../cloud/http";
import type { Binding } from "../../../cloud/project";
import type { Session } from "../../session";
import { catalogOf, projectOf } from "../lookups";
import { ACCOUNT_PERMISSION, accountDomain, APIS, bindingsOf, BUCKET_PERMISSIONS, BUCKET_ROLE } from "../needs";
import { isGrant, PROJECT_PERMISSIONS, stateBucketOf, vmGrants } from "../needs";
import { combine, fail, ok, orUnknown, unknown, warn, type Finding } from "./check";

/** Predefined roles that let their holder change objects. */
const WRITES_OBJECTS =
  /^roles\/(owner|editor|storage\.(admin|folderAdmin|object(Admin|User|Creator)|legacy(BucketOwner|BucketWriter|ObjectOwner)))$/;

/** A token without the email scope has only a number, which names no member. */
export const memberOf = (principal: string): string =>
  principal.includes("@")
    ? `${principal.endsWith(".gserviceaccount.com") ? "serviceAccount" : "user"}:${principal}`
    : "MEMBER";

export const lacking = (wanted: string[], held: string[]): string =>
  wanted.filter((each) => !held.includes(each)).join(", ");

export const backendOf = ({ options, env }: Session): string | undefined =>
  options.stateBackend ?? env.PULUMI_BACKEND_URL;

export async function checkCredentials({ cloud }: Session): Promise<Finding> {
  try {
    return ok(`You are ${await cloud.credentials.principal()}.`);
  } catch (error) {
    if (!(error instanceof CloudError && [400, 401].includes(error.status ?? 0))) throw error;
    const mend = "Run `gcloud auth application-default login`. If GOOGLE_OAUTH_ACCESS_TOKEN is set, renew or unset it.";
    return fail(`${error.message.replace(/\.$/, "")}.`, mend);
  }
}

export async function checkApis(session: Session): Promise<Finding> {
  const enabled = await projectOf(session).enabledApis();
  const off = APIS.filter((api) => !enabled.includes(api));
  if (off.length === 0) return ok(`All ${APIS.length} are enabled.`);
  const mend = `Run \`lanes init\`, or \`gcloud services enable ${off.join(" ")} --project ${session.site.project}\`.`;
  return fail(`Not enabled: ${off.join(", ")}.`, mend);
}

async function accountOf(session: Session): Promise<string> {
  const email = session.options.serviceAccount ?? (await catalogOf(session).project()).defaultServiceAccount;
  if (!email) throw new CloudError("Compute Engine named no default service account");
  return email;
}

export async function checkPermissions(session: Session, member: string): Promise<Finding> {
  const project = projectOf(session);
  const onProject = async (): Promise<Finding> => {
    const held = await project.held(Object.values(PROJECT_PERMISSIONS).flat());
    const findings = Object.entries(PROJECT_PERMISSIONS).map(([role, wanted]) => {
      const absent = lacking(wanted, held);
      const mend = `Run \`gcloud projects add-iam-policy-binding ${session.site.project} --member ${member} --role ${role}\`.`;
      return absent ? fail(`You lack ${absent}.`, mend) : ok("You may manage VMs, disks, snapshots and secrets.");
    });
    return combine(findings);
  };
  const onAccount = async (): Promise<Finding> => {
    const email = await accountOf(session);
    const held = await project.heldOnAccount(email, [ACCOUNT_PERMISSION]);
    const mend = `Run \`gcloud iam service-accounts add-iam-policy-binding ${email} --member ${member} --role roles/iam.serviceAccountUser\`.`;
    return held.includes(ACCOUNT_PERMISSION)
      ? ok("You may attach the VMs' account.")
      : fail(`You lack ${ACCOUNT_PERMISSION} on ${email}.`, mend);
  };
  return combine(await Promise.all([onProject, onAccount].map(orUnknown)));
}

export async function checkBucket(session: Session, name: string, member: string): Promise<Finding> {
  const held = await projectOf(session).heldOnBucket(name, BUCKET_PERMISSIONS);
  if (!held) return fail(`There is no bucket ${name}.`, "Run `lanes init`, or mend the name in lanes.yaml.");
  const absent = lacking(BUCKET_PERMISSIONS, held);
  const mend = `Run \`gcloud storage buckets add-iam-policy-binding gs://${name} --member ${member} --role ${BUCKET_ROLE}\`.`;
  return absent ? fail(`You lack ${absent} on ${name}.`, mend) : ok(`You may read and write gs://${name}.`);
}

export async function checkStateBucket(session: Session, name: string, member: string): Promise<Finding> {
  if (name !== session.site.bucket) return checkBucket(session, name, member);
  const detail = "The state is in the record bucket, where a workload could plant commands that you would run.";
  return fail(detail, "Run `lanes init --state-backend gs://ANOTHER --overwrite` while no lane is live.");
}

/** Only the project's and the buckets' own policies are read, so a role through a group or a folder is not seen. */
export async function checkVmAccount(session: Session): Promise<Finding> {
  const { site, namePrefix, options } = session;
  const email = options.serviceAccount;
  if (!email) {
    const detail = "VMs use Compute Engine's default account, which often may edit the whole project, or do nothing.";
    return warn(detail, "Run `lanes init`, which makes an account with only what a lane needs.");
  }
  const project = projectOf(session);
  const account = await project.findAccount(email, email.endsWith(`@${accountDomain(site.project)}`));
  if (!account) return fail(`There is no service account ${email}.`, "Run `lanes init`, or mend serviceAccount.");
  if (account.disabled) return fail(`${email} is disabled.`, `Run \`gcloud iam service-accounts enable ${email}\`.`);

  const state = stateBucketOf(backendOf(session));
  const own = async (bindings: Promise<Binding[]>): Promise<Binding[]> => bindingsOf(email, await bindings);
  const [projectNumber, onProject, onRecords, onState] = await Promise.all([
    project.number(),
    own(project.bindings()),
    own(project.bucketBindings(site.bucket)),
    state ? own(project.bucketBindings(state)) : [],
  ]);
  const grants = vmGrants({ ...site, namePrefix, projectNumber });
  const absent = grants.filter((grant) => !(grant.bucket ? onRecords : onProject).some((it) => isGrant(grant, it)));
  const isOurs = ({ role }: Binding): boolean => grants.some((grant) => grant.role === role);
  const beyond = [
    ...onProject.filter((binding) => !grants.some((grant) => !grant.bucket && isGrant(grant, binding))),
    ...onState,
  ];
  const roles = (bindings: Binding[]): string => bindings.map(({ role }) => role).join(", ");
  const findings = [ok(`${email} has the ${grants.length} grants that a lane needs, and no other on the project.`)];
  if (absent.length > 0) {
    const detail = `${email} lacks the grants ${absent.map(({ purpose }) => purpose).join(", ")}.`;
    // Roles of the user's own may allow the same.
    findings.push(
      ![...onProject, ...onRecords].every(isOurs)
        ? unknown(`${detail} Its other roles may serve.`, "Run `lanes doctor --smoke` to find out, or `lanes init`.")
        : fail(detail, "Run `lanes init`."),
    );
  }
  const writers = state ? beyond.filter(({ role, condition }) => !condition && WRITES_OBJECTS.test(role)) : [];
  const remove = "Remove those roles from the account, or use the account that `lanes init` makes.";
  if (writers.length > 0) findings.push(fail(`A workload can change the state, through ${roles(writers)}.`, remove));
  else if (beyond.length > 0) findings.push(warn(`Every workload also has ${roles(beyond)}.`, remove));
  return combine(findings);
}
