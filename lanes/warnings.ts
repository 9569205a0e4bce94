// Warnings go to stderr as they arise, and into the result as `warnings`, since an orchestrator reads only that.
import type { Warning } from "../startup/record";
import type { Surroundings } from "./surroundings";

/** Adds what `work` warns of to its result. The same warning is given once, however often it arises. */
export async function withWarnings<Own extends Surroundings, Result extends object>(
  surroundings: Own,
  work: (surroundings: Own) => Promise<Result>,
): Promise<Result & { warnings: Warning[] }> {
  const warnings: Warning[] = [];
  const warn = (note: string, code = "other"): void => {
    if (warnings.some((each) => each.note === note)) return;
    warnings.push({ code, note });
    surroundings.warn(note, code);
  };
  return { ...(await work({ ...surroundings, warn })), warnings };
}
