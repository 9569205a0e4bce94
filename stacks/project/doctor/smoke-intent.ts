// Runs two lanes on an intent's machine: one on the image itself, and one in a container.
import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildLadder } from "../../../lanes/capacity/ladder";
import { withSampleZones } from "../../../lanes/capacity/zones";
import { asLaneError } from "../../../lanes/errors";
import { laneWord, type LaneId } from "../../../lanes/names";
import { isRetried } from "../../../lanes/reasons";
import type { OptionKey } from "../../../lanes/settings/options";
import { EXIT } from "../../../util/errors";
import { inWorkspace } from "../../engine/workspace";
import { fetchRecord } from "../../inspect/fetch";
import { logs } from "../../inspect/logs";
import type { PollResult } from "../../inspect/poll";
import { launch } from "../../launch/launch";
import { withOptions, type Session } from "../../session";
import { blockedBy, combine, fail, ok, unknown, type Check, type Finding } from "./check";
import {
  answerIn,
  judgeFile,
  judgeGpus,
  judgePython,
  PROBE_FILES,
  probeCommand,
  SAVED_FILE,
  type Answer,
  type ProbeName,
} from "./probes";
import {
  givenValues,
  inFolder,
  messageOf,
  NOT_DELETED,
  pollLane,
  pollUntilDeleted,
  smokeLane,
  smokeSession,
  withTeardown,
} from "./smoke-lane";

/** It has bash and little else. NVIDIA's container toolkit brings nvidia-smi into it. */
const DEFAULT_CONTAINER = "ubuntu:24.04";
const RUN_SECONDS = 1_200;
const POWEROFF_SECONDS = 60;
const MACHINE_KEYS: OptionKey[] = [
  "intent",
  "intents",
  "gpu",
  "gpus",
  "machineType",
  "provisioningModel",
  "bootDiskGb",
  "heartbeat",
  "prices",
];
const MACHINE_CHECKS = ["smoke_python", "smoke_gpus", "smoke_save", "smoke_poweroff"] as const;
export const INTENT_CHECKS = [...MACHINE_CHECKS, "smoke_container"];
type MachineFindings = Record<(typeof MACHINE_CHECKS)[number], Finding>;

const AGAIN = "Run this command again.";
const DRIVER_MEND =
  "Run this again, to get another machine. If that fails too, set image to one with a driver for this GPU.";
const SAVE_MEND = "See the checks route and service_account, and manifest.json in the record.";

/** The first is for the image itself, and the second for the container. */
export function intentSessions(session: Session, container = DEFAULT_CONTAINER): [Session, Session] {
  const asked = smokeSession(session, {
    ...givenValues(session, MACHINE_KEYS),
    maxRunDuration: `${RUN_SECONDS}s`,
    output: [SAVED_FILE],
  });
  // A launch may fall back to another machine, which would prove nothing about this one.
  const [machineType, ...others] = new Set(
    buildLadder(withSampleZones(asked.options)).map(({ machine }) => machine.machineType),
  );
  const gpu = asked.options.gpu?.[0];
  const exact = withOptions(asked, others.length === 0 ? {} : gpu ? { gpu } : { machineType });
  return [
    withOptions(exact, { workloadCmd: probeCommand(["file", "gpus", "python"]) }),
    withOptions(exact, { workloadCmd: probeCommand(["file", "gpus"]), container }),
  ];
}

/** A lane that has ended, and what it left. */
interface Trial {
  lane: LaneId;
  gpus: number;
  ended: PollResult;
  poweroff: Finding;
  log: string;
  /** Of the saved file, as fetched. */
  digest?: string;
}

async function checkPoweroff(session: Session, lane: LaneId, ended: PollResult): Promise<Finding> {
  const unseen = unknown("The VM's poweroff was not seen.", AGAIN);
  const off = await pollLane(session, lane, POWEROFF_SECONDS, (now) => now.ok && now.instance_status !== "RUNNING");
  if (!off.ok || session.signal?.aborted) return unseen;
  if (off.instance_status === "RUNNING")
    return fail(
      `The VM was still running ${POWEROFF_SECONDS} s after its lane had ended, so each lane would bill until its run limit.`,
      "Set image to one on which `poweroff` works, and run `lanes init`, which lets the VMs' account delete lane VMs.",
    );
  if (ended.persist !== "ok") return ok("The VM powered off by itself, and kept its disk for what it could not save.");
  const last = await pollUntilDeleted(session, lane);
  if (last.instance_status === null) return ok("The VM went off by itself, and deleted itself.");
  return !last.ok || session.signal?.aborted ? unseen : NOT_DELETED;
}

async function readLog(session: Session, lane: LaneId): Promise<string> {
  const pieces: Buffer[] = [];
  await logs(session, { lane }, { follow: false, setup: false }, (bytes) => Promise.resolve(void pieces.push(bytes)));
  return Buffer.concat(pieces).toString();
}

const fetchedDigest = (session: Session, lane: LaneId): Promise<string | undefined> =>
  inWorkspace(session, "smoke-fetch", async (folder) => {
    await fetchRecord(session, { lane }, folder);
    const path = join(folder, "outputs", SAVED_FILE);
    return existsSync(path) ? createHash("sha256").update(readFileSync(path)).digest("hex") : undefined;
  });

const endingOf = ({ reason, note, record_url }: PollResult): string =>
  `The lane ended as ${reason ?? "done"}. ${note ?? ""} Its record is ${String(record_url)}.`.replace("  ", " ");

/** A finding, in place of the trial, when there is nothing to judge. */
async function runTrial(session: Session, lane: LaneId): Promise<Trial | Finding> {
  const { gpu_count: gpus } = await launch(session, lane);
  const ended = await pollLane(session, lane, RUN_SECONDS, ({ final }) => final);
  if (!ended.final) {
    if (!ended.ok || session.signal?.aborted) return unknown("The lane's end was not seen.", AGAIN);
    return fail(
      `The lane had not ended after ${RUN_SECONDS / 60} minutes. ${ended.note ?? ""}`.trim(),
      "Set image to one that boots on this machine.",
    );
  }
  if (isRetried(ended.reason) && ended.reason !== "gpu_unavailable") return unknown(endingOf(ended), AGAIN);
  const poweroff = await checkPoweroff(session, lane, ended);
  // The findings name what is missing from the record.
  const quiet = { ...session, warn: () => undefined };
  return {
    lane,
    gpus: Number(gpus),
    ended,
    poweroff,
    log: await readLog(quiet, lane),
    digest: await fetchedDigest(quiet, lane),
  };
}

function notRun(error: unknown): Finding {
  const detail = `The lane did not run: ${messageOf(error)}`;
  const known = asLaneError(error);
  const mayWorkLater =
    isRetried(known?.reason) || known?.reason === "lookup_failed" || known?.details.exitCode === EXIT.tryAgain;
  return mayWorkLater
    ? unknown(detail, "Run this command again later, or with another --zone or --provisioning-model.")
    : fail(detail, "Mend that, and run this command again.");
}

const logsCommand = ({ lane, log }: Trial): string => `\`lanes logs ${laneWord(lane)}${log ? "" : " --setup"}\``;

function judgeSave(trial: Trial, answer: Answer | undefined): Finding | undefined {
  const { ended, digest } = trial;
  if (ended.persist !== "ok")
    return fail(
      `The save ended as ${ended.persist ?? "nothing"}. Its record is ${String(ended.record_url)}.`,
      SAVE_MEND,
    );
  return answer && judgeFile(answer, digest, SAVE_MEND);
}

function judgeMachine(trial: Trial): MachineFindings {
  const { ended, gpus, log, poweroff } = trial;
  const lacksGpus = ended.reason === "gpu_unavailable";
  const unanswered = lacksGpus
    ? blockedBy("smoke_gpus")
    : ended.persist === "ok"
      ? fail(endingOf(ended), `Read ${logsCommand(trial)}, and mend the image.`)
      : blockedBy("smoke_save");
  const judged = (name: ProbeName, judge: (answer: Answer) => Finding): Finding => {
    const answer = answerIn(log, name);
    return answer ? judge(answer) : unanswered;
  };
  const onGpus = lacksGpus
    ? fail(endingOf(ended), DRIVER_MEND)
    : judged("gpus", (answer) => judgeGpus(answer, gpus, DRIVER_MEND));
  return {
    smoke_python: judged("python", (answer) => judgePython(answer, gpus)),
    smoke_gpus: gpus > 0 ? onGpus : ok("This machine has no GPUs."),
    smoke_save: judgeSave(trial, answerIn(log, "file")) ?? unanswered,
    smoke_poweroff: poweroff,
  };
}

function judgeContainer(trial: Trial, image: string): Finding {
  const { ended, gpus, log, poweroff } = trial;
  const [listed, saved] = [answerIn(log, "gpus"), judgeSave(trial, answerIn(log, "file"))];
  if (!listed || !saved) {
    const mend = `Read ${logsCommand(trial)}. If the VMs cannot pull ${image}, name an image that they can, with --container.`;
    return combine([fail(endingOf(ended), mend), poweroff]);
  }
  const toolkit = "Set image to one that has NVIDIA's container toolkit.";
  return combine([ok(`${image} ran.`), ...(gpus > 0 ? [judgeGpus(listed, gpus, toolkit)] : []), saved, poweroff]);
}

const isTrial = (found: Trial | Finding): found is Trial => "ended" in found;

/** One lane after the other, since many projects have quota for only one such machine. */
export function smokeIntent(session: Session, run: string, container?: string): Promise<Check[]> {
  const [onImage, inContainer] = intentSessions(session, container);
  return inWorkspace(session, "smoke", async (folder) => {
    for (const [name, text] of Object.entries(PROBE_FILES)) writeFileSync(join(folder, name), text);
    const tryLane = (name: string, base: Session): Promise<{ found: Trial | Finding; removed: Finding }> => {
      const [own, lane] = [inFolder(base, folder), smokeLane(run, name)];
      return withTeardown(own, lane, () => runTrial(own, lane), notRun);
    };

    const { found, removed } = await tryLane("machine", onImage);
    const findings = isTrial(found)
      ? judgeMachine(found)
      : { smoke_python: found, smoke_gpus: found, smoke_save: found, smoke_poweroff: found };
    findings.smoke_poweroff = combine([findings.smoke_poweroff, removed]);
    const checks = MACHINE_CHECKS.map((name) => ({ name, ...findings[name] }));

    // A container brings its own Python, but needs all the rest.
    const failing = checks.flatMap(({ name, status }) => (status === "ok" || name === "smoke_python" ? [] : name));
    const name = "smoke_container";
    if (failing.length > 0) return [...checks, { name, ...blockedBy(failing.join(", ")) }];
    if (session.signal?.aborted) return [...checks, { name, ...unknown("The command was interrupted.", AGAIN) }];
    const second = await tryLane("container", inContainer);
    const finding = isTrial(second.found)
      ? judgeContainer(second.found, String(inContainer.options.container))
      : second.found;
    return [...checks, { name, ...combine([finding, second.removed]) }];
  });
}
