// `show` and `history` as a person at a terminal sees them.
import pluralize from "pluralize";
import prettyBytes from "pretty-bytes";
import { describeMachines } from "../../lanes/capacity/machines";
import { showSum } from "../../lanes/state/left-out";
import { describeAttempt, showTime } from "../../library/presentation";
import type { HistoryResult } from "../../stacks/fleet/history";
import type { ShownAttempt, ShowResult } from "../../stacks/inspect/show";
import { formatDuration } from "../../util/duration";
import { amount, cell, line, metricLines, shortened } from "./parts";

const MOST_FILES = 12;
const LINE_WIDTH = 110;

function filesOf({ files, file_count, file_bytes, missing }: ShownAttempt): string[] {
  const lost = missing.map(({ path, reason }) => `NOT SAVED ${path}: ${reason}`);
  if (!files) return lost;
  const listed = files.slice(0, MOST_FILES).map(({ path, size }) => `${path} (${prettyBytes(size)})`);
  const count = `${pluralize("file", Number(file_count), true)}, ${prettyBytes(Number(file_bytes))}`;
  return [...lost, Number(file_count) > listed.length ? `${count}, among them:` : `${count}:`, ...listed];
}

export function shown(result: ShowResult): string {
  const { lane, attempt_id, status, reason, current_phase, progress, note, sentinels, next_step: step } = result;
  const pairs = [
    ["lane", [lane, attempt_id].filter(Boolean).join(", ")],
    ["status", [status, reason ?? current_phase, !result.final && progress].filter(Boolean).join(", ")],
    ["note", cell(note)],
    ...("command" in result ? describeAttempt(result) : []),
    ["metrics", metricLines(result.metrics ?? {}).join("\n")],
    ...sentinels.filter((each) => each.blocks_pipeline).map((each) => ["sentinel", `${each.name} ${cell(each.note)}`]),
    ["files", "files" in result ? filesOf(result).join("\n") : ""],
    ["next", [step.note, ...step.commands].join("\n")],
  ];
  return pairs.flatMap(([name = "", text]) => (text ? line(name, text) : [])).join("\n");
}

/** Each attempt takes a few lines, since a table with its command would be wider than a terminal. */
export function history({ attempts }: HistoryResult): string {
  const entries = attempts.map((attempt) => {
    const { lane, attempt_id, status, phase, reason, machine_type, node_count, code, command, env, note } = attempt;
    const version = code && code.kind !== "empty" && code.commit?.slice(0, 12);
    const facts = [
      showTime(attempt.launched_at),
      formatDuration(attempt.duration_seconds),
      describeMachines(machine_type, node_count),
      showSum(attempt.usd, [], (usd) => `$${amount(usd)}`),
      attempt.owner,
      version && `${version}${code.kind === "archive" && code.localChanges ? " with changes" : ""}`,
    ];
    const variables = Object.entries(env ?? {}).map(([name, value]) => `${name}=${value}`);
    const lines = [
      facts.filter(Boolean).join(", "),
      note ?? shortened([...variables, command].join(" "), LINE_WIDTH),
      shortened(metricLines(attempt.metrics).join(", "), LINE_WIDTH),
    ];
    return [
      `${lane}  ${attempt_id}  ${[status, reason ?? phase].filter(Boolean).join(", ")}`,
      ...lines.filter(Boolean),
    ].join("\n    ");
  });
  return entries.join("\n\n") || "No attempts.";
}
