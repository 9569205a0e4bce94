// Which address gives what.
import { readFile } from "node:fs/promises";
import { withSignal } from "../../lanes/context";
import { laneError } from "../../lanes/errors";
import { stackName } from "../../lanes/names";
import type { Observation } from "../../lanes/state/observe";
import { AttemptReader, isAtRest, type AttemptDetail } from "../../stacks/dashboard/attempt";
import { findFile, verifiedBytes } from "../../stacks/dashboard/file";
import { readLogPiece, searchLog, streamLog } from "../../stacks/dashboard/log";
import { OverviewReader, type Overview } from "../../stacks/dashboard/overview";
import { PlanDetailReader, type PlanDetail } from "../../stacks/dashboard/plan";
import { orError } from "../../stacks/fleet/or-error";
import { resultsCsv } from "../../stacks/plan/results-csv";
import type { Session } from "../../stacks/session";
import { chooseNode } from "../../stacks/target";
import { builtFile } from "../../util/package";
import { Deadline, waitForAny } from "../../util/waiting";
import { download, jsonAnswer, plainAnswer, statusOfError, typed, type Answer } from "./answer";
import { attemptPage, logOf } from "./pages/attempt";
import { layout, type Page, type Site } from "./pages/layout";
import { overviewPage } from "./pages/overview";
import { planPage, sortedResults } from "./pages/plan";
import * as queries from "./query";
import { parseQuery, type AttemptQuery, type PlanQuery } from "./query";
import { Refreshing, type Freshness } from "./refreshing";

const ASSETS = new Map([
  ["main.js", "text/javascript"],
  ["main.css", "text/css"],
]);

/** How long a page waits for a newer reading than the one that it could have now, and for its first. */
const WAIT_SECONDS = { newer: 1, first: 10, firstOfMany: 0.5 };
/** With more lanes than this, the first page shows those that have been read so far. */
const MANY_LANES = 100;
const RESTING_PAUSE_SECONDS = 5;
const MOST_OPEN_PAGES = 32;
const LOG_BYTES = { inPage: 64 << 10, piece: 2 << 20 };

export class Routes {
  private readonly fleet: OverviewReader;
  private readonly overview: Refreshing<Overview>;
  private readonly attempts = new Map<string, Refreshing<AttemptDetail>>();
  private readonly plans = new Map<string, Refreshing<PlanDetail>>();

  constructor(
    private readonly session: Session,
    private readonly site: Site,
  ) {
    this.fleet = new OverviewReader(session, site.scope);
    this.overview = new Refreshing(() => this.fleet.read());
  }

  /** Begins the first scan while the user is still opening the address. */
  warmUp(): void {
    void this.overview.get(0);
  }

  /** `signal` fires when the browser no longer waits. */
  async answer(path: string, query: URLSearchParams, signal: AbortSignal): Promise<Answer> {
    const asset = ASSETS.get(path);
    if (asset) return typed(asset, await readFile(builtFile("dashboard", path)));
    const session = withSignal(this.session, signal);
    if (query.has("lane")) return this.ofAttempt(session, path, query);
    if (query.has("plan")) return this.ofPlan(path, parseQuery(queries.planQuery, query));
    return path === "" ? this.ofOverview(parseQuery(queries.pageQuery, query)) : NO_ROUTE;
  }

  private async page<Value>(
    reading: Freshness & { value?: Value },
    render: (value: Value) => Page | Promise<Page>,
  ): Promise<Answer> {
    const page = reading.value && (await render(reading.value));
    const status = page ? 200 : statusOfError(reading.error);
    return { ...typed("text/html", layout(this.site, reading, page)), status };
  }

  private async ofOverview(query: queries.PageQuery): Promise<Answer> {
    const render = (overview: Overview): Page => overviewPage(this.site, overview, query);
    if (this.overview.value) return this.page(await latest(this.overview), render);
    for (const deadline = new Deadline(WAIT_SECONDS.first); ;) {
      const reading = await this.overview.get(WAIT_SECONDS.firstOfMany);
      if (reading.value ?? reading.error ?? deadline.passed()) return this.page(reading, render);
      const part = await this.fleet.soFar();
      if (part?.progress && part.progress.all > MANY_LANES)
        return this.page({ value: part, readAt: part.now, waitedSeconds: 0 }, render);
    }
  }

  private async ofAttempt(session: Session, path: string, search: URLSearchParams): Promise<Answer> {
    const query = parseQuery(queries.attemptQuery, search);
    const { lane, attempt } = query;
    const source = recent(this.attempts, `${stackName(lane)}/${attempt}`, () => {
      const reader = new AttemptReader(this.session, lane, attempt);
      return new Refreshing(
        () => reader.read(),
        ({ seen }) => (isAtRest(seen) ? RESTING_PAUSE_SECONDS : 0),
      );
    });
    if (path === "") return this.page(await latest(source), (detail) => this.attemptPage(session, detail, query));
    const detail = await known(source);
    if (path === "charts") return jsonAnswer(detail.charts);
    if (path === "file") return fileOf(session, detail.readable, parseQuery(queries.fileQuery, search).path);
    const { log, node } = logOf(detail, query);
    const seen = chooseNode(detail.readable, node);
    if (path === "whole-log") {
      const name = [stackName(lane), attempt, ...(seen.node === undefined ? [] : [`node-${node}`]), log].join("-");
      return download(`${name}.log`, streamLog(session, seen, log));
    }
    if (path === "search")
      return jsonAnswer(await searchLog(session, seen, log, parseQuery(queries.searchQuery, search).text));
    if (path !== "log") return NO_ROUTE;
    const { position, lastChunk } = parseQuery(queries.logQuery, search);
    const cursor = position === undefined ? undefined : { position, lastChunk };
    const { bytes, ...piece } = await readLogPiece(session, seen, { log, cursor, mostBytes: LOG_BYTES.piece });
    const { headers } = download("log", bytes);
    return { headers: { ...headers, "lanes-log": JSON.stringify(piece) }, body: bytes };
  }

  /** Its first answer has the end of the log as text, for a reader without scripts. */
  private async attemptPage(session: Session, detail: AttemptDetail, query: AttemptQuery): Promise<Page> {
    const { log, node } = logOf(detail, query);
    const seen = chooseNode(detail.readable, node);
    if (query.refresh) return attemptPage(this.site, detail, query, "");
    const reading = orError(readLogPiece(session, seen, { log, mostBytes: LOG_BYTES.inPage }));
    const end = await waitForAny([reading], WAIT_SECONDS.newer, session.signal);
    const text = end?.error ? `The log cannot be read: ${end.error.message}` : (end?.found.bytes.toString() ?? "");
    return attemptPage(this.site, detail, query, text);
  }

  private async ofPlan(path: string, query: PlanQuery): Promise<Answer> {
    const { issue, plan: name } = query;
    const source = recent(this.plans, `${issue}/${name}`, () => {
      const reader = new PlanDetailReader(this.session, { issue, name });
      return new Refreshing(() => reader.read());
    });
    if (path === "") return this.page(await latest(source), (detail) => planPage(this.site, detail, query));
    const { result, charts } = await known(source);
    if (path === "charts") return jsonAnswer(charts);
    return path === "results"
      ? download(`issue-${issue}-${name}.csv`, resultsCsv(sortedResults(result, query)))
      : NO_ROUTE;
  }
}

const NO_ROUTE = plainAnswer(404, "The dashboard has no such page.");

const latest = <Value>(source: Refreshing<Value>): ReturnType<Refreshing<Value>["get"]> =>
  source.get(source.value ? WAIT_SECONDS.newer : WAIT_SECONDS.first);

/** For the parts of a page, which the page's own requests keep fresh. */
async function known<Value>(source: Refreshing<Value>): Promise<Value> {
  const { value, error } = await source.get(source.value ? 0 : WAIT_SECONDS.first);
  if (value) return value;
  throw error instanceof Error ? error : laneError("lookup_failed", "The cloud has not answered.");
}

/** Forgets the page that was asked for longest ago. */
function recent<Value>(pages: Map<string, Value>, key: string, make: () => Value): Value {
  const value = pages.get(key) ?? make();
  pages.delete(key);
  pages.set(key, value);
  for (const old of [...pages.keys()].slice(0, -MOST_OPEN_PAGES)) pages.delete(old);
  return value;
}

async function fileOf(session: Session, seen: Observation, path: string): Promise<Answer> {
  const file = await findFile(session, seen, path);
  return file ? download(path, verifiedBytes(file), file.size) : plainAnswer(404, "The record has no such file.");
}
