// From a request and a rung to the spec of one attempt.
import type { GuestInput } from "../../startup/contract/input";
import { epochSeconds } from "../../util/clock";
import { TOOL_VERSION } from "../../util/package";
import { diskGb, type Rung } from "../capacity/ladder";
import { takesPlacement } from "../capacity/machines";
import type { Context } from "../context";
import { instanceName, newAttemptId, nodeNames, secretId, stackName } from "../names";
import { RECORD } from "../record/objects";
import type { Spec } from "../record/schemas";
import type { LaunchRequest } from "./request";
import { candidatesIn } from "./resume";
import { commandOf, secretNames, variablesOf, workloadDigest } from "./workload";

const SAVE_AFTER_FAILURE = 300;
const SAVE_AFTER_SUCCESS = 1_800;
const IDLE_GPU_LIMIT = 7_200;
const SPOT_NOTICE_SECONDS = 120;
const QUEUE_SECONDS = 600;

export function guestInput(
  context: Context,
  { lane, options, code, pinnedInputs = {}, runnerJob }: Omit<LaunchRequest, "owner" | "folder">,
  attemptId: string,
  gpus = 0,
): GuestInput {
  const fromLanes = Object.entries(pinnedInputs).filter(([, { kind }]) => kind === "lane");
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
    nodeNames: options.nodes > 1 ? nodeNames(context.namePrefix, lane, options.nodes) : [],
    nodeRank: 0,
    doneWhen: options.doneWhen,
    env: variablesOf(options),
    secrets: Object.fromEntries(secretNames(options).map((name) => [name, secretId(attemptId, name)])),
    outputs: options.output,
    excludes: options.exclude,
    checkpointDir: options.checkpoint ?? null,
    hubRepo: options.hubRepo ?? null,
    proxy: options.proxy ?? null,
    container: options.container ?? null,
    inputs: Object.fromEntries(fromLanes.map(([name, { location }]) => [name, location])),
    pinnedInputs,
    resumeFrom: candidatesIn(options.resumeFrom),
    allowPartial: options.allowPartial,
    notify: options.notify ?? null,
    runnerJob: runnerJob ?? null,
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

/** A new attempt at `request`, on one rung. */
export function newSpec(
  context: Context,
  request: LaunchRequest,
  rung: Rung,
  { earlierBootDeaths = 0, holdSeconds = 0 } = {},
): Spec {
  const { options } = request;
  const { machine, model, zone, hourlyUsd, estimatedHourlyUsd, reserved } = rung;
  return {
    format: RECORD.spec.format,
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
    estimatedHourlyUsd,
    reservation: reserved?.name ?? null,
    // A VM in a reservation must have that reservation's own policy, or none.
    hasPlacement: options.nodes > 1 && takesPlacement(machine) && !reserved,
    earlierBootDeaths,
    // Compute Engine drops a held request by itself, and gets some time to do so.
    queueSeconds: holdSeconds > 0 ? holdSeconds + QUEUE_SECONDS : (options.queueTimeout ?? QUEUE_SECONDS),
    holdSeconds,
    keepDiskSeconds: options.keepDiskFor,
    asked: {
      gpus: options.gpus ?? null,
      timeBudgetHours: options.timeBudgetHours ?? null,
      minRamGb: options.minRamGb ?? null,
      hydra: options.hydra ?? [],
    },
    settings: request.settings ?? null,
    requestId: options.requestId ?? null,
    guest: guestInput(
      context,
      { ...request, options: { ...options, maxRunDuration: rung.maxRunSeconds } },
      newAttemptId(new Date(epochSeconds() * 1000)),
      machine.gpus,
    ),
  };
}
