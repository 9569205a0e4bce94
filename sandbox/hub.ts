import { createHash, randomBytes } from "node:crypto";
import { createReadStream, createWriteStream, existsSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import {
  ApiError,
  bearerToken,
  dispatch,
  hang,
  invalid,
  parse,
  readBody,
  readJson,
  reply,
  route,
  type Call,
} from "./http";
import type { HubFile } from "./state";
import type { World } from "./world";

const REPO = "([^/]+/[^/]+?)";
const LFS_FROM_BYTES = 10_000_000;
const PART_BYTES = 16_000_000;
const FOLDER_LIMIT = 10_000;
const TREE_PAGE = 1_000;
/** The Hub's limit is not published. Its clients send no more than this. */
const FILES_PER_CALL = 256;
const COMMIT_MS = 20;

const oid = z.string().regex(/^[0-9a-f]{64}$/);
const path = z.string().refine((value) => !value.split("/").some((part) => ["", ".", "..", ".git"].includes(part)));
const preupload = z.object({
  files: z.array(z.object({ path, size: z.number(), sample: z.string() })).max(FILES_PER_CALL),
});
const lfsBatch = z.object({
  operation: z.literal("upload"),
  objects: z.array(z.object({ oid, size: z.number() })).max(FILES_PER_CALL),
});
const lfsParts = z.object({ oid, parts: z.array(z.object({ partNumber: z.number(), etag: z.string() })) });
const commitLine = z.discriminatedUnion("key", [
  z.object({ key: z.literal("header"), value: z.object({ summary: z.string().min(1) }) }),
  z.object({ key: z.literal("file"), value: z.object({ path, content: z.string(), encoding: z.literal("base64") }) }),
  z.object({ key: z.literal("lfsFile"), value: z.object({ path, algo: z.literal("sha256"), oid }) }),
]);

const needsLfs = (size: number, start: Buffer): boolean => size > LFS_FROM_BYTES || start.subarray(0, 512).includes(0);

/** Dataset repositories on the Hugging Face Hub. Every name exists and is private, and every token may write. */
export class HubApi {
  private readonly committing = new Set<string>();
  private readonly routes = [
    route("GET", `/api/datasets/${REPO}`, (_, id) => ({ id, private: !this.world.faults.take("hub-public") })),
    route("POST", `/api/datasets/${REPO}/preupload/main`, async (call) => ({
      files: (await readJson(call, preupload)).files.map(({ path, size, sample }) => ({
        path,
        uploadMode: needsLfs(size, Buffer.from(sample, "base64")) ? "lfs" : "regular",
        shouldIgnore: false,
      })),
    })),
    route("POST", `/datasets/${REPO}\\.git/info/lfs/objects/batch`, async (call) => ({
      transfer: "basic",
      objects: (await readJson(call, lfsBatch)).objects.map((object) => ({
        ...object,
        actions: this.actions(call, object),
      })),
    })),
    route("PUT", "/lfs/:", async (call, id) => this.keep(parse(oid, id), [await this.receive(call, id, "whole")])),
    route("PUT", "/lfs/:/(\\d+)", async (call, id, part) => {
      await this.receive(call, id, String(Number(part)));
      reply(call, 200, "", { etag: `"part-${Number(part)}"` });
    }),
    route("POST", "/lfs/:", async (call) => {
      const { oid, parts } = await readJson(call, lfsParts);
      if (parts.some(({ partNumber, etag }) => etag !== `"part-${partNumber}"`))
        throw invalid("A part's etag is wrong.");
      return this.keep(
        oid,
        parts.map(({ partNumber }) => this.blob(`${oid}.${partNumber}`)),
      );
    }),
    route("GET", "/lfs/:", (call, id) => this.sendBlob(call, parse(oid, id))),
    route("POST", `/api/datasets/${REPO}/commit/main`, (call, repo) => this.commitAlone(call, repo)),
    route("GET", `/api/datasets/${REPO}/tree/main/?*`, (call, repo, folder) => this.tree(call, repo, folder)),
    route("GET", `/datasets/${REPO}/resolve/main/*`, (call, repo, name) => {
      const file = this.world.state.hubFiles.get(`${repo}/${name}`);
      if (!file) return this.entryNotFound(call);
      return file.lfs
        ? reply(call, 302, "", { location: `${this.base(call)}/lfs/${file.sha256}` })
        : this.sendBlob(call, file.sha256);
    }),
  ];

  constructor(private readonly world: World) {}

  async handle(call: Call, path: string): Promise<unknown> {
    const facts = { instance: call.vm?.resource.name, method: call.method, path };
    if (this.world.faults.take("hub-hang", facts)) return hang(call);
    const fault = this.world.faults.take("hub-error", facts);
    if (fault) {
      await readBody(call);
      if (fault.status === 429) this.world.record("hub-rate-limit", facts.instance ?? null);
      return reply(
        call,
        fault.status,
        { error: "The sandbox was told to fail this request." },
        { RateLimit: '"api";r=0;t=2' },
      );
    }
    const isStorageHost = path.startsWith("/lfs/");
    if (!isStorageHost && !bearerToken(call)) return reply(call, 401, { error: "Invalid username or password." });
    if (isStorageHost && call.method === "PUT" && bearerToken(call)) throw invalid("Only one auth mechanism allowed.");
    return dispatch(this.routes, call, path);
  }

  private base(call: Call): string {
    return `${call.origin}/hub/${this.world.hubKey}`;
  }

  private blob(name: string): string {
    return this.world.path("hub", name);
  }

  private entryNotFound(call: Call): void {
    reply(call, 404, { error: "Entry not found" }, { "x-error-code": "EntryNotFound" });
  }

  private actions(call: Call, object: { oid: string; size: number }): object | undefined {
    if (existsSync(this.blob(object.oid))) return undefined;
    const href = `${this.base(call)}/lfs/${object.oid}`;
    if (object.size <= PART_BYTES) return { upload: { href } };
    const numbers = Array.from({ length: Math.ceil(object.size / PART_BYTES) }, (_, index) =>
      String(index + 1).padStart(5, "0"),
    );
    return {
      upload: {
        href,
        header: { chunk_size: String(PART_BYTES), ...Object.fromEntries(numbers.map((n) => [n, `${href}/${n}`])) },
      },
    };
  }

  private async receive(call: Call, id: string, part: string): Promise<string> {
    const target = this.blob(`${parse(oid, id)}.${part}`);
    await pipeline(call.request, createWriteStream(target));
    return target;
  }

  private async keep(id: string, parts: string[]): Promise<object> {
    const hash = createHash("sha256");
    async function* joined(): AsyncIterable<Buffer> {
      for (const part of parts) {
        for await (const chunk of createReadStream(part) as AsyncIterable<Buffer>) {
          hash.update(chunk);
          yield chunk;
        }
        rmSync(part);
      }
    }
    await pipeline(joined, createWriteStream(this.blob(`${id}.joined`)));
    if (hash.digest("hex") !== id) throw invalid("The uploaded file does not match its oid.");
    renameSync(this.blob(`${id}.joined`), this.blob(id));
    return {};
  }

  private async sendBlob(call: Call, id: string): Promise<void> {
    const { size } = statSync(this.blob(id));
    const [range, from, to] = /^bytes=(\d+)-(\d*)$/.exec(call.request.headers.range ?? "") ?? [];
    const [start, end] = [Number(from ?? 0), Math.min(to ? Number(to) + 1 : size, size)];
    const headers = { etag: `"${id}"`, "content-length": end - start, "content-type": "application/octet-stream" };
    call.response.writeHead(
      range ? 206 : 200,
      range ? { ...headers, "content-range": `bytes ${start}-${end - 1}/${size}` } : headers,
    );
    await pipeline(createReadStream(this.blob(id), { start, end: Math.max(end - 1, 0) }), call.response);
  }

  /** A repository takes one commit at a time, and refuses any other meanwhile. */
  private async commitAlone(call: Call, repo: string): Promise<object> {
    const text = (await readBody(call)).toString();
    if (this.committing.has(repo))
      throw new ApiError(409, "conflict", "Another commit to this repository is under way.");
    this.committing.add(repo);
    await sleep(COMMIT_MS);
    this.committing.delete(repo);
    return this.commit(call, repo, text);
  }

  private commit(call: Call, repo: string, text: string): object {
    const lines = text
      .split("\n")
      .filter(Boolean)
      .map((line) => parse(commitLine, JSON.parse(line)));
    if (lines[0]?.key !== "header") throw invalid("A commit begins with its header.");
    const added = new Map<string, HubFile>();
    for (const { key, value } of lines) {
      if (key === "file") {
        const bytes = Buffer.from(value.content, "base64");
        if (needsLfs(bytes.length, bytes)) throw invalid(`${value.path} must be uploaded with LFS.`);
        const sha256 = createHash("sha256").update(bytes).digest("hex");
        writeFileSync(this.blob(sha256), bytes);
        added.set(`${repo}/${value.path}`, { sha256, size: bytes.length, lfs: false });
      } else if (key === "lfsFile") {
        if (!existsSync(this.blob(value.oid))) throw invalid(`The LFS pointer of ${value.path} leads to no file.`);
        added.set(`${repo}/${value.path}`, { sha256: value.oid, size: statSync(this.blob(value.oid)).size, lfs: true });
      }
    }
    const perFolder = new Map<string, number>();
    for (const name of new Set([...this.world.state.hubFiles.keys(), ...added.keys()])) {
      const folder = name.slice(0, name.lastIndexOf("/"));
      perFolder.set(folder, (perFolder.get(folder) ?? 0) + 1);
    }
    if (Math.max(...perFolder.values()) > FOLDER_LIMIT)
      throw new ApiError(400, "invalid", "Too many files in one folder.");
    for (const [name, file] of added) this.world.state.hubFiles.set(name, file);
    const paths = [...added.keys()].map((name) => name.slice(repo.length + 1));
    this.world.record("hub-commit", call.vm?.resource.name ?? null, { repo, paths });
    const commitOid = randomBytes(20).toString("hex");
    return {
      success: true,
      commitOid,
      commitUrl: `${this.base(call)}/datasets/${repo}/commit/${commitOid}`,
      hookOutput: "",
    };
  }

  private tree(call: Call, repo: string, folder: string): void {
    const prefix = folder ? `${repo}/${folder}/` : `${repo}/`;
    const recursive = call.query.get("recursive")?.toLowerCase() === "true";
    const entries = new Map<string, object>();
    for (const [name, { size, sha256 }] of this.world.state.hubFiles) {
      if (!name.startsWith(prefix)) continue;
      const cut = recursive ? -1 : name.indexOf("/", prefix.length);
      const path = name.slice(repo.length + 1, cut < 0 ? undefined : cut);
      entries.set(
        path,
        cut < 0 ? { type: "file", path, size, oid: sha256.slice(0, 40) } : { type: "directory", path, size: 0 },
      );
    }
    if (entries.size === 0 && folder) return this.entryNotFound(call);
    const next = Number(call.query.get("cursor") ?? 0) + TREE_PAGE;
    const link = `<${call.origin}${call.path}?recursive=${recursive}&cursor=${next}>; rel="next"`;
    reply(call, 200, [...entries.values()].slice(next - TREE_PAGE, next), next < entries.size ? { link } : {});
  }
}
