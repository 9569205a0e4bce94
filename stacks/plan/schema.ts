import { z } from "zod";
import {
  infoOf,
  OPTION_KEYS,
  optionsSchema,
  VARIABLE,
  VARIABLE_RULE,
  type OptionKey,
} from "../../lanes/settings/options";
import * as value from "../../lanes/settings/values";

/** The project is the same for all lanes, and their request ids follow from their workloads. */
export const LANE_OPTION_KEYS = OPTION_KEYS.filter(
  (key) => infoOf(key).scope !== "site" && !["requestId", "prices"].includes(key),
);

const NAME = /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/;
const NAME_RULE = "lower-case letters, digits and inner hyphens";
const laneOptions = z.strictObject(
  Object.fromEntries(LANE_OPTION_KEYS.map((key: OptionKey) => [key, optionsSchema.shape[key]])),
);

export const laneExtras = {
  needs: value.names(value.text).optional().describe("The lanes that must be done, or approved at their gate, first."),
  matrix: value
    .mapOf(
      VARIABLE,
      VARIABLE_RULE,
      value.list(value.text).refine((values) => values.length > 0, "must have a value"),
    )
    .optional()
    .describe("One lane for each combination of these variables' values."),
  gate: value.yesOrNo.optional().describe("When it is done, hold the lanes that need it until someone decides."),
};

export const planHead = {
  issue: value.count.describe("The issue that all lanes belong to."),
  name: value.matching(NAME, NAME_RULE).default("plan").describe("Change it to run the whole plan again."),
  maxParallel: value.count
    .refine((count) => count > 0, "must be more than 0")
    .default(4)
    .describe("The most VMs at once."),
  maxCost: value.usd.optional().describe("The most that all lanes together may cost, in US dollars."),
};

/** For editors. The reader checks the same parts one at a time, so that it can name lines. */
export const planSchema = z.strictObject({
  ...planHead,
  defaults: laneOptions.optional().describe("Options for every lane."),
  lanes: z
    .record(z.string().regex(NAME), laneOptions.extend(laneExtras))
    .describe("By name, which is the lane's suffix."),
});
