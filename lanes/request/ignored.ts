// Options that were given and will have no effect. None is ignored in silence.
import { isDeepStrictEqual } from "node:util";
import { formatDuration } from "../../util/duration";
import { buildLadder, sampleLadder, type Rung } from "../capacity/ladder";
import type { Context } from "../context";
import { regionOfSubnet } from "../names";
import type { Spec } from "../record/schemas";
import { flagOf, type OptionKey, type Options } from "../settings/options";
import type { Settings } from "../settings/sources";
import type { LaunchRequest } from "./request";
import { newSpec } from "./spec";

type Rule = (options: Options, ladder: Rung[]) => string | false | undefined;

/** For each option, why it has no effect, if so. */
const RULES: { [Key in OptionKey]?: Rule } = {
  checkpointInterval: ({ checkpoint }) => !checkpoint && "has no effect without --checkpoint",
  hubAllowPublic: ({ hubAllowPublic, hubRepo }) => hubAllowPublic && !hubRepo && "has no effect without --hub-repo",
  allowPartial: ({ allowPartial, input, resumeFrom, retries }) =>
    allowPartial &&
    !input &&
    !resumeFrom &&
    retries === 0 &&
    "has no effect without --input, --resume-from or --retries",
  doneWhen: ({ doneWhen, nodes }) => doneWhen === "leader" && nodes === 1 && "has no effect without --nodes",
  force: ({ force, replace }) => force && !replace && "has no effect on a launch without --replace",
};

/** Those that depend on the ladder. */
const LADDER_RULES: typeof RULES = {
  spotTolerant: ({ spotTolerant }, ladder) =>
    spotTolerant &&
    !ladder.some(({ model }) => model === "SPOT") &&
    "has no effect, since no rung of the ladder is Spot",
  idleGpuLimit: ({ idleGpuLimit }, ladder) =>
    idleGpuLimit !== 0 &&
    ladder.every(({ machine }) => machine.gpus === 0) &&
    "has no effect on a machine without GPUs",
  zone: ({ zone = [] }, ladder) => {
    const unused = zone.filter((each) => !ladder.some((rung) => rung.zone === each));
    return (
      unused.length > 0 && `has no effect for ${unused.join(", ")}, where the machine is not sold or the subnet is not`
    );
  },
  region: ({ region = [], subnet }) => {
    const unused = region.filter((each) => each !== (regionOfSubnet(subnet) ?? each));
    return unused.length > 0 && `has no effect for ${unused.join(", ")}, where the subnet is not`;
  },
  maxRunDuration: ({ maxRunDuration }, ladder) => {
    const longest = Math.max(...ladder.map(({ maxRunSeconds }) => maxRunSeconds));
    return (
      longest < Math.floor(maxRunDuration) &&
      `has no effect, since --max-cost ends the VM after ${formatDuration(longest)}`
    );
  },
};

/** Within one source nothing is stronger, so these are decided by a fixed rule. */
function shadowed({ options, origins }: Settings): string[] {
  const { env = {}, envPin = {}, machineType, gpu, intent } = options;
  const pins = Object.keys(envPin)
    .filter((name) => Object.hasOwn(env, name) && env[name] !== envPin[name])
    .map(
      (name) =>
        `${origins[`envPin.${name}`]?.source} has no effect for ${name}, which ${origins[`env.${name}`]?.source} also sets.`,
    );
  const label = `${origins.intent?.source} only labels the VM, since ${(origins.machineType ?? origins.gpu)?.source} chooses the machine.`;
  return [...pins, ...(intent && (machineType ?? gpu) ? [label] : [])];
}

/** The options must have passed `checkOptions`. `more` has the rules of one way to launch. */
export function warnOfIgnored({ warn }: Context, settings: Settings, more: typeof RULES = {}): void {
  const { options, origins } = settings;
  const ladder = sampleLadder(options);
  const notes = Object.entries({ ...RULES, ...(ladder.length > 0 && LADDER_RULES), ...more }).flatMap(([key, rule]) => {
    const why = origins[key] && rule(options, ladder);
    return why ? [`${origins[key]?.source} ${why}.`] : [];
  });
  for (const note of [...notes, ...shadowed(settings)]) warn(note, "option_ignored");
}

/** What each option that is no part of the workload's digest comes to in a spec. */
const IN_SPEC: { [Key in OptionKey]?: (spec: Spec) => unknown } = {
  machineType: (spec) => spec.machineType,
  zone: (spec) => spec.zone,
  provisioningModel: (spec) => spec.provisioningModel,
  bootDiskGb: (spec) => spec.bootDiskGb,
  keepDiskFor: (spec) => spec.keepDiskSeconds,
  timeBudgetHours: ({ asked }) => asked.timeBudgetHours,
  output: ({ guest }) => guest.outputs,
  exclude: ({ guest }) => guest.excludes,
  checkpoint: ({ guest }) => guest.checkpointDir,
  hubRepo: ({ guest }) => guest.hubRepo,
  notify: ({ guest }) => guest.notify,
  proxy: ({ guest }) => guest.proxy,
  maxRunDuration: ({ guest }) => guest.seconds.maxRun,
  saveTimeout: ({ guest }) => guest.seconds.saveAfterSuccess,
  setupTimeout: ({ guest }) => guest.seconds.setup,
  linger: ({ guest }) => guest.seconds.linger,
  heartbeat: ({ guest }) => guest.seconds.heartbeat,
  checkpointInterval: ({ guest }) => guest.seconds.checkpointInterval,
  idleGpuLimit: ({ guest }) => guest.seconds.idleGpu,
};

/** A reconnect changes nothing of its attempt. This names all that a new attempt would have had otherwise. */
export function warnOfUnapplied(context: Context, request: LaunchRequest, running: Spec): void {
  const { options } = request;
  const asked = buildLadder(options).map((rung) => newSpec(context, request, rung));
  const differing = Object.entries(IN_SPEC)
    .filter(([, read]) => !asked.some((spec) => isDeepStrictEqual(read(spec), read(running))))
    .map(([key]) => key);
  if (options.resumeFrom?.startsWith("att-") && !running.guest.resumeFrom.includes(options.resumeFrom))
    differing.push("resumeFrom");
  // These decide the same field, so the one that the user gave is named.
  const meant: Record<string, string | false> = {
    machineType: !options.machineType && (options.gpu ? "gpu" : "intent"),
    maxRunDuration: asked.some(({ guest }) => guest.seconds.maxRun < Math.floor(options.maxRunDuration)) && "maxCost",
  };
  const flags = differing.map((key) => flagOf(meant[key] || key));
  if (flags.length === 0) return;
  const kept = `${running.guest.attemptId} keeps what it was launched with, so this has no effect: ${flags.join(", ")}.`;
  context.warn(`${kept} To start over with it, pass --replace.`, "option_ignored");
}
