// An attempt's page: all that `lanes show` has, with its log, its plots and its files.
import prettyBytes from "pretty-bytes";
import { laneWord, stackName } from "../../../lanes/names";
import { nodeFolder } from "../../../lanes/record/objects";
import { showMetrics } from "../../../lanes/state/metrics";
import { latestStatus } from "../../../lanes/state/observe";
import { classify, hasUnsavedEvidence, isFinal } from "../../../lanes/state/verdict";
import type { AttemptDetail } from "../../../stacks/dashboard/attempt";
import { describeAttempt } from "../../../stacks/inspect/describe";
import type { LogName } from "../../../stacks/inspect/log-reader";
import type { AttemptReport } from "../../../stacks/inspect/show";
import { whatRan } from "../../../stacks/inspect/what-ran";
import { chooseNode } from "../../../stacks/target";
import { OBJECT_NAMES } from "../../../startup/contract/constants";
import { formatDuration } from "../../../util/duration";
import { plainText } from "../../../util/terminal-text";
import { html, type Html, type Value } from "../html";
import { linkTo, type AttemptQuery } from "../query";
import type { Page, Site } from "./layout";
import * as parts from "./parts";
import { attemptLink, badge, facts, labelOf, problem, section, table, usd } from "./parts";

const FILES_ON_PAGE = 200;
const MOST_SENTINELS = 50;

/** Unless the address chooses, it is the log that explains the verdict: of the node that failed, and of setup until that is over. */
export function logOf({ readable }: AttemptDetail, query: AttemptQuery): { log: LogName; node: number } {
  const node = query.node ?? classify(readable).failedNode ?? 0;
  const seen = chooseNode(readable, node);
  const hasBegun = latestStatus(seen)?.workloadStartedAt ?? classify(seen).workloadStarted;
  return { log: query.log ?? (hasBegun ? "workload" : "setup"), node };
}

const keyOf = ({ lane, attemptId }: AttemptDetail): { lane: string; attempt: string } => ({
  lane: stackName(lane),
  attempt: attemptId,
});

function logSection(detail: AttemptDetail, query: AttemptQuery, text: string): Html {
  const { log, node } = logOf(detail, query);
  const key = { ...keyOf(detail), node, log };
  const tabs = (["setup", "workload"] as const).map(
    (name) =>
      html`<a href="${linkTo("", { ...key, node: query.node, log: name })}#log" aria-current="${String(name === log)}">${name}</a>`,
  );
  const title = html`Log${detail.readable.nodes && ` of node ${node}`} <span class="tabs">${tabs}<a href="${linkTo("whole-log", key)}">Download</a></span>`;
  return section(
    "log",
    title,
    html`<div id="log-${log}-${node}" class="log" data-keep data-log="${log}" data-node="${node}" data-source="${linkTo("log", key)}" data-search="${linkTo("search", key)}"><pre>${plainText(text)}</pre></div>`,
  );
}

function verdictSection(site: Site, detail: AttemptDetail): Html {
  const { report, shown, attempts, lane } = detail;
  const [newest] = attempts;
  const { next_step: step, warnings = [], sentinels = [] } = report ?? {};
  const notes = report?.gate ? sentinels.filter((each) => each.blocks_pipeline).map(parts.noteOf) : [];
  const phase = [report?.current_phase, report?.progress].filter(Boolean).join(", ");
  const lines = [
    html`<p>${report?.note ?? (phase && `Phase: ${phase}`)}</p>`,
    parts.problemsOf(shown).map(problem),
    warnings.map(({ note }) => html`<p class="warning">${note}</p>`),
    notes,
    newest &&
      newest.attemptId !== detail.attemptId &&
      html`<p>The lane has been launched again: see <a href="${attemptLink(newest)}">its latest attempt</a>.</p>`,
    step && html`<p><b>${step.note}</b></p>`,
    parts.commands(site, step?.commands ?? [`lanes cancel ${laneWord(lane)}`]),
  ];
  const needsPerson = step?.needs_person ?? true;
  return html`<section id="verdict" class="${needsPerson && "attention"}"><h2>${needsPerson ? "Needs attention" : "Status"}</h2>${lines}</section>`;
}

function nodesSection(detail: AttemptDetail, { nodes }: AttemptReport): Value {
  const rows = nodes.map(({ node, instance_name, instance_status, status, reason, phase, failed_first }) => ({
    id: `node-${node}`,
    cells: [
      html`<a href="${linkTo("", { ...keyOf(detail), node })}#log">${node}</a>`,
      instance_name,
      instance_status ?? "gone",
      badge(status),
      `${reason ?? phase ?? ""}${failed_first ? ", the first to fail" : ""}`,
    ],
  }));
  return nodes.length > 1 && section("nodes", "Nodes", table(["Node", "Name", "VM", "Status", "Detail"], rows));
}

function sentinelsSection(detail: AttemptDetail, { sentinels, sentinel_count: count }: AttemptReport): Value {
  const items = sentinels.slice(-MOST_SENTINELS).map((sentinel) => {
    const { name, gate, stored, node } = sentinel;
    const path = `${nodeFolder(node)}${OBJECT_NAMES.sentinels}${name}`;
    const title = stored ? html`<a href="${linkTo("file", { ...keyOf(detail), path })}">${name}</a>` : name;
    return html`<article id="sentinel-${name}"><h3>${title} <small>${gate && `gate ${gate}`}</small></h3>${parts.noteOf(sentinel)}</article>`;
  });
  const more =
    count > items.length &&
    html`<p class="dim">These are the last ${items.length} of ${count}, by name. The files have them all.</p>`;
  return count > 0 && section("sentinels", "Sentinels", [more, items]);
}

function filesSection(detail: AttemptDetail, query: AttemptQuery): Html {
  const { found: saved, error } = detail.files;
  const key = keyOf(detail);
  // What is not there comes first, so that no number of files can hide it.
  const entries = [
    ...(saved?.missing ?? detail.report?.missing ?? []).map(({ path, reason }) => ({
      path,
      absent: `NOT SAVED: ${reason}`,
      size: 0,
    })),
    ...(saved?.skipped ?? []).map(({ path, reason }) => ({ path, absent: `left out: ${reason}`, size: 0 })),
    ...(saved?.files ?? []).map((file) => ({ ...file, absent: "" })),
  ];
  const keep = { ...key, node: query.node, log: query.log };
  const { shown, form, links } = parts.paged(entries, query, {
    size: FILES_ON_PAGE,
    textOf: ({ path }) => path,
    what: "files",
    keep,
  });
  const rows = shown.map(({ path, absent, size }) => ({
    id: `file-${absent && "absent-"}${path}`,
    cells: absent
      ? [html`${path} ${problem(absent)}`, ""]
      : [html`<a href="${linkTo("file", { ...key, path })}">${path}</a>`, prettyBytes(size)],
  }));
  const why = isFinal(classify(detail.readable)) ? "No manifest arrived." : "They are listed when the lane ends.";
  const note = error ? problem(`Unreadable: ${error.message}`) : !saved && html`<p class="dim">${why}</p>`;
  return section("files", "Files", [note, form, rows.length > 0 && table(["File", "Size"], rows), links]);
}

function attemptsSection({ attempts, attemptId }: AttemptDetail): Value {
  const rows = attempts.map((each) => {
    const { duration_seconds, usd: spent } = whatRan(each);
    const name =
      each.attemptId === attemptId
        ? html`<b>${attemptId}</b>`
        : html`<a href="${attemptLink(each)}">${each.attemptId}</a>`;
    return {
      id: each.attemptId,
      cells: [
        name,
        badge(labelOf(each.shown)),
        each.shown.reason,
        formatDuration(duration_seconds),
        spent === null ? "unknown" : usd(spent),
      ],
    };
  });
  return (
    rows.length > 1 &&
    section("attempts", "The lane's attempts", table(["Attempt", "Status", "Reason", "Time", "Spent"], rows))
  );
}

export function attemptPage(site: Site, detail: AttemptDetail, query: AttemptQuery, logText: string): Page {
  const { lane, attemptId, shown, report, charts } = detail;
  const name = stackName(lane);
  const metrics = showMetrics(report?.metrics ?? {});
  const plan =
    report?.plan &&
    html` of <a href="${parts.planLink({ issue: lane.issue, name: report.plan })}">the plan “${report.plan}”</a>`;
  const sections = [
    verdictSection(site, detail),
    report && nodesSection(detail, report),
    logSection(detail, query, logText),
    metrics.length + charts.charts.length + charts.problems.length > 0 &&
      section("metrics", "Metrics", [
        facts("metric", metrics),
        charts.problems.map(problem),
        parts.plots(linkTo("charts", keyOf(detail))),
      ]),
    report && section("ran", "What ran", facts("fact", describeAttempt(report))),
    report && sentinelsSection(detail, report),
    filesSection(detail, query),
    attemptsSection(detail),
  ];
  const isUnsaved = detail.seen && hasUnsavedEvidence(classify(detail.seen));
  return {
    title: `${name}: ${labelOf(shown)}`,
    body: html`<h1 id="title">${name} ${badge(labelOf(shown))} ${isUnsaved && badge("unsaved")} <small>${attemptId}${plan}</small></h1>${sections}`,
  };
}
