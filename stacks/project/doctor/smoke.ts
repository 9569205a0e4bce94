// Runs two small lanes on the user's project, one to success and one to a crash.
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { DEFAULT_IMAGE_GB } from "../../../lanes/capacity/machines";
import { laneWord, type LaneId } from "../../../lanes/names";
import { recordPath } from "../../../lanes/record/objects";
import { OBJECT_NAMES } from "../../../startup/contract/constants";
import { inWorkspace } from "../../engine/workspace";
import type { PollResult } from "../../inspect/poll";
import { launch } from "../../launch/launch";
import { submitLaunch } from "../../runner/submit/launch";
import type { Session } from "../../session";
import { combine, fail, ok, unknown, type Check, type Finding } from "./check";
import {
  inFolder,
  messageOf,
  NOT_DELETED,
  pollLane,
  pollUntilDeleted,
  smokeLane,
  smokeSession,
  withTeardown,
} from "./smoke-lane";

const RUN_SECONDS = 900;
const SECRET = "SMOKE_SECRET";
const PROOF = "proof.txt";
/** It passes only if the code and the secret both reached the VM. */
const WORK = `test -n "$${SECRET}"; cp code.txt ${PROOF}; echo smoke`;
const TRIALS = [
  { name: "success", command: WORK, status: "done", exitCode: 0, report: OBJECT_NAMES.doneReport },
  { name: "crash", command: `${WORK}; exit 3`, status: "dead", exitCode: 3, report: OBJECT_NAMES.crashReport },
];
type Trial = (typeof TRIALS)[number];

function trialSession(session: Session, { command }: Trial): Session {
  const withSecret = { ...session, env: { ...session.env, [SECRET]: randomBytes(16).toString("hex") } };
  return smokeSession(withSecret, {
    intent: "cpu-small",
    workloadCmd: command,
    secret: [SECRET],
    output: [PROOF],
    maxRunDuration: `${RUN_SECONDS}s`,
    bootDiskGb: session.options.image ? session.options.bootDiskGb : DEFAULT_IMAGE_GB,
    prices: session.given.prices,
  });
}

async function runTrial(session: Session, lane: LaneId, trial: Trial, detach: boolean): Promise<Finding> {
  await (detach ? submitLaunch(session, lane) : launch(session, lane));
  const isHeldUp = ({ detached, status, phase }: PollResult): boolean =>
    Boolean(detached) && phase === "queued" && status === "stalled";
  const ended = await pollLane(session, lane, RUN_SECONDS, (result) => result.final || isHeldUp(result));
  if (detach && ended.ok && !ended.attempt_id && !session.signal?.aborted)
    return fail(
      `The runner did not launch the lane. ${ended.note}`,
      "Read `lanes runner logs`. New grants can take minutes to work.",
    );
  const attemptId = String(ended.attempt_id);
  const record = `Its record is ${String(ended.record_url)}.`;
  const again = "Run `lanes doctor --smoke` again.";
  if (!ended.final && (!ended.ok || session.signal?.aborted)) return unknown("The lane's end was not seen.", again);
  if (ended.status !== trial.status || ended.exit_code !== trial.exitCode || ended.persist !== "ok") {
    const { status, reason, exit_code, persist } = ended;
    const detail = `The lane should end ${trial.status} and saved, but has ${JSON.stringify({ status, reason, exit_code, persist })}.`;
    const mend = `See the checks route and service_account, and \`lanes logs ${laneWord(lane)}\`. New grants can take minutes to work.`;
    return fail(`${detail} ${record}`, mend);
  }
  const stored = await session.cloud.bucket.list(recordPath({ lane, attemptId }));
  const absent = [trial.report, OBJECT_NAMES.workloadLog, PROOF].find(
    (file) => !stored.some(({ name }) => name.endsWith(`/${file}`)),
  );
  if (absent) return fail(`${absent} was not saved. ${record}`, "Read manifest.json in the record, which says why.");
  const last = await pollUntilDeleted(session, lane);
  if (last.instance_status === null) return ok(`It ended ${trial.status}, saved all, and deleted its VM. ${record}`);
  return !last.ok || session.signal?.aborted ? unknown("The VM's deletion was not seen.", again) : NOT_DELETED;
}

export const SMOKE_CHECKS = TRIALS.map(({ name }) => `smoke_${name}`);

/** One for each lane. */
export const smokeSessions = (session: Session): Session[] => TRIALS.map((trial) => trialSession(session, trial));

export function smoke(session: Session, run: string, detach: boolean): Promise<Check[]> {
  const notRun = (error: unknown): Finding =>
    fail(`The lane did not run: ${messageOf(error)}`, "Mend that, and run `lanes doctor --smoke` again.");
  return inWorkspace(session, "smoke", (folder) => {
    writeFileSync(join(folder, "code.txt"), `${run}\n`);
    return Promise.all(
      TRIALS.map(async (trial) => {
        const [own, lane] = [inFolder(trialSession(session, trial), folder), smokeLane(run, trial.name)];
        const { found, removed } = await withTeardown(own, lane, () => runTrial(own, lane, trial, detach), notRun);
        return { name: `smoke_${trial.name}`, ...combine([found, removed]) };
      }),
    );
  });
}
