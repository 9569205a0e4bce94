// Warnings go to stderr as they arise, and into the result as `warnings`, since an orchestrator reads only that.
import type { Surroundings } from "./surroundings";

/** What a user should know though nothing failed. `code` is stable. */
export interface Warning {
  code: string;
  note: string;
}

/** The same warning is given once, however often it arises. */
export function warningOnce<Own extends Surroundings>(surroundings: Own, given: Warning[] = []): Own {
  const warn = (note: string, code = "other"): void => {
    if (given.some((each) => each.note === note)) return;
    given.push({ code, note });
    surroundings.warn(note, code);
  };
  return { ...surroundings, warn };
}

/** Adds what `work` warns of to its result. */
export async function withWarnings<Own extends Surroundings, Result extends object>(
  surroundings: Own,
  work: (surroundings: Own) => Promise<Result>,
): Promise<Result & { warnings: Warning[] }> {
  const warnings: Warning[] = [];
  return { ...(await work(warningOnce(surroundings, warnings))), warnings };
}
