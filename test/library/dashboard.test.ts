import { once } from "node:events";
import { createInterface } from "node:readline";
import { expect } from "chai";
import which from "which";
import { send } from "../../cloud/http";
import { bootGuest, runGuest, sentinel } from "../support/guest";
import { start } from "../support/processes";
import { scenario } from "../support/scenario";
import { until } from "../support/until";

const MARKUP = "<img src=x onerror=alert(1)><script>document.title=1</script>";
const QUIET = [
  "disable-gpu",
  "disable-quic",
  "no-first-run",
  "disable-background-networking",
  "disable-component-update",
  "disable-sync",
];
const browser =
  process.env.CHROMIUM ??
  ["chromium", "chromium-browser", "google-chrome"].map((name) => which.sync(name, { nothrow: true })).find(Boolean);

async function rendered(rig, url) {
  const flags = [
    ...QUIET,
    "headless",
    "dump-dom",
    `user-data-dir=${rig.folder}/browser`,
    "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ...(process.getuid() === 0 ? ["no-sandbox"] : []),
  ];
  const run = await start(browser, [...flags.map((flag) => `--${flag}`), url], { env: rig.env });
  expect(run.code, run.stderr).to.equal(0);
  return run.stdout;
}

async function checkDashboard(rig, load) {
  await rig.fault("deny-self-delete", { instance: "eps-issue-8" });
  const [live, gate] = await Promise.all([
    bootGuest(rig, `echo '${MARKUP}'; sleep 600`, { intent: "lora-7b", heartbeat: "30s" }),
    runGuest(rig, `touch '<b>file'; ${sentinel("g-1", { gate: "review", note: MARKUP })}`, { stack: "issue-8" }),
  ]);
  await rig.logged("script");
  const dashboard = rig.lanes("dashboard");
  try {
    const { url } = JSON.parse((await once(createInterface(dashboard.child.stdout), "line"))[0]);
    const pages = [
      await load(url),
      await load(`${url}?lane=issue-7&attempt=${live.attemptId}`),
      await load(`${url}?lane=issue-8&attempt=${gate.attempt_id}`),
    ];
    for (const page of pages)
      expect(page)
        .to.match(/(&lt;|&#60;)img src=x/)
        .and.not.match(/<img|<script|<b>file/);
    expect(pages[0])
      .to.include("$2.54/h")
      .and.include("review")
      .and.match(/eps-issue-8<\/td><td>instance<\/td><td>stopped/)
      .and.include('class="work"');
    expect(pages[2]).to.match(/outputs\/(&lt;|&#60;)b(&gt;|&#62;)file/);
    const statusOf = async (request) => (await send({ ...request, accept: [404, 405] })).status;
    expect([
      await statusOf({ url: new URL("/", url).href }),
      await statusOf({ url, method: "POST" }),
      await statusOf({ url: `${url}?lane=..&attempt=x` }),
    ]).to.deep.equal([404, 405, 404]);
    dashboard.child.kill();
    await until(
      "the dashboard's end after SIGTERM",
      () => (dashboard.child.exitCode ?? dashboard.child.signalCode) !== null,
    );
  } finally {
    dashboard.child.kill("SIGKILL");
  }
}

describe("the dashboard", () => {
  const title = "shows money, gates, leaks, logs and manifests, and keeps users' text as text";
  if (browser) scenario(`${title}, in Chromium`, (rig) => checkDashboard(rig, (url) => rendered(rig, url)));
  else
    scenario(`${title}, without a browser`, (rig) =>
      checkDashboard(rig, async (url) => (await send({ url })).body.toString()),
    );
});
