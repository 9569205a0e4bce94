// Finds and removes the parts of uploads that nobody will finish: guests', and those of the CLI.
import pLimit from "p-limit";
import type { StoredObject } from "../../cloud/storage";
import { PARTS_FOLDER } from "../../cloud/upload";
import { withSignal } from "../../lanes/context";
import { deleteParts, hasRescueVm } from "../../lanes/lifecycle/parts";
import { ATTEMPT_ID, attemptOf, snapshotName, stackName, tryParseStackName } from "../../lanes/names";
import type { AttemptKey } from "../../lanes/record/objects";
import { nodesOf } from "../../lanes/state/nodes";
import { observeOne } from "../../lanes/state/observe";
import { OBJECT_NAMES } from "../../startup/contract/constants";
import { isoTime, parseTime } from "../../util/clock";
import { groupBy } from "../../util/group-by";
import { withTimeLimit } from "../../util/waiting";
import { orError, type OrError } from "../fleet/or-error";
import { PARALLEL_LANES, type Resources } from "../fleet/scan";
import type { Session } from "../session";
import { base, isInUse, stale, unreadable, type AuditFinding, type AuditRecord } from "./findings";

/** The CLI's parts are kept for this long after the last one arrived, for the same launch to go on from them. */
const KEEP_SECONDS = 86_400;
/** The service may look at every name in the bucket to match a glob, and the sweep must not wait long for that. */
const SEARCH_SECONDS = 30;

/** The bucket may hold users' own objects, so only the exact form of Lanes' folders counts. */
const FOLDER = new RegExp(`^(?:${PARTS_FOLDER}[0-9a-f]{32}/|[^/]+/[^/]+/${OBJECT_NAMES.parts})`);

export interface PartsFolder {
  name: string;
  /** Absent for the CLI's. */
  attempt?: AttemptKey;
  parts: StoredObject[];
}

function foldersOf(objects: StoredObject[]): PartsFolder[] {
  return [...groupBy(objects, ({ name }) => FOLDER.exec(name)?.[0] ?? "")].flatMap(([name, parts]): PartsFolder[] => {
    if (name.startsWith(PARTS_FOLDER)) return [{ name, parts }];
    const [stack = "", attemptId = ""] = name.split("/");
    const lane = tryParseStackName(stack);
    return lane && ATTEMPT_ID.test(attemptId) ? [{ name, parts, attempt: { lane, attemptId } }] : [];
  });
}

/** Two listings, however many lanes there are. */
export function searchParts(session: Session): Promise<OrError<PartsFolder[]>> {
  return withTimeLimit(SEARCH_SECONDS, session.signal, async ({ signal }) => {
    const { bucket } = withSignal(session, signal).cloud;
    const found: StoredObject[] = [];
    const collect = async (prefix: string, matchGlob?: string): Promise<void> => {
      for await (const page of bucket.listPages(prefix, { matchGlob })) found.push(...page);
    };
    const listing = Promise.all([collect(PARTS_FOLDER), collect("issue-", `issue-*/att-*/${OBJECT_NAMES.parts}**`)]);
    const inTime = listing.catch((error: unknown) => {
      if (!signal.aborted || session.signal?.aborted) throw error;
      session.warn(`The search for abandoned parts was ended after ${SEARCH_SECONDS} s, so it may have missed some.`);
    });
    return orError(inTime.then(() => foldersOf(found)));
  });
}

const newestOf = (parts: StoredObject[]): number =>
  parts.reduce((newest, { updated }) => Math.max(newest, parseTime(updated)), 0);

function recordOf(name: string, since: number, now: number): AuditRecord {
  return { ...base("parts", { name, labels: {} }, isoTime(since), now), classification: "managed", hourly_usd: 0 };
}

async function judge(
  session: Session,
  { name, attempt, parts }: PartsFolder,
  withMachineOrDisk: Set<string | undefined>,
  now: number,
): Promise<AuditRecord[]> {
  const newest = newestOf(parts);
  const megabytes = Math.ceil(parts.reduce((sum, { size }) => sum + size, 0) / 1e6);
  const held = `It holds ${megabytes} MB of unfinished uploads`;
  const kept = {
    ...recordOf(name, newest, now),
    lane: attempt ? stackName(attempt.lane) : null,
    attempt_id: attempt?.attemptId ?? null,
    note: `${held}, which may still go on.`,
  };
  const abandoned = stale(kept, "abandoned-parts", `${held}, which nothing will go on with.`);
  if (!attempt)
    return [now < newest + KEEP_SECONDS ? { ...kept, expires_at: isoTime(newest + KEEP_SECONDS) } : abandoned];
  if (withMachineOrDisk.has(attempt.attemptId)) return [kept];
  const { found, error } = await orError(observeOne(session, attempt.lane, attempt.attemptId));
  // Projects may share a bucket, and each one's janitor sees only its own VMs.
  if (error?.reason === "wrong_project") return [];
  return [error ? unreadable(kept, error.message) : isInUse(found) ? kept : abandoned];
}

/** An attempt keeps its parts while it has a VM, a rescue's VM or a snapshot, since a rescue goes on from them. */
export async function partsFindings(
  session: Session,
  { found, error }: OrError<PartsFolder[]>,
  { vms, snapshots, now }: Resources,
): Promise<AuditFinding[]> {
  if (error) {
    const record = unreadable(recordOf(PARTS_FOLDER, now, now), error.message);
    return [{ record, subject: { folder: { name: PARTS_FOLDER, parts: [] } } }];
  }
  const owners = new Set([...vms.map(({ vm }) => vm), ...snapshots].map((each) => attemptOf(each)?.attemptId));
  const limit = pLimit(PARALLEL_LANES);
  const ofFolder = async (folder: PartsFolder): Promise<AuditFinding[]> =>
    (await limit(judge, session, folder, owners, now)).map((record) => ({ record, subject: { folder } }));
  return (await Promise.all(found.map(ofFolder))).flat();
}

/** False if an upload may be going on after all. */
export async function removeParts(session: Session, { name, attempt, parts: listed }: PartsFolder): Promise<boolean> {
  const { bucket, compute } = session.cloud;
  const parts = await bucket.list(name);
  if (newestOf(parts) > newestOf(listed)) return false;
  if (attempt) {
    const seen = await observeOne(session, attempt.lane, attempt.attemptId);
    if (isInUse(seen) || (await hasRescueVm(session, seen))) return false;
    const snapshots = nodesOf(seen).map(({ node }) => compute.findSnapshot(snapshotName(attempt.attemptId, node)));
    if ((await Promise.all(snapshots)).some(Boolean)) return false;
  }
  await deleteParts(bucket, parts);
  return true;
}
