// Every option, once. Its key is its name in lanes.yaml and in a stack's config; its flag and variable follow from that.
import { z } from "zod";
import { parseSource, SOURCE_RULE } from "./input-source";
import * as value from "./values";

export interface OptionInfo {
  help: string;
  /** The value's placeholder in `--help`. A switch has none. */
  placeholder?: string;
  repeatable?: boolean;
  /** `site` options go with every command, `launch` ones with launch, and `setting` ones have no flag. */
  scope: "site" | "launch" | "setting";
  /** It applies to one command, so lanes.yaml may not hold it. */
  once?: boolean;
  /** Its section in docs/options.md. */
  group?: string;
}

export const optionInfo = z.registry<OptionInfo>();

function option<T extends z.ZodType>(schema: T, help: string, placeholder?: string, more: Partial<OptionInfo> = {}): T {
  optionInfo.add(schema, { help, placeholder, scope: "launch", ...more });
  return schema;
}
function group<Shape extends Record<string, z.ZodType>>(title: string, options: Shape): Shape {
  for (const schema of Object.values(options))
    optionInfo.add(schema, { ...(optionInfo.get(schema) as OptionInfo), group: title });
  return options;
}

const site = { scope: "site" } as const;
const setting = { scope: "setting" } as const;
const repeatable = { repeatable: true };
const once = { once: true };

export const DEFAULT_KEEP_SECONDS = 72 * 3_600;
export const MOST_NODES = 16;
export const PROVISIONING_MODELS = ["STANDARD", "SPOT", "FLEX_START"] as const;
export type ProvisioningModel = (typeof PROVISIONING_MODELS)[number];

const NAME = /^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$/;
const NAME_RULE = "lower-case letters, digits and inner hyphens";
export const VARIABLE = /^(?!__proto__$)[A-Za-z_][A-Za-z0-9_]{0,127}$/;
export const VARIABLE_RULE = "letters, digits and underscores, not starting with a digit";
const name = value.matching(NAME, NAME_RULE);
const variables = value.mapOf(VARIABLE, VARIABLE_RULE, value.text);
const zones = value.names(value.anyCase(value.matching(/^[a-z]+-[a-z]+\d+-[a-z]$/, "a zone, such as us-central1-a")));
const resourcePath = value.matching(/^[\w./:@-]+$/, "a name or a resource path");
const off = (): z.ZodDefault<typeof value.yesOrNo> => value.yesOrNo.default(false);

const customIntent = z.strictObject({
  machineType: value.anyCase(name),
  gpus: value.count.optional(),
  /** For machines that take their GPUs as an attachment, such as `nvidia-tesla-t4` on n1. */
  accelerator: value.anyCase(name).optional(),
  ramGb: value.amount.optional(),
  gpuMemGb: value.amount.optional(),
  hourlyUsd: value.amount.optional(),
});
export type CustomIntent = z.infer<typeof customIntent>;

export const optionsSchema = z.strictObject({
  ...group("Where lanes run", {
    project: option(
      value.matching(/^[a-z][-a-z0-9.:]*$/, "a Google Cloud project id").optional(),
      "the Google Cloud project",
      "id",
      site,
    ),
    bucket: option(
      value
        .matching(/^(gs:\/\/)?[a-z0-9][-\w.]+\/?$/, "a bucket's name")
        .transform((given) => given.replace(/^gs:\/\/|\/$/g, ""))
        .optional(),
      "the Cloud Storage bucket for records",
      "name",
      site,
    ),
    namePrefix: option(name.default("eps"), "the start of every VM's name (default: eps)", "prefix", site),
    stateBackend: option(value.filled.optional(), "the Pulumi backend (default: your own Pulumi login)", "url", site),
    compat: option(
      value.choice(["dispatcher", "none"]).optional(),
      "`dispatcher` gives the Python dispatcher's handle file, values and defaults",
      "name",
      site,
    ),
  }),

  ...group("The workload", {
    intent: option(
      value
        .matching(/^[\w-]{1,63}$/, "an intent's name")
        .transform((given) => given.toLowerCase())
        .optional(),
      "the kind of machine, such as lora-7b, eval or cpu-small",
      "name",
    ),
    workloadCmd: option(
      value.filled.optional(),
      "the command, run by bash -eu -o pipefail from the code's root",
      "command",
    ),
    hydra: option(
      value.list(value.filled).optional(),
      "append this to the setting hydraCommand, and run that",
      "key=value",
      repeatable,
    ),
    setupCmd: option(
      value.filled.optional(),
      "run first; its files are not outputs (default: uv sync, if there is a uv.lock)",
      "command",
    ),
    requirements: option(
      value.filled.optional(),
      "install this file of the code into .venv, which also sees the image's packages",
      "file",
    ),
    setupTimeout: option(
      value.duration(1).default(3_600),
      "the time for getting the code and for setup (default: 1h)",
      "duration",
    ),
    env: option(variables.optional(), "a variable for setup and the workload", "KEY=VALUE", repeatable),
    envPin: option(variables.optional(), "the same as --env", "KEY=VALUE", repeatable),
    secret: option(
      value.names(value.matching(VARIABLE, `a variable's name (${VARIABLE_RULE}), without its value`)).default([]),
      "pass this variable, from the environment or .env, through Secret Manager",
      "NAME",
      repeatable,
    ),
  }),

  ...group("Containers, inputs and retries", {
    container: option(
      value.matching(/^\w[\w./:@-]*$/, "an image's name").optional(),
      "run setup and the command in this image, which needs bash",
      "image",
    ),
    input: option(
      value
        .mapOf(
          /^[a-z0-9][a-z0-9-]*$/,
          NAME_RULE,
          value.text.transform((given) => given.trim()).refine(parseSource, `must be ${SOURCE_RULE}`),
        )
        .optional(),
      "put gs://bucket/prefix, hf://[datasets/]owner/name[@revision], ./path or LANE/ATTEMPT in $EPS_INPUTS_DIR/NAME",
      "NAME=SOURCE",
      repeatable,
    ),
    resumeFrom: option(
      value
        .anyCase(
          value.matching(
            /^(att-[a-z0-9-]+|last(:(att-[a-z0-9-]+(,att-[a-z0-9-]+)*,?)?)?)$/,
            "an attempt's id, or last",
          ),
        )
        .optional(),
      "first restore that attempt's outputs; `last` is the newest that saved any",
      "attempt|last",
      once,
    ),
    allowPartial: option(off(), "take an attempt with unsaved files as an input, or resume from it"),
    retries: option(
      value.count.default(0),
      "with --wait or --detach: relaunch this often when the cloud ends the attempt, the last time on demand",
      "count",
    ),
    notify: option(
      value
        .matching(/^(https?:\/\/[!-~]+|[A-Z_][A-Z0-9_]*)$/, "an http(s) URL, or the name of a secret that holds one")
        .optional(),
      "post the final verdict there; give a secret's NAME to keep the URL private",
      "url|NAME",
    ),
  }),

  ...group("The code", {
    repo: option(value.filled.optional(), "clone this git repository", "url"),
    repoBranch: option(value.filled.optional(), "its branch or tag, which must be on the remote", "branch"),
    workdir: option(
      value.filled.optional(),
      "send this folder (default: the current checkout, with its local changes)",
      "dir",
    ),
  }),

  ...group("What is saved", {
    output: option(
      value.list(value.filled).default([]),
      "files that must exist, and are saved first",
      "glob",
      repeatable,
    ),
    exclude: option(value.list(value.filled).default([]), "files not to save", "glob", repeatable),
    checkpoint: option(
      value.filled.optional(),
      "copy the finished checkpoints in this folder while the workload runs",
      "dir",
    ),
    checkpointInterval: option(
      value.duration(1).default(300),
      "the least time between two copies (default: 5m)",
      "duration",
    ),
    hubRepo: option(
      value.matching(/^\w[\w.-]*\/\w[\w.-]*$/, "a dataset on the Hub, as owner/name").optional(),
      "also save to this Hugging Face dataset",
      "owner/name",
    ),
    hubAllowPublic: option(off(), "allow that dataset to be public"),
  }),

  ...group("Time limits", {
    maxRunDuration: option(value.duration(30).default(7 * 86_400), "the VM's longest life (default: 7d)", "duration"),
    saveTimeout: option(
      value.duration(1).optional(),
      "the time for saving (default: 300s after a failure, else 30m)",
      "duration",
    ),
    linger: option(
      value.duration(1).default(600),
      "stop a finished workload that sits idle this long (default: 10m)",
      "duration",
    ),
    idleGpuLimit: option(
      z
        .preprocess((given) => (/^\s*(0|off|none)\s*$/i.test(value.textOf(given)) ? "0s" : given), value.duration(0))
        .optional(),
      "end the lane when its GPUs sit unused this long, or `off` (default: 2h, once they have been used and the log is idle too)",
      "duration",
    ),
    heartbeat: option(value.duration(1, 300).default(30), "how often the guest reports (default: 30s)", "duration"),
  }),

  ...group("The machine", {
    gpu: option(
      value
        .names(value.filled)
        .refine((types) => types.length > 0, "must not be empty")
        .optional(),
      "these GPUs in place of an intent's, best first, such as H100:8,A100-80GB:8; `lanes gpus` lists them",
      "type[:count]",
      repeatable,
    ),
    gpus: option(value.count.optional(), "the number of GPUs on each machine", "count"),
    widthRequired: option(off(), "never fall back to fewer GPUs"),
    machineType: option(value.anyCase(name).optional(), "use this machine type instead of an intent's", "type"),
    reservation: option(
      value
        .matching(
          /^(projects\/[a-z][-a-z0-9.:]*\/reservations\/)?[a-z][-a-z0-9]{0,62}$/,
          "a reservation's name, or projects/OWNER/reservations/NAME",
        )
        .optional(),
      "try this reservation first",
      "name",
    ),
    nodes: option(
      value.count.refine((nodes) => nodes >= 1 && nodes <= MOST_NODES, `must be from 1 to ${MOST_NODES}`).default(1),
      `run the command on this many machines at once, ${MOST_NODES} at most (default: 1)`,
      "count",
    ),
    doneWhen: option(
      value.choice(["all", "leader"]).default("all"),
      "with --nodes: the lane is done when all nodes are, or when node 0 is (default: all)",
      "all|leader",
    ),
    zone: option(zones.optional(), "the zones to try, in order (default: those of us-central1)", "zone", repeatable),
    region: option(
      value.names(value.anyCase(value.matching(/^[a-z]+-[a-z]+\d+$/, "a region, such as us-east1"))).optional(),
      "try every zone of these regions, in order",
      "region",
      repeatable,
    ),
    queueTimeout: option(
      value.duration(1).optional(),
      "keep trying the ladder this long, and wait in Compute Engine's flex-start queue (default: one round)",
      "duration",
    ),
    maxCost: option(value.usd.optional(), "shorten the run limit so that the lane's VMs cannot cost more", "usd"),
    maxAttemptsPerDay: option(
      value.count.refine((cap) => cap > 0, "must be more than 0").default(16),
      "the most VMs for one lane in 24 hours (default: 16)",
      "count",
    ),
    provisioningModel: option(
      value.choice(PROVISIONING_MODELS).optional(),
      "only STANDARD, SPOT or FLEX_START",
      "model",
    ),
    spotTolerant: option(off(), "try Spot first, however long the job"),
    timeBudgetHours: option(
      value.amount.optional(),
      "the expected run time; up to 2 GPU-hours, Spot is tried first",
      "hours",
    ),
    minRamGb: option(value.amount.optional(), "skip machines with less memory", "gb"),
    minGpuMemGb: option(
      value.amount.optional(),
      "skip GPUs with less memory; by itself, take the cheapest GPU that has enough",
      "gb",
    ),
    bootDiskGb: option(value.count.default(300), "the disk's size (default: 300, or more for large inputs)", "gb"),
  }),

  ...group("For one command", {
    replace: option(off(), "cancel and save a live attempt first", undefined, once),
    requestId: option(
      value.filled.optional(),
      "a launch with an id that was used before returns that launch's attempt",
      "id",
      once,
    ),
    retryBootLoop: option(off(), "also try machines on which this workload died twice in boot", undefined, once),
    force: option(off(), "allow ending another owner's live lane", undefined, once),
    discardEvidence: option(off(), "delete a disk with unsaved evidence without taking a snapshot", undefined, once),
  }),

  ...group("Settings that launch has no flag for", {
    hydraCommand: option(value.filled.optional(), "the command that --hydra appends to", "command", setting),
    intents: option(
      value.mapOf(NAME, NAME_RULE, customIntent).optional(),
      "your own intents, each with a machineType, and perhaps gpus, accelerator, ramGb, gpuMemGb and hourlyUsd",
      "map",
      setting,
    ),
    prices: option(
      value
        .mapOf(
          /^[a-z][a-z0-9-]*(\/(STANDARD|SPOT|FLEX_START))?$/,
          "a machine type, TYPE/MODEL or a disk type",
          value.usd,
        )
        .optional(),
      "your own prices: USD an hour for machines, and for a GB-month of disk",
      "map",
      setting,
    ),
    spotNotice: option(
      value.yesOrNo.optional(),
      "ask for 120 s of notice before a preemption (default: in `lanes launch`, where it is not refused)",
      "boolean",
      setting,
    ),
    image: option(
      resourcePath.optional(),
      "the boot image (default: a Deep Learning VM image with PyTorch)",
      "image",
      setting,
    ),
    network: option(resourcePath.optional(), "the VPC network", "name", setting),
    subnet: option(resourcePath.optional(), "the subnetwork", "name", setting),
    externalIp: option(value.yesOrNo.default(true), "give VMs an external address (default: true)", "boolean", setting),
    proxy: option(
      value
        .matching(/^http:\/\/[\w.-]+:\d+\/?$/, "a proxy's address without credentials, such as http://proxy:3128")
        .optional(),
      "the VMs' HTTPS proxy",
      "url",
      setting,
    ),
    tags: option(value.names(name).default([]), "network tags for the VMs", "list", setting),
    labels: option(
      value
        .mapOf(
          /^(?!eps-|managed-by$)[a-z][-a-z0-9_]{0,62}$/,
          "labels other than managed-by and eps-*",
          value.matching(/^[-a-z0-9_]{0,63}$/, "a label's value"),
        )
        .optional(),
      "more labels for the VMs and their disks",
      "map",
      setting,
    ),
    serviceAccount: option(resourcePath.optional(), "the VMs' service account", "email", setting),
    keepDiskFor: option(
      value.duration(0).default(DEFAULT_KEEP_SECONDS),
      "how long unsaved evidence is kept (default: 72h)",
      "duration",
      setting,
    ),
  }),
});

export type Options = z.infer<typeof optionsSchema>;
export type OptionKey = keyof Options;
export const OPTION_KEYS = Object.keys(optionsSchema.shape) as OptionKey[];

export const infoOf = (key: OptionKey): OptionInfo => optionInfo.get(optionsSchema.shape[key]) as OptionInfo;
export const flagOf = (key: string): string => `--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
export const variableOf = (key: string): string => `LANES_${key.replace(/[A-Z]/g, "_$&").toUpperCase()}`;

export const keysIn = (scope: OptionInfo["scope"]): OptionKey[] =>
  OPTION_KEYS.filter((key) => infoOf(key).scope === scope);
