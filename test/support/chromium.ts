// Real Chromium, which can reach nothing but loopback, and a dashboard for it to look at.
import { once } from "node:events";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";
import which from "which";
import type { Rig } from "./rig";

export const CHROMIUM =
  process.env.CHROMIUM ??
  ["chromium", "chromium-browser", "google-chrome"].map((name) => which.sync(name, { nothrow: true })).find(Boolean);

export const WIDE = { width: 1280, height: 900 };

export const launchBrowser = () =>
  chromium.launch({
    executablePath: CHROMIUM,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    ],
  });

export async function startDashboard(rig: Rig, flags = "") {
  const run = rig.lanes(`dashboard ${flags}`.trim());
  const { url } = JSON.parse((await once(createInterface(run.child.stdout), "line"))[0]);
  return { url, run };
}
