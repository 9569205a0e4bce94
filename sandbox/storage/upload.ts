import { createHash, randomUUID } from "node:crypto";
import { closeSync, openSync, writeFileSync, writevSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { invalid, parse, readBody, type Call } from "../http";
import type { World } from "../world";

/** A resumable upload keeps only whole multiples of this until its last request. */
export const QUANTUM = 256 * 1024;

/** When each throttle is next free. All requests under one fault share its rate. */
const busyUntil = new WeakMap<object, number>();

export async function throttle(fault: { "bytes-per-second": number } | undefined, bytes: number): Promise<void> {
  if (!fault) return;
  // A little credit makes up for timers that fire late.
  const until = Math.max(busyUntil.get(fault) ?? 0, Date.now() - 20) + (bytes * 1000) / fault["bytes-per-second"];
  busyUntil.set(fault, until);
  // A timer for every chunk would cost a fast link more than its bytes do.
  if (until > Date.now() + 4) await sleep(until - Date.now());
}

const objectMetadata = z.object({
  name: z.string().optional(),
  contentType: z.string().optional(),
  md5Hash: z.string().optional(),
});

/** The two parts of a multipart upload: the object's metadata as JSON, then its bytes. */
export async function readMultipart(call: Call): Promise<z.infer<typeof objectMetadata> & { bytes: Buffer }> {
  const boundary = /boundary="?([^";]+)/.exec(call.request.headers["content-type"] ?? "")?.[1];
  // Latin-1 maps each byte to one character and back.
  const parts = `\r\n${(await readBody(call)).toString("latin1")}`.split(`\r\n--${boundary}`).slice(1, -1);
  const [metadata, bytes] = parts.map((part) => Buffer.from(part.slice(part.indexOf("\r\n\r\n") + 4), "latin1"));
  if (!metadata || !bytes || parts.length > 2) throw invalid("A multipart upload must have exactly two parts.");
  return { ...parse(objectMetadata, JSON.parse(metadata.toString())), bytes };
}

/** An object's bytes on their way in. */
export class Upload {
  readonly blob = randomUUID();
  private readonly hash = createHash("md5");
  size = 0;

  constructor(
    private readonly world: World,
    readonly bucket: string,
    readonly name: string,
    readonly query: URLSearchParams,
    readonly contentType: string,
  ) {
    writeFileSync(world.path("objects", this.blob), "");
  }

  get md5Hash(): string {
    return this.hash.copy().digest("base64");
  }

  keep(...parts: Buffer[]): void {
    const file = openSync(this.world.path("objects", this.blob), "a");
    try {
      const size = parts.reduce((sum, part) => sum + part.length, 0);
      if (size > 0 && writevSync(file, parts) !== size) throw new Error("The sandbox's disk is full");
      for (const part of parts) this.hash.update(part);
      this.size += size;
    } finally {
      closeSync(file);
    }
  }

  /** Takes a request's body, which begins at byte `first` of the object, and keeps what lies before `limit`. */
  async receive(
    call: Call,
    facts: Record<string, string | number | undefined>,
    first: number,
    limit: number,
  ): Promise<void> {
    const slow = this.world.faults.take("store-slow", facts);
    const cut = Number(call.request.headers["content-length"]) > QUANTUM && this.world.faults.take("store-cut", facts);
    const piece = Math.max(16_384, Math.floor((slow?.["bytes-per-second"] ?? 0) / 100));
    let position = first;
    let held: Buffer[] = [];
    let heldUpTo = this.size;
    for await (const chunk of call.request as AsyncIterable<Buffer>) {
      // In small pieces, so that a large request cannot book the link for long, or at all once its sender has left.
      for (let sent = 0; slow && sent < chunk.length && !call.request.socket.destroyed; sent += piece)
        await throttle(slow, Math.min(piece, chunk.length - sent));
      // Bytes that are sent again are ignored.
      const fresh = chunk.subarray(Math.max(0, heldUpTo - position), Math.max(0, limit - position));
      position += chunk.length;
      heldUpTo += fresh.length;
      if (heldUpTo - this.size < QUANTUM) held.push(fresh);
      else {
        const whole = fresh.length - ((heldUpTo - this.size) % QUANTUM);
        this.keep(...held, fresh.subarray(0, whole));
        held = [fresh.subarray(whole)];
      }
      if (cut && position - first >= cut["after-bytes"]) call.request.destroy(new Error("cut by a fault"));
    }
    this.keep(...held);
  }
}
