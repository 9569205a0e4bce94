import { createReadStream, openSync, readFileSync, rmSync } from "node:fs";
import { pipeline } from "node:stream/promises";
import { bucketResource, demand } from "../access";
import {
  ApiError,
  dispatch,
  forbidden,
  hang,
  invalid,
  paginate,
  readBody,
  reply,
  route,
  type Call,
  type Route,
} from "../http";
import type { ObjectEntry } from "../state";
import { bucketNamed, bucketRoutes } from "./buckets";
import { QUANTUM, readMultipart, throttle, Upload } from "./upload";
import type { World } from "../world";

type Facts = Record<string, string | number | undefined>;

function describe(
  bucket: string,
  name: string,
  { size, md5Hash, generation, contentType, writtenAt }: ObjectEntry,
): object {
  const updated = new Date(writtenAt).toISOString();
  return {
    kind: "storage#object",
    bucket,
    name,
    size: String(size),
    md5Hash,
    generation,
    contentType,
    updated,
  };
}

/** Cloud Storage's JSON API, and the XML API's download, which Go's client reads with. */
export class StorageApi {
  private readonly sessions = new Map<string, Upload>();
  private lastGeneration = 0;
  private readonly routes: Route[];

  constructor(private readonly world: World) {
    this.routes = [
      ...bucketRoutes(world),
      route("GET", "/storage/v1/b/:/o", (call, bucket) => this.list(call, bucket)),
      route("GET", "/storage/v1/b/:/o/:", (call, bucket, name) =>
        call.query.get("alt") === "media"
          ? this.download(call, bucket, name)
          : describe(bucket, name, this.entry(call, "get", bucket, name)),
      ),
      route("DELETE", "/storage/v1/b/:/o/:", (call, bucket, name) => this.delete(call, bucket, name)),
      route("POST", "/storage/v1/b/:/o/:/rewriteTo/b/:/o/:", (call, bucket, name, toBucket, toName) =>
        this.copy(call, this.entry(call, "get", bucket, name), toBucket, toName),
      ),
      route("POST", "/upload/storage/v1/b/:/o", (call, bucket) => this.begin(call, bucket)),
      route("PUT", "/upload/storage/v1/b/:/o", (call, bucket) => this.resume(call, bucket)),
      route("GET", "/(?!storage/)([^/]+)/*", (call, bucket, name) => this.download(call, bucket, name)),
    ];
  }

  async handle(call: Call): Promise<unknown> {
    const facts = this.facts(call);
    if (this.world.faults.take("store-hang", facts)) return hang(call);
    const fault = this.world.faults.take("store-error", facts);
    if (fault) {
      await readBody(call);
      throw new ApiError(fault.status, "injected", "The sandbox was told to fail this request.");
    }
    const bucket = /^(?:\/upload)?\/storage\/v1\/b\/([^/]+)/.exec(call.path)?.[1];
    if (bucket) bucketNamed(this.world, bucket);
    const scopes = call.vm?.resource.serviceAccounts[0]?.scopes;
    if (
      scopes &&
      facts.op === "write" &&
      !scopes.some((scope) => /(cloud-platform|read_write|full_control)$/.test(scope))
    ) {
      throw forbidden("Provided scope(s) are not authorized");
    }
    return dispatch(this.routes, call);
  }

  private facts({ vm, method, path, query, request }: Call): Facts {
    const total = /\/(\d+)$/.exec(request.headers["content-range"] ?? "")?.[1];
    return {
      instance: vm?.resource.name,
      who: vm ? "guest" : "client",
      op: method === "GET" ? "read" : "write",
      path: query.get("name") ?? query.get("prefix") ?? decodeURIComponent(path),
      bytes: Number(total ?? request.headers["x-upload-content-length"] ?? request.headers["content-length"] ?? 0),
    };
  }

  private demand(call: Call, verb: string, bucket: string, name?: string): void {
    demand(this.world, call, `storage.objects.${verb}`, bucketResource(bucket) + (name ? `/objects/${name}` : ""));
  }

  private entry(call: Call, verb: string, bucket: string, name: string): ObjectEntry {
    this.demand(call, verb, bucket, verb === "list" ? undefined : name);
    const entry = this.world.state.objects.get(`${bucket}/${name}`);
    if (!entry) throw new ApiError(404, "notFound", `No such object: ${bucket}/${name}`);
    return entry;
  }

  private list(call: Call, bucket: string): object {
    this.demand(call, "list", bucket);
    const prefix = call.query.get("prefix") ?? "";
    const delimiter = call.query.get("delimiter");
    const start = call.query.get("startOffset") ?? "";
    const names = [...this.world.state.objects.keys()]
      .filter((key) => key.startsWith(`${bucket}/${prefix}`))
      .map((key) => key.slice(bucket.length + 1))
      .filter((name) => name >= start);
    const folderOf = (name: string): string =>
      delimiter ? name.slice(0, name.indexOf(delimiter, prefix.length) + 1) : "";
    const page = paginate(call, [...new Set(names.map((name) => folderOf(name) || name))].sort(), 1000);
    const withheld = this.world.faults.take("customer-key") && { md5Hash: undefined };
    const items = page.items
      .filter((name) => !folderOf(name))
      .map((name) => ({ ...describe(bucket, name, this.entry(call, "list", bucket, name)), ...withheld }));
    const prefixes = page.items.filter(folderOf);
    return {
      ...page,
      items: items.length > 0 ? items : undefined,
      prefixes: prefixes.length > 0 ? prefixes : undefined,
    };
  }

  private async download(call: Call, bucket: string, name: string): Promise<unknown> {
    const entry = this.entry(call, "get", bucket, name);
    const [range, from, to] = /^bytes=(\d+)-(\d*)$/.exec(call.request.headers.range ?? "") ?? [];
    const start = Number(from ?? 0);
    const end = Math.min(to ? Number(to) + 1 : Infinity, entry.size);
    if (range && start >= entry.size)
      throw new ApiError(416, "requestedRangeNotSatisfiable", "The range cannot be satisfied.");
    const slow = this.world.faults.take("store-slow", this.facts(call));
    const headers = {
      "content-type": entry.contentType,
      "content-length": end - start,
      "x-goog-generation": entry.generation,
      ...(range ? { "content-range": `bytes ${start}-${end - 1}/${entry.size}` } : {}),
    };
    call.response.writeHead(range ? 206 : 200, { ...headers, "x-goog-hash": `md5=${entry.md5Hash}` });
    const path = this.world.path("objects", entry.blob);
    if (!slow && entry.size <= QUANTUM) return call.response.end(readFileSync(path).subarray(start, end));
    // Opened at once, since the object may be overwritten while it is being sent.
    const fd = openSync(path, "r");
    async function* paced(chunks: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
      for await (const chunk of chunks) yield await throttle(slow, chunk.length).then(() => chunk);
    }
    return pipeline(createReadStream("", { fd, start, end: Math.max(end - 1, 0) }), paced, call.response);
  }

  private delete(call: Call, bucket: string, name: string): void {
    rmSync(this.world.path("objects", this.entry(call, "delete", bucket, name).blob));
    this.world.state.objects.delete(`${bucket}/${name}`);
    this.world.record("object-delete", call.vm?.resource.name ?? null, { bucket, name });
    reply(call, 204);
  }

  private newUpload(call: Call, bucket: string, name: string, contentType = "application/octet-stream"): Upload {
    if (!name || Buffer.byteLength(name) > 1024 || /[\r\n]|^\.\.?$/.test(name))
      throw invalid("The object name is not valid.");
    bucketNamed(this.world, bucket);
    this.demand(call, "create", bucket, name);
    if (this.world.state.objects.has(`${bucket}/${name}`)) this.demand(call, "delete", bucket, name);
    return new Upload(this.world, bucket, name, call.query, contentType);
  }

  private copy(call: Call, source: ObjectEntry, bucket: string, name: string): object {
    const upload = this.newUpload(call, bucket, name, source.contentType);
    upload.keep(readFileSync(this.world.path("objects", source.blob)));
    const [resource, size] = [this.commit(call, upload, call.vm?.epoch), String(source.size)];
    return { kind: "storage#rewriteResponse", done: true, totalBytesRewritten: size, objectSize: size, resource };
  }

  private async begin(call: Call, bucket: string): Promise<unknown> {
    const name = call.query.get("name") ?? "";
    const kind = call.query.get("uploadType");
    const epoch = call.vm?.epoch;
    if (kind === "multipart") {
      const given = await readMultipart(call);
      const upload = this.newUpload(call, bucket, name || (given.name ?? ""), given.contentType);
      upload.keep(given.bytes);
      return this.commit(call, upload, epoch, given.md5Hash);
    }
    const upload = this.newUpload(call, bucket, name, call.request.headers["content-type"]);
    if (kind === "resumable") {
      this.sessions.set(upload.blob, upload);
      const location = `${call.origin}${call.path}?uploadType=resumable&name=${encodeURIComponent(name)}&upload_id=${upload.blob}`;
      return reply(call, 200, "", { location });
    }
    if (kind !== "media") throw new ApiError(501, "notImplemented", `The sandbox does not offer uploadType=${kind}`);
    await upload.receive(call, this.facts(call), 0, Infinity);
    return this.commit(call, upload, epoch);
  }

  private async resume(call: Call, bucket: string): Promise<unknown> {
    const id = call.query.get("upload_id") ?? "";
    const upload = this.sessions.get(id);
    const name = call.query.get("name") ?? "";
    const finished = this.world.state.objects.get(`${bucket}/${name}`);
    if (finished?.blob === id) return describe(bucket, name, finished);
    if (!upload) throw new ApiError(404, "notFound", "No such upload.");
    const [range, first, last, total] =
      /^bytes (?:(\d+)-(\d+)|\*)\/(\d+|\*)$/.exec(call.request.headers["content-range"] ?? "") ?? [];
    if (!range) throw invalid("Failed to parse Content-Range header.");
    const epoch = call.vm?.epoch;
    if (first !== undefined) {
      const [start, end] = [Number(first), Number(last) + 1];
      const isFinal = end === Number(total);
      if (start > upload.size)
        throw invalid(`The upload offset ${start} exceeds the ${upload.size} bytes already uploaded.`);
      if (!isFinal && (end - start) % QUANTUM !== 0) throw invalid(`A chunk must be a multiple of ${QUANTUM} bytes.`);
      // The service may keep less than it was sent. The first chunk always shows that.
      const keepsAll = isFinal || start > 0 || end === QUANTUM;
      await upload.receive(call, this.facts(call), start, keepsAll ? end : end - QUANTUM);
    }
    if (upload.size !== Number(total))
      return reply(call, 308, "", upload.size > 0 ? { range: `bytes=0-${upload.size - 1}` } : {});
    this.sessions.delete(id);
    return this.commit(call, upload, epoch);
  }

  private refusal(call: Call, upload: Upload, epoch: number | undefined, givenMd5?: string): ApiError | undefined {
    const current = this.world.state.objects.get(`${upload.bucket}/${upload.name}`);
    const generation = upload.query.get("ifGenerationMatch");
    const md5 = givenMd5 ?? /md5=([^,]+)/.exec(String(call.request.headers["x-goog-hash"]))?.[1];
    // Loopback buffers hold megabytes that a real link would never have carried before the power went.
    if (call.vm?.epoch !== epoch) return new ApiError(499, "cancelled", "The sender has lost its power.");
    if (md5 && md5 !== upload.md5Hash) return invalid("Provided MD5 hash doesn't match calculated MD5 hash.");
    if (generation !== null && generation !== (current?.generation ?? "0")) {
      return new ApiError(412, "conditionNotMet", "At least one of the pre-conditions you specified did not hold.");
    }
    if (!current || Date.now() - current.writtenAt >= 1000) return undefined;
    return new ApiError(429, "rateLimitExceeded", "The object exceeded the rate limit for object mutation operations.");
  }

  private commit(call: Call, upload: Upload, epoch: number | undefined, givenMd5?: string): object {
    const { bucket, name, size, md5Hash, contentType, blob } = upload;
    const refusal = this.refusal(call, upload, epoch, givenMd5);
    const discarded = refusal ? blob : this.world.state.objects.get(`${bucket}/${name}`)?.blob;
    if (discarded) rmSync(this.world.path("objects", discarded));
    if (refusal) throw refusal;
    this.lastGeneration = Math.max(this.lastGeneration + 1, Date.now() * 1000);
    const entry = { size, md5Hash, contentType, blob, generation: String(this.lastGeneration), writtenAt: Date.now() };
    this.world.state.objects.set(`${bucket}/${name}`, entry);
    this.world.record("object", call.vm?.resource.name ?? null, { bucket, name, size });
    if (this.world.faults.take("store-lose-reply", this.facts(call)))
      throw new ApiError(504, "injected", "Gateway timeout.");
    return describe(bucket, name, entry);
  }
}
