// Runs two real lanes on the user's project, with its settings and none of the user's workload.
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { asLaneError, LaneError } from "../../lanes/errors";
import { DEFAULT_IMAGE_GB } from "../../lanes/machines";
import { laneFlags, laneId, stackName, type LaneId } from "../../lanes/names";
import { OPTION_KEYS, variableOf } from "../../lanes/options";
import { recordPath } from "../../lanes/record";
import { flagLayer, resolveSettings } from "../../lanes/settings";
import { launch } from "../launch";
import { poll, type PollResult } from "../poll";
import type { Session } from "../session";
import { SITE_KEYS } from "../setup/settings-file";
import { Stack } from "../stack";
import { cancel } from "../teardown";
import { inWorkspace } from "../workspace";
import { combine, fail, ok, unknown, type Check, type Finding } from "./check";

/** The highest issue number there can be. A random suffix keeps two doctors apart. */
const ISSUE = 999_999_999;
const RUN_SECONDS = 900;
const SELF_DELETE_MS = 300_000;
const STOPPED_GRACE_MS = 20_000;
const SECRET = "SMOKE_SECRET";
const PROOF = "proof.txt";
/** It passes only if the code and the secret both reached the VM. */
const WORK = `test -n "$${SECRET}"; cp code.txt ${PROOF}; echo smoke`;
const TRIALS = [
  { name: "success", command: WORK, status: "done", exitCode: 0, report: "done_report.json" },
  { name: "crash", command: `${WORK}; exit 3`, status: "dead", exitCode: 3, report: "crash_report.json" },
];
type Trial = (typeof TRIALS)[number];

function smokeSession(session: Session, folder: string, { command }: Trial): Session {
  const site = Object.fromEntries(SITE_KEYS.map((key) => [key, session.given[key]]));
  const workload = {
    intent: "cpu-small",
    workloadCmd: command,
    workdir: folder,
    secret: [SECRET],
    output: [PROOF],
    maxRunDuration: `${RUN_SECONDS}s`,
    saveTimeout: "120s",
    bootDiskGb: session.options.image ? session.options.bootDiskGb : DEFAULT_IMAGE_GB,
    discardEvidence: true,
  };
  // The program would add the user's LANES_* variables to the stack's config.
  const cleared = Object.fromEntries(OPTION_KEYS.map((key) => [variableOf(key), undefined]));
  return {
    ...session,
    ...resolveSettings([flagLayer({ ...site, ...workload }, folder)]),
    folder,
    env: { ...session.env, ...cleared, [SECRET]: randomBytes(16).toString("hex") },
  };
}

async function pollUntil(
  session: Session,
  lane: LaneId,
  limitMs: number,
  isEnough: (result: PollResult) => boolean,
): Promise<PollResult> {
  const limit = Date.now() + limitMs;
  for (let pause = 300; ; pause = Math.min(pause * 1.2, 3_000)) {
    const result = await poll(session, { lane });
    if (isEnough(result) || Date.now() > limit || session.interrupted()) return result;
    await sleep(pause);
  }
}

async function runTrial(session: Session, lane: LaneId, trial: Trial): Promise<Finding> {
  const attemptId = String((await launch(session, lane)).attempt_id);
  const ended = await pollUntil(session, lane, RUN_SECONDS * 1000, ({ final }) => final);
  const record = `Its record is ${String(ended.record_url)}.`;
  const again = "Run `lanes doctor --smoke` again.";
  if (!ended.final && (!ended.ok || session.interrupted())) return unknown("The lane's end was not seen.", again);
  if (ended.status !== trial.status || ended.exit_code !== trial.exitCode || ended.persist !== "ok") {
    const { status, reason, exit_code, persist } = ended;
    const detail = `The lane should end ${trial.status} and saved, but has ${JSON.stringify({ status, reason, exit_code, persist })}.`;
    const mend = `See the checks route and service_account, and \`lanes logs ${laneFlags(lane)}\`. New grants can take minutes to work.`;
    return fail(`${detail} ${record}`, mend);
  }
  const stored = await session.cloud.bucket.list(recordPath(lane, attemptId));
  const absent = [trial.report, "workload.log", PROOF].find(
    (file) => !stored.some(({ name }) => name.endsWith(`/${file}`)),
  );
  if (absent) return fail(`${absent} was not saved. ${record}`, "Read manifest.json in the record, which says why.");
  // A guest powers off whether or not its delete was accepted, so being stopped settles nothing at first.
  let stoppedAt = Infinity;
  const last = await pollUntil(session, lane, SELF_DELETE_MS, ({ instance_status: status }) => {
    if (status === "TERMINATED") stoppedAt = Math.min(stoppedAt, Date.now());
    return status === null || Date.now() - stoppedAt > STOPPED_GRACE_MS;
  });
  if (last.instance_status === null) return ok(`It ended ${trial.status}, saved all, and deleted its VM. ${record}`);
  if (!last.ok || session.interrupted()) return unknown("The VM's deletion was not seen.", again);
  const mend = "Run `lanes init`, which lets the VMs' account delete lane VMs.";
  return fail("The VM saved all, but did not delete itself, so each lane would leave a disk that bills.", mend);
}

async function tearDown(session: Session, lane: LaneId): Promise<void> {
  try {
    await cancel(session, { lane });
  } catch (error) {
    if (!(error instanceof LaneError && error.reason === "missing_handle_sidecar")) throw error;
    // The launch never claimed the lane, but may have made its stack.
    await (await Stack.open(session, lane)).destroy({});
  }
}

/** The teardown runs whatever became of the trial, and a failure of either is reported. */
async function runAndTearDown(session: Session, lane: LaneId, trial: Trial): Promise<Finding> {
  const byHand = `lanes cancel ${laneFlags(lane)} --discard-evidence`;
  const failed = (what: string, mend: string) => (error: unknown) =>
    fail(`${what}: ${asLaneError(error)?.message ?? String(error)}`, mend);
  session.say(`Running ${stackName(lane)}. Should this command be killed, run \`${byHand}\`.`);
  const ran = await runTrial(session, lane, trial).catch(
    failed("The lane did not run", "Mend that, and run `lanes doctor --smoke` again."),
  );
  const removed = await tearDown(session, lane).then(
    () => ok("Its stack is removed."),
    failed("The lane was not torn down", `Run \`${byHand}\`.`),
  );
  return combine([ran, removed]);
}

export const SMOKE_CHECKS = TRIALS.map(({ name }) => `smoke_${name}`);

export function smoke(session: Session): Promise<Check[]> {
  const run = randomBytes(4).toString("hex");
  return inWorkspace(session, "smoke", (folder) => {
    writeFileSync(join(folder, "code.txt"), `${run}\n`);
    return Promise.all(
      TRIALS.map(async (trial) => {
        const lane = laneId(ISSUE, `smoke-${run}-${trial.name}`);
        return {
          name: `smoke_${trial.name}`,
          ...(await runAndTearDown(smokeSession(session, folder, trial), lane, trial)),
        };
      }),
    );
  });
}
