// A launch as the dispatcher's callers expect it: its defaults before the launch, and its words in the result.
import { describeMachine, INTENTS } from "../../lanes/capacity/machines";
import type { LaneId } from "../../lanes/names";
import { variablesOf } from "../../lanes/request/workload";
import type { Options } from "../../lanes/settings/options";
import { LaneError } from "../../util/errors";
import { warningOnce, type Warning } from "../../util/warnings";
import { withOptions, type Session } from "../session";
import { defaultCode } from "./branch";
import { warnOfFlags, type DispatcherFlags } from "./flags";
import { forwardedVariables } from "./forwarded";
import { refuseUnsetVariables } from "./vm-variables";

const L4 = "g2-standard-4";
const SMALL_A100_GB = 38;

/** To the dispatcher, --min-gpu-mem-gb only rules out the fallback to the A100 with 40 GB, never the intent's machine. */
function machineOptions({ options, warn }: Session): object {
  const { intent = "", intents = {}, machineType, gpus = 1, minGpuMemGb } = options;
  if (!minGpuMemGb || machineType || Object.hasOwn(intents, intent) || !Object.hasOwn(INTENTS, intent)) return {};
  const usual = String(INTENTS[intent]);
  const first = usual === L4 && gpus > 1 ? `a2-ultragpu-${gpus}g` : usual;
  const has = describeMachine(first).gpuMemGb ?? 0;
  if (minGpuMemGb <= (first === L4 ? SMALL_A100_GB : has)) return {};
  const note = `The intent ${intent} has ${has} GB of GPU memory, which is less than --min-gpu-mem-gb ${minGpuMemGb}.`;
  warn(`${note} It is used all the same, as the dispatcher would.`, "gpu_memory_below_minimum");
  // An intent of the user's own has no fallback, and may say how much memory it has.
  return has > SMALL_A100_GB
    ? { minGpuMemGb: has }
    : { intents: { [intent]: { machineType: first, gpuMemGb: minGpuMemGb } } };
}

function withDispatcherDefaults(session: Session, lane: LaneId): Session {
  const { options } = session;
  const code = defaultCode(session, options, lane);
  const pushes =
    (options.repo ?? options.repoBranch ?? code.repoBranch) && !("EPS_PUSH_COMMITS" in variablesOf(options));
  const env = { ...forwardedVariables(session, options), ...(pushes && { EPS_PUSH_COMMITS: "1" }) };
  const values = { ...machineOptions(session), ...code, env };
  return withOptions(session, values, "compat: dispatcher");
}

const isOn = ({ compat }: Options): boolean => compat === "dispatcher";

/** Runs a launch or a dry run. What was warned of before it began comes first in its `warnings`. */
export async function withDispatcherFlags<Result extends object>(
  session: Session,
  lane: LaneId,
  { flags, describe }: { flags: DispatcherFlags; describe: (key: string) => string },
  work: (session: Session) => Promise<Result>,
): Promise<Result> {
  const early: Warning[] = [];
  const noting = warningOnce(session, early);
  warnOfFlags(noting, flags, describe);
  const adapted = isOn(session.options) && !session.rerunOf ? withDispatcherDefaults(noting, lane) : noting;
  if (flags.strictWorkloadCmdEnv) refuseUnsetVariables(adapted, adapted.options);
  const result: Result & { warnings?: Warning[]; reason?: unknown } = await work({
    ...adapted,
    warn: session.warn,
  }).catch((error: unknown) => {
    // The dispatcher's callers block their task when they see either field, and would never repeat the launch.
    if (isOn(session.options) && error instanceof LaneError && error.details.fields?.still_waiting)
      throw error.with({ status: undefined, failure_class: undefined });
    throw error;
  });
  return {
    ...result,
    ...(isOn(session.options) &&
      ["reconnected", "replayed"].includes(String(result.reason)) && { reason: "reconnect" }),
    ...(early.length > 0 && { warnings: [...early, ...(result.warnings ?? [])] }),
  };
}
