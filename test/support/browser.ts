// Scenarios that look at the dashboard in a browser.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import type { Page } from "playwright-core";
import { CHROMIUM, launchBrowser, startDashboard, WIDE } from "./chromium";
import type { Rig } from "./rig";
import { scenario } from "./scenario";
import { until } from "./until";

const PHONE = { width: 390, height: 844 };

/** `open` starts a dashboard, and gives a page that shows it. An error in any page's script fails the test. */
export function browserScenario(title: string, body: (rig: Rig, open) => Promise<void>) {
  if (!CHROMIUM) return void it.skip(`${title}, which needs Chromium`);
  scenario(title, async (rig) => {
    const [errors, cleanUps] = [[], []];
    const open = async (flags = "", query = "") => {
      const { url, run } = await startDashboard(rig, flags);
      cleanUps.push(() => run.child.kill("SIGKILL"));
      const browser = await launchBrowser();
      cleanUps.push(() => browser.close());
      const context = await browser.newContext({ viewport: WIDE, permissions: ["clipboard-read", "clipboard-write"] });
      context.setDefaultTimeout(120_000);
      context.on("weberror", (each) => errors.push(each.error().stack));
      const page = await context.newPage();
      await page.goto(url + query);
      return { page, url, run };
    };
    try {
      await body(rig, open);
      expect(errors).to.deep.equal([]);
    } finally {
      for (const cleanUp of cleanUps.reverse()) await cleanUp();
    }
  });
}

export const textOf = async (page: Page, selector: string) =>
  (await page.locator(selector).allTextContents()).join("\n").replaceAll("\u00a0", " ");

export const shows = (page: Page, selector: string, text: string | RegExp) =>
  until(`${text} in ${selector}`, async () => {
    const found = await textOf(page, selector);
    return typeof text === "string" ? found.includes(text) : text.test(found);
  });

/** Checks that the page is no wider than a phone or a desk. With LANES_SCREENSHOTS, pictures of it go in that folder. */
export async function expectFits(page: Page, name: string) {
  const folder = process.env.LANES_SCREENSHOTS;
  const grounds = new Set();
  for (const [viewport, colorScheme] of [
    [PHONE, "dark"],
    [WIDE, "light"],
  ] as const) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    await page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))");
    expect(await page.evaluate("document.documentElement.scrollWidth"), name).to.be.at.most(viewport.width);
    grounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"));
    if (!folder) continue;
    mkdirSync(folder, { recursive: true });
    await page.screenshot({ path: join(folder, `${name}-${viewport.width}.png`), fullPage: true });
  }
  expect(grounds.size, "light and dark").to.equal(2);
}
