// What a route gives back.
import contentDisposition from "content-disposition";
import { asLaneError } from "../../lanes/errors";

export interface Answer {
  /** @default 200 */
  status?: number;
  headers: Record<string, string>;
  body: string | Buffer | AsyncIterable<Buffer>;
}

export const typed = (type: string, body: Answer["body"]): Answer => ({
  headers: { "content-type": `${type}; charset=utf-8` },
  body,
});

export const plainAnswer = (status: number, text: string): Answer => ({ ...typed("text/plain", text), status });
export const jsonAnswer = (value: unknown): Answer => typed("application/json", JSON.stringify(value));

/** A workload chose the name and the content, so a browser must save it, and never show or run it. */
export const download = (name: string, body: Answer["body"], size?: number): Answer => ({
  headers: {
    "content-type": "application/octet-stream",
    "content-disposition": contentDisposition(name),
    "content-security-policy": "sandbox; default-src 'none'",
    ...(size !== undefined && { "content-length": String(size) }),
  },
  body,
});

const NOT_FOUND = ["usage", "unknown_attempt", "unknown_node", "unknown_plan"];
export const statusOfError = (error: unknown): number =>
  NOT_FOUND.includes(String(asLaneError(error)?.reason)) ? 404 : 503;
