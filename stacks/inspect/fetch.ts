// `lanes fetch`: lists what its sources offer, checks the selection against that, and only then fills the folder.
import { laneError } from "../../lanes/errors";
import { stackName } from "../../lanes/names";
import { nodeFolder } from "../../lanes/record/objects";
import { nodesOf } from "../../lanes/state/nodes";
import type { Observation } from "../../lanes/state/observe";
import { summaryOf, type Summary } from "../../lanes/state/summary";
import type { Missing } from "../../startup/contract/reports";
import { withWarnings, type Warning } from "../../util/warnings";
import type { Session } from "../session";
import { chooseNode, observeTarget, type Target } from "../target";
import { claimFolder } from "./fetch/earlier";
import { FetchFolder } from "./fetch/folder";
import { listCode } from "./fetch/from-code";
import { listHub } from "./fetch/from-hub";
import { listRecord } from "./fetch/from-record";
import { CODE_FOLDER, inFolder, SNAPSHOT_FOLDER, type Listing } from "./fetch/listing";
import { Selection } from "./fetch/selection";
import { Transfer } from "./fetch/transfer";

export interface FetchOptions {
  /** Where to read. @default "record" */
  from?: "record" | "hub";
  /** Globs for paths in the target folder. A folder's name takes all below it. @example ["outputs/*.json"] */
  only?: string | string[];
  /** Also fetch the code that ran, into `code/`. @default false */
  code?: boolean;
}

interface Fetching extends FetchOptions {
  /** Takes the globs of `only` that match nothing. Without it, those are refused. */
  onUnmatched?: (globs: string[]) => void;
}

export type FetchResult = {
  ok: boolean;
  issue: number;
  lane: string;
  status: string | null;
  reason: string | null;
  note: string | null;
  attempt_id: string;
  to: string;
  /** Whether every file of the attempt, or of the selection, is there and verified. */
  complete: boolean;
  files: number;
  bytes: number;
  /** How many of `files` the folder had already. */
  skipped_files: number;
  /** How much this command downloaded of its files. */
  downloaded_bytes: number;
  missing: Missing[];
  failed: { path: string; reason: string }[];
  warnings: Warning[];
};

/** The attempt, as far as it was looked up. */
interface Found {
  target: Target;
  attemptId: string;
  seen?: Observation;
  summary?: Summary;
  repo?: string | null;
}

async function find(session: Session, target: Target, { from, code }: FetchOptions): Promise<Found> {
  // Given both names, the Hub is read without any call to Google.
  const needsNoRecord = from === "hub" && target.attemptId && session.options.hubRepo && !code;
  const seen = needsNoRecord ? undefined : await observeTarget(session, target);
  const attemptId = String(seen?.attemptId ?? target.attemptId);
  const repo = seen?.spec?.guest.hubRepo ?? (from === "hub" ? session.options.hubRepo : undefined);
  if (from === "hub" && !repo) throw laneError("not_on_hub", `${attemptId} was launched without the setting hubRepo.`);
  const summary = seen && (await summaryOf(session, seen));
  for (const { note, code: warning } of summary?.warnings ?? []) session.warn(note, warning);
  return { target, attemptId, seen, summary, repo };
}

/** What one node has to offer, in its place in the target folder. */
interface Part {
  folder: string;
  main: Listing;
  /** The Hub's copy, for what the record lacks. */
  spare?: Listing;
  snapshotAt: number | null;
}

async function listNode(
  session: Session,
  { target, attemptId, summary, repo }: Found,
  { seen, node, folder }: { seen?: Observation; node?: number; folder: string },
  selection: Selection,
  from: FetchOptions["from"],
): Promise<Part> {
  const onHub = async (): Promise<Listing> =>
    inFolder(folder, await listHub(session, String(repo), target.lane.issue, attemptId, node));
  if (from === "hub" || !seen) return { folder, main: await onHub(), snapshotAt: null };
  const record = await listRecord(session, seen);
  const main = inFolder(folder, record);
  // An older snapshot in the folder stays where it is, unless some of the newer one comes.
  const takesSnapshot = main.files.some(
    ({ path }) => path.startsWith(`${folder}${SNAPSHOT_FOLDER}/`) && selection.takes(path),
  );
  const part = { folder, main, snapshotAt: takesSnapshot ? record.snapshotAt : null };
  if (!repo || !summary?.final || selection.missingIn(main)?.length === 0) return part;
  try {
    return { ...part, spare: await onHub() };
  } catch (error) {
    session.signal?.throwIfAborted();
    session.warn(`The Hub could not fill the gaps: ${(error as Error).message}`, "hub_unreadable");
    return part;
  }
}

/** One node that was asked for goes at the top of the folder. Otherwise each goes where it is in the record. */
function nodesFor({ target: { node }, seen }: Found): Parameters<typeof listNode>[2][] {
  if (!seen || node !== undefined) return [{ seen: seen && chooseNode(seen, node), node, folder: "" }];
  return nodesOf(seen).map((each) => ({ seen: each, node: each.node, folder: nodeFolder(each.node) }));
}

/** Fills the folder, and returns what the sources name as missing of the selection. */
async function fill(
  session: Session,
  found: Found,
  { folder, transfer, selection }: { folder: FetchFolder; transfer: Transfer; selection: Selection },
  options: Fetching,
): Promise<Missing[]> {
  const { target, attemptId, seen, summary } = found;
  const parts = await Promise.all(
    nodesFor(found).map((node) => listNode(session, found, node, selection, options.from)),
  );
  const listings = parts.flatMap(({ main, spare }) => (spare ? [main, spare] : main));
  const code = options.code && seen ? await listCode(session, seen, folder, transfer) : undefined;
  const isLive = summary?.final === false;
  const offered = [...listings, ...(code ? [code] : [])];
  if (options.onUnmatched) options.onUnmatched(selection.unmatchedIn(offered).map(({ given }) => given));
  else selection.check(offered, isLive ? "The lane has not ended, so more may come." : "");
  const snapshotAt = Math.max(...parts.map((part) => part.snapshotAt ?? 0)) || null;
  const holds = { code: code !== undefined, node: target.node ?? 0, nodes: parts.length > 1 };
  claimFolder(session, folder.path, { attemptId, snapshotAt, ...holds });
  for (const listing of listings) await transfer.bring(listing, selection);
  // Whoever names some outputs and asks for the code wants both. Only a glob within the code narrows that.
  const ofCode = selection.within(CODE_FOLDER);
  if (code) await transfer.bring(code, ofCode);
  await transfer.finishFolders(parts.flatMap(({ main }) => selection.foldersIn(main)));
  const reason = isLive ? "the lane has not ended" : "there is no manifest, so any file may be missing";
  const named = parts.flatMap((part) => selection.missingIn(part.main) ?? { path: `${part.folder}*`, reason });
  return [...named, ...((code && ofCode.missingIn(code)) ?? [])].filter(({ path }) => !transfer.fetched.has(path));
}

function report(
  session: Session,
  { target: { lane }, attemptId, summary }: Found,
  { fetched, failed, skipped, progress }: Transfer,
  { to, missing }: Pick<FetchResult, "to" | "missing">,
): Omit<FetchResult, "warnings"> {
  const problem =
    failed[0] &&
    `${failed.length} files could not be fetched and verified, such as ${failed[0].path}: ${failed[0].reason}.`;
  const gaps =
    missing[0] &&
    `The record is incomplete (${missing[0].path}: ${missing[0].reason}). ${summary?.kept_disk ? summary.note : ""}`.trim();
  if (gaps && !problem) session.warn(gaps, "record_incomplete");
  return {
    ok: !problem,
    issue: lane.issue,
    lane: stackName(lane),
    attempt_id: attemptId,
    status: summary?.status ?? null,
    reason: problem ? "fetch_verification_failed" : null,
    note: problem ?? gaps ?? null,
    to,
    complete: !problem && !gaps,
    files: fetched.size,
    bytes: [...fetched.values()].reduce((sum, size) => sum + size, 0),
    skipped_files: skipped,
    downloaded_bytes: progress.downloadedBytes,
    missing,
    failed,
  };
}

function openFolder(path: string): FetchFolder {
  try {
    return new FetchFolder(path);
  } catch (error) {
    throw laneError("invalid_folder", `--to ${path} cannot be used: ${(error as Error).message}.`);
  }
}

export const fetchRecord = (outer: Session, target: Target, to: string, options: Fetching = {}): Promise<FetchResult> =>
  withWarnings(outer, async (session) => {
    const selection = new Selection([options.only ?? []].flat());
    const found = await find(session, target, options);
    const folder = openFolder(to);
    const transfer = new Transfer(session, folder);
    let hasFinished = false;
    try {
      const missing = await fill(session, found, { folder, transfer, selection }, options);
      hasFinished = transfer.failed.length === 0;
      return report(session, found, transfer, { to, missing });
    } finally {
      folder.drafts.close(hasFinished);
    }
  });
