import { createReadStream, statSync } from "node:fs";
import type { Readable } from "node:stream";
import pLimit from "p-limit";
import { z } from "zod";
import type { Credentials } from "./credentials";
import { allPages, CloudError, exchange, parseBody, withQuery, type HttpRequest } from "./http";

const objectSchema = z.object({ name: z.string(), size: z.coerce.number(), md5Hash: z.string().optional() });
export type StoredObject = z.infer<typeof objectSchema>;

const listPage = z.object({
  nextPageToken: z.string().optional(),
  items: z.array(objectSchema).default([]),
  prefixes: z.array(z.string()).default([]),
});

const PARALLEL_LOOKUPS = 32;

/** As a precondition: the object must not exist yet. */
export const NO_GENERATION = "0";

/** One Cloud Storage bucket. */
export class Bucket {
  constructor(
    private readonly endpoint: string,
    readonly name: string,
    private readonly credentials: Credentials,
  ) {}

  private get objects(): string {
    return `${this.endpoint}/storage/v1/b/${encodeURIComponent(this.name)}/o`;
  }

  private objectUrl(name: string): string {
    return `${this.objects}/${encodeURIComponent(name)}`;
  }

  /** Nothing, when the object does not exist. A missing bucket is an error, though it too answers 404. */
  async read(name: string, range?: string): Promise<{ body: Buffer; generation: string } | undefined> {
    const headers = range ? { range: `bytes=${range}` } : undefined;
    const url = `${this.objectUrl(name)}?alt=media`;
    const response = await this.credentials.send({ url, headers, accept: [404] });
    if (response.status !== 404)
      return { body: response.body, generation: String(response.headers["x-goog-generation"]) };
    if (response.body.includes("bucket does not exist"))
      throw new CloudError(`The bucket ${this.name} does not exist`, 404);
    return undefined;
  }

  /** Streams an object to `consume`, which runs again if the download breaks. */
  async stream<T>(name: string, consume: (bytes: Readable) => Promise<T>): Promise<T> {
    return exchange(await this.credentials.sign({ url: `${this.objectUrl(name)}?alt=media` }), consume);
  }

  private async upload(name: string, content: Partial<HttpRequest>, ifGenerationMatch?: string): Promise<boolean> {
    const base = `${this.endpoint}/upload/storage/v1/b/${encodeURIComponent(this.name)}/o`;
    const url = withQuery(base, { uploadType: "media", name, ifGenerationMatch });
    return (await this.credentials.send({ ...content, method: "POST", url, accept: [412] })).status !== 412;
  }

  /** False when `ifGenerationMatch` is given and no longer holds. */
  writeJson(name: string, value: unknown, ifGenerationMatch?: string): Promise<boolean> {
    const body = `${JSON.stringify(value, null, 2)}\n`;
    return this.upload(name, { body, headers: { "content-type": "application/json" } }, ifGenerationMatch);
  }

  /** Uploads a file unless the name is taken. */
  async addFile(name: string, path: string): Promise<void> {
    const headers = { "content-type": "application/octet-stream", "content-length": String(statSync(path).size) };
    await this.upload(name, { body: () => createReadStream(path), headers }, NO_GENERATION);
  }

  async stat(name: string): Promise<StoredObject | undefined> {
    const response = await this.credentials.send({ url: this.objectUrl(name), accept: [404] });
    return response.status === 404 ? undefined : parseBody(response.body, objectSchema, name);
  }

  private pages(query: Record<string, string | undefined>): Promise<z.infer<typeof listPage>[]> {
    return allPages(async (pageToken) => {
      const response = await this.credentials.send({ url: withQuery(this.objects, { ...query, pageToken }) });
      return parseBody(response.body, listPage, `The listing of gs://${this.name}`);
    });
  }

  /** In name order, from `startOffset` on. */
  async list(prefix: string, startOffset?: string): Promise<StoredObject[]> {
    return (await this.pages({ prefix, startOffset })).flatMap((page) => page.items);
  }

  /** In a bucket with a customer-managed key a listing has no checksums, so each object is then asked for its own. */
  async listWithChecksums(prefix: string): Promise<StoredObject[]> {
    const limit = pLimit(PARALLEL_LOOKUPS);
    const whole = async (object: StoredObject): Promise<StoredObject> =>
      object.md5Hash ? object : ((await limit(() => this.stat(object.name))) ?? object);
    return Promise.all((await this.list(prefix)).map(whole));
  }

  async listFolders(prefix: string): Promise<string[]> {
    return (await this.pages({ prefix, delimiter: "/" })).flatMap((page) => page.prefixes);
  }

  async delete(name: string): Promise<void> {
    await this.credentials.send({ method: "DELETE", url: this.objectUrl(name), accept: [404] });
  }
}
