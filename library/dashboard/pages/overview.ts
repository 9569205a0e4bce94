// The first page: what needs a person, the money, the plans, and each lane on a timeline.
import pluralize from "pluralize";
import { describeMachines } from "../../../lanes/capacity/machines";
import { attemptTime, stackName } from "../../../lanes/names";
import { PARTS, sumCosts } from "../../../lanes/state/cost";
import { describeLeftOut, showSum } from "../../../lanes/state/left-out";
import { phaseName } from "../../../lanes/state/phase-name";
import { classify, hasUnsavedEvidence, isFinal } from "../../../lanes/state/verdict";
import type { Gate, Overview } from "../../../stacks/dashboard/overview";
import type { AttemptSpending, LaneSpending } from "../../../stacks/fleet/spending";
import { formatDuration } from "../../../util/duration";
import { groupBy } from "../../../util/group-by";
import { html, type Html, type Value } from "../html";
import type { PageQuery } from "../query";
import type { Page, Site } from "./layout";
import { needsOf } from "./needs";
import * as parts from "./parts";
import { attemptLink, badge, clock, hourly, labelOf, problem, section, tile, usd } from "./parts";

const LANES_ON_PAGE = 100;
const MOST_BARS = 4;

const startOf = ({ seen, attemptId }: AttemptSpending): number =>
  seen?.spec?.createdAt ?? (attemptTime(attemptId) || 0);

const isLive = ({ shown, attempts }: LaneSpending): boolean =>
  shown?.phase === "queued" || attempts.some(({ seen }) => seen && !isFinal(classify(seen)));

/** Each attempt has a line of its own, so that short ones do not overlap. What happened before `start` is cut off. */
function bar(attempt: AttemptSpending, start: number, length: number): Html {
  const spans = attempt.cost.spans.map(({ part, from, to }) => ({
    part,
    from: Math.max(from, start),
    to: Math.max(to, start),
  }));
  const [from, to] = [spans[0]?.from ?? Math.max(startOf(attempt), start), spans.at(-1)?.to ?? start];
  const share = (seconds: number): string => `${((100 * Math.max(0, seconds)) / length).toFixed(2)}%`;
  const pieces = spans.map(
    (span) => html`<span class="${span.part}" style="flex: ${(span.to - span.from).toFixed(2)} 1 0"></span>`,
  );
  const title = `${attempt.attemptId}: ${labelOf(attempt.shown)}, ${formatDuration(Math.max(0, to - from))}`;
  return html`<a class="track" href="${attemptLink(attempt)}" title="${title}" tabindex="-1"><span class="boot" style="left: min(${share(from - start)}, 100% - 6px); width: ${share(to - from)}">${pieces}</span></a>`;
}

function detailOf({ shown, attempts }: LaneSpending, gate: Gate | undefined): string | null {
  const seen = attempts.at(-1)?.seen;
  if (shown?.phase === "queued") return shown.waitsFor === "runner" ? "waits for the runner" : "waits for capacity";
  if (!seen || shown?.unreadable) return shown?.reason ?? null;
  if (gate) return gate.decision?.decision ?? (gate.openGate ? "waits for a decision" : "parked");
  return shown?.reason ?? seen.status?.progress ?? phaseName(seen);
}

function laneRow(spending: LaneSpending, { gates, now }: Overview, start: number): Html {
  const { lane, shown, machineType, nodeCount, attempts, estimatedHourlyUsd, leftOut } = spending;
  const [name, last] = [stackName(lane), attempts.at(-1)];
  const problems = new Set([shown ?? [], attempts.map((each) => each.shown)].flat().flatMap(parts.problemsOf));
  const isUnsaved = last?.seen && hasUnsavedEvidence(classify(last.seen));
  const earlier = attempts.length > MOST_BARS && html`<small>and ${attempts.length - MOST_BARS} earlier</small>`;
  return html`<tr id="${name}"><th scope="row">${last ? html`<a href="${attemptLink(last)}">${name}</a>` : name}<small>${describeMachines(machineType, nodeCount)}</small></th><td class="state">${shown && badge(labelOf(shown))} ${isUnsaved && badge("unsaved")} <small>${detailOf(spending, gates.get(name))}</small></td><td class="timeline">${earlier}${attempts.slice(-MOST_BARS).map((each) => bar(each, start, now - start))}${[...problems].map(problem)}</td><td class="money" data-label="Now">${showSum(estimatedHourlyUsd, [], hourly)}</td><td class="money" data-label="Spent">${showSum(sumCosts(attempts.map(({ cost }) => cost)).total, leftOut, usd)}</td></tr>`;
}

function lanesSection(overview: Overview, query: PageQuery): Html {
  const { now, since, gates } = overview;
  const ordered = overview.lanes
    .map((lane) => ({ lane, isLive: Number(isLive(lane)), at: Math.max(0, ...lane.attempts.map(startOf)) }))
    .sort((a, b) => b.isLive - a.isLive || b.at - a.at || b.lane.lane.issue - a.lane.lane.issue)
    .map(({ lane }) => lane);
  const textOf = (each: LaneSpending): string =>
    [
      stackName(each.lane),
      each.shown && labelOf(each.shown),
      detailOf(each, gates.get(stackName(each.lane))),
      each.machineType,
      each.attempts.at(-1)?.seen?.spec?.owner,
    ].join(" ");
  const { shown, form, links } = parts.paged(ordered, query, { size: LANES_ON_PAGE, textOf, what: "lanes" });
  const starts = shown.flatMap(({ attempts: [first] }) => (first && startOf(first)) || []);
  const start = Math.min(now - 1, Math.max(since, Math.min(...starts)));
  const axis = html`<th scope="col" class="timeline"><span class="axis"><span>${clock(start)}</span><span>now</span></span></th>`;
  const rows = html`<table class="lanes"><thead><tr><th scope="col">Lane</th><th scope="col">Status</th>${axis}<th scope="col" class="money">Now</th><th scope="col" class="money">Spent</th></tr></thead><tbody>${shown.map((lane) => laneRow(lane, overview, start))}</tbody></table>`;
  const key = html`<small>${PARTS.map((part) => html`<span class="key ${part}"></span>${part}`)}</small>`;
  const none = ordered.length === 0 && html`<p class="dim">No lanes in this period.</p>`;
  return section("lanes", html`Lanes ${key}`, [form, shown.length > 0 && rows, none, links]);
}

function plansSection({ plans, lanes }: Overview): Value {
  const byName = new Map(lanes.map((each) => [stackName(each.lane), each]));
  const rows = plans.map((plan) => {
    const labels = plan.lanes
      .map(({ lane }) => byName.get(stackName(lane))?.shown)
      .flatMap((shown) => (shown ? labelOf(shown) : []));
    const counts = [...groupBy(labels, (label) => label)].map(([label, { length }]) => `${length} ${label}`);
    const cells = [
      html`<a href="${parts.planLink(plan)}">${plan.name}</a>`,
      plan.issue,
      `${pluralize("lane", plan.lanes.length, true)}: ${counts.join(", ")}`,
    ];
    return { id: `plan-${plan.issue}-${plan.name}`, cells };
  });
  return rows.length > 0 && section("plans", "Plans", parts.table(["Plan", "Issue", "Lanes"], rows));
}

function tilesOf(overview: Overview): Html {
  const { lanes, gates, leaks, leftOut, leftOutNow, progress } = overview;
  const unpricedNow = leftOutNow.filter(({ lane }) => lane !== null);
  const unlessPartial = (figure: Value): Value => (progress ? "…" : figure);
  const leakCount = typeof leaks === "string" ? "unknown" : leaks.length;
  return html`<div id="tiles" class="tiles">${[
    tile("Being spent now", unlessPartial(showSum(overview.estimatedHourlyUsd, unpricedNow, hourly))),
    tile("Spent in this period", unlessPartial(showSum(overview.usdInPeriod, leftOut, usd))),
    tile("Live lanes", unlessPartial(lanes.filter(isLive).length)),
    tile("Open gates", unlessPartial([...gates.values()].filter(({ openGate }) => openGate).length)),
    tile("Leaks", unlessPartial(leakCount), leakCount !== 0),
  ]}</div>`;
}

export function overviewPage(site: Site, overview: Overview, query: PageQuery): Page {
  const { issue, seconds } = site.scope;
  const { progress } = overview;
  const needs = needsOf(overview);
  const gaps = [
    ...describeLeftOut("What is being spent now", overview.leftOutNow),
    ...describeLeftOut("What was spent", overview.leftOut),
  ];
  const reading =
    progress && ` ${progress.read} of ${progress.all} lanes have been read so far, and gates and leaks follow.`;
  return {
    title: `${needs.length > 0 ? `(${needs.length}) ` : ""}Lanes: ${site.project}`,
    isPartial: progress !== undefined,
    body: html`<h1 id="title">${issue === undefined ? "All issues" : `Only issue ${issue}`} <small>The last ${formatDuration(seconds)}. Money is estimated.${reading}</small></h1>${parts.needsPerson(site, needs)}${tilesOf(overview)}${gaps.length > 0 && html`<section id="gaps" class="dim">${gaps.map((text) => html`<p>${text}</p>`)}</section>`}${plansSection(overview)}${lanesSection(overview, query)}`,
  };
}
