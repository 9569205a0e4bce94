// The pages are made here and hold no script. A live one reloads itself.
import { describeMachines } from "../../lanes/capacity/machines";
import { attemptTime, stackName } from "../../lanes/names";
import type { AttemptKey } from "../../lanes/record/objects";
import { PARTS, sumCosts } from "../../lanes/state/cost";
import { describeLeftOut, showSum } from "../../lanes/state/left-out";
import { placeOf, type Observation } from "../../lanes/state/observe";
import { sentinelsOf } from "../../lanes/state/sentinels";
import { phaseName } from "../../lanes/state/phase-name";
import { classify, classifyNodes, isFinal } from "../../lanes/state/verdict";
import type { ShownStatus } from "../../stacks/fleet/lane-status";
import type { AttemptDetail, Overview } from "../../stacks/fleet/overview";
import type { AttemptSpending, LaneSpending } from "../../stacks/fleet/spending";
import { isoTime } from "../../util/clock";
import { formatDuration } from "../../util/duration";
import { html, type Html } from "./html";
import { STYLE } from "./style";

const REFRESH_SECONDS = 5;
const MOST_ROWS = 500;

const usd = (amount: number): string =>
  `$${amount.toFixed(amount === 0 || amount >= 0.1 ? 2 : amount >= 0.001 ? 3 : 4)}`;
const hourly = (amount: number): string => `${usd(amount)}/h`;
const clock = (seconds: number): string => `${isoTime(seconds).slice(5, 19).replace("T", " ")} UTC`;
const textOf = (value: unknown): string =>
  typeof value === "string" ? value : value === null ? "" : JSON.stringify(value);
const labelOf = ({ status, phase }: ShownStatus): string => (phase === "queued" ? phase : status);
const badge = (shown: ShownStatus): Html => html`<span class="status ${labelOf(shown)}">${labelOf(shown)}</span>`;
const linkTo = ({ lane, attemptId }: AttemptKey): string => `?lane=${stackName(lane)}&attempt=${attemptId}`;
const problem = (text: string): Html => html`<div class="problem">${text}</div>`;
const problemsOf = ({ unreadable, damaged }: ShownStatus): string[] => [
  ...(unreadable ? [`Unreadable: ${unreadable}`] : []),
  ...damaged.map((name) => `Damaged: ${name}`),
];
const tile = (label: string, figure: string | number, alarm = false): Html =>
  html`<div class="tile ${alarm && "alarm"}"><small>${label}</small><b>${figure}</b></div>`;

export function page(title: string, body: Html, live = true): string {
  const refresh = live && html`<meta http-equiv="refresh" content="${REFRESH_SECONDS}" />`;
  return html`<!doctype html><html lang="en"><meta charset="utf-8" /><meta name="viewport" content="width=device-width" />${refresh}<title>${title}</title><style>${STYLE}</style><body>${body}</body></html>`
    .markup;
}

function section(
  title: string,
  head: string[],
  rows: (Html | string | number | null)[][],
  empty: string,
  trouble?: string,
): Html {
  const more = rows.length > MOST_ROWS && html`<p class="dim">And ${rows.length - MOST_ROWS} more.</p>`;
  const lines = rows.slice(0, MOST_ROWS).map((row) => html`<tr>${row.map((cell) => html`<td>${cell}</td>`)}</tr>`);
  const table = html`<table><tr>${head.map((name) => html`<th>${name}</th>`)}</tr>${lines}</table>${more}`;
  return html`<section><h2>${title}</h2>${trouble && problem(trouble)}${rows.length > 0 ? table : html`<span class="dim">${empty}</span>`}</section>`;
}

/** What happened before `start` is cut off. */
function bar(attempt: AttemptSpending, start: number, length: number): Html {
  const spans = attempt.cost.spans.map((span) => ({
    ...span,
    from: Math.max(span.from, start),
    to: Math.max(span.to, start),
  }));
  const [from, to] = [spans[0]?.from ?? Math.max(startOf(attempt) ?? start, start), spans.at(-1)?.to ?? start];
  const parts = spans.map(
    ({ part, from, to }) =>
      html`<span class="${part}" style="flex: ${(to - from).toFixed(2)} 1 0" title="${part}: ${formatDuration(to - from)}"></span>`,
  );
  const place = `left: ${((100 * (from - start)) / length).toFixed(2)}%; width: ${((100 * Math.max(0, to - from)) / length).toFixed(2)}%`;
  return html`<a class="boot" href="${linkTo(attempt)}" style="${place}" aria-label="${attempt.attemptId}">${parts}</a>`;
}

const startOf = ({ seen, attemptId }: AttemptSpending): number | undefined =>
  seen?.spec?.createdAt ?? (attemptTime(attemptId) || undefined);

function detailOf({ shown, attempts }: LaneSpending): string | null {
  const seen = attempts.at(-1)?.seen;
  if (shown?.phase === "queued") return shown.waitsFor === "runner" ? "waits for the runner" : "waits for capacity";
  if (!seen || shown?.unreadable) return shown?.reason ?? null;
  return classify(seen).ending?.gate ?? shown?.reason ?? seen.status?.progress ?? phaseName(seen);
}

function laneRow(spending: LaneSpending, start: number, now: number): Html {
  const { lane, shown, machineType, nodeCount, attempts, estimatedHourlyUsd, leftOut } = spending;
  const last = attempts.at(-1);
  const name = last ? html`<a href="${linkTo(last)}">${stackName(lane)}</a>` : stackName(lane);
  const problems = new Set([shown ?? [], attempts.map((each) => each.shown)].flat().flatMap(problemsOf));
  const spent = showSum(sumCosts(attempts.map(({ cost }) => cost)).total, leftOut, usd);
  return html`<tr><td class="tight">${name}</td><td class="tight">${shown && badge(shown)} <small>${detailOf(spending)}</small></td><td class="tight dim">${describeMachines(machineType, nodeCount)}</td><td><div class="track">${attempts.map((each) => bar(each, start, now - start))}</div>${[...problems].map(problem)}</td><td class="tight">${showSum(estimatedHourlyUsd, [], hourly)}</td><td class="tight">${spent}</td></tr>`;
}

function timeline({ lanes, now, since }: Overview): Html {
  const starts = lanes.flatMap(({ attempts: [first] }) => (first && startOf(first)) ?? []);
  const start = Math.min(now - 1, Math.max(since, Math.min(...starts)));
  const rows = lanes.map((lane) => laneRow(lane, start, now));
  const axis = html`<tr><th colspan="3"></th><th><div class="axis"><span>${clock(start)}</span><span>now</span></div></th><th class="tight">Price</th><th class="tight">Spent</th></tr>`;
  const key = PARTS.map((part) => html`<span class="key ${part}"></span>${part}`);
  return html`<section><h2>Timeline <small>${key}</small></h2>${rows.length > 0 ? html`<table>${axis}${rows}</table>` : html`<span class="dim">No lanes in this period.</span>`}</section>`;
}

export function overviewPage(project: string, overview: Overview): string {
  const { lanes, openGates, leaks, leftOut, leftOutNow } = overview;
  const live = lanes.filter(
    ({ shown, attempts }) => shown?.phase === "queued" || attempts.some(({ seen }) => seen && !isFinal(classify(seen))),
  ).length;
  const gates = openGates.map(({ seen, unreadable }) => {
    const { ending } = classify(seen);
    const notes = sentinelsOf(seen)
      .filter((each) => each.blocks_pipeline)
      .map(({ note }) => textOf(note));
    return [
      html`<a href="${linkTo(seen)}">${stackName(seen.lane)}</a>`,
      ending?.gate ?? null,
      html`${notes.join("\n")}${unreadable && problem(`Its decision is unreadable: ${unreadable}`)}`,
      formatDuration(overview.now - (ending?.endedAt ?? overview.now)),
    ];
  });
  const isKnown = typeof leaks !== "string";
  const leakRows = isKnown
    ? leaks.map((each) => [each.name, each.kind, each.reason, each.note, showSum(each.hourly_usd, [], hourly)])
    : [];
  const gaps = [
    ...describeLeftOut("What is being spent now", leftOutNow),
    ...describeLeftOut("What was spent", leftOut),
  ];
  const unpricedNow = leftOutNow.filter(({ lane }) => lane !== null);
  const tiles = [
    tile("Being spent now", showSum(overview.estimatedHourlyUsd, unpricedNow, hourly)),
    tile("Spent in this period", showSum(overview.usdInPeriod, leftOut, usd)),
    tile("Live lanes", live),
    tile("Open gates", openGates.length),
    tile("Leaks", isKnown ? leaks.length : "unknown", !isKnown || leaks.length > 0),
  ];
  const sections = [
    overview.runnerProblem !== undefined && html`<section>${problem(overview.runnerProblem)}</section>`,
    gaps.length > 0 && html`<section class="dim">${gaps.map((text) => html`<div>${text}</div>`)}</section>`,
    timeline(overview),
    section("Open gates", ["Lane", "Gate", "Note", "Waiting"], gates, "None."),
    section("Leaks", ["Name", "Kind", "Reason", "Note", "Cost"], leakRows, isKnown ? "None." : leaks),
  ];
  return page(
    `Lanes: ${project}`,
    html`<h1>Lanes <small>${project}, ${clock(overview.now)}. Money is estimated.</small></h1><div class="tiles">${tiles}</div>${sections}`,
  );
}

function nodesSection(attempt: Observation, chosen: number): Html {
  const { failedNode } = classify(attempt);
  const rows = classifyNodes(attempt).map(({ seen, verdict }, node) => [
    node === chosen ? `${node}, shown below` : html`<a href="${linkTo(attempt)}&node=${node}">${node}</a>`,
    placeOf(seen)?.name ?? null,
    seen.instance?.status ?? "gone",
    verdict.status,
    `${verdict.reason ?? verdict.phase ?? ""}${node === failedNode ? ", the first to fail" : ""}`,
  ]);
  return section("Nodes", ["Node", "Name", "VM", "Status", "Detail"], rows, "");
}

export function attemptPage(detail: AttemptDetail): string {
  const { lane, attemptId, seen, shown, cost, log } = detail;
  const { found: manifest, error: manifestError } = detail.manifest;
  const verdict = seen && classify(seen);
  const hasEnded = verdict !== undefined && isFinal(verdict);
  const { machineType, provisioningModel, zone } = seen?.spec ?? {};
  const files = [
    ...(manifest?.missing ?? verdict?.ending?.missing ?? []).map(({ path, reason }) => [path, `NOT SAVED: ${reason}`]),
    ...(manifest?.files ?? []).map(({ path, size }) => [path, `${size.toLocaleString("en")} bytes`]),
    ...(manifest?.skipped ?? []).map(({ path, reason }) => [path, `left out: ${reason}`]),
  ];
  const tiles = cost.spans.map(({ part, from, to }) =>
    tile(`${part}, ${cost.usd ? usd(cost.usd[part]) : "cost unknown"}`, formatDuration(to - from)),
  );
  const sections = [
    html`<section>${badge(shown)} ${seen && (verdict?.note ?? phaseName(seen))} <small>${[machineType, provisioningModel, zone].filter(Boolean).join(", ")}</small>${problemsOf(shown).map(problem)}<pre>${seen?.spec?.guest.command}</pre></section>`,
    seen?.nodes && nodesSection(seen, detail.node),
    html`<section><h2>Log <small>the last 64 KiB</small></h2>${log.error && problem(`Unreadable: ${log.error.message}`)}<div class="log"><pre>${log.found?.replace(/\r\n?/g, "\n")}</pre></div></section>`,
    section(
      "Sentinels",
      ["Name", "Gate", "Note"],
      (seen ? sentinelsOf(seen) : []).map(({ name, gate, note }) => [name, gate, textOf(note)]),
      seen ? "None." : "Not known.",
    ),
    section(
      "Manifest",
      ["File", "State"],
      files,
      manifestError ? "" : hasEnded ? "No manifest arrived." : "It is written when the lane ends.",
      manifestError && `Unreadable: ${manifestError.message}`,
    ),
  ];
  const body = html`<h1><a href="./">Lanes</a> / ${stackName(lane)} <small>${attemptId}</small></h1><div class="tiles">${tiles}</div>${sections}`;
  return page(`${stackName(lane)}: ${labelOf(shown)}`, body, !hasEnded);
}
