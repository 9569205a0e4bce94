import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { asLaneError, laneError } from "../../lanes/errors";
import { ATTEMPT_ID, tryParseStackName } from "../../lanes/names";
import type { Observation } from "../../lanes/state/observe";
import { readAttemptDetail, readOverview, type Overview, type Scope } from "../../stacks/fleet/overview";
import type { Session } from "../../stacks/session";
import { html } from "./html";
import { attemptPage, overviewPage, page } from "./pages";

const HEADERS = {
  "content-type": "text/html; charset=utf-8",
  "content-security-policy":
    "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cache-control": "no-store",
};

const notice = (text: string, live = false): string => page("Lanes", html`<section>${text}</section>`, live);

export interface Dashboard {
  ok: true;
  /** It holds a secret, since other users and other sites can reach loopback too. */
  url: string;
  close: () => void;
}

/** It serves until it is closed, or until the session's signal fires. */
export async function serveDashboard(session: Session, scope: Scope, port: number): Promise<Dashboard> {
  const root = `/${randomBytes(16).toString("hex")}/`;
  const cache = new Map<string, Observation>();
  // Tabs that reload at the same time share one reading.
  let reading: Promise<Overview> | undefined;

  async function answer({ method, url = "" }: IncomingMessage): Promise<[number, string]> {
    const [path, search] = url.split("?");
    const query = new URLSearchParams(search);
    if (path !== root) return [404, notice("Use the whole address that `lanes dashboard` printed.")];
    if (method !== "GET" && method !== "HEAD") return [405, notice("The dashboard is read-only.")];
    if (!query.has("lane")) {
      reading ??= readOverview(session, scope, cache).finally(() => (reading = undefined));
      return [200, overviewPage(session.site.project, await reading)];
    }
    const [lane, attemptId] = [tryParseStackName(query.get("lane") ?? ""), query.get("attempt") ?? ""];
    if (!lane || !ATTEMPT_ID.test(attemptId)) return [404, notice("That names no attempt.")];
    const node = query.get("node");
    if (node !== null && !/^\d{1,2}$/.test(node)) return [404, notice("That names no node.")];
    return [200, attemptPage(await readAttemptDetail(session, lane, attemptId, node ? Number(node) : undefined))];
  }

  function failure(error: unknown): [number, string] {
    const known = asLaneError(error);
    if (!known && !session.signal?.aborted) session.warn(String((error as Error).stack));
    return [
      ["unknown_attempt", "unknown_node"].includes(String(known?.reason)) ? 404 : 503,
      notice(`Nothing can be shown, which says nothing about the lanes. ${(error as Error).message}`, true),
    ];
  }

  const server = createServer((request, response) => {
    void answer(request)
      .catch(failure)
      .then(([status, body]) => response.writeHead(status, HEADERS).end(body));
  });
  await once(server.listen(port, "127.0.0.1"), "listening").catch((error: Error) => {
    throw laneError(
      "port_unusable",
      `The port ${port} cannot be used: ${error.message}. Leave out --port to get a free one.`,
    );
  });
  const close = (): void => server.close().closeAllConnections();
  session.signal?.addEventListener("abort", close);
  return { ok: true, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}${root}`, close };
}
