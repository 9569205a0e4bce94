// What an attempt's spec keeps of its launch's options, so that a rerun needs nothing from the machine that launched it.
import { isDeepStrictEqual } from "node:util";
import { INTENTS } from "../capacity/machines";
import type { Spec } from "../record/schemas";
import { infoOf, OPTION_KEYS, optionsSchema, type OptionKey, type Options } from "../settings/options";

/** The code and the command are in the spec as they ran. Prices may change. */
const NOT_RECORDED: OptionKey[] = ["workdir", "workloadCmd", "hydra", "hydraCommand", "prices"];

export function settingsToRecord(options: Options): Record<string, unknown> {
  const defaults = optionsSchema.parse({});
  const isRecorded = (key: OptionKey): boolean => {
    const { scope, once } = infoOf(key);
    return scope !== "site" && !once && !NOT_RECORDED.includes(key) && !isDeepStrictEqual(options[key], defaults[key]);
  };
  const written = (key: OptionKey): unknown =>
    infoOf(key).placeholder === "duration" ? `${Number(options[key])}s` : options[key];
  return Object.fromEntries(OPTION_KEYS.filter(isRecorded).map((key) => [key, written(key)]));
}

/** Format 1 has the workload and the machine that it got, but not the zones and models that it could have had. */
function settingsOfFormatOne(spec: Spec): Record<string, unknown> {
  const { guest, asked, intent } = spec;
  const implied = [guest.hubRepo && "HF_TOKEN", guest.notify];
  // An intent of the user's own is taken on trust. Another may only have labelled a machine that was named.
  const hadIntent = intent !== "custom" && (!Object.hasOwn(INTENTS, intent) || INTENTS[intent] === spec.machineType);
  const values = {
    ...(hadIntent ? { intent, gpus: asked.gpus } : { machineType: spec.machineType }),
    spotTolerant: spec.provisioningModel === "SPOT" || null,
    timeBudgetHours: asked.timeBudgetHours,
    minRamGb: asked.minRamGb,
    bootDiskGb: spec.bootDiskGb,
    setupCmd: guest.setupCommand,
    env: guest.env,
    secret: Object.keys(guest.secrets).filter((name) => !implied.includes(name)),
    container: guest.container,
    input: guest.inputs,
    output: guest.outputs,
    exclude: guest.excludes,
    checkpoint: guest.checkpointDir,
    hubRepo: guest.hubRepo,
    notify: guest.notify,
    proxy: guest.proxy,
    maxRunDuration: `${guest.seconds.maxRun}s`,
    setupTimeout: `${guest.seconds.setup}s`,
    linger: `${guest.seconds.linger}s`,
    heartbeat: `${guest.seconds.heartbeat}s`,
    checkpointInterval: guest.checkpointDir && `${guest.seconds.checkpointInterval}s`,
    idleGpuLimit: guest.idleGpuStrict ? `${guest.seconds.idleGpu}s` : null,
  };
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value !== null));
}

export const recordedSettings = (spec: Spec): Record<string, unknown> => ({
  ...(spec.settings ?? settingsOfFormatOne(spec)),
  workloadCmd: spec.guest.command,
});
