// The pieces that the pages share. An element's id keeps it the same element when its page is updated.
import { stackName, type LaneId } from "../../../lanes/names";
import type { ShownStatus } from "../../../stacks/fleet/lane-status";
import type { Sentinel } from "../../../startup/contract/reports";
import { isoTime } from "../../../util/clock";
import { html, type Html, type Value } from "../html";
import { linkTo, type PageQuery } from "../query";
import type { Site } from "./layout";

/** A shorter list has no filter. */
const FILTERED_FROM = 15;

export const usd = (amount: number): string =>
  `$${amount.toFixed(amount === 0 || amount >= 0.1 ? 2 : amount >= 0.001 ? 3 : 4)}`;
export const hourly = (amount: number): string => `${usd(amount)}/h`;
export const clock = (seconds: number): string => `${isoTime(seconds).slice(0, 19).replace("T", " ")} UTC`;

export const attemptLink = ({ lane, attemptId }: { lane: LaneId; attemptId: string }): string =>
  linkTo("", { lane: stackName(lane), attempt: attemptId });
export const planLink = ({ issue, name }: { issue: number; name: string }): string => linkTo("", { issue, plan: name });

export const labelOf = ({ status, phase }: ShownStatus): string => (phase === "queued" ? "queued" : status);
export const badge = (label: string): Html => html`<span class="status ${label}">${label}</span>`;

export const problem = (text: string): Html => html`<p class="problem">${text}</p>`;
export const problemsOf = ({ unreadable, damaged }: ShownStatus): string[] => [
  ...(unreadable ? [`Unreadable: ${unreadable}`] : []),
  ...damaged.map((name) => `Damaged: ${name}`),
];

export const tile = (label: string, figure: Value, alarm = false): Html =>
  html`<div class="tile ${alarm && "alarm"}"><small>${label}</small><b>${figure}</b></div>`;

export const section = (id: string, title: Value, body: Value): Html =>
  html`<section id="${id}"><h2>${title}</h2>${body}</section>`;

export interface Row {
  id: string;
  cells: Value[];
}

/** A table that is wider than the page scrolls by itself. */
export const table = (head: Value[], rows: Row[]): Html =>
  html`<div class="scroll" tabindex="0"><table><thead><tr>${head.map((name) => html`<th scope="col">${name}</th>`)}</tr></thead><tbody>${rows.map(({ id, cells }) => html`<tr id="${id}">${cells.map((cell) => html`<td>${cell}</td>`)}</tr>`)}</tbody></table></div>`;

/** Pairs without a value are left out. */
export const facts = (id: string, pairs: [name: string, value: Value][]): Html =>
  html`<dl>${pairs.map(([name, value]) => (value || value === 0) && html`<div id="${id}-${name}"><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;

export const commands = ({ flags }: Site, lines: string[]): Html[] =>
  lines.map(
    (line) =>
      html`<div class="command"><code>${[line, ...flags].join(" ")}</code><button type="button" data-copy>Copy</button></div>`,
  );

export const noteOf = ({ note, note_truncated }: Pick<Sentinel, "note" | "note_truncated">): Value =>
  note !== null &&
  note !== undefined &&
  html`<pre class="note" tabindex="0">${typeof note === "string" ? note : JSON.stringify(note, null, 2)}${note_truncated && "…"}</pre>${note_truncated && html`<p class="dim">The note is cut here. The sentinel's file has all of it.</p>`}`;

export interface Need {
  id: string;
  title: Value;
  body: Value;
  commands: string[];
}

export const needsPerson = (site: Site, needs: Need[]): Value =>
  needs.length > 0 &&
  section(
    "attention",
    "Needs attention",
    needs.map(
      (need) =>
        html`<article id="need-${need.id}"><h3>${need.title}</h3>${need.body}${commands(site, need.commands)}</article>`,
    ),
  );

/** One page of the items whose text has the filter, with a form for the filter and links to the other pages. */
export function paged<Item>(
  items: Item[],
  { filter, page }: PageQuery,
  {
    size,
    textOf,
    what,
    keep = {},
  }: { size: number; textOf: (item: Item) => string; what: string; keep?: Record<string, string | number | undefined> },
): { shown: Item[]; form: Value; links: Value } {
  const matching = items.filter((item) => textOf(item).toLowerCase().includes(filter.trim().toLowerCase()));
  const last = Math.max(1, Math.ceil(matching.length / size));
  const current = Math.min(Math.max(1, page), last);
  const link = (to: number, text: string): Value =>
    to >= 1 && to <= last && html`<a href="${linkTo("", { ...keep, filter, page: to })}#${what}">${text}</a>`;
  const hidden = Object.entries(keep).map(
    ([name, value]) => value !== undefined && html`<input type="hidden" name="${name}" value="${value}" />`,
  );
  const shown = matching.slice((current - 1) * size, current * size);
  const from = (current - 1) * size;
  return {
    shown,
    form:
      (items.length > FILTERED_FROM || filter) &&
      html`<form id="filter" class="bar" action="./#${what}" data-keep>${hidden}<input type="search" name="filter" value="${filter}" aria-label="Filter the ${what}" placeholder="Filter the ${what}" /><button>Filter</button></form>`,
    links:
      (last > 1 || filter) &&
      html`<nav class="bar" aria-label="Pages"><span class="dim">${shown.length > 0 ? `${from + 1} to ${from + shown.length} of ${matching.length}` : "Nothing matches."}</span>${link(current - 1, "Previous")}${link(current + 1, "Next")}</nav>`,
  };
}

/** The script fills it, from that address. */
export const plots = (source: string): Html =>
  html`<div id="plots" data-keep data-source="${source}"><noscript>The plots need scripts.</noscript></div>`;
