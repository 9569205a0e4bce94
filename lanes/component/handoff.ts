// How the CLI and the program that it runs through the engine talk: files, named by one variable.
import { appendFileSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { LaneError } from "../../util/errors";
import type { Environment } from "../../util/surroundings";
import type { Rung } from "../capacity/ladder";
import { queuedSchema } from "../record/schemas";
import { launchRequestSchema } from "../request/request";

export const HANDOFF_VARIABLE = "LANES_HANDOFF";

/** The request, and the rung of its ladder that this update tries. */
const handoffSchema = z.object({
  request: launchRequestSchema,
  rung: z.custom<Rung>((rung) => typeof rung === "object" && rung !== null),
  earlierBootDeaths: z.number(),
  /** Set if the launch goes on after a rung without capacity. */
  queued: queuedSchema.optional(),
  /** Set if Compute Engine is to hold the request for that long, until it has capacity. */
  holdSeconds: z.number().optional(),
});
export type Handoff = z.infer<typeof handoffSchema>;

const reportSchema = z.discriminatedUnion("kind", [
  z.object({
    kind: z.literal("decision"),
    outcome: z.enum(["created", "replaced", "reconnected", "replayed"]),
    attemptId: z.string(),
  }),
  z.object({ kind: z.literal("warning"), message: z.string(), code: z.string().optional() }),
  z.object({
    kind: z.literal("error"),
    reason: z.string(),
    note: z.string(),
    details: z.object({
      exitCode: z.number().optional(),
      failureClass: z.enum(["code", "infra"]).optional(),
      fields: z.record(z.string(), z.unknown()).optional(),
    }),
  }),
]);
export type Report = z.infer<typeof reportSchema>;

export function writeHandoff(folder: string, handoff: Handoff): void {
  writeFileSync(join(folder, "handoff.json"), JSON.stringify(handoff));
  rmSync(join(folder, "reports.jsonl"), { force: true });
}

/** Under plain Pulumi there is no handoff, and this gives nothing. */
export function readHandoff(env: Environment): Handoff | undefined {
  const folder = env[HANDOFF_VARIABLE];
  return folder ? handoffSchema.parse(JSON.parse(readFileSync(join(folder, "handoff.json"), "utf8"))) : undefined;
}

export function report(env: Environment, message: Report): void {
  const folder = env[HANDOFF_VARIABLE];
  if (folder && existsSync(folder)) appendFileSync(join(folder, "reports.jsonl"), `${JSON.stringify(message)}\n`);
}

export function reportError(env: Environment, { reason, message, details }: LaneError): void {
  report(env, { kind: "error", reason, note: message, details });
}

export function readReports(folder: string): Report[] {
  const path = join(folder, "reports.jsonl");
  const lines = existsSync(path) ? readFileSync(path, "utf8").split("\n").slice(0, -1) : [];
  return lines.map((line) => reportSchema.parse(JSON.parse(line)));
}

export function reportedError(reports: Report[]): LaneError | undefined {
  const found = reports.find((each) => each.kind === "error");
  return found && new LaneError(found.reason, found.note, found.details);
}
