// From options to a checked request. Everything that can be refused without a VM is refused here.
import { posix } from "node:path";
import { join } from "shlex";
import { endpointsFrom } from "../../cloud/endpoints";
import { CloudError } from "../../cloud/http";
import { HubRepo } from "../../cloud/hub";
import type { Code, GuestInput } from "../../startup/contract/input";
import { METADATA_VALUE_LIMIT_BYTES, startupScript } from "../../startup/script";
import { epochSeconds, serverNow } from "../../util/clock";
import { askGit } from "../../util/git";
import { TOOL_VERSION } from "../../util/package";
import { buildLadder, diskGb, regionsToExpand, type Rung } from "../capacity/ladder";
import type { Context } from "../context";
import { laneError } from "../errors";
import { instanceName, newAttemptId, regionOf, secretId, shortDigest, stackName, type LaneId } from "../names";
import type { Spec } from "../record/schemas";
import type { Options } from "../settings/options";
import { contentsOfFolder, type CodeContents } from "./code-contents";
import { codeFromFolder, folderContents } from "./code-from-folder";
import { codeFromGit } from "./code-from-git";
import { warnOfCode } from "./code-warnings";
import { checkRequirements } from "./requirements";
import { candidatesIn, withEarlierAttempts } from "./resume";
import { readSecrets, refuseExposed } from "./secrets";

export interface Request {
  lane: LaneId;
  options: Options;
  code: Code;
  /** The packed code: from its names in the bucket to its files on this machine. */
  uploads?: Record<string, string>;
  owner: string;
  /** The attempts that were already acknowledged when this launch first looked. Any other is a launch beside it. */
  acknowledgedBefore?: string[];
}

const SAVE_AFTER_FAILURE = 300;
const SAVE_AFTER_SUCCESS = 1_800;
const IDLE_GPU_LIMIT = 7_200;
const SPOT_NOTICE_SECONDS = 120;
const QUEUE_SECONDS = 600;
/** The guest sets these, and relies on them. */
const RESERVED =
  /^(WORKLOAD_ROOT|REPO_ROOT|PWD|EPS_(ISSUE|LANE|ATTEMPT_ID|CODE_COMMIT|INPUTS_DIR|RESUMED_FROM|DONE_GRACE|(LOG|SENTINEL|DELIVERABLES_OK|DONE_KEEPALIVE)_PATH))$/;

function commandOf({ workloadCmd, hydra, hydraCommand }: Options): string {
  if (workloadCmd && hydra) throw laneError("invalid_workload", "Give either a workload command or --hydra, not both.");
  if (hydra && !hydraCommand)
    throw laneError("invalid_workload", "--hydra needs the setting hydraCommand in lanes.yaml.");
  if (hydra) return `${hydraCommand} ${join(hydra)}`;
  if (workloadCmd) return workloadCmd;
  throw laneError(
    "invalid_workload",
    "The workload command is missing. Pass --workload-cmd, or set workloadCmd in the stack's config.",
  );
}

export function secretNames({ secret, hubRepo, notify }: Options): string[] {
  const implied = [...(hubRepo ? ["HF_TOKEN"] : []), ...(notify && !notify.includes(":") ? [notify] : [])];
  return [...new Set([...secret, ...implied])].sort();
}

const variablesOf = ({ env, envPin }: Options): Record<string, string> => ({ ...envPin, ...env });

function guestInput(
  context: Context,
  { lane, options, code }: Omit<Request, "owner">,
  attemptId: string,
  gpus = 0,
): GuestInput {
  return {
    toolVersion: TOOL_VERSION,
    issue: lane.issue,
    lane: stackName(lane),
    attemptId,
    ...context.site,
    code,
    command: commandOf(options),
    setupCommand: options.setupCmd ?? null,
    requirements: options.requirements ?? null,
    gpus,
    env: variablesOf(options),
    secrets: Object.fromEntries(secretNames(options).map((name) => [name, secretId(attemptId, name)])),
    outputs: options.output,
    excludes: options.exclude,
    checkpointDir: options.checkpoint ?? null,
    hubRepo: options.hubRepo ?? null,
    proxy: options.proxy ?? null,
    container: options.container ?? null,
    inputs: options.input ?? {},
    resumeFrom: candidatesIn(options.resumeFrom),
    allowPartial: options.allowPartial,
    notify: options.notify ?? null,
    rescue: false,
    seconds: {
      maxRun: Math.floor(options.maxRunDuration),
      saveAfterFailure: options.saveTimeout ?? SAVE_AFTER_FAILURE,
      saveAfterSuccess: options.saveTimeout ?? SAVE_AFTER_SUCCESS,
      setup: options.setupTimeout,
      linger: options.linger,
      heartbeat: options.heartbeat,
      checkpointInterval: options.checkpointInterval,
      idleGpu: options.idleGpuLimit ?? IDLE_GPU_LIMIT,
    },
    idleGpuStrict: options.idleGpuLimit !== undefined,
  };
}

/** The workload is the code, command, setup, environment, container and inputs; not the machine, the limits or the tool's version. */
export function workloadDigest({ options, code }: Pick<Request, "options" | "code">): string {
  const version = code.kind === "git" ? code.commit : code.kind === "archive" ? code.digest : null;
  const variables = Object.entries(variablesOf(options)).sort(([a], [b]) => (a < b ? -1 : 1));
  return shortDigest(
    JSON.stringify([
      version,
      commandOf(options),
      options.setupCmd ?? null,
      variables,
      [...new Set(options.secret)].sort(),
      options.container ?? null,
      Object.entries(options.input ?? {}).sort(),
      // Only when it is given: a request without it keeps its first digest, by which plans know their finished lanes.
      ...(options.requirements ? [posix.normalize(options.requirements)] : []),
    ]),
  );
}

/** A new attempt at `request`, on one rung. */
export function newSpec(context: Context, request: Request, rung: Rung, earlierBootDeaths = 0): Spec {
  const { options } = request;
  const { machine, model, zone, hourlyUsd } = rung;
  return {
    format: 2,
    createdAt: epochSeconds(),
    instanceName: instanceName(context.namePrefix, request.lane),
    owner: request.owner,
    workloadDigest: workloadDigest(request),
    intent: options.intent ?? "custom",
    zone,
    machineType: machine.machineType,
    provisioningModel: model,
    preemptionNoticeSeconds: model === "SPOT" && options.spotNotice ? SPOT_NOTICE_SECONDS : 0,
    gpuCount: machine.gpus,
    bootDiskGb: diskGb(options),
    hourlyUsd,
    earlierBootDeaths,
    queueSeconds: options.queueTimeout ?? QUEUE_SECONDS,
    keepDiskSeconds: options.keepDiskFor,
    asked: {
      gpus: options.gpus ?? null,
      timeBudgetHours: options.timeBudgetHours ?? null,
      minRamGb: options.minRamGb ?? null,
      hydra: options.hydra ?? [],
    },
    guest: guestInput(
      context,
      { ...request, options: { ...options, maxRunDuration: rung.maxRunSeconds } },
      newAttemptId(new Date(serverNow())),
      machine.gpus,
    ),
  };
}

/** For checking a ladder without a lookup: any zone of a region will do. */
export function withSampleZones(options: Options): Options {
  const zone = regionsToExpand(options).map((region) => `${region}-a`);
  return zone.length > 0 ? { ...options, zone } : options;
}

/** The checks that need neither the network nor the code. */
export function checkOptions(context: Context, lane: LaneId, options: Options): void {
  instanceName(context.namePrefix, lane);
  commandOf(options);
  if (options.zone && options.region) throw laneError("invalid_settings", "Give either --zone or --region, not both.");
  buildLadder(withSampleZones(options));
  const variables = Object.keys(variablesOf(options));
  const reserved = [...variables, ...options.secret].find((name) => RESERVED.test(name));
  if (reserved) throw laneError("invalid_settings", `The guest sets ${reserved} itself, so it cannot be passed.`);
  const both = secretNames(options).find((name) => variables.includes(name));
  if (both) throw laneError("invalid_settings", `${both} is a secret, so it cannot also be given with --env.`);
  if (options.workdir && (options.repo || options.repoBranch)) {
    throw laneError(
      "invalid_settings",
      "The code comes from --workdir or from --repo and --repo-branch, not from both.",
    );
  }
}

const folderToSend = (context: Context, { workdir }: Options): string | undefined =>
  workdir ?? askGit(context.folder, "rev-parse", "--show-toplevel");

async function findCode(
  context: Context,
  options: Options,
  secrets: Record<string, string>,
): Promise<Pick<Request, "code" | "uploads"> & { contents?: CodeContents }> {
  if (options.repo || options.repoBranch) return codeFromGit(options, secrets, context);
  const folder = folderToSend(context, options);
  return folder
    ? codeFromFolder(folder, secrets, context)
    : { code: { kind: "empty" }, contents: contentsOfFolder(undefined) };
}

async function resolveCode(
  context: Context,
  options: Options,
  secrets: Record<string, string>,
): Promise<Pick<Request, "code" | "uploads">> {
  const { contents, ...found } = await findCode(context, options, secrets);
  if (options.requirements) checkRequirements(options.requirements, contents, context.folder);
  if (contents) warnOfCode(contents, commandOf(options), options, context);
  return found;
}

/** The check of --requirements that a launch makes, for a caller that launches later or not at all. It packs nothing. */
export function checkRequirementsAhead(context: Context, options: Options): void {
  if (!options.requirements) return;
  const contents = (): CodeContents | undefined => {
    // The launch itself warns.
    const quiet = { ...context, warn: () => undefined };
    if (options.repo || options.repoBranch)
      return codeFromGit(options, readSecrets(options.secret, context), quiet).contents;
    const folder = folderToSend(context, options);
    return folder ? folderContents(folder, context) : contentsOfFolder(undefined);
  };
  checkRequirements(options.requirements, contents(), context.folder);
}

async function checkHub(
  { env }: Context,
  { hubRepo, hubAllowPublic }: Options,
  token: string | undefined,
): Promise<void> {
  if (!hubRepo) return;
  const isPrivate = await new HubRepo(endpointsFrom(env).hub, hubRepo, token).isPrivate().catch((error: unknown) => {
    if (!(error instanceof CloudError && [401, 403, 404].includes(error.status ?? 0))) throw error;
    throw laneError(
      "hub_repo_unusable",
      `HF_TOKEN cannot reach the dataset ${hubRepo} (status ${error.status}). Create it, or mend the token.`,
    );
  });
  if (!isPrivate && !hubAllowPublic) {
    throw laneError(
      "hub_repo_public",
      `The dataset ${hubRepo} is public, and logs would go there. Make it private, or set hubAllowPublic.`,
    );
  }
}

/** Replaces regions by their zones. */
export async function withZones({ cloud }: Context, options: Options): Promise<Options> {
  const regions = regionsToExpand(options);
  if (regions.length === 0) return options;
  const all = await cloud.compute.listZones();
  const unknown = regions.find((region) => !all.some((zone) => regionOf(zone) === region));
  if (unknown) throw laneError("invalid_settings", `The project has no region ${unknown}.`);
  return {
    ...options,
    region: undefined,
    zone: regions.flatMap((region) => all.filter((zone) => regionOf(zone) === region)),
  };
}

/** `code` is given for a retry, which runs what the first try ran. */
export async function resolveRequest(context: Context, lane: LaneId, given: Options, code?: Code): Promise<Request> {
  checkOptions(context, lane, given);
  const options = await withEarlierAttempts(context, lane, given);
  const secrets = readSecrets(secretNames(options), context);
  refuseExposed(secrets, options);
  const request = { lane, options, ...(code ? { code } : await resolveCode(context, options, secrets)) };
  const size = Buffer.byteLength(startupScript(guestInput(context, request, newAttemptId())));
  if (size > METADATA_VALUE_LIMIT_BYTES) {
    const problem = `With this command and environment the startup script has ${size} bytes, over the metadata limit of ${METADATA_VALUE_LIMIT_BYTES}`;
    throw laneError("metadata_too_large", `${problem}. Move the long text into a file in the code.`);
  }
  if (diskGb(options) > options.bootDiskGb)
    context.warn(`The image needs ${diskGb(options)} GB, so the disk is raised to that.`, "disk_raised");
  const [owner] = await Promise.all([
    context.cloud.credentials.principal(),
    checkHub(context, options, secrets.HF_TOKEN),
  ]);
  return { ...request, owner, options: await withZones(context, options) };
}

export async function uploadCode({ cloud }: Context, { uploads = {} }: Request): Promise<void> {
  await Promise.all(
    Object.entries(uploads).map(async ([name, file]) => {
      if (!(await cloud.bucket.stat(name))) await cloud.bucket.addFile(name, file);
    }),
  );
}
