// From options to a checked request. Everything that can be refused without a VM is refused here.
import { CloudError } from "../../cloud/http";
import { HubRepo } from "../../cloud/hub";
import { RESERVED_VARIABLES } from "../../startup/contract/constants";
import type { GuestInput } from "../../startup/contract/input";
import { METADATA_VALUE_LIMIT_BYTES, startupScript } from "../../startup/script";
import { buildLadder, diskGb, sampleLadder } from "../capacity/ladder";
import { withReservation, type PlacedOptions } from "../capacity/reservation";
import { withZones } from "../capacity/zones";
import type { Context } from "../context";
import { laneError } from "../errors";
import { newAttemptId, nodeNames, type LaneId } from "../names";
import type { Options } from "../settings/options";
import type { Settings } from "../settings/sources";
import { resolveCode, uploadCode } from "./code";
import { withDiskFor } from "./inputs/disk";
import { pinInputs } from "./inputs/pin";
import { uploadInputs } from "./inputs/upload";
import { settingsToRecord } from "./recorded-settings";
import type { LaunchRequest } from "./request";
import { withEarlierAttempts } from "./resume";
import { readSecrets, refuseExposed } from "./secrets";
import { guestInput } from "./spec";
import { commandOf, secretNames, variablesOf } from "./workload";

/** The checks that need neither the network nor the code. */
export function checkOptions(context: Context, lane: LaneId, options: Options): void {
  nodeNames(context.namePrefix, lane, options.nodes);
  commandOf(options);
  if (options.zone && options.region) throw laneError("invalid_settings", "Give either --zone or --region, not both.");
  sampleLadder(options);
  const variables = Object.keys(variablesOf(options));
  const reserved = [...variables, ...options.secret].find((name) => RESERVED_VARIABLES.includes(name));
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

async function checkHub(
  context: Context,
  { hubRepo, hubAllowPublic }: Options,
  token: string | undefined,
): Promise<void> {
  if (!hubRepo) return;
  const isPrivate = await new HubRepo(context, hubRepo, token).isPrivate().catch((error: unknown) => {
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

/** Looks up what the ladder needs from Compute Engine: the zones of regions, and the reservation. */
export async function withPlaces(context: Context, options: Options): Promise<PlacedOptions> {
  const placed = await withReservation(context, await withZones(context, options));
  buildLadder(placed);
  return placed;
}

/** What a retry takes from the try before it. */
export type EarlierTry = Pick<GuestInput, "code" | "pinnedInputs">;

export interface Resolving extends Partial<Pick<Settings, "origins">> {
  /** A rerun has no `code` here if it was given other code. */
  earlier?: Partial<EarlierTry>;
  /** For a first try that was submitted earlier. The submitter has checked its sources, which the runner may not read. */
  frozen?: EarlierTry;
  /** The options to record for a rerun, if they are not the given ones. */
  asked?: Options;
}

/** `origins` tells which options the user gave. */
export async function resolveRequest(
  context: Context,
  lane: LaneId,
  given: Options,
  { origins = {}, frozen, earlier = frozen, asked = given }: Resolving = {},
): Promise<LaunchRequest> {
  checkOptions(context, lane, given);
  const resuming = await withEarlierAttempts(context, lane, given);
  const secrets = readSecrets(secretNames(resuming), context);
  refuseExposed(secrets, resuming);
  const code = earlier?.code ? { code: earlier.code } : await resolveCode(context, resuming, secrets);
  const inputs = await pinInputs(context, resuming, earlier?.pinnedInputs, { checksEarlier: !frozen });
  const options = withDiskFor(context, resuming, inputs.pinnedInputs, "bootDiskGb" in origins);
  const request = { lane, options, ...code, ...inputs };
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
  return {
    ...request,
    settings: settingsToRecord(asked),
    owner,
    folder: context.folder,
    options: await withPlaces(context, options),
  };
}

/** Sends what the VM will read from the bucket: the code, and the inputs. */
export async function uploadRequest(context: Context, request: LaunchRequest): Promise<void> {
  await Promise.all([uploadCode(context, request), uploadInputs(context, request)]);
}
