// A plan's page: its graph, its results, and its lanes' curves over each other.
import { laneWord, parseStackName } from "../../../lanes/names";
import { showSum } from "../../../lanes/state/left-out";
import { showMetric } from "../../../lanes/state/metrics";
import { gateCommands } from "../../../lanes/state/next-step";
import type { PlanDetail } from "../../../stacks/dashboard/plan";
import type { PlanResult } from "../../../stacks/plan/report";
import { columnsOf, resultsOf, type Column, type LaneResult, type PlanResults } from "../../../stacks/plan/results";
import { html, type Html, type Value } from "../html";
import { linkTo, type PlanQuery } from "../query";
import { graphOf } from "./graph";
import type { Page, Site } from "./layout";
import { badge, needsPerson, noteOf, plots, problem, section, table, usd, type Need } from "./parts";

const linkOf = ({ lane, attempt_id }: Pick<LaneResult, "lane" | "attempt_id">): string | undefined =>
  attempt_id ? linkTo("", { lane, attempt: attempt_id }) : undefined;

/** A column may go while the page is open, when a lane is run again. The order is then the plan's. */
export function sortedResults(result: PlanResult, { sort, desc }: PlanQuery): PlanResults {
  const unsorted = resultsOf(result, {});
  const isColumn = columnsOf(unsorted.lanes).some(({ title }) => title === sort);
  return isColumn ? resultsOf(result, { sort, desc: desc !== undefined }) : unsorted;
}

function needsOf({ issue, plan, lanes }: PlanResult): Need[] {
  return lanes.flatMap((each): Need[] => {
    const { name, lane, state, gate, note, sentinels, attempt_id } = each;
    const word = laneWord(parseStackName(lane));
    const link = attempt_id ? html`<a href="${linkOf(each)}">${name}</a>` : name;
    const need = (title: string, commands: string[], body: Value = html`<p>${note}</p>`): Need[] => [
      { id: name, title: html`${link} ${title}`, body, commands },
    ];
    if (state === "gate")
      return need(
        `waits at the gate ${gate}`,
        gateCommands(lane, { issue, name: plan }),
        sentinels.filter((one) => one.blocks_pipeline).map(noteOf),
      );
    if (state === "unsaved") return need("has unsaved evidence", [`lanes rescue ${word}`]);
    return ["failed", "lost", "refused"].includes(state) ? need(`is ${state}`, [`lanes show ${word}`]) : [];
  });
}

function resultsTable({ lanes }: PlanResults, { issue, plan, sort, desc }: PlanQuery): Html {
  const columns = columnsOf(lanes);
  const heading = ({ title }: Column): Html => {
    const turns = title === sort && desc === undefined;
    const arrow = title === sort && (turns ? " ↑" : " ↓");
    return html`<a href="${linkTo("", { issue, plan, sort: title, desc: turns ? "yes" : undefined })}#results">${title}${arrow}</a>`;
  };
  const cell = (lane: LaneResult, { kind, key, valueOf }: Column): Value => {
    if (kind !== "lane") return showMetric(valueOf(lane));
    if (key === "name") return linkOf(lane) ? html`<a href="${linkOf(lane)}">${lane.name}</a>` : lane.name;
    return key === "state" ? badge(lane.state) : showSum(lane.usd, [], usd);
  };
  return table(
    columns.map(heading),
    lanes.map((lane) => ({ id: lane.lane, cells: columns.map((column) => cell(lane, column)) })),
  );
}

export function planPage(site: Site, { result, charts }: PlanDetail, query: PlanQuery): Page {
  const { issue, plan, sort, desc } = query;
  const results = sortedResults(result, query);
  const warnings = [...results.warnings, ...result.warnings.filter(({ code }) => code !== "code_differs")];
  const csv = html`<span class="tabs"><a href="${linkTo("results", { issue, plan, sort, desc })}">Download as CSV</a></span>`;
  const sections = [
    needsPerson(site, needsOf(result)),
    section("graph", "Lanes", [
      result.status !== "gate" && result.note && html`<p class="dim">${result.note}</p>`,
      graphOf(result.lanes, linkOf),
    ]),
    section("results", html`Results ${csv}`, [
      warnings.map(({ note }) => html`<p class="warning">${note}</p>`),
      resultsTable(results, query),
    ]),
    charts.charts.length + charts.problems.length > 0 &&
      section("curves", "Curves", [charts.problems.map(problem), plots(linkTo("charts", { issue, plan }))]),
  ];
  return {
    title: `${plan} of issue ${issue}: ${result.status}`,
    body: html`<h1 id="title">The plan “${plan}” ${badge(result.status)} <small>Issue ${issue}, ${showSum(result.cost_usd, result.left_out, usd)} so far</small></h1>${sections}`,
  };
}
