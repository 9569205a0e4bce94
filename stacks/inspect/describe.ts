// What `show` says of an attempt, as names and texts. The terminal and the dashboard both print these.
import pluralize from "pluralize";
import prettyBytes from "pretty-bytes";
import { describeMachines } from "../../lanes/capacity/machines";
import { describeCode } from "../../lanes/state/summary";
import type { Code } from "../../startup/contract/input";
import { formatDuration } from "../../util/duration";
import type { AttemptReport } from "./show";

export const showTime = (iso: string | null): string | null => iso && `${iso.slice(0, 19).replace("T", " ")} UTC`;

function changesOf(code: Code | null): string | null {
  if (code?.kind !== "archive" || !code.localChanges) return null;
  const { changedFiles = [], changedFileCount = 0 } = code;
  const more = changedFileCount > changedFiles.length ? [`and ${changedFileCount - changedFiles.length} more`] : [];
  return [...changedFiles, ...more].join("\n") || "some, which the record does not name";
}

function inputsOf({ input_sources, pinned_inputs }: AttemptReport): string[] {
  return Object.entries(input_sources).map(([name, source]) => {
    const pinned = pinned_inputs.find((each) => each.name === name);
    if (!pinned) return `${name}: ${source}`;
    const version = pinned.commit ? ` at ${pinned.commit.slice(0, 12)}` : "";
    return `${name}: ${source}${version}, ${prettyBytes(pinned.bytes)} in ${pluralize("file", pinned.files, true)}`;
  });
}

function costOf({ usd, estimated_hourly_usd: hourly }: AttemptReport): string {
  const spent = usd === null ? "unknown" : `about $${usd.toFixed(usd > 0 && usd < 0.01 ? 4 : 2)}`;
  return hourly ? `${spent} so far, and it bills $${hourly.toFixed(2)} an hour` : spent;
}

/** Those without a value are left out. */
export function describeAttempt(report: AttemptReport): [name: string, text: string][] {
  const { code, decision, gpu_count } = report;
  const gpus = gpu_count ? `${pluralize("GPU", gpu_count, true)}${Number(report.node_count) > 1 ? " each" : ""}` : null;
  const machine = [
    describeMachines(report.machine_type, report.node_count),
    gpus,
    report.provisioning_model,
    report.zone,
  ];
  const parts = Object.entries(report.seconds).filter(([, seconds]) => seconds > 0);
  const pairs: [string, string | null | false][] = [
    ["command", report.command],
    ["setup", report.setup_command],
    ["requirements", report.requirements],
    ["container", report.container],
    ["code", code && describeCode(code)],
    ["uncommitted", changesOf(code)],
    ["inputs", inputsOf(report).join("\n")],
    [
      "variables",
      Object.entries(report.env ?? {})
        .map(([name, value]) => `${name}=${value}`)
        .join("\n"),
    ],
    ["secrets", report.secrets.join(", ")],
    ["resumed from", report.resumed_from],
    ["gate", report.gate],
    ["decision", decision && `${decision.decision} by ${decision.by}${decision.note && `: ${decision.note}`}`],
    ["owner", report.owner],
    ["machine", machine.filter(Boolean).join(", ")],
    ["launched", showTime(report.launched_at)],
    ["workload began", showTime(report.workload_started_at)],
    ["ended", showTime(report.ended_at)],
    ["deadline", !report.final && showTime(report.deadline)],
    ["time", parts.map(([part, seconds]) => `${part} ${formatDuration(seconds)}`).join(", ")],
    ["cost", costOf(report)],
    ["record", report.record_url],
  ];
  return pairs.flatMap(([name, text]) => (text ? [[name, text]] : []));
}
