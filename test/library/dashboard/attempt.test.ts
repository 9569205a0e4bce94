import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { expect } from "chai";
import { browserScenario, expectFits, shows, textOf } from "../../support/browser";
import { bootGuest, runGuest, sentinel } from "../../support/guest";
import { writePlan } from "../../support/runner";
import { until } from "../../support/until";

const SCREEN = ".xterm-rows > div";
const queryOf = (lane: string, attemptId: string) => `?lane=${lane}&attempt=${attemptId}`;

async function downloaded(page, name: string) {
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("link", { name, exact: true }).click(),
  ]);
  return readFileSync(await download.path());
}

/** Each plot's title, with the labels of its lines. */
const plotsOf = (page) =>
  page.$$eval("figure", (figures) =>
    figures.map((figure) =>
      [...figure.querySelectorAll("figcaption, .u-series:not(:first-child) .u-label")].map((each) => each.textContent),
    ),
  );

describe("the dashboard's page of an attempt", () => {
  browserScenario("shows the log as a terminal does, and follows it until the reader scrolls", async (rig, open) => {
    const [setup, second, third] = ["setup", "second", "third"].map((name) => rig.latch(name));
    const bar = `for i in {1..100}; do printf '\\r%d%% done' $i; done; echo`;
    const command = `seq -f 'line %g' 200; printf '\\033[31mred\\033[0m <img src=x>\\n'; ${bar}; ${second.wait}; echo second; ${third.wait}; echo third`;
    const { attemptId } = await bootGuest(rig, command, { setupCmd: `echo installing; ${setup.wait}` });
    const { page } = await open("", queryOf("issue-7", attemptId));
    await shows(page, SCREEN, "installing");
    setup.open();
    await shows(page, SCREEN, "100% done");
    expect((await textOf(page, SCREEN)).trimEnd()).to.match(/line 200\nred <img src=x>\n100% done$/);
    const color = await page
      .locator(SCREEN)
      .getByText("red", { exact: true })
      .evaluate((span) => getComputedStyle(span).color);
    const [red, green, blue] = color.match(/\d+/g).map(Number);
    expect(red).to.be.above(2 * Math.max(green, blue));
    second.open();
    await shows(page, SCREEN, "second");
    await expectFits(page, "running");

    await page.locator(".xterm textarea").focus();
    await page.keyboard.press("Home");
    await shows(page, SCREEN, /^line 1\n/);
    await page.keyboard.press("Tab");
    expect(await page.evaluate("document.activeElement.tagName")).to.not.equal("TEXTAREA");
    await page.locator("#fact-command dd").selectText();
    const place =
      "[String(getSelection()), Math.round(document.querySelector('#fact-command').getBoundingClientRect().top)]";
    await page.evaluate("scrollTo(0, 300)");
    const before = await page.evaluate(place);
    third.open();
    await shows(page, "#files", "workload.log");
    expect(await page.evaluate(place)).to.deep.equal(before);
    expect(await textOf(page, SCREEN)).to.match(/^line 1\n/);
    await page.getByRole("button", { name: "Follow the end" }).click();
    await shows(page, SCREEN, "third");

    await page.getByLabel("Search the log").fill("LINE 77");
    await page.keyboard.press("Enter");
    await shows(page, SCREEN, "line 77\n");
    expect((await downloaded(page, "Download")).equals((await rig.lanes("logs 7")).bytes)).to.be.true;
  });

  browserScenario(
    "has all that show has, searches a long log whole, and downloads files as files",
    async (rig, open) => {
      rig.checkout({ "train.py": "" });
      rig.write("train.py", "edited");
      const files = `mkdir many; for i in {1..600}; do echo $i > many/$i; done; echo '<script>1</script>' > '<b>ü".html'; echo x > .env
      head -c 20000000 /dev/urandom > big; sha256sum < big > big.sha`;
      const command = `echo the needle; seq 500000; ${files}; ${sentinel("long", { note: "x".repeat(60_000) })}`;
      const { attempt_id } = await runGuest(rig, command, { env: { SEED: "3" } });
      await rig.gone();
      const { page, url } = await open("", queryOf("issue-7", attempt_id));
      const shown = await rig.succeeds("show 7");
      for (const fact of [
        shown.code.commit.slice(0, 12),
        "M train.py",
        "SEED=3",
        shown.owner,
        shown.launched_at.slice(11, 19),
        "e2-standard-2",
      ])
        expect(await textOf(page, "#ran")).to.include(fact);
      expect(await textOf(page, "#sentinels")).to.include("The note is cut here");
      expect(String(await downloaded(page, "issue-7-long.json"))).to.include("x".repeat(60_000));

      await shows(page, SCREEN, "500000");
      await page.getByLabel("Search the log").fill("needle");
      await page.keyboard.press("Enter");
      await shows(page, "#log .note", "1: the needle");

      expect(await textOf(page, "#files tbody tr:first-child")).to.match(/\.env.*left out/);
      expect(String(await downloaded(page, 'outputs/<b>ü".html'))).to.equal("<script>1</script>\n");
      const digest = createHash("sha256")
        .update(await downloaded(page, "outputs/big"))
        .digest("hex");
      expect(String(await downloaded(page, "outputs/big.sha"))).to.include(digest);
      await page.getByLabel("Filter the files").fill("many/99");
      await page.keyboard.press("Enter");
      expect(String(await downloaded(page, "outputs/many/99"))).to.equal("99\n");
      await expectFits(page, "ended");

      const object = `issue-7/${attempt_id}/outputs/big`;
      await rig.bucket.write(object, Buffer.alloc(20_000_000));
      const damaged = fetch(`${url}file${queryOf("issue-7", attempt_id)}&path=outputs/big`).then((answer) =>
        answer.arrayBuffer(),
      );
      expect(
        await damaged.then(
          () => "whole",
          () => "broken off",
        ),
      ).to.equal("broken off");
    },
  );

  browserScenario("goes on updating after it has called a silent guest dead", async (rig, open) => {
    const latch = rig.latch();
    const { attemptId } = await bootGuest(rig, `echo hello; ${latch.wait}; echo again`);
    await rig.logged("hello");
    await rig.fault("metadata-error", { path: "guest-attributes", status: 503 });
    await rig.fault("store-error", { instance: "eps-issue-7", path: "status.json", status: 503 });
    const { page } = await open("", queryOf("issue-7", attemptId));
    await shows(page, "#title .status", "dead");
    await rig.fault("clear");
    await shows(page, "#title .status", "running");
    latch.open();
    await shows(page, "#title .status", "done");
    await shows(page, SCREEN, "again");
  });

  browserScenario("plots across retries, and a plan's page has its graph, results and curves", async (rig, open) => {
    const latch = rig.latch();
    const steps = (from, to) =>
      `awk -v lr=$LR 'BEGIN { for (i = ${from}; i <= ${to}; i++) printf "{\\"step\\": %d, \\"loss\\": %f}\\n", i, 2 * exp(-i * lr) }' >> "$EPS_METRICS_PATH"`;
    const train = `echo 80 > "$LANES_SANDBOX_GPU_UTILIZATION"; touch state; if [ -z "$EPS_RESUMED_FROM" ]; then ${steps(1, 50)}; ${latch.wait}; fi; ${steps(51, 100)}; sleep 3`;
    writePlan(rig, {
      sweep: {
        matrix: { LR: ["0.1", "0.02"] },
        workloadCmd: train,
        intent: "eval",
        spotTolerant: true,
        retries: 1,
        gate: true,
      },
      report: { needs: "sweep", workloadCmd: "true" },
    });
    const running = rig.lanes("plan run plan.yaml");
    const first = await rig.pollUntil("the first steps", ({ metrics }) => metrics?.step === 50, "issue-7-sweep-0-1");
    const { page, url } = await open();
    await page.getByRole("link", { name: "plan", exact: true }).click();
    await shows(page, "#issue-7-sweep-0-1", "50");
    await rig.fault("preempt", { instance: "eps-issue-7-sweep-0-1" });
    await rig.pollUntil("the retry", ({ attempt_id }) => attempt_id !== first.attempt_id, "issue-7-sweep-0-1");
    latch.open();
    const { lanes } = (await running).json;
    await shows(page, "#attention", /plan approve --issue 7 --name plan sweep-0-1.*sweep-0-02/s);
    expect(await page.locator("#graph .box title").allTextContents()).to.deep.equal([
      "sweep-0-1: gate",
      "sweep-0-02: gate",
      "report: waiting, after sweep-0-1, sweep-0-02",
    ]);
    await until("both curves", async () => (await plotsOf(page)).filter(({ length }) => length === 3).length === 2);
    expect(await plotsOf(page)).to.deep.include(["loss", "sweep-0-1", "sweep-0-02"]);
    const { charts } = await (await fetch(`${url}charts?issue=7&plan=plan`)).json();
    expect(charts.find(({ title }) => title === "loss").lines.map(({ points }) => points.length)).to.deep.equal([
      100, 100,
    ]);
    await page.locator("#results").getByRole("link", { name: "LR" }).click();
    await shows(page, "#results tbody tr:first-child", "sweep-0-02");
    expect(String(await downloaded(page, "Download as CSV"))).to.equal(
      (await rig.lanes("plan results plan.yaml --csv --sort LR")).stdout,
    );
    await page.locator("figure").first().waitFor();
    await expectFits(page, "plan");

    await page.locator("#box-sweep-0-1").click();
    await until("the plots", async () => (await plotsOf(page)).length === 2);
    expect(await plotsOf(page)).to.have.deep.members([
      ["GPU use, %", "GPU 0"],
      ["loss", ...lanes[0].attempts],
    ]);
    await rig.succeeds("plan approve plan.yaml sweep-0-1 --note good");
    await shows(page, "#fact-decision", /approved by .*: good/);
    await expectFits(page, "retried");
    await page.goto(url);
    await shows(page, "#issue-7-sweep-0-1", "approved");
    expect(await textOf(page, "#attention h3")).to.equal("issue-7-sweep-0-02 waits at the gate review");
  });
});
