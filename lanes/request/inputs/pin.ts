// --input: looks at each source, and fixes what the VM will get of it.
import { existsSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pluralize from "pluralize";
import prettyBytes from "pretty-bytes";
import type { PinnedInput } from "../../../startup/contract/inputs";
import { LaneError } from "../../../util/errors";
import { scratchFolder } from "../../../util/scratch";
import type { Context } from "../../context";
import { laneError } from "../../errors";
import { isLocalSource, parseSource, type InputSource } from "../../settings/input-source";
import type { Options } from "../../settings/options";
import type { LaunchRequest } from "../request";
import { readSecrets } from "../secrets";
import { secretNames } from "../workload";
import { checkStillInBucket, findInBucket, lookInBucket } from "./bucket";
import { checkVmMayRead } from "./bucket-access";
import { findOnHub, lookOnHub } from "./hub";
import { findInLane } from "./lane";
import type { Found } from "./listing";
import { findLocally } from "./local";
import { shareWork } from "../shared-work";

export type PinnedInputs = Record<string, PinnedInput>;

const hubToken = (context: Context, options: Options): string | undefined =>
  secretNames(options).includes("HF_TOKEN") ? readSecrets(["HF_TOKEN"], context).HF_TOKEN : undefined;

async function find(context: Context, text: string, options: Options): Promise<Found> {
  const source = parseSource(text) as InputSource;
  switch (source.kind) {
    case "lane":
      return findInLane(context, source.stack, source.attempt, options.allowPartial);
    case "local":
      return shareWork(context, text, () => findLocally(context, source.path));
    case "hub": {
      const token = hubToken(context, options);
      return shareWork(context, `${text} ${token}`, () => findOnHub(context, source, token));
    }
    case "bucket": {
      const found = await shareWork(context, text, () => findInBucket(context, source.bucket, source.name));
      await checkVmMayRead(context, source.bucket, options.serviceAccount);
      return found;
    }
  }
}

/** What an earlier try was given, if that is still to be had. A local file may have changed since, or be gone. */
async function findAgain(context: Context, pinned: PinnedInput, options: Options): Promise<Found> {
  const { kind, location, commit, listing } = pinned;
  if (kind === "lane") return find(context, location, options);
  if (kind === "hub") return find(context, `hf://${location}@${commit}`, options);
  const stored = await context.cloud.bucket.read(String(listing));
  if (!stored) throw laneError("input_changed", `Its listing, ${listing}, is no longer in the bucket.`);
  if (kind === "bucket") await checkStillInBucket(context, pinned, stored.body);
  return { pinned };
}

const isSameSource = ({ kind, source }: PinnedInput, text: string): boolean =>
  source === text || (kind === "local" && isLocalSource(text));

function describe({ kind, source, location, commit, files, bytes }: PinnedInput): string {
  const version = commit ? ` at ${commit.slice(0, 12)}` : "";
  return `${prettyBytes(bytes)} in ${pluralize("file", files, true)}, from ${kind === "lane" ? location : source}${version}`;
}

/** `earlier` is given for a retry, which gets what the first try got. */
export async function pinInputs(
  context: Context,
  options: Options,
  earlier: PinnedInputs = {},
  { checksEarlier = true } = {},
): Promise<Required<Pick<LaunchRequest, "pinnedInputs" | "listings">>> {
  const [pinnedInputs, listings]: [PinnedInputs, Record<string, string>] = [{}, {}];
  for (const [name, source] of Object.entries(options.input ?? {})) {
    const before = Object.hasOwn(earlier, name) ? earlier[name] : undefined;
    const again = (pinned: PinnedInput): Promise<Found> =>
      checksEarlier ? findAgain(context, pinned, options) : Promise.resolve({ pinned });
    const finding = before && isSameSource(before, source) ? again(before) : find(context, source, options);
    const { pinned, gzipped } = await finding.catch((error: unknown) => {
      if (!(error instanceof LaneError)) throw error;
      throw error.with({ input: name }, `The input ${name}, ${JSON.stringify(source)}: ${error.message}`);
    });
    const input = { ...pinned, source };
    pinnedInputs[name] = input;
    context.say(`Input ${name}: ${describe(input)}.`);
    if (!gzipped) continue;
    const file = join(scratchFolder(join(tmpdir(), "lanes-input-")), "listing");
    writeFileSync(file, gzipped);
    listings[name] = file;
  }
  return { pinnedInputs, listings };
}

/**
 * For a lane that launches later. It hashes no file and lists no source. It only warns, since an earlier lane may yet make
 * the source, or this lane may be done with it.
 */
export async function warnOfMissingInputs(context: Context, options: Options, place: string): Promise<void> {
  const look = async (source: InputSource): Promise<void> => {
    if (source.kind === "local" && !existsSync(source.path)) throw laneError("input_not_found", "It does not exist.");
    if (source.kind === "hub") await lookOnHub(context, source, hubToken(context, options));
    if (source.kind !== "bucket") return;
    await lookInBucket(context, source.bucket, source.name);
    await checkVmMayRead(context, source.bucket, options.serviceAccount);
  };
  for (const [name, text] of Object.entries(options.input ?? {}))
    await look(parseSource(text) as InputSource).catch((error: unknown) => {
      if (!(error instanceof LaneError)) throw error;
      const problem = `${place}: the input ${name}, ${JSON.stringify(text)}: ${error.message}`;
      context.warn(`${problem} If that is still so at its launch, the lane is refused.`, "input_unavailable");
    });
}
