// The dashboard's HTTP server: who may ask, and the headers that keep other sites and workloads' text out.
import { randomBytes } from "node:crypto";
import { once, setMaxListeners } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { withSignal } from "../../lanes/context";
import { asLaneError, laneError } from "../../lanes/errors";
import type { Session } from "../../stacks/session";
import { withTimeLimit } from "../../util/waiting";
import { warningOnce } from "../../util/warnings";
import { plainAnswer, statusOfError, type Answer } from "./answer";
import type { Site } from "./pages/layout";
import { Routes } from "./routes";

const HEADERS = {
  // xterm.js writes its colours into style elements.
  "content-security-policy":
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
  "cross-origin-resource-policy": "same-origin",
  "cross-origin-opener-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cache-control": "no-store",
};

/** A site can point its own name at 127.0.0.1. Any port will do, for a tunnel. */
const LOOPBACK_HOST = /^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/i;

export interface Dashboard {
  ok: true;
  /** It holds a secret, since other users and other sites can reach loopback too. */
  url: string;
  close: () => void;
}

async function send(response: ServerResponse, { status = 200, headers, body }: Answer): Promise<void> {
  response.writeHead(status, { ...HEADERS, ...headers });
  if (typeof body === "string" || Buffer.isBuffer(body)) response.end(body);
  else await pipeline(Readable.from(body), response);
}

/** It serves until it is closed, or until the session's signal fires. */
export async function serveDashboard(given: Session, site: Omit<Site, "project">, port: number): Promise<Dashboard> {
  const root = `/${randomBytes(16).toString("hex")}/`;
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);
  const session = withSignal(warningOnce(given), closing.signal);
  const routes = new Routes(session, { ...site, project: session.site.project });

  async function answer({ method, url = "", headers }: IncomingMessage, signal: AbortSignal): Promise<Answer> {
    const [, path = "", search] = /^([^?]*)\??(.*)$/s.exec(url) ?? [];
    if (!LOOPBACK_HOST.test(headers.host ?? ""))
      return plainAnswer(403, "The dashboard answers only at 127.0.0.1 and localhost.");
    if (!path.startsWith(root)) return plainAnswer(404, "Use the whole address that `lanes dashboard` printed.");
    if (method !== "GET" && method !== "HEAD") return plainAnswer(405, "The dashboard is read-only.");
    return routes.answer(path.slice(root.length), new URLSearchParams(search), signal);
  }

  const server = createServer((request, response) => {
    void withTimeLimit(Infinity, closing.signal, async (own) => {
      response.on("close", () => own.abort());
      try {
        await send(response, await answer(request, own.signal));
      } catch (error) {
        const known = asLaneError(error);
        const hasLeft =
          (error as NodeJS.ErrnoException).code === "ERR_STREAM_PREMATURE_CLOSE" || closing.signal.aborted;
        if (response.headersSent) {
          if (!hasLeft) session.warn(`A download was broken off: ${(error as Error).message}`);
          return void response.destroy();
        }
        if (!known && !own.signal.aborted) session.warn(String((error as Error).stack));
        await send(response, plainAnswer(statusOfError(error), (error as Error).message));
      }
    });
  });
  await once(server.listen(port, "127.0.0.1"), "listening").catch((error: Error) => {
    throw laneError(
      "port_unusable",
      `The port ${port} cannot be used: ${error.message}. Leave out --port to get a free one.`,
    );
  });
  const close = (): void => {
    closing.abort();
    server.close().closeAllConnections();
  };
  given.signal?.addEventListener("abort", close);
  routes.warmUp();
  return { ok: true, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}${root}`, close };
}
