// The pages are made here and hold no script. A live one reloads itself.
import { stackName } from "../../lanes/names";
import { PARTS, sumCosts } from "../../lanes/state/cost";
import { sentinelsOf } from "../../lanes/state/observe";
import { phaseName } from "../../lanes/state/phase-name";
import { isFinal } from "../../lanes/state/verdict";
import type { AttemptDetail, AttemptView, Overview } from "../../stacks/fleet/overview";
import { isoTime } from "../../util/clock";
import { formatDuration } from "../../util/duration";
import { html, type Html } from "./html";
import { STYLE } from "./style";

const REFRESH_SECONDS = 5;
const MOST_ROWS = 500;

const usd = (amount: number): string => `$${amount.toFixed(amount > 0 && amount < 0.1 ? 3 : 2)}`;
const clock = (seconds: number): string => `${isoTime(seconds).slice(5, 19).replace("T", " ")} UTC`;
const textOf = (value: unknown): string =>
  typeof value === "string" ? value : value === null ? "" : JSON.stringify(value);
const badge = ({ verdict }: AttemptView): Html => html`<span class="status ${verdict.status}">${verdict.status}</span>`;
const linkTo = ({ seen }: AttemptView): string => `?lane=${stackName(seen.lane)}&attempt=${seen.attemptId}`;
const tile = (label: string, figure: string | number, alarm = false): Html =>
  html`<div class="tile ${alarm && "alarm"}"><small>${label}</small><b>${figure}</b></div>`;

export function page(title: string, body: Html, live = true): string {
  const refresh = live && html`<meta http-equiv="refresh" content="${REFRESH_SECONDS}" />`;
  return html`<!doctype html><html lang="en"><meta charset="utf-8" /><meta name="viewport" content="width=device-width" />${refresh}<title>${title}</title><style>${STYLE}</style><body>${body}</body></html>`
    .markup;
}

function section(title: string, head: string[], rows: (Html | string | number | null)[][], empty: string): Html {
  const more = rows.length > MOST_ROWS && html`<p class="dim">And ${rows.length - MOST_ROWS} more.</p>`;
  const lines = rows.slice(0, MOST_ROWS).map((row) => html`<tr>${row.map((cell) => html`<td>${cell}</td>`)}</tr>`);
  const table = html`<table><tr>${head.map((name) => html`<th>${name}</th>`)}</tr>${lines}</table>${more}`;
  return html`<section><h2>${title}</h2>${rows.length > 0 ? table : html`<span class="dim">${empty}</span>`}</section>`;
}

function bar(view: AttemptView, start: number, length: number): Html {
  const { spans } = view.cost;
  const [from, to] = [spans[0]?.from ?? view.seen.spec?.createdAt ?? start, spans.at(-1)?.to ?? start];
  const parts = spans.map(
    ({ part, from, to }) =>
      html`<span class="${part}" style="flex: ${(to - from).toFixed(2)} 1 0" title="${part}: ${formatDuration(to - from)}"></span>`,
  );
  const place = `left: ${((100 * (from - start)) / length).toFixed(2)}%; width: ${((100 * Math.max(0, to - from)) / length).toFixed(2)}%`;
  return html`<a class="boot" href="${linkTo(view)}" style="${place}" aria-label="${view.seen.attemptId}">${parts}</a>`;
}

function timeline({ lanes, now }: Overview): Html {
  const start = Math.min(now - 1, ...[...lanes.values()].map(([first]) => first?.seen.spec?.createdAt ?? now));
  const rows = [...lanes].map(([name, views]) => {
    const last = views.at(-1) as AttemptView;
    const detail =
      last.verdict.ending?.gate ?? last.verdict.reason ?? last.seen.status?.progress ?? phaseName(last.seen);
    return html`<tr><td class="tight"><a href="${linkTo(last)}">${name}</a></td><td class="tight">${badge(last)} <small>${detail}</small></td><td class="tight dim">${last.seen.spec?.machineType}</td><td><div class="track">${views.map((view) => bar(view, start, now - start))}</div></td><td class="tight">${usd(sumCosts(views.map(({ cost }) => cost)).total)}</td></tr>`;
  });
  const axis = html`<tr><th colspan="3"></th><th><div class="axis"><span>${clock(start)}</span><span>now</span></div></th><th></th></tr>`;
  const key = PARTS.map((part) => html`<span class="key ${part}"></span>${part}`);
  return html`<section><h2>Timeline <small>${key}</small></h2>${rows.length > 0 ? html`<table>${axis}${rows}</table>` : html`<span class="dim">No lanes in this period.</span>`}</section>`;
}

export function overviewPage(project: string, overview: Overview): string {
  const { lanes, openGates, leaks } = overview;
  const live = [...lanes.values()].flat().filter(({ verdict }) => !isFinal(verdict)).length;
  const gates = openGates.map((view) => {
    const notes = sentinelsOf(view.seen)
      .filter((each) => each.blocks_pipeline)
      .map(({ note }) => textOf(note));
    return [
      html`<a href="${linkTo(view)}">${stackName(view.seen.lane)}</a>`,
      view.verdict.ending?.gate ?? null,
      notes.join("\n"),
      formatDuration(overview.now - (view.verdict.ending?.endedAt ?? overview.now)),
    ];
  });
  const isKnown = typeof leaks !== "string";
  const leakRows = isKnown
    ? leaks.map((each) => [
        each.name,
        each.kind,
        each.reason,
        each.note,
        each.hourly_usd === null ? "unknown" : `${usd(each.hourly_usd)}/h`,
      ])
    : [];
  const tiles = [
    tile("Being spent now", `${usd(overview.hourlyUsd)}/h`),
    tile("Spent in this period", usd(overview.spentUsd)),
    tile("Live lanes", live),
    tile("Open gates", openGates.length),
    tile("Leaks", isKnown ? leaks.length : "unknown", !isKnown || leaks.length > 0),
  ];
  const sections = [
    timeline(overview),
    section("Open gates", ["Lane", "Gate", "Note", "Waiting"], gates, "None."),
    section("Leaks", ["Name", "Kind", "Reason", "Note", "Cost"], leakRows, isKnown ? "None." : leaks),
  ];
  return page(
    `Lanes: ${project}`,
    html`<h1>Lanes <small>${project}, ${clock(overview.now)}. Money is estimated.</small></h1><div class="tiles">${tiles}</div>${sections}`,
  );
}

export function attemptPage(detail: AttemptDetail): string {
  const { seen, verdict, cost, manifest } = detail;
  const files = [
    ...(manifest?.missing ?? verdict.ending?.missing ?? []).map(({ path, reason }) => [path, `NOT SAVED: ${reason}`]),
    ...(manifest?.files ?? []).map(({ path, size }) => [path, `${size.toLocaleString("en")} bytes`]),
    ...(manifest?.skipped ?? []).map(({ path, reason }) => [path, `left out: ${reason}`]),
  ];
  const tiles = cost.spans.map(({ part, from, to }) =>
    tile(`${part}${cost.usd ? `, ${usd(cost.usd[part])}` : ""}`, formatDuration(to - from)),
  );
  const sections = [
    html`<section>${badge(detail)} ${verdict.note ?? phaseName(seen)} <small>${seen.spec?.machineType}, ${seen.spec?.provisioningModel}, ${seen.spec?.zone}</small><pre>${seen.spec?.guest.command}</pre></section>`,
    html`<section><h2>Log <small>the last 64 KiB</small></h2><div class="log"><pre>${detail.log.replace(/\r\n?/g, "\n")}</pre></div></section>`,
    section(
      "Sentinels",
      ["Name", "Gate", "Note"],
      sentinelsOf(detail.seen).map(({ name, gate, note }) => [name, gate, textOf(note)]),
      "None.",
    ),
    section(
      "Manifest",
      ["File", "State"],
      files,
      isFinal(verdict) ? "No manifest arrived." : "It is written when the lane ends.",
    ),
  ];
  const body = html`<h1><a href="./">Lanes</a> / ${stackName(seen.lane)} <small>${seen.attemptId}</small></h1><div class="tiles">${tiles}</div>${sections}`;
  return page(`${stackName(seen.lane)}: ${verdict.status}`, body, !isFinal(verdict));
}
