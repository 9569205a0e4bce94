// Refuses, at submission, what the runner could not do.
import { laneError } from "../../../lanes/errors";
import { laneWord, stackName, type LaneId } from "../../../lanes/names";
import { RECORD, type PlanId } from "../../../lanes/record/objects";
import type { Installation } from "../../../lanes/record/schemas";
import type { Options } from "../../../lanes/settings/options";
import { backendOf } from "../../engine/backend";
import type { Session } from "../../session";
import { buildId } from "../bundle/contents";
import { runnerProblem } from "../health";
import { requireInstallation } from "../installation";
import { describeWork, launchId, type WorkStore } from "../work";

/** A runner of an older version may not know the options that it is given. */
export async function requireRunner(session: Session): Promise<Installation> {
  const installation = await requireInstallation(session);
  const problem = await runnerProblem(session, installation);
  if (problem?.code === "runner_absent" || problem?.code === "runner_outdated")
    throw laneError(problem.code, `Nothing was submitted. ${problem.note}`);
  if (problem) session.warn(problem.note, problem.code);
  else if (installation.build !== buildId())
    session.warn("The runner has another build of Lanes. `lanes runner update` gives it this one.", "runner_differs");
  return installation;
}

/** The runner has one backend, and its grants name one account and one prefix. */
export function checkSettingsMatch(session: Session, installation: Installation, options: Options): void {
  const { stateBackend, grants, vmAccount, namePrefix } = installation;
  const pairs = [
    ["stateBackend", backendOf(session), stateBackend],
    ...(grants && vmAccount ? [["serviceAccount", options.serviceAccount, vmAccount]] : []),
    ["namePrefix", options.namePrefix, namePrefix],
  ];
  const [key, own, runners] = pairs.find(([, given, served]) => given !== served) ?? [];
  if (!key) return;
  const advice = "Use the runner's value, or run `lanes runner update` with yours.";
  throw laneError(
    "invalid_settings",
    `The setting ${key} is ${own ?? "not set"}, and the runner has ${runners}. ${advice}`,
  );
}

/** A lane belongs to one piece of work at a time. */
export async function checkLaneIsFree({ cloud }: Session, store: WorkStore, id: PlanId, lane: LaneId): Promise<void> {
  const mark = await RECORD.detached.read(cloud.bucket, lane);
  const name = mark && !mark.ended && (mark.plan ?? launchId(lane).name);
  const other = name && name !== id.name && (await store.readOpen({ issue: lane.issue, name }));
  if (!other) return;
  const { submission } = other;
  const what = submission.kind === "plan" ? describeWork(submission) : "a launch";
  const note = `Nothing was submitted: the runner has ${stackName(lane)} for ${what}. Use another name, or run \`lanes cancel ${laneWord(lane)}\` first.`;
  throw laneError("lane_busy", note, { fields: { owner: submission.owner } });
}
