// --strict-workload-cmd-env: a command that reads a variable which the VM will not have is refused before it costs one.
import { laneError } from "../../lanes/errors";
import { commandOf, secretNames, variablesOf } from "../../lanes/request/workload";
import type { Options } from "../../lanes/settings/options";
import { RESERVED_VARIABLES } from "../../startup/contract/constants";
import type { Surroundings } from "../../util/surroundings";
import { unsetVariables } from "./shell-variables";

const words = (text: string): string[] => text.trim().split(/\s+/);

/** All that the guest may set. test/stacks/compat/variables.test.ts fails while this and the guest differ. */
export const GUEST_VARIABLES = [
  ...RESERVED_VARIABLES,
  ...words(`HOME USER LOGNAME LANG PATH PYTHONPATH PYTHONUNBUFFERED VIRTUAL_ENV WANDB_PROJECT GIT_TERMINAL_PROMPT
    HF_HOME HF_XET_HIGH_PERFORMANCE EPS_HF_DATA_REPO EPS_SCRATCH_DIR EPS_NUM_GPUS EPS_NUM_NODES EPS_NODE_RANK
    EPS_METRICS_PATH`),
];
const PROXY_VARIABLES = words("http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY");

export function refuseUnsetVariables({ warn }: Surroundings, options: Options): void {
  const unset = unsetVariables(commandOf(options), [
    ...GUEST_VARIABLES,
    ...(options.proxy ? PROXY_VARIABLES : []),
    ...Object.keys(variablesOf(options)),
    ...secretNames(options),
  ]);
  if (unset.length === 0) return;
  const reads = `The command reads ${unset.map((name) => `$${name}`).join(", ")}`;
  const advice = `Pass it with --env or --secret, or give it a default, as in \${${unset[0]}:-}.`;
  if (!options.container)
    throw laneError("workload_cmd_lane_env_unbound", `${reads}, which the VM will not have. ${advice}`);
  // An image's variables are not known until the VM has pulled it.
  warn(`${reads}, which the VM will have only if the container's image sets it. ${advice}`, "variable_may_be_unset");
}
