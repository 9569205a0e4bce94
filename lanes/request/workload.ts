// What a launch runs, as opposed to where it runs it.
import { posix } from "node:path";
import { join } from "shlex";
import { laneError } from "../errors";
import { shortDigest } from "../names";
import { isLocalSource } from "../settings/input-source";
import type { Options } from "../settings/options";
import type { LaunchRequest } from "./request";

export function commandOf({ workloadCmd, hydra, hydraCommand }: Options): string {
  if (workloadCmd && hydra) throw laneError("invalid_workload", "Give either a workload command or --hydra, not both.");
  if (hydra && !hydraCommand)
    throw laneError("invalid_workload", "--hydra needs the setting hydraCommand in lanes.yaml.");
  if (hydra) return `${hydraCommand} ${join(hydra)}`;
  if (workloadCmd) return workloadCmd;
  throw laneError("invalid_workload", "The workload command is missing. Pass --workload-cmd.");
}

export function secretNames({ secret, hubRepo, notify }: Options): string[] {
  const implied = [...(hubRepo ? ["HF_TOKEN"] : []), ...(notify && !notify.includes(":") ? [notify] : [])];
  return [...new Set([...secret, ...implied])].sort();
}

export const variablesOf = ({ env, envPin }: Options): Record<string, string> => ({ ...envPin, ...env });

/** Of the code, command, setup, environment, container, inputs and nodes. The machine and the limits do not count. */
export function workloadDigest({
  options,
  code,
  pinnedInputs,
}: Pick<LaunchRequest, "options" | "code" | "pinnedInputs">): string {
  // A local input counts by its content, which names its listing. Any other counts by its source as written.
  const inputs = Object.entries(options.input ?? {}).map(([name, source]) => {
    const pinned = pinnedInputs?.[name];
    return [name, isLocalSource(source) && pinned?.kind === "local" ? pinned.listing : source];
  });
  const version = code.kind === "git" ? code.commit : code.kind === "archive" ? code.digest : null;
  const variables = Object.entries(variablesOf(options)).sort(([a], [b]) => (a < b ? -1 : 1));
  return shortDigest(
    JSON.stringify([
      version,
      commandOf(options),
      options.setupCmd ?? null,
      variables,
      [...new Set(options.secret)].sort(),
      options.container ?? null,
      inputs.sort(),
      // These count only when given, so that older requests keep their digests. Plans find their finished lanes by those.
      ...(options.requirements ? [posix.normalize(options.requirements)] : []),
      ...(options.nodes > 1 ? [{ nodes: options.nodes, doneWhen: options.doneWhen }] : []),
    ]),
  );
}
