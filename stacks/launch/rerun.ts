// `lanes rerun`: a launch that takes its options, its code and its inputs from an earlier attempt's record.
import { laneError } from "../../lanes/errors";
import type { Spec } from "../../lanes/record/schemas";
import { recordedSettings } from "../../lanes/request/recorded-settings";
import { infoOf, OPTION_KEYS } from "../../lanes/settings/options";
import { layerOf, namedLayer, resolveSettings, type Layer } from "../../lanes/settings/sources";
import { latestStatus } from "../../lanes/state/observe";
import { planIdOf } from "../plan/gates";
import type { Session } from "../session";
import { observeTarget, type Target } from "../target";

const isOfLaunch = (key: string): boolean =>
  OPTION_KEYS.some((each) => each === key && infoOf(each).scope === "launch");

const only = (layer: Layer, isWanted: (key: string) => boolean): Layer => ({
  ...layer,
  values: Object.fromEntries(Object.entries(layer.values).filter(([key]) => isWanted(key))),
});

async function checkCodeIsThere({ cloud }: Session, { guest: { code, attemptId } }: Spec): Promise<void> {
  if (code.kind !== "archive" || (await cloud.bucket.stat(code.object))) return;
  const note = `The code of ${attemptId}, ${code.object}, is no longer in the bucket. Pass --workdir to send it again.`;
  throw laneError("cannot_rerun", note);
}

/**
 * `overrides` outrank the record. Variables and lanes.yaml only say where lanes run, such as on which network, since
 * any launch option from them would change what is run.
 */
export async function sessionForRerun(session: Session, target: Target, overrides: Layer): Promise<Session> {
  const seen = await observeTarget(session, target);
  const { spec, attemptId } = seen;
  if (!spec) throw laneError("cannot_rerun", `${attemptId} has no spec that says what it ran.`);
  const recorded = namedLayer(recordedSettings(spec), session.folder, attemptId);
  const settings = resolveSettings([
    overrides,
    only(recorded, isOfLaunch),
    only(layerOf(session, session.folder), (key) => !isOfLaunch(key)),
    only(recorded, (key) => !isOfLaunch(key)),
  ]);
  const asked = resolveSettings([overrides]).options;
  const keepsCode = !(asked.workdir ?? asked.repo ?? asked.repoBranch);
  if (keepsCode) await checkCodeIsThere(session, spec);
  session.say(`Running ${attemptId} again.`);
  if (!spec.settings)
    session.warn(
      `${attemptId} is of version 0.1.0, which did not record the zones or the cost limit that were asked for.`,
      "rerun_differs",
    );
  const plan = planIdOf(seen);
  if (plan)
    session.warn(
      `The plan "${plan.name}" will not count this rerun, and its maxCost does not limit it. \`lanes plan run FILE --rerun ${seen.lane.suffix}\` runs the lane within its plan.`,
      "rerun_differs",
    );
  const resumed = latestStatus(seen)?.resumedFrom;
  if (resumed && !asked.resumeFrom)
    session.say(
      `It had resumed ${resumed}, and the rerun starts afresh. To do the same, pass --resume-from ${resumed}.`,
    );
  const kept = Object.entries(spec.guest.pinnedInputs).filter(([name]) => !Object.hasOwn(asked.input ?? {}, name));
  const rerunOf = { code: keepsCode ? spec.guest.code : undefined, pinnedInputs: Object.fromEntries(kept) };
  return { ...session, ...settings, rerunOf };
}
