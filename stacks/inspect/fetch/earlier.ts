// What an earlier fetch left in the folder must not pass for part of this one. It is moved aside, and never deleted.
import { existsSync, lstatSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, renameSync } from "node:fs";
import { dirname, join } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { z } from "zod";
import { laneError } from "../../../lanes/errors";
import { ATTEMPT_ID } from "../../../lanes/names";
import { OBJECT_NAMES } from "../../../startup/contract/constants";
import { formatVersion } from "../../../startup/contract/reports";
import type { Surroundings } from "../../../util/surroundings";
import { CODE_FOLDER, SNAPSHOT_FOLDER } from "./listing";

const MARK = ".lanes-fetched.json";
const EARLIER = "earlier";
const NODES_FOLDER = "nodes";
/** All that a fetch puts at the top of its folder. Anything else there is the user's. */
const RECORD_NAMES =
  /^(outputs|external|checkpoint|worker_logs|sentinels|packs|renamed|unpushed\.bundle|(workload(_tail|_so_far)?|setup|(crash_)?persist_transcript)\.log|(spec|ack|status|sentinels|curves|result|(hub_)?manifest|checkpoint|teardown|decision|(done|crash)_report)\.json)$/;

const attemptId = z.string().regex(ATTEMPT_ID);
const markSchema = z.object({
  format: formatVersion,
  attemptId,
  snapshotAt: z.number().nullable(),
  /** Whether `code/` is from a fetch. Many users have a folder of that name of their own. */
  code: z.boolean().default(false),
  /** The node whose files are at the top of the folder. */
  node: z.number().default(0),
  /** Whether `nodes/` is from a fetch. */
  nodes: z.boolean().default(false),
});
type Mark = z.infer<typeof markSchema>;
const unmarked = (id: string): Mark => ({
  format: 1,
  attemptId: id,
  snapshotAt: null,
  code: false,
  node: 0,
  nodes: false,
});
/** Version 0.1.0 left no mark, but one of these files. */
const SOURCES: [string, z.ZodType<Mark>][] = [
  [MARK, markSchema],
  [OBJECT_NAMES.spec, z.object({ guest: z.object({ attemptId }) }).transform(({ guest }) => unmarked(guest.attemptId))],
  ...[OBJECT_NAMES.doneReport, OBJECT_NAMES.crashReport].map((name): [string, z.ZodType<Mark>] => [
    name,
    z.object({ attempt_id: attemptId }).transform((report) => unmarked(report.attempt_id)),
  ]),
];

function readMark(folder: string): Mark | undefined {
  for (const [name, schema] of SOURCES.filter(([each]) => existsSync(join(folder, each)))) {
    try {
      return schema.parse(JSON.parse(readFileSync(join(folder, name), "utf8")));
    } catch (error) {
      // A file with one of the other names may be the user's own.
      if (name === MARK)
        throw laneError(
          "invalid_folder",
          `${join(folder, MARK)} cannot be read (${(error as Error).name}). Fetch into another folder.`,
        );
    }
  }
  return undefined;
}

function moveAside(folder: string, names: string[], label: string): string {
  const parent = join(folder, EARLIER);
  if (lstatSync(parent, { throwIfNoEntry: false })?.isDirectory() === false)
    throw laneError(
      "invalid_folder",
      `${folder} holds an earlier fetch, and ${parent} is not a folder. Fetch into another.`,
    );
  mkdirSync(parent, { recursive: true });
  const target = existsSync(join(parent, label)) ? mkdtempSync(join(parent, `${label}-`)) : join(parent, label);
  mkdirSync(target, { recursive: true });
  for (const name of names) {
    mkdirSync(dirname(join(target, name)), { recursive: true });
    renameSync(join(folder, name), join(target, name));
  }
  return target;
}

function snapshotsIn(folder: string, { nodes }: Mark): string[] {
  const others = nodes && existsSync(join(folder, NODES_FOLDER)) ? readdirSync(join(folder, NODES_FOLDER)) : [];
  const names = [SNAPSHOT_FOLDER, ...others.map((node) => join(NODES_FOLDER, node, SNAPSHOT_FOLDER))];
  return names.filter((name) => existsSync(join(folder, name)));
}

/** Call it before anything is written. `snapshotAt` is when the newest snapshot that is about to be fetched was taken. */
export function claimFolder({ warn }: Surroundings, folder: string, wanted: Omit<Mark, "format">): void {
  const found = readMark(folder);
  for (const [name, writer] of [
    [CODE_FOLDER, "--code"],
    [NODES_FOLDER, "the other nodes' files"],
  ] as const) {
    if (wanted[name] && !found?.[name] && lstatSync(join(folder, name), { throwIfNoEntry: false }))
      throw laneError(
        "invalid_folder",
        `${join(folder, name)} is not from a fetch, and ${writer} would write over it. Fetch into another folder.`,
      );
  }
  const isSame = found?.attemptId === wanted.attemptId && found.node === wanted.node;
  if (found && !isSame) {
    // The files that name the attempt go last, so that a fetch which is killed here finds them again.
    const names = readdirSync(folder).filter(
      (name) =>
        RECORD_NAMES.test(name) || (found.code && name === CODE_FOLDER) || (found.nodes && name === NODES_FOLDER),
    );
    const isSource = (name: string): number => Number(SOURCES.some(([source]) => source === name));
    const target = moveAside(
      folder,
      names.toSorted((a, b) => isSource(a) - isSource(b)),
      found.attemptId,
    );
    warn(`${folder} held the record of ${found.attemptId}, which is now in ${target}.`, "earlier_fetch_moved");
  } else if (found && wanted.snapshotAt !== null && found.snapshotAt !== wanted.snapshotAt) {
    const snapshots = snapshotsIn(folder, found);
    const target = snapshots.length > 0 && moveAside(folder, snapshots, found.attemptId);
    if (target) warn(`${folder} held an older snapshot, which is now in ${target}.`, "earlier_fetch_moved");
  }
  const kept = isSame ? found : undefined;
  const snapshotAt = wanted.snapshotAt ?? kept?.snapshotAt ?? null;
  const [code, nodes] = [wanted.code || kept?.code === true, wanted.nodes || kept?.nodes === true];
  const mark: Mark = { format: 1, ...wanted, snapshotAt, code, nodes };
  writeFileAtomic.sync(join(folder, MARK), JSON.stringify(mark));
}
