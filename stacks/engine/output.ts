// All that Lanes reads from Pulumi's output. The engine has no error codes, so its wording is matched here alone.
import { z } from "zod";
import { parseBody } from "../../cloud/http";
import { epochSeconds, parseTime } from "../../util/clock";
import type { Lock } from "./locks";

/** The part of the engine's output that says what went wrong. */
export function errorsIn(output: string): string {
  const diagnostics = output.slice(Math.max(0, output.lastIndexOf("Diagnostics:")));
  const errors = [
    ...diagnostics.matchAll(/^ *error: (?!update failed)(.*(?:\n(?! *(?:error|warning):).*\S.*)*)/gm),
  ].map(([, text]) => String(text));
  return ([...new Set(errors)].join(" ") || output).replace(/\s+/g, " ").trim().slice(0, 1_500);
}

export function locksIn(engineOutput: string): Lock[] {
  // Pulumi Cloud names no holder, so its lock is never taken for dead.
  if (/another update is currently in progress/i.test(engineOutput))
    return [{ holder: "another update", host: "", pid: 0, ageSeconds: 0 }];
  return [...engineOutput.matchAll(/created by (.*@(\S+) \(pid (\d+)\)) at (\S+)/g)].map(
    ([, holder = "", host = "", pid, time = ""]) => ({
      holder,
      host,
      pid: Number(pid),
      ageSeconds: epochSeconds() - parseTime(time),
    }),
  );
}

/** An individual account of Pulumi Cloud runs one update at a time over all its stacks. This names the stack that has it. */
export const accountBusyWith = (output: string): string | undefined =>
  /You have a running update for the stack\s+'([^']*)'/.exec(output)?.[1];

/** How Google's libraries for Go, in the backend and in the provider, report a login that is of no use. */
export const loginHasFailed = (output: string): boolean =>
  /\binvalid_(grant|rapt)\b|googleapi: (Error|got HTTP response code) 401|could not find default credentials/.test(
    output,
  );

export const stackExists = (output: string): boolean => /already exists/.test(output);
export const stackIsMissing = (output: string): boolean => /no stack named/.test(output);

/** How the engine fails when another one removes the stack after it has been selected. It may even crash. */
export const stackWasRemoved = (output: string): boolean =>
  /failed to load checkpoint|encountered a fatal error/.test(output);

/** Of `stack export`. */
export const hasPendingOperations = (output: string): boolean => output.includes('"pending_operations":');

/** Of `stack ls --json`, which warnings may surround. */
export function stackNamesIn(output: string): string[] {
  const json = Buffer.from(/^\[[^]*\]$/m.exec(output)?.[0] ?? "");
  const stacks = parseBody(json, z.array(z.object({ name: z.string() })), "The list of stacks");
  return stacks.map(({ name }) => String(name.split("/").at(-1)));
}

/** Why Compute Engine refused an insert outright, and so left no operation to ask. */
export function capacityErrorIn(output: string): { outcome: "quota" | "not_offered"; detail: string } | undefined {
  const quota = /Quota '[^']*' exceeded[^\n]*/.exec(output);
  if (quota) return { outcome: "quota", detail: quota[0] };
  const absent = /Machine type with name .* does not exist in zone '[^']*'/.exec(output);
  return absent ? { outcome: "not_offered", detail: absent[0] } : undefined;
}

/** The program declares something that exists, and that its stack does not know of. */
export const resourceExists = (output: string): boolean => /Error 409: .*already exists/.test(output);

/** The field is in beta, so a provider or the API may refuse it. Each spells its name in its own way. */
export const refusesSpotNotice = (output: string): boolean => /preemption[_ ]?notice/i.test(output);
