import { CloudError } from "../../cloud/http";
import { roundUsd } from "../../lanes/capacity/machines";
import { laneError } from "../../lanes/errors";
import { Scan } from "../fleet/scan";
import type { Session } from "../session";
import { findingsIn, type AuditRecord } from "./findings";
import { recordSweep } from "./last-sweep";
import type { AuditLimits } from "./limits";
import { sweep } from "./sweep";

export type AuditResult = {
  ok: boolean;
  reason?: string;
  note?: string;
  /** How many VMs, disks and snapshots bill, and about how much. */
  billing: number;
  hourly_usd: number;
  records: AuditRecord[];
};

/** Reports every VM and unused disk in the project, and the snapshots, secrets, idle stacks and locks that are ours. */
export async function audit(session: Session, limits: AuditLimits, askedToDelete: boolean): Promise<AuditResult> {
  const shouldDelete = askedToDelete && session.env.EPS_GCP_JANITOR_DRY_RUN !== "1";
  const resources = await new Scan(session).resources().catch((error: unknown) => {
    if (!(error instanceof CloudError)) throw error;
    const fields = { list_rc: 1, list_stderr: error.message, records: [], retryable: true };
    throw laneError(
      "listing_failed",
      `The project could not be listed whole, so there is no report: ${error.message}`,
      { fields },
    );
  });
  if (!resources.state)
    session.warn("No Pulumi backend is known, so stacks and locks were not audited. Set stateBackend.");
  const findings = findingsIn(resources, limits, session.options.keepDiskFor);
  const records = shouldDelete ? await sweep(session, findings, limits) : findings.map(({ record }) => record);
  if (shouldDelete)
    await recordSweep(session).catch((error: Error) =>
      session.warn(`The sweep's time was not recorded: ${error.message}`),
    );
  const failure = records.find(({ action }) => action === "delete-failed");
  const unread = records.find(({ reason }) => reason === "unreadable");
  const billing = records.filter(
    ({ action, kind }) => action !== "deleted" && ["instance", "disk", "snapshot"].includes(kind),
  );
  const result = {
    ok: !failure && !unread,
    ...(unread ? { reason: "lookup_failed", note: `${unread.name} could not be judged: ${unread.note}` } : {}),
    ...(failure ? { reason: "delete_failed", note: `${failure.name} could not be deleted: ${failure.note}` } : {}),
    list_rc: 0,
    list_stderr: "",
    billing: billing.length,
    hourly_usd: roundUsd(billing.reduce((sum, record) => sum + (record.hourly_usd ?? 0), 0)),
    records,
  };
  return result;
}
