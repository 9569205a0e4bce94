import { z } from "zod";
import type { Credentials } from "./credentials";
import { allPages, CloudError, parseBody, withQuery } from "./http";

const secretSchema = z.object({
  name: z.string().transform((path) => path.slice(path.lastIndexOf("/") + 1)),
  createTime: z.string(),
  labels: z.record(z.string(), z.string()).default({}),
});
export type Secret = z.infer<typeof secretSchema>;

const versionSchema = z.object({ payload: z.object({ data: z.string() }) });
const listPage = z.object({ nextPageToken: z.string().optional(), secrets: z.array(secretSchema).default([]) });

export class SecretManager {
  private readonly base: string;

  constructor(
    endpoint: string,
    project: string,
    private readonly credentials: Credentials,
  ) {
    this.base = `${endpoint}/projects/${encodeURIComponent(project)}/secrets`;
  }

  /** Google removes the secret by itself after `lifetimeSeconds`, should no teardown ever come. */
  async put(
    secretId: string,
    value: string,
    labels: Record<string, string>,
    lifetimeSeconds: number,
    region?: string,
  ): Promise<void> {
    const create = (replication: object): Promise<unknown> =>
      this.credentials.send({
        method: "POST",
        url: withQuery(this.base, { secretId }),
        json: { replication, labels, ttl: `${Math.ceil(lifetimeSeconds)}s` },
        accept: [409],
      });
    await create({ automatic: {} }).catch((error: unknown) => {
      // An organisation that confines its resources to some regions refuses a global secret.
      if (!(region && error instanceof CloudError && error.status === 400)) throw error;
      return create({ userManaged: { replicas: [{ location: region }] } });
    });
    const version = { payload: { data: Buffer.from(value).toString("base64") } };
    await this.credentials.send({ method: "POST", url: `${this.base}/${secretId}:addVersion`, json: version });
  }

  /** The first version, which unlike `latest` can be read as soon as it is written. Nothing, when the secret is gone. */
  async read(secretId: string): Promise<string | undefined> {
    const response = await this.credentials.send({ url: `${this.base}/${secretId}/versions/1:access`, accept: [404] });
    if (response.status === 404) return undefined;
    const { payload } = parseBody(response.body, versionSchema, `The secret ${secretId}`);
    return Buffer.from(payload.data, "base64").toString();
  }

  async delete(secretId: string): Promise<void> {
    await this.credentials.send({ method: "DELETE", url: `${this.base}/${secretId}`, accept: [404] });
  }

  async list(): Promise<Secret[]> {
    const pages = await allPages(async (pageToken) => {
      const response = await this.credentials.send({ url: withQuery(this.base, { pageToken }) });
      return parseBody(response.body, listPage, "The list of secrets");
    });
    return pages.flatMap((page) => page.secrets);
  }
}
