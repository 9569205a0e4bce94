// The dashboard in Chromium: among many lanes, and while a log grows.
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { OverviewReader } from "../stacks/dashboard/overview";
import { launchBrowser, startDashboard, WIDE } from "../test/support/chromium";
import { bootGuest } from "../test/support/guest";
import type { Rig } from "../test/support/rig";
import { fill } from "./fleet";
import { inTurn, onSandbox, secondsSince, timed, type Benchmark, type Row } from "./measure";

const LANES = 1_000;
const OPEN_SECONDS = 30;

async function withPage<T>(work: (page) => Promise<T>): Promise<T> {
  const browser = await launchBrowser();
  try {
    return await work(await browser.newPage({ viewport: WIDE }));
  } finally {
    await browser.close();
  }
}

/** The page is opened the moment that the command has printed its address. */
async function openCold(rig: Rig, page): Promise<Record<"first" | "all" | "again", number>> {
  const { url, run } = await startDashboard(rig);
  const began = Date.now();
  const untilRows = async (): Promise<void> => {
    await page.goto(url);
    await page.locator(".lanes tbody a").first().waitFor();
  };
  try {
    const first = await timed(untilRows);
    await page.locator('#page[data-partial=""]').getByText(`1 to 100 of ${LANES}`).waitFor({ timeout: 120_000 });
    const all = secondsSince(began);
    return { first, all, again: await timed(untilRows) };
  } finally {
    await page.goto("about:blank");
    run.child.kill();
  }
}

/** The requests for lanes' own objects, while the overview is read again as often as an open tab does. */
async function requestsWhileOpen(rig: Rig): Promise<number> {
  const { bucket } = rig.session.cloud;
  let count = 0;
  const counting = Object.create(bucket);
  for (const method of ["read", "stat", "list", "listFolders"])
    counting[method] = (name, ...rest) => ((count += Number(name.startsWith("issue-"))), bucket[method](name, ...rest));
  const reader = new OverviewReader(
    { ...rig.session, cloud: { ...rig.session.cloud, bucket: counting } },
    { seconds: 86_400 },
  );
  await reader.read();
  count = 0;
  for (const began = Date.now(); secondsSince(began) < OPEN_SECONDS; await sleep(2_000)) await reader.read();
  return count;
}

const overview =
  (kind: "ended" | "running"): Benchmark =>
  (runs = 3) =>
    onSandbox(
      async (rig): Promise<Row[]> => {
        const [times] = await withPage((page) => inTurn(runs, [() => openCold(rig, page)]));
        const of = (key: string): Pick<Row, "unit" | "lanes"> => ({ unit: "s", lanes: times.map((each) => each[key]) });
        const rows: Row[] = [
          { what: `overview of 1,000 ${kind} lanes, first rows`, ...of("first"), target: 2 },
          { what: "  all lanes read", ...of("all") },
          { what: "  opened again", ...of("again"), target: 2 },
        ];
        if (kind === "ended")
          rows.push({
            what: `  reads of lanes in the next ${OPEN_SECONDS} s`,
            unit: "requests",
            lanes: [await requestsWhileOpen(rig)],
            target: 0,
          });
        return rows;
      },
      (rig) => fill(rig, kind, LANES),
    );

export const endedOverview = overview("ended");
export const runningOverview = overview("running");

export const logLine: Benchmark = (runs = 10) =>
  onSandbox(async (rig) => {
    const source = rig.write("lines", "");
    const { attemptId } = await bootGuest(rig, `tail -f ${source}`);
    await rig.pollUntil("the workload", ({ phase }) => phase === "workload");
    const { url, run } = await startDashboard(rig);
    const measure = async (page, round: number): Promise<number> => {
      // The pause moves each line to another moment in the page's rhythm of requests.
      await sleep((round * 370) % 1_000);
      appendFileSync(source, `line ${round}.\n`);
      await page.waitForFunction(
        (line) => document.querySelector(".xterm-rows").textContent.includes(line),
        `line ${round}.`,
      );
      const shownAt = Date.now();
      return secondsSince(rig.events("object").findLast(({ name }) => name.includes("/log/")).t, shownAt);
    };
    const [seconds] = await withPage(async (page) => {
      await page.goto(`${url}?lane=issue-7&attempt=${attemptId}`);
      return inTurn(runs, [(round) => measure(page, round)]);
    }).finally(() => run.child.kill());
    return [{ what: "a log line, from the record to the page", unit: "s", lanes: seconds, target: 3 }];
  });
