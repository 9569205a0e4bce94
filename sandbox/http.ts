import type { IncomingMessage, ServerResponse } from "node:http";
import mask from "json-mask";
import { z } from "zod";
import type { Vm } from "./state";

/** Answered in the form that Google's APIs use. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    readonly reason: string,
    message: string,
  ) {
    super(message);
  }

  get body(): object {
    const { status: code, reason, message } = this;
    return { error: { code, message, errors: [{ domain: "global", reason, message }] } };
  }
}

export const invalid = (message: string): ApiError => new ApiError(400, "invalid", message);
export const notFound = (path: string): ApiError =>
  new ApiError(404, "notFound", `The resource '${path}' was not found`);
export const forbidden = (message: string): ApiError => new ApiError(403, "forbidden", message);

export interface Call {
  request: IncomingMessage;
  response: ServerResponse;
  method: string;
  /** Still percent-encoded, and without the prefix that tells which VM is calling. */
  path: string;
  query: URLSearchParams;
  /** The server's address as this caller sees it. */
  origin: string;
  /** The VM that the call comes from, if any. */
  vm?: Vm;
  /** The service account of the Cloud Run execution that it comes from, if any. */
  account?: string;
}

/** What it returns is sent as JSON, unless it has answered by itself. */
export type Handler = (call: Call, ...parts: string[]) => unknown;
export type Route = [method: string, pattern: RegExp, handler: Handler];

/** In `pattern`, `:` captures one segment and `*` the rest. */
export function route(method: string, pattern: string, handler: Handler): Route {
  const source = pattern.replace(/(?<=\/):/g, "([^/]+)").replace("*", "(.*)");
  return [method, new RegExp(`^${source}$`), handler];
}

export function dispatch(routes: Route[], call: Call, path = call.path): unknown {
  for (const [method, pattern, handler] of routes) {
    const match = method === call.method ? pattern.exec(path) : null;
    if (match) return handler(call, ...match.slice(1).map(decodeURIComponent));
  }
  throw new ApiError(501, "notImplemented", `The sandbox does not offer ${call.method} ${call.path}`);
}

export async function readBody(call: Call): Promise<Buffer> {
  const chunks: Buffer[] = [];
  for await (const chunk of call.request) chunks.push(chunk as Buffer);
  return Buffer.concat(chunks);
}

export function parse<T>(schema: z.ZodType<T>, value: unknown): T {
  const parsed = schema.safeParse(value);
  if (!parsed.success) throw invalid(`Invalid value: ${z.prettifyError(parsed.error)}`);
  return parsed.data;
}

/** Google reads a null field as an absent one, and its provider sends several. */
function withoutNulls(this: unknown, _: string, value: unknown): unknown {
  return value === null && !Array.isArray(this) ? undefined : value;
}

export function parseJson<T>(schema: z.ZodType<T>, body: Buffer): T {
  try {
    return parse(schema, JSON.parse(body.toString() || "{}", withoutNulls));
  } catch (error) {
    throw error instanceof SyntaxError ? new ApiError(400, "parseError", error.message) : error;
  }
}

export const readJson = async <T>(call: Call, schema: z.ZodType<T>): Promise<T> =>
  parseJson(schema, await readBody(call));

/** Which of `size` bytes a Range header asks for, and how to announce them. A header that makes no sense is ignored. */
export function byteRange(
  header: string | undefined,
  size: number,
): { start: number; end: number; status: number; headers: Record<string, string | number> } {
  const [, from, to] = /^bytes=(\d*)-(\d*)$/.exec(header ?? "") ?? [];
  const isWhole = from ? to && Number(to) < Number(from) : !to || size === 0;
  if (isWhole) return { start: 0, end: size, status: 200, headers: { "content-length": size } };
  const start = from ? Number(from) : Math.max(size - Number(to), 0);
  const end = from && to ? Math.min(Number(to) + 1, size) : size;
  if (start >= size) throw new ApiError(416, "requestedRangeNotSatisfiable", "The range cannot be satisfied.");
  const headers = { "content-length": end - start, "content-range": `bytes ${start}-${end - 1}/${size}` };
  return { start, end, status: 206, headers };
}

export function reply(call: Call, status: number, body: unknown = "", headers: Record<string, string> = {}): void {
  const isRaw = typeof body === "string" || Buffer.isBuffer(body);
  const bytes = Buffer.from(isRaw ? body : JSON.stringify(body));
  const type = isRaw ? "text/plain" : "application/json";
  call.response.writeHead(status, { "content-type": type, "content-length": bytes.length, ...headers }).end(bytes);
}

/** gcloud asks for `items/name,items/size`, of which json-mask would keep only the last. It takes `items(name,size)`. */
function withItemsJoined(fields: string): string {
  const all = fields.split(",");
  const inItems = all.flatMap((field) => /^items\/(.+)/.exec(field)?.[1] ?? []);
  if (fields.includes("(") || inItems.length < 2) return fields;
  return [...all.filter((field) => !field.startsWith("items/")), `items(${inItems.join()})`].join();
}

/** Google's partial responses. */
export function onlyAskedFields(call: Call, answer: unknown): unknown {
  const fields = call.query.get("fields");
  return fields ? mask(answer, withItemsJoined(fields)) : answer;
}

/** Takes the request and never answers it. */
export const hang = (call: Call): Promise<never> => new Promise(() => call.request.resume());

export const bearerToken = (call: Pick<Call, "request">): string =>
  /^Bearer (.+)$/.exec(call.request.headers.authorization ?? "")?.[1] ?? "";

export function proxyPassword(call: Pick<Call, "request">): string {
  const encoded = /^Basic (.+)$/.exec(call.request.headers["proxy-authorization"] ?? "")?.[1] ?? "";
  return Buffer.from(encoded, "base64")
    .toString()
    .replace(/^[^:]*:/, "");
}

export function paginate<T>(call: Call, items: T[], limit: number): { items: T[]; nextPageToken?: string } {
  const start = Number(call.query.get("pageToken") ?? 0);
  const end = start + Math.min(Number(call.query.get("maxResults") ?? call.query.get("pageSize") ?? 0) || limit, limit);
  return { items: items.slice(start, end), nextPageToken: end < items.length ? String(end) : undefined };
}
