// A launch, once its options have been merged and checked and its code has been packed. `resolveRequest` makes it, and
// from then on it is only passed along: to the ladder walk, to the Pulumi program, and into the claim.
import { z } from "zod";
import { codeSchema } from "../../startup/contract/input";
import { pinnedInputSchema } from "../../startup/contract/inputs";
import type { PlacedOptions } from "../capacity/reservation";

/** It is plain JSON, and holds no secret's value. */
export const launchRequestSchema = z.object({
  lane: z.object({ issue: z.number(), suffix: z.string().optional() }),
  /** As `resolveSettings` gave them, with durations in seconds. They are not parsed a second time. */
  options: z.custom<PlacedOptions>((options) => typeof options === "object" && options !== null),
  /** What the spec keeps for a rerun. */
  settings: z.record(z.string(), z.unknown()).optional(),
  code: codeSchema,
  /** Packed code that may not be in the bucket yet: from its names there to its files on this machine. */
  uploads: z.record(z.string(), z.string()).optional(),
  pinnedInputs: z.record(z.string(), pinnedInputSchema).optional(),
  /** Listings that may not be in the bucket yet: from the inputs' names to files on this machine. */
  listings: z.record(z.string(), z.string()).optional(),
  owner: z.string(),
  /** The runner's Cloud Run job, if the runner launches it. */
  runnerJob: z.string().optional(),
  /** Where the `.env` with its secrets is looked for. */
  folder: z.string(),
  /** The attempts that were already acknowledged when this launch first looked. Any other is a concurrent launch's. */
  acknowledgedBefore: z.array(z.string()).optional(),
  /** The generations that the marks of cancellation had when it was asked for. */
  marks: z.record(z.string(), z.string()).optional(),
});
export type LaunchRequest = z.infer<typeof launchRequestSchema>;
