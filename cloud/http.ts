import http from "node:http";
import type { Readable } from "node:stream";
import { backOff } from "exponential-backoff";
import { getProxyForUrl } from "proxy-from-env";
import { z } from "zod";
import { noteServerDate } from "../util/clock";
import { Deadline } from "../util/waiting";

/** A call that gave no usable answer. It says nothing about whether the thing asked for exists. */
export class CloudError extends Error {
  constructor(
    message: string,
    /** Absent when no response arrived. */
    readonly status?: number,
  ) {
    super(message);
  }
}

export interface HttpRequest {
  method?: string;
  url: string;
  headers?: Record<string, string>;
  /** A stream is given as a function, because a retry needs a new one. */
  body?: Buffer | string | (() => Readable);
  /** Error statuses that are answers, such as 404 for a lookup. */
  accept?: number[];
  signal?: AbortSignal;
}

export interface HttpResponse {
  status: number;
  headers: http.IncomingHttpHeaders;
  body: Buffer;
}

const SILENCE_LIMIT_MS = 10_000;
const RETRY_WINDOW_SECONDS = 15;
/** Pauses of 0.2, 0.9 and 1.5 s. */
const RETRIES = { numOfAttempts: 4, startingDelay: 200, timeMultiple: 4.5, maxDelay: 1_500 };
const TRANSIENT_STATUSES = new Set([408, 429, 500, 502, 503, 504]);
const errorBody = z.object({ error: z.union([z.string(), z.object({ message: z.string() })]) });

/** The query is left out: it can hold an upload's credential. */
function describe(request: HttpRequest): string {
  return `${request.method ?? "GET"} ${request.url.split("?")[0]}`;
}

async function connect(request: HttpRequest): Promise<http.IncomingMessage> {
  const transport = request.url.startsWith("https:") ? await import("node:https") : http;
  const proxy = transport === http ? "" : getProxyForUrl(request.url);
  const agent = proxy ? new (await import("https-proxy-agent")).HttpsProxyAgent(proxy) : undefined;
  return new Promise((resolve, reject) => {
    const { method, headers, body, signal } = request;
    const outgoing = transport.request(
      request.url,
      { method, headers, agent, signal, timeout: SILENCE_LIMIT_MS },
      resolve,
    );
    outgoing.on("timeout", () => outgoing.destroy(new Error(`no answer for ${SILENCE_LIMIT_MS / 1000} s`)));
    outgoing.on("error", reject);
    if (typeof body === "function") {
      body()
        .on("error", (error) => outgoing.destroy(error))
        .pipe(outgoing);
    } else outgoing.end(body);
  });
}

/** It listens for events, which costs far less than iterating over the stream. A response that is cut short emits an error. */
function readAll(response: http.IncomingMessage): Promise<Buffer> {
  const chunks: Buffer[] = [];
  return new Promise((resolve, reject) => {
    response.on("data", (chunk: Buffer) => chunks.push(chunk));
    response.on("error", reject).on("end", () => resolve(Buffer.concat(chunks)));
  });
}

function parseJsonOrText(body: Buffer): unknown {
  try {
    return JSON.parse(body.toString());
  } catch {
    return body.toString();
  }
}

async function refusal(request: HttpRequest, response: http.IncomingMessage): Promise<CloudError> {
  const body = await readAll(response);
  const error = errorBody.safeParse(parseJsonOrText(body)).data?.error ?? body.toString().slice(0, 300);
  const detail = typeof error === "string" ? error : error.message;
  return new CloudError(`${describe(request)} answered ${response.statusCode}: ${detail}`, response.statusCode);
}

function isTransient(error: unknown): boolean {
  if (!(error instanceof CloudError)) return false;
  if (error.status === undefined || TRANSIENT_STATUSES.has(error.status)) return true;
  return (
    error.status === 403 && /rate limit exceeded|quota exceeded for quota metric .* per minute/i.test(error.message)
  );
}

async function exchangeOnce<T>(
  request: HttpRequest,
  consume: (response: http.IncomingMessage) => Promise<T>,
): Promise<T> {
  let response: http.IncomingMessage | undefined;
  try {
    response = await connect(request);
    noteServerDate(response.headers.date);
    const status = response.statusCode ?? 0;
    if (status >= 300 && !request.accept?.includes(status)) throw await refusal(request, response);
    return await consume(response);
  } catch (error) {
    request.signal?.throwIfAborted();
    // An error of the consumer's own, such as a full disk, is not the network's.
    if (response && error !== response.errored) throw error;
    throw new CloudError(`${describe(request)} failed: ${(error as Error).message}`);
  }
}

/** Sends a request, with a few retries, and hands the response to `consume`, which may therefore run again. */
export function exchange<T>(request: HttpRequest, consume: (response: http.IncomingMessage) => Promise<T>): Promise<T> {
  const window = new Deadline(RETRY_WINDOW_SECONDS);
  return backOff(() => exchangeOnce(request, consume), {
    ...RETRIES,
    retry: (error) => isTransient(error) && !window.passed(),
  });
}

export function send(request: HttpRequest): Promise<HttpResponse> {
  return exchange(request, async (response) => ({
    status: response.statusCode ?? 0,
    headers: response.headers,
    body: await readAll(response),
  }));
}

/** Parses a body from outside. One that does not fit counts as a failed lookup. */
export function parseBody<T>(body: Buffer, schema: z.ZodType<T>, source: string): T {
  const parsed = schema.safeParse(parseJsonOrText(body));
  if (parsed.success) return parsed.data;
  throw new CloudError(`${source} could not be understood: ${z.prettifyError(parsed.error)}`);
}

export function withQuery(url: string, query: Record<string, string | undefined>): string {
  const pairs = Object.entries(query).flatMap(([key, value]) =>
    value === undefined ? [] : [`${key}=${encodeURIComponent(value)}`],
  );
  return pairs.length > 0 ? `${url}?${pairs.join("&")}` : url;
}

/** Reads every page of a Google listing. */
export async function allPages<T extends { nextPageToken?: string }>(
  readPage: (pageToken: string | undefined) => Promise<T>,
): Promise<T[]> {
  const pages = [await readPage(undefined)];
  for (let token = pages[0]?.nextPageToken; token; token = pages.at(-1)?.nextPageToken)
    pages.push(await readPage(token));
  return pages;
}
