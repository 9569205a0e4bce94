import { buffer } from "node:stream/consumers";
import pLimit from "p-limit";
import { endpointsFrom } from "../../cloud/endpoints";
import { CloudError, parseBody } from "../../cloud/http";
import { HubRepo } from "../../cloud/hub";
import { laneError } from "../../lanes/errors";
import { stackName } from "../../lanes/names";
import { RECORD, recordPath } from "../../lanes/record/objects";
import { readSecrets } from "../../lanes/request/secrets";
import type { Observation } from "../../lanes/state/observe";
import { summaryOf } from "../../lanes/state/summary";
import { OBJECT_NAMES } from "../../startup/contract/constants";
import { hubManifestSchema, type StoredFile, type Tree, type TreeEntry } from "../../startup/contract/reports";
import { groupBy } from "../../util/group-by";
import { withWarnings, type Warning } from "../../util/warnings";
import type { Session } from "../session";
import { observeTarget, type Target } from "../target";
import { claimFolder } from "./fetch-earlier";
import { BadFile, downloading, FetchFolder, type Expected, type Producer } from "./fetch-folder";
import { LogReader } from "./logs";

const PARALLEL = 8;
/** Objects that are read through the manifest or the log reader, and never by their own names. */
const INTERNAL = [OBJECT_NAMES.logChunks, OBJECT_NAMES.packs, OBJECT_NAMES.checkpointFiles];

const exact = (text: string, raw: string | undefined): Buffer => (raw ? Buffer.from(raw, "base64") : Buffer.from(text));
const nameOf = ({ path, rawPath }: TreeEntry): Buffer => exact(path, rawPath);

/** The snapshot goes into `checkpoint/`, in place of `outputs/` or `external/`. */
function inCheckpointFolder<Entry extends TreeEntry>(entry: Entry): Entry {
  const move = (name: string): string => name.replace(/^[^/]+/, "checkpoint");
  return { ...entry, path: move(entry.path), rawPath: entry.rawPath && btoa(move(nameOf(entry).toString("latin1"))) };
}

class Fetch {
  readonly fetched = new Map<string, number>();
  readonly failed: { path: string; reason: string }[] = [];
  private readonly limit = pLimit(PARALLEL);

  constructor(
    private readonly session: Session,
    private readonly folder: FetchFolder,
  ) {}

  /** One bad file does not stop the others. */
  private async unlessBad(path: string, work: () => unknown): Promise<void> {
    try {
      await work();
    } catch (error) {
      if (!(error instanceof BadFile || error instanceof CloudError || (error as NodeJS.ErrnoException).syscall))
        throw error;
      this.failed.push({ path, reason: (error as Error).message });
    }
  }

  private put(path: string, expected: Expected & { rawPath?: string }, produce: Producer): Promise<void> {
    return this.unlessBad(path, async () => {
      this.fetched.set(path, await this.folder.put(exact(path, expected.rawPath), expected, produce));
      this.session.progress?.(`Fetched ${this.fetched.size} files; the last was ${path}`);
    });
  }

  /** Links come after the files, and no name is ever followed through one. */
  private async putTree(record: string, { files, links }: Tree): Promise<void> {
    await this.putListed(record, files);
    const linked = files.filter(({ inode, path }) => inode && this.fetched.has(path));
    for (const [first, ...others] of groupBy(linked, (file) =>
      [file.inode, file.sha256, file.modifiedNs].join(),
    ).values()) {
      for (const each of others)
        await this.unlessBad(each.path, () => first && this.folder.putHardLink(nameOf(each), nameOf(first)));
    }
    for (const each of links)
      await this.unlessBad(each.path, () =>
        this.folder.putLink(nameOf(each), exact(each.target, each.rawTarget), each),
      );
  }

  /** A folder in which something has failed is not reported a second time. */
  private async finishFolders(folders: TreeEntry[]): Promise<void> {
    const made = folders.filter(({ path }) => !this.failed.some((each) => each.path.startsWith(`${path}/`)));
    // The deepest first, since a folder's mode may forbid entering it.
    for (const each of made.toSorted((a, b) => b.path.length - a.path.length))
      await this.unlessBad(each.path, () => this.folder.finishFolder(nameOf(each), each));
  }

  private async putListed(record: string, files: StoredFile[]): Promise<void> {
    const { bucket } = this.session.cloud;
    const byObject = groupBy(files, (file) => (file.record ?? record) + file.object);
    const putObject = async ([object, members]: [string, StoredFile[]]): Promise<void> => {
      let pack: Promise<Buffer> | undefined;
      for (const file of members) {
        const { offset, size } = file;
        const fromPack: Producer = async (write) =>
          write((await (pack ??= bucket.stream(object, buffer))).subarray(offset, (offset ?? 0) + size));
        await this.put(
          file.path,
          file,
          offset === undefined ? downloading((consume) => bucket.stream(object, consume)) : fromPack,
        );
      }
    };
    await Promise.all([...byObject].map((entry) => this.limit(putObject, entry)));
  }

  /** Returns what the manifest names as missing, or nothing if there is no manifest. */
  async fromRecord(seen: Observation): Promise<{ path: string; reason: string }[] | undefined> {
    const { bucket } = this.session.cloud;
    const record = recordPath(seen);
    const [manifest, checkpoint, objects] = await Promise.all([
      RECORD.manifest.read(bucket, seen),
      RECORD.checkpoint.read(bucket, seen),
      bucket.listWithChecksums(record),
    ]);
    claimFolder(this.session, this.folder.path, { attemptId: seen.attemptId, snapshotAt: checkpoint?.takenAt ?? null });
    const snapshot = checkpoint && {
      files: checkpoint.files.map(inCheckpointFolder),
      links: checkpoint.links.map(inCheckpointFolder),
      folders: checkpoint.folders.map(inCheckpointFolder),
    };
    const trees = [manifest, snapshot].filter((tree) => tree !== undefined);
    for (const tree of trees) await this.putTree(record, tree);
    const listed = new Set(manifest?.files.flatMap(({ object, path }) => [object, path]));
    const others = objects.filter(
      ({ name }) =>
        !listed.has(name.slice(record.length)) && !INTERNAL.some((folder) => name.startsWith(record + folder)),
    );
    // Without a manifest, packs are all there is of their files. They are plain tar archives.
    const packs = manifest ? [] : objects.filter(({ name }) => name.startsWith(record + OBJECT_NAMES.packs));
    const putOther = ({ name, md5Hash }: (typeof objects)[number]): Promise<void> => {
      // A live guest may rewrite these two between the listing and the download.
      const md5 = [RECORD.status, RECORD.checkpoint].some(({ path }) => name === path(seen)) ? undefined : md5Hash;
      return this.put(
        name.slice(record.length),
        { md5 },
        downloading((consume) => bucket.stream(name, consume)),
      );
    };
    await Promise.all([...others, ...packs].map((object) => this.limit(putOther, object)));
    if (
      !objects.some(({ name }) => name === record + OBJECT_NAMES.workloadLog) &&
      objects.some(({ name }) => name.startsWith(record + OBJECT_NAMES.logChunks))
    ) {
      await this.put("workload_so_far.log", {}, (write) =>
        new LogReader(this.session, seen, (bytes) => Promise.resolve(write(bytes))).readChunks(),
      );
    }
    await this.finishFolders(trees.flatMap(({ folders }) => folders));
    return manifest?.missing;
  }

  /** Fetches what is not here yet. Returns what the Hub's own manifest names as missing, if there is one. */
  async fromHub(
    repo: string,
    issue: number,
    attemptId: string,
  ): Promise<{ path: string; reason: string }[] | undefined> {
    const hub = new HubRepo(
      endpointsFrom(this.session.env).hub,
      repo,
      readSecrets(["HF_TOKEN"], this.session).HF_TOKEN,
      this.session.signal,
    );
    for (const folder of ["done", "partial"].map((kind) => `issue${issue}_${kind}/${attemptId}`)) {
      const names = (await hub.list(folder)).map((path) => path.slice(folder.length + 1));
      if (names.length === 0) continue;
      claimFolder(this.session, this.folder.path, { attemptId, snapshotAt: null });
      const manifest = names.includes(OBJECT_NAMES.hubManifest)
        ? parseBody(
            await hub.stream(`${folder}/${OBJECT_NAMES.hubManifest}`, buffer),
            hubManifestSchema,
            OBJECT_NAMES.hubManifest,
          )
        : undefined;
      const listed = new Set(manifest?.files.map(({ hubPath }) => hubPath));
      const files = [
        ...(manifest?.files ?? []),
        ...names.filter((name) => !listed.has(name)).map((name) => ({ path: name, hubPath: name, sha256: undefined })),
      ];
      const putFile = (file: (typeof files)[number]): Promise<void> =>
        this.put(
          file.path,
          file,
          downloading((consume) => hub.stream(`${folder}/${file.hubPath}`, consume)),
        );
      await Promise.all(files.filter(({ path }) => !this.fetched.has(path)).map((file) => this.limit(putFile, file)));
      return manifest?.missing;
    }
    throw laneError("not_on_hub", `The dataset ${repo} has no folder for ${attemptId}.`);
  }
}

function openFolder(path: string): FetchFolder {
  try {
    return new FetchFolder(path);
  } catch (error) {
    throw laneError("invalid_folder", `--to ${path} cannot be used: ${(error as Error).message}.`);
  }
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
  /** Whether every file of the attempt is there, and verified. */
  complete: boolean;
  files: number;
  bytes: number;
  warnings: Warning[];
} & Record<"missing" | "failed", { path: string; reason: string }[]>;

export const fetchRecord = (
  session: Session,
  target: Target,
  to: string,
  from: "record" | "hub",
): Promise<FetchResult> => withWarnings(session, (own) => fetchInto(own, target, to, from));

async function fetchInto(
  session: Session,
  target: Target,
  to: string,
  from: "record" | "hub",
): Promise<Omit<FetchResult, "warnings">> {
  const { lane } = target;
  // Given both names, the Hub is read without any call to Google.
  const seen =
    from === "hub" && target.attemptId && session.options.hubRepo ? undefined : await observeTarget(session, target);
  const attemptId = String(seen?.attemptId ?? target.attemptId);
  const repo = seen?.spec?.guest.hubRepo ?? (from === "hub" ? session.options.hubRepo : undefined);
  if (from === "hub" && !repo) throw laneError("not_on_hub", `${attemptId} was launched without the setting hubRepo.`);
  const fetch = new Fetch(session, openFolder(to));
  const summary = seen && (await summaryOf(session, seen));
  for (const { note, code } of summary?.warnings ?? []) session.warn(note, code);
  let named =
    from === "record" && seen ? await fetch.fromRecord(seen) : await fetch.fromHub(String(repo), lane.issue, attemptId);
  if (from === "record" && repo && summary?.final && named?.length !== 0) {
    await fetch.fromHub(repo, lane.issue, attemptId).catch((error: Error) => {
      session.signal?.throwIfAborted();
      session.warn(`The Hub could not fill the gaps: ${error.message}`, "hub_unreadable");
    });
  }
  named ??= [
    {
      path: "*",
      reason: summary?.final === false ? "the lane has not ended" : "there is no manifest, so any file may be missing",
    },
  ];
  const missing = named.filter(({ path }) => !fetch.fetched.has(path));
  const { failed, fetched } = fetch;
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
    missing,
    failed,
  };
}
