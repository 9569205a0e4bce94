import { CloudError } from "../../cloud/http";
import { roundUsd } from "../../lanes/capacity/prices";
import { laneError } from "../../lanes/errors";
import { attemptOf } from "../../lanes/names";
import type { LeftOut } from "../../lanes/state/left-out";
import { Scan } from "../fleet/scan";
import type { Session } from "../session";
import { findingsIn, type AuditRecord } from "./findings";
import { recordSweep } from "./last-sweep";
import type { AuditLimits } from "./limits";
import { partsFindings, searchParts } from "./parts";
import { sweep } from "./sweep";

export type AuditResult = {
  ok: boolean;
  reason?: string;
  note?: string;
  /** How many VMs, disks and snapshots bill, and about how much. */
  billing: number;
  hourly_usd: number;
  /** What `hourly_usd` does not include. */
  left_out: LeftOut[];
  records: AuditRecord[];
};

/** Reports every VM and unused disk in the project, and the snapshots, secrets, idle stacks, locks and parts that are ours. */
export async function audit(session: Session, limits: AuditLimits, askedToDelete: boolean): Promise<AuditResult> {
  const shouldDelete = askedToDelete && session.env.EPS_GCP_JANITOR_DRY_RUN !== "1";
  const scanning = new Scan(session).resources().catch((error: unknown) => {
    if (!(error instanceof CloudError)) throw error;
    const fields = { list_rc: 1, list_stderr: error.message, records: [], retryable: true };
    throw laneError(
      "listing_failed",
      `The project could not be listed whole, so there is no report: ${error.message}`,
      { fields },
    );
  });
  const [resources, parts] = await Promise.all([scanning, searchParts(session)]);
  if (!resources.state)
    session.warn("No Pulumi backend is known, so stacks and locks were not audited. Set stateBackend.");
  const findings = [
    ...findingsIn(resources, limits, session.options),
    ...(await partsFindings(session, parts, resources)),
  ];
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
  const leftOut: LeftOut[] = [
    ...billing
      .filter(({ hourly_usd }) => hourly_usd === null)
      .map(({ kind, name, lane }) => ({ kind: kind as LeftOut["kind"], name, lane, reason: "unpriced" as const })),
    ...resources.snapshots
      .filter((snapshot) => !attemptOf(snapshot))
      .map(({ name }) => ({ kind: "snapshot", name, lane: null, reason: "unmanaged" }) as const),
  ];
  const result = {
    ok: !failure && !unread,
    ...(unread ? { reason: "lookup_failed", note: `${unread.name} could not be judged: ${unread.note}` } : {}),
    ...(failure ? { reason: "delete_failed", note: `${failure.name} could not be deleted: ${failure.note}` } : {}),
    list_rc: 0,
    list_stderr: "",
    billing: billing.length,
    hourly_usd: roundUsd(billing.reduce((sum, record) => sum + (record.hourly_usd ?? 0), 0)),
    left_out: leftOut,
    records,
  };
  return result;
}
