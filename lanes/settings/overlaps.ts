// Options that say one thing in different words. The source that ranks higher chooses the words.
import { isDeepStrictEqual } from "node:util";
import { PROVISIONING_MODELS, type OptionKey, type Options } from "./options";

type Values = Partial<Options>;

interface Overlap {
  /** When a source gives one of these, */
  given: OptionKey[];
  /** what the weaker sources said in these no longer counts, */
  drops: OptionKey[];
  /** unless the two can both hold. */
  unless?: (stronger: Values, weaker: Values) => boolean;
}

const eitherOr = (one: OptionKey[], other: OptionKey[]): Overlap[] => [
  { given: one, drops: other },
  { given: other, drops: one },
];

/** The weaker source wrote its option for its own value of `key`, so it still holds if there was none or the same. */
const keeps =
  (key: OptionKey) =>
  (stronger: Values, weaker: Values): boolean =>
    weaker[key] === undefined || isDeepStrictEqual(weaker[key], stronger[key]);

const OVERLAPS: Overlap[] = [
  ...eitherOr(["workdir"], ["repo", "repoBranch"]),
  ...eitherOr(["workloadCmd"], ["hydra"]),
  ...eitherOr(["zone"], ["region"]),
  // The other way round the intent stays, since a machine type already outranks it and it still labels the VM.
  { given: ["intent"], drops: ["machineType"] },
  { given: ["machineType"], drops: ["gpus"] },
  ...eitherOr(["gpu"], ["intent", "machineType"]),
  { given: ["gpu"], drops: ["gpus"] },
  {
    given: ["intent"],
    drops: ["gpus"],
    unless: (stronger, weaker) =>
      keeps("intent")(stronger, weaker) && !weaker.machineType && !stronger.intent?.startsWith("cpu-"),
  },
  {
    given: ["spotTolerant"],
    drops: ["provisioningModel"],
    unless: (stronger, weaker) => stronger.spotTolerant === (weaker.provisioningModel === "SPOT"),
  },
  { given: ["provisioningModel"], drops: ["spotTolerant"] },
  { given: ["subnet"], drops: ["network"], unless: keeps("subnet") },
  { given: ["network"], drops: ["subnet"], unless: keeps("network") },
  { given: ["hubRepo"], drops: ["hubAllowPublic"], unless: keeps("hubRepo") },
];

/**
 * What a stronger source's options take the place of, each with the option that does so. A variable is `env.NAME`.
 * A weaker `secret` is never dropped for a variable, which would put that secret's value in the open.
 */
export function displacedBy(stronger: Values, weaker: Values): [displaced: string, by: string][] {
  const options = OVERLAPS.flatMap(({ given, drops, unless }) => {
    const by = given.find((key) => stronger[key] !== undefined);
    return by && !unless?.(stronger, weaker) ? drops.map((key): [string, string] => [key, by]) : [];
  });
  const variables = (by: "env" | "envPin", other: string): [string, string][] =>
    Object.keys(stronger[by] ?? {}).map((name) => [`${other}.${name}`, `${by}.${name}`]);
  const secrets = (stronger.secret ?? []).flatMap((name) =>
    ["env", "envPin"].map((key): [string, string] => [`${key}.${name}`, "secret"]),
  );
  const prices = Object.keys(stronger.prices ?? {}).flatMap((type) =>
    PROVISIONING_MODELS.map((model): [string, string] => [`prices.${type}/${model}`, `prices.${type}`]),
  );
  return [...prices, ...options, ...variables("env", "envPin"), ...variables("envPin", "env"), ...secrets];
}
