import { HOME_REGION } from "../../../lanes/capacity/machines";
import { laneError } from "../../../lanes/errors";
import { regionOf, regionOfSubnet } from "../../../lanes/names";
import { LaneError } from "../../../util/errors";
import { homeFor, installRunner } from "../../runner/setup/install";
import type { Session } from "../../session";
import { catalogOf, fullPath, projectOf, regionsOf } from "../lookups";
import { APIS, defaultNames, LOGGING_API, stateBucketOf } from "../needs";
import { addMissing, explainDenial } from "./apply";
import { findMissing, setupChangesSchema, type Change, type SetupChanges } from "./changes";
import { ensureFirewall } from "./firewall";
import { checkReadBuckets, missingInputGrants } from "./read-buckets";
import {
  draftSettingsFile,
  regionsInFile,
  SITE_KEYS,
  writeSettingsFile,
  type SettingsFile,
  type SiteSettings,
} from "./settings-file";
import { findUpgrades, type Upgrade } from "./upgrade";

export interface InitChoices {
  region?: string;
  /** Have Google's provider validate the changes, and change nothing. */
  preview: boolean;
  overwrite: boolean;
  /** False when an administrator gives the account its roles. */
  grants: boolean;
  /** Also revoke the wide grant of version 0.1.0, and turn off soft delete for the record bucket. */
  upgrade: boolean;
  /** Buckets that the VMs may also read. */
  readBucket: string[];
  /** Also make the runner, or update it. */
  runner: boolean;
}

export interface InitResult {
  ok: true;
  preview: boolean;
  project: string;
  region: string;
  bucket: string;
  state_backend?: string;
  service_account: string;
  /** What was changed, or in a preview would be. */
  changes: Change[];
  /** What was left as it is, because only `upgrade` changes it. */
  needs_upgrade: Change[];
  settings_file: string;
  settings_action: SettingsFile["action"];
  note: string;
}

const invalid = (note: string): LaneError => laneError("invalid_settings", note);

function chooseRegion({ options }: Session, asked: string | undefined): string {
  if (asked !== undefined && options.region?.[0] !== asked)
    throw invalid(`--region must be one region, in lower case, but is ${JSON.stringify(asked)}.`);
  const confined = regionOfSubnet(options.subnet);
  if (asked && confined && asked !== confined) throw invalid(`The subnet is in ${confined}, not in ${asked}.`);
  if (confined && options.zone && !options.zone.some((zone) => regionOf(zone) === confined))
    throw invalid(`The subnet is in ${confined}, but none of the zones is.`);
  return asked ?? regionsOf(options)[0] ?? HOME_REGION;
}

/** Those that were given, and the account. */
function chooseSettings({ options, given, site }: Session): SiteSettings & { serviceAccount: string } {
  const { serviceAccount = defaultNames(site.project).serviceAccount } = options;
  if (!/^[\w.-]+@[\w.-]+\.gserviceaccount\.com$/.test(serviceAccount))
    throw invalid(`serviceAccount must be a service account's address, but is ${JSON.stringify(serviceAccount)}.`);
  if (stateBucketOf(options.stateBackend) === site.bucket)
    throw invalid(
      "The state needs a bucket of its own: it holds commands that you run, and VMs write to the records'.",
    );
  const chosen = SITE_KEYS.filter((key) => key in given).map((key) => [key, options[key]]);
  return { ...(Object.fromEntries(chosen) as SiteSettings), serviceAccount };
}

/**
 * The ladder knows only the home region's zones by itself, or those of the setting `region`, which cannot stand beside
 * `zone`. A preview may find Compute Engine still off.
 */
async function zonesFor(session: Session, region: string, isComputeOff: boolean): Promise<string[] | undefined> {
  const { zone } = session.options;
  if (zone || isComputeOff) return zone;
  const inFile = regionsInFile(session.folder);
  if (!inFile && region === HOME_REGION) return undefined;
  const found = await catalogOf(session).findRegion(region);
  if (!found) throw invalid(`There is no region ${region}. \`gcloud compute regions list\` shows them.`);
  return inFile?.includes(region) ? undefined : found.zones.toSorted();
}

async function checkSubnet(session: Session, region: string): Promise<void> {
  const { subnet } = session.options;
  const path = subnet && fullPath(session.site.project, `regions/${region}/subnetworks`, subnet);
  if (path && !(await catalogOf(session).findSubnet(path)))
    throw invalid(`There is no subnet ${path}. Write a shared one as projects/HOST/regions/REGION/subnetworks/NAME.`);
}

const asChange = ({ kind, name }: Upgrade): Change => ({ kind, name });

function noteOf({ preview, grants, upgrade, runner }: InitChoices, left: Upgrade[]): string {
  const next = preview
    ? "Nothing was changed. Run it without --preview."
    : `Run \`lanes doctor --smoke${runner ? " --detach" : ""}\` next. New grants can take some minutes to work.`;
  if (upgrade && !grants) return `Because of --no-grants, no old grant was looked for. ${next}`;
  if (left.length === 0) return next;
  return `${left.map(({ problem }) => problem).join(" ")} Run \`lanes init --upgrade\` to mend that. ${next}`;
}

async function prepare(session: Session, choices: InitChoices): Promise<InitResult> {
  const { preview, overwrite, grants, upgrade } = choices;
  const { project, bucket } = session.site;
  const region = chooseRegion(session, choices.region);
  const settings = chooseSettings(session);
  const { serviceAccount } = settings;
  // A refusal comes before any change.
  draftSettingsFile(session.folder, settings, overwrite);
  const readBuckets = checkReadBuckets(session, choices.readBucket, grants);
  if (choices.runner) homeFor(session);

  const changes: Change[] = [];
  const run = async (parts: Partial<SetupChanges>): Promise<void> => {
    const missing = setupChangesSchema.parse({
      project,
      region,
      serviceAccount,
      labels: settings.labels ?? {},
      ...parts,
    });
    changes.push(...(await addMissing(session, missing, preview)));
  };
  const [projectNumber, enabled] = await Promise.all([projectOf(session).number(), projectOf(session).enabledApis()]);
  const apis = [...APIS, LOGGING_API].filter((api) => !enabled.includes(api));
  // APIs get an update of their own, because nothing else can be looked up while they are off.
  if (!preview) await run({ apis });
  const disabled = preview ? apis : [];
  const isComputeOff = disabled.includes("compute.googleapis.com");
  const zone = await zonesFor(session, region, isComputeOff);
  if (!isComputeOff) await checkSubnet(session, region);
  // The zones were not known the first time.
  draftSettingsFile(session.folder, { ...settings, zone }, overwrite);
  const facts = { projectNumber, serviceAccount, grants, upgrade, disabled };
  const [missing, forInputs] = await Promise.all([
    findMissing(session, facts),
    missingInputGrants(session, serviceAccount, readBuckets),
  ]);
  await run({ apis: disabled, ...missing, grants: [...missing.grants, ...forInputs] });
  const forNodes = { region, serviceAccount, grants, isComputeOff };
  const firewallAdvice = await ensureFirewall(session, forNodes, (firewall) => run({ firewall }));

  const upgrades = await findUpgrades(session, facts);
  const [due, left] = upgrade ? [upgrades, []] : [[], upgrades];
  for (const each of due) {
    session.say(`${preview ? "Would" : "Going to"} ${each.action}`);
    if (!preview) await each.apply();
  }

  const file = draftSettingsFile(session.folder, { ...settings, zone }, overwrite);
  if (!preview) await writeSettingsFile(file);
  const forRunner = { region, vmAccount: serviceAccount, grants, preview };
  const ofRunner = choices.runner ? await installRunner(session, forRunner) : [];
  return {
    ok: true,
    preview,
    project,
    region,
    bucket,
    state_backend: session.options.stateBackend,
    service_account: serviceAccount,
    changes: [...changes, ...due.map(asChange), ...ofRunner],
    needs_upgrade: left.map(asChange),
    settings_file: file.path,
    settings_action: file.action,
    note: [noteOf(choices, left), firewallAdvice].filter(Boolean).join(" "),
  };
}

/** Makes what the project lacks, and writes lanes.yaml. Only with `upgrade` does it change what exists. */
export const init = (session: Session, choices: InitChoices): Promise<InitResult> =>
  prepare(session, choices).catch(explainDenial(session));
