import { request } from "node:http";
import { expect } from "chai";
import { send } from "../../../cloud/http";
import { OverviewReader } from "../../../stacks/dashboard/overview";
import { browserScenario, expectFits, shows, textOf } from "../../support/browser";
import { bootGuest, runGuest, sentinel } from "../../support/guest";
import { writePlan } from "../../support/runner";
import { scenario } from "../../support/scenario";
import { until } from "../../support/until";

const MARKUP = "<img src=x onerror=alert(1)><script>document.title=1</script>";

describe("the dashboard's first page", () => {
  browserScenario(
    "puts what needs a person first, with commands that work, and agrees with cost and audit",
    async (rig, open) => {
      await rig.fault("deny-self-delete", { instance: "eps-issue-9" });
      await rig.fault("store-error", { instance: "eps-issue-10", path: "outputs", status: 403 });
      const [live, , , unsaved] = await Promise.all([
        bootGuest(rig, "echo hello; sleep 600", {
          stack: "issue-7-gpu",
          intent: "lora-7b",
          spotTolerant: true,
          heartbeat: "30s",
        }),
        runGuest(rig, sentinel("g-1", { gate: "review", note: `${MARKUP}\nsecond line` }), { stack: "issue-8" }),
        runGuest(rig, "true", { stack: "issue-9" }),
        runGuest(rig, "echo 1 > out", { stack: "issue-10", saveTimeout: "10s" }),
      ]);
      await Promise.all([rig.logged("hello", "issue-7-gpu"), rig.gone("issue-8")]);
      const { page, url, run } = await open("--sandbox");
      await shows(page, "#attention", "waits at the gate review");
      expect(await page.locator("main > section").first().getAttribute("id")).to.equal("attention");
      expect(await textOf(page, "#attention .note")).to.equal(`${MARKUP}\nsecond line`);
      expect(await page.locator("main img, main script").count()).to.equal(0);
      const rescue = `lanes rescue 10 --attempt ${unsaved.attempt_id} --sandbox`;
      expect(await page.locator("#attention code").allTextContents()).to.have.members([
        "lanes audit --delete --sandbox",
        rescue,
        "lanes park 8 --sandbox",
      ]);
      const [cost, audit, poll] = await Promise.all(
        ["cost", "audit", "poll 7-gpu"].map(async (words) => (await rig.lanes(words)).json),
      );
      expect(await textOf(page, "#tiles"))
        .to.include(`$${cost.estimated_hourly_usd_now.toFixed(2)}/h`)
        .and.include("Leaks2");
      expect(audit.records.filter(({ reason }) => ["stopped", "unsaved-evidence"].includes(reason))).to.have.length(2);
      expect(await textOf(page, "#issue-7-gpu")).to.include(`$${poll.estimated_hourly_usd.toFixed(2)}/h`);
      await expectFits(page, "overview");

      await page.locator("#need-gate-issue-8 button").focus();
      await page.keyboard.press("Enter");
      const copied = await until("the copy", () => page.evaluate("navigator.clipboard.readText()"));
      await page.locator("#issue-9 th a").selectText();
      await rig.succeeds(copied.replace("lanes ", ""));
      await shows(page, "#issue-8", "parked");
      expect(await textOf(page, "#attention")).to.not.include("gate");
      await rig.succeeds("cancel 7-gpu");
      await shows(page, "#issue-7-gpu", "cancelled");
      expect(await page.evaluate("String(getSelection())")).to.equal("issue-9");

      await page.goto(`${url}?lane=issue-10&attempt=${unsaved.attempt_id}`);
      expect(await textOf(page, "#verdict"))
        .to.include(rescue)
        .and.include(unsaved.kept_disk.expires_at);
      await expectFits(page, "unsaved");
      await page.goto(url);
      await page.locator("#issue-9 th a").click();
      await shows(page, "#verdict", "still bills");

      const one = await open("--issue 9");
      expect(await textOf(one.page, "main"))
        .to.include("Only issue 9")
        .and.include("Leaks1")
        .and.not.include("issue-10");

      // The routes of 0.1.0, as a program without a browser sees them.
      const get = (address, more = {}) => send({ url: address, accept: [404, 405], ...more });
      expect(String((await get(`${url}?lane=issue-7-gpu&attempt=${live.attemptId}`)).body)).to.include(
        "<pre>hello\n</pre>",
      );
      const refused = [
        get(new URL("/", url).href),
        get(url, { method: "POST" }),
        get(`${url}?lane=..&attempt=x`),
        get(`${url}?lane=issue-9&attempt=att-none`),
        get(`${url}?issue=9&plan=none`),
        get(`${url}file?lane=issue-10&attempt=${unsaved.attempt_id}&path=../lease.json`),
      ];
      expect((await Promise.all(refused)).map(({ status }) => status)).to.deep.equal([404, 405, 404, 404, 404, 404]);
      run.child.kill();
      await run;
      await shows(page, "#trouble", "cannot reach `lanes dashboard`");
    },
  );

  browserScenario("says when it cannot reach the cloud, keeps what it had, and recovers", async (rig, open) => {
    const latch = rig.latch();
    const { attemptId } = await bootGuest(rig, `echo hello; ${latch.wait}`, { heartbeat: "30s" });
    await rig.logged("hello");
    const { page, url } = await open();
    const attempt = await page.context().newPage();
    await attempt.goto(`${url}?lane=issue-7&attempt=${attemptId}`);
    await rig.fault("store-error", { who: "client", op: "all", status: 503 });
    for (const each of [page, attempt]) {
      await shows(each, "#trouble", /cannot reach the cloud.* \d+s old/);
      expect(await textOf(each, "main .status")).to.equal("running");
    }
    await expectFits(page, "outage");
    await rig.fault("clear");
    latch.open();
    for (const each of [page, attempt]) {
      await shows(each, "main .status", "done");
      await shows(each, "#trouble", /^$/);
    }
  });

  browserScenario("lets another site read nothing, even one that knows the address", async (rig, open) => {
    const { page, url } = await open();
    const other = await rig.serve((_, response) => response.end("<title>Another site</title>"));
    await page.goto(other.replace("127.0.0.1", "localhost"));
    const outcomes = await page.evaluate(`Promise.allSettled([
      fetch("${url}"),
      fetch("${url}", { mode: "no-cors" }),
      new Promise((onload, onerror) => document.head.append(Object.assign(document.createElement("script"), { src: "${url}main.js", onload, onerror }))),
    ]).then((all) => all.map(({ status }) => status))`);
    expect(outcomes).to.deep.equal(["rejected", "rejected", "rejected"]);
    const rebound = await new Promise((resolve) => request(url, { headers: { host: "other.example" } }, resolve).end());
    expect(rebound.resume().statusCode).to.equal(403);
  });

  browserScenario(
    "shows a plan's hold at an invalid sentinel, and the command of a setup that failed",
    async (rig, open) => {
      writePlan(rig, {
        unsure: { workloadCmd: 'echo "{" > "${EPS_LOG_PATH%/*}/issue-7-gate.json"' },
        broken: { setupCmd: "echo no-such-package; false", workloadCmd: "true" },
      });
      await rig.lanes("plan run plan.yaml");
      const { page } = await open();
      await shows(page, "#attention", /invalid sentinel issue-7-gate.json.*plan approve --issue 7 --name plan unsure/s);
      await page.locator("#issue-7-broken th a").click();
      await shows(page, ".xterm-rows", "no-such-package");
      expect(await textOf(page, "#fact-setup")).to.include("echo no-such-package; false");
      expect(await textOf(page, "#verdict")).to.include("lanes logs 7-broken --setup");
    },
  );

  browserScenario(
    "shows many lanes as they are read, claims no total until then, and pages them",
    async (rig, open) => {
      const { attempt_id } = await runGuest(rig, "true", { stack: "issue-1" });
      await rig.gone("issue-1");
      for (const name of ["lease.json", `${attempt_id}/spec.json`, `${attempt_id}/result.json`]) {
        const text = String((await rig.bucket.read(`issue-1/${name}`)).body);
        const copy = (issue) => {
          const renamed = (each) => each.replaceAll(attempt_id, `${attempt_id}${issue}`);
          return rig.bucket.write(renamed(`issue-${issue}/${name}`), Buffer.from(renamed(text)));
        };
        await Promise.all(Array.from({ length: 119 }, (_, index) => copy(index + 2)));
      }
      await rig.fault("store-hang", { who: "client", op: "read", path: attempt_id + 120 });
      const { page } = await open();
      await shows(page, "#title", "119 of 120 lanes have been read");
      expect(await textOf(page, "#tiles b")).to.not.match(/\d/);
      await rig.fault("clear");
      await shows(page, "#lanes nav", "1 to 100 of 120");
      await page.getByRole("link", { name: "Next" }).click();
      await shows(page, "#lanes nav", "101 to 120 of 120");
    },
  );

  scenario("does not read an ended lane again, until it is launched again", async (rig) => {
    await runGuest(rig, "true");
    await rig.gone();
    const names = [];
    const { bucket } = rig.session.cloud;
    const watched = Object.create(bucket);
    for (const method of ["read", "stat", "list", "listFolders"])
      watched[method] = (name, ...rest) => (names.push(name), bucket[method](name, ...rest));
    const reader = new OverviewReader(
      { ...rig.session, cloud: { ...rig.session.cloud, bucket: watched } },
      { seconds: 3600 },
    );
    const attempts = async () => (await reader.read()).lanes[0].attempts.length;
    expect(await attempts()).to.equal(1);
    names.length = 0;
    expect(await attempts()).to.equal(1);
    // A slow machine may pause for so long that the lease is checked.
    expect(names.filter((name) => name.startsWith("issue-7/att-"))).to.be.empty;
    await bootGuest(rig, "sleep 600");
    expect(await attempts()).to.equal(2);
  });
});
