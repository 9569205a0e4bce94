import { z } from "zod";
import { demand } from "./access";
import { labelsSchema } from "./compute/rules";
import { ApiError, dispatch, forbidden, invalid, paginate, readJson, route, type Call } from "./http";
import { PROJECT, PROJECT_NUMBER } from "./address";
import type { SecretEntry } from "./state";
import type { World } from "./world";

const BASE = `/secretmanager/v1/projects/${PROJECT}/secrets`;
const newSecret = z.object({
  replication: z.union([
    z.strictObject({ automatic: z.object({}) }),
    z.strictObject({ userManaged: z.object({ replicas: z.array(z.object({ location: z.string() })).min(1) }) }),
  ]),
  labels: labelsSchema.default({}),
  ttl: z
    .string()
    .regex(/^\d+s$/)
    .optional(),
});
const newVersion = z.object({
  payload: z.object({ data: z.base64().refine((data) => Buffer.from(data, "base64").length <= 65_536, "over 64 KiB") }),
});

export class SecretManagerApi {
  private readonly read = new Set<string>();
  private readonly routes = [
    route("GET", BASE, (call) => {
      const { items, nextPageToken } = paginate(call, [...this.secrets.keys()], 250);
      return { secrets: items.map((id) => this.describe(id)), nextPageToken };
    }),
    route("POST", BASE, async (call) => {
      const id = call.query.get("secretId") ?? "";
      const { labels, ttl, replication } = await readJson(call, newSecret);
      if (!/^[\w-]{1,255}$/.test(id)) throw invalid("The secret's id is not valid.");
      if (this.secrets.has(id)) throw new ApiError(409, "alreadyExists", `Secret [${id}] already exists.`);
      const expireTime = ttl && new Date(Date.now() + parseInt(ttl) * 1000).toISOString();
      this.secrets.set(id, { createTime: new Date().toISOString(), expireTime, labels, versions: [] });
      this.world.record("secret", null, { name: id, replication });
      return this.describe(id);
    }),
    route("POST", `${BASE}/([^/]+):addVersion`, async (call, id) => {
      const number = this.secret(id).versions.push((await readJson(call, newVersion)).payload.data);
      return { name: `projects/1/secrets/${id}/versions/${number}` };
    }),
    route("GET", `${BASE}/:/versions/(latest|\\d+):access`, (call, id, version) => {
      const folder = `projects/${PROJECT_NUMBER}/secrets/${id}/versions`;
      demand(this.world, call, "secretmanager.versions.access", `${folder}/${version}`);
      const { versions } = this.secret(id);
      const number = version === "latest" ? versions.length : Number(version);
      // The alias is only eventually consistent. A guest's first read always shows that.
      const lags = version === "latest" && call.vm && !this.read.has(id);
      if (call.vm) this.read.add(id);
      const data = versions[number - 1];
      if (lags || data === undefined) throw new ApiError(404, "notFound", `Secret [${id}] has no version ${version}.`);
      return { name: `${folder}/${number}`, payload: { data } };
    }),
    route("DELETE", `${BASE}/:`, (_, id) => {
      this.secret(id);
      this.secrets.delete(id);
      this.read.delete(id);
      this.world.record("secret-delete", null, { name: id });
      return {};
    }),
  ];

  constructor(private readonly world: World) {}

  private get secrets(): Map<string, SecretEntry> {
    return this.world.state.secrets;
  }

  handle(call: Call): unknown {
    for (const [id, { expireTime }] of this.secrets)
      if (Date.parse(expireTime ?? "") < Date.now()) this.secrets.delete(id);
    const fault = this.world.faults.take("secret-error", {
      instance: call.vm?.resource.name,
      method: call.method,
      path: call.path,
    });
    if (fault) throw new ApiError(fault.status, "injected", "The sandbox was told to fail this request.");
    const hasScope = call.vm?.resource.serviceAccounts[0]?.scopes.some((scope) => scope.endsWith("/cloud-platform"));
    if (call.vm && !(hasScope && call.path.endsWith(":access"))) throw forbidden("Permission denied.");
    if (call.account && !call.path.endsWith(":access")) this.demandOf(call);
    return dispatch(this.routes, call);
  }

  private demandOf(call: Call): void {
    const [, id, action] = /^\/([^/:]+)(:addVersion)?$/.exec(call.path.slice(BASE.length)) ?? [];
    const ofProject = call.method === "GET" ? "secrets.list" : "secrets.create";
    const permission = action ? "versions.add" : id ? "secrets.delete" : ofProject;
    demand(this.world, call, `secretmanager.${permission}`, `projects/${PROJECT_NUMBER}${id ? `/secrets/${id}` : ""}`);
  }

  private secret(id: string): SecretEntry {
    const secret = this.secrets.get(id);
    if (!secret) throw new ApiError(404, "notFound", `Secret [projects/1/secrets/${id}] not found.`);
    return secret;
  }

  private describe(id: string): object {
    const { createTime, expireTime, labels } = this.secret(id);
    return { name: `projects/1/secrets/${id}`, createTime, expireTime, labels };
  }
}
