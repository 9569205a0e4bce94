import { CloudError } from "../../../cloud/http";
import { LaneError } from "../../../util/errors";

/** `warn`: lanes will run, but something deserves a look. `unknown`: the check could not be made. */
const WORST_FIRST = ["fail", "unknown", "warn", "ok"] as const;

export interface Finding {
  status: (typeof WORST_FIRST)[number];
  detail: string;
  /** What to do about it. Null only when all is well. */
  mend: string | null;
}

export interface Check extends Finding {
  name: string;
}

export const ok = (detail: string): Finding => ({ status: "ok", detail, mend: null });
export const warn = (detail: string, mend: string): Finding => ({ status: "warn", detail, mend });
export const fail = (detail: string, mend: string): Finding => ({ status: "fail", detail, mend });
export const unknown = (detail: string, mend: string): Finding => ({ status: "unknown", detail, mend });
export const blockedBy = (names: string): Finding =>
  unknown(`Not checked, because of ${names}.`, `Mend ${names} first.`);

/** Several findings as one, with the worst status, and the words of those that are not well. */
export function combine(findings: Finding[]): Finding {
  const status = WORST_FIRST.find((each) => findings.some((finding) => finding.status === each)) ?? "unknown";
  const told = findings.filter((finding) => status === "ok" || finding.status !== "ok");
  const joined = (key: "detail" | "mend"): string => [...new Set(told.map((finding) => finding[key]))].join(" ");
  return { status, detail: joined("detail"), mend: status === "ok" ? null : joined("mend") };
}

/** A failed lookup says nothing about the thing looked for. */
export async function orUnknown(look: () => Promise<Finding>): Promise<Finding> {
  try {
    return await look();
  } catch (error) {
    if (error instanceof LaneError) return fail(error.message, "Do as the detail says, and run this again.");
    if (!(error instanceof CloudError)) throw error;
    const mend =
      error.status === 403
        ? "Enable the API, or get the permission that it names: docs/project-setup.md lists those of `lanes doctor`."
        : "Run `lanes doctor` again.";
    return unknown(`A lookup failed: ${error.message.replace(/\.$/, "")}.`, mend);
  }
}
