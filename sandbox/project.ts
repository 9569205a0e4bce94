import { z } from "zod";
import {
  accountResource,
  heldPermissions,
  permissionsRequest,
  policyAsOf,
  policyOf,
  PROJECT_RESOURCE,
  setPolicyFrom,
} from "./access";
import { DEFAULT_ACCOUNT, PROJECT, PROJECT_NUMBER } from "./address";
import { newId } from "./compute/links";
import { ApiError, dispatch, invalid, notFound, readJson, route, type Call, type Route } from "./http";
import type { AccountResource } from "./state";
import type { World } from "./world";

export const SERVICES = [
  "cloudresourcemanager",
  "cloudscheduler",
  "compute",
  "iam",
  "logging",
  "run",
  "secretmanager",
  "serviceusage",
  "storage",
].map((name) => `${name}.googleapis.com`);

const described = { description: z.string().optional() };
const accountFields = z.object({ displayName: z.string().optional(), ...described });
const accountPatch = z.object({ serviceAccount: accountFields, updateMask: z.string() });
const newAccount = z.object({
  accountId: z.string().regex(/^[a-z][-a-z0-9]{4,28}[a-z0-9]$/),
  serviceAccount: accountFields.default({}),
});
const policyRequest = z.object({ options: z.object({ requestedPolicyVersion: z.number().default(1) }).prefault({}) });
const newRole = z.object({
  roleId: z.string().regex(/^[\w.]{3,64}$/),
  role: z.object({
    title: z.string().optional(),
    stage: z.string().optional(),
    includedPermissions: z.array(z.string().regex(/^\w+\.\w+\.\w+$/)),
    ...described,
  }),
});

export function demandEnabled({ state }: World, service: string): void {
  if (state.services.get(service) !== "DISABLED") return;
  const message = `${service} has not been used in project ${PROJECT_NUMBER} before or it is disabled.`;
  throw new ApiError(403, "accessNotConfigured", message);
}

/** Resource Manager, Service Usage and IAM, as far as preparing and checking a project needs them. */
export class ProjectApi {
  private readonly routes = [...this.managerRoutes(), ...this.usageRoutes(), ...this.iamRoutes()];

  constructor(private readonly world: World) {}

  handle(call: Call): unknown {
    if (call.vm ?? call.account) throw new ApiError(403, "forbidden", "The caller does not have permission");
    // Google's provider cuts the version off an endpoint only if it is https, so here it comes twice.
    return dispatch(this.routes, call, call.path.replace("/v1/v1/", "/v1/"));
  }

  private managerRoutes(): Route[] {
    const base = `/cloudresourcemanager/v1/${PROJECT_RESOURCE}`;
    return [
      route("GET", base, () => ({ projectId: PROJECT, projectNumber: PROJECT_NUMBER, lifecycleState: "ACTIVE" })),
      route("POST", `${base}:getIamPolicy`, async (call) => {
        const { options } = await readJson(call, policyRequest);
        return policyAsOf(options.requestedPolicyVersion, policyOf(this.world, PROJECT_RESOURCE));
      }),
      route("POST", `${base}:setIamPolicy`, (call) => setPolicyFrom(this.world, call, PROJECT_RESOURCE)),
      route("POST", `${base}:testIamPermissions`, (call) => this.test(call)),
    ];
  }

  private usageRoutes(): Route[] {
    const base = `/serviceusage/v1/${PROJECT_RESOURCE}/services`;
    const enable = (names: string[]): object => {
      const unknown = names.find((name) => !SERVICES.includes(name));
      if (unknown) throw invalid(`The sandbox has no service ${unknown}`);
      for (const name of names) {
        this.world.state.services.set(name, "ENABLED");
        this.world.record("api-enable", null, { name });
      }
      return { name: "operations/noop.DONE_OPERATION", done: true, response: {} };
    };
    return [
      route("GET", base, (call) => ({
        services: SERVICES.map((name) => ({
          name: `projects/${PROJECT_NUMBER}/services/${name}`,
          state: this.world.state.services.get(name) ?? "ENABLED",
        })).filter(({ state }) => [null, `state:${state}`].includes(call.query.get("filter"))),
      })),
      route("POST", `${base}/([^/]+):enable`, (_, name) => enable([name])),
      route("POST", `${base}:batchEnable`, async (call) =>
        enable((await readJson(call, z.object({ serviceIds: z.array(z.string()) }))).serviceIds),
      ),
    ];
  }

  private iamRoutes(): Route[] {
    const base = `/iam/v1/${PROJECT_RESOURCE}`;
    const accounts = `/iam/v1/projects/(?:${PROJECT}|-)/serviceAccounts`;
    return [
      route("POST", `${base}/serviceAccounts`, async (call) => {
        const { accountId, serviceAccount } = await readJson(call, newAccount);
        const email = `${accountId}@${PROJECT}.iam.gserviceaccount.com`;
        const name = accountResource(email);
        const account = { ...serviceAccount, name, email, projectId: PROJECT, uniqueId: newId() };
        return this.add("account", this.world.state.accounts, email, account);
      }),
      route("GET", `${accounts}/:`, (call, email) => this.account(call, email)),
      route(
        "POST",
        `${accounts}/([^/]+):testIamPermissions`,
        (call, email) => this.account(call, email) && this.test(call),
      ),
      route("PATCH", `${accounts}/:`, async (call, email) => {
        const account = { ...this.account(call, email), ...(await readJson(call, accountPatch)).serviceAccount };
        this.world.state.accounts.set(email, account);
        return account;
      }),
      route("DELETE", `${accounts}/:`, (call, email) => {
        this.account(call, email);
        this.world.state.accounts.delete(email);
        this.world.record("account-delete", null, { name: email });
      }),
      route("POST", `${accounts}/([^/]+):getIamPolicy`, (call, email) =>
        policyOf(this.world, accountResource(this.account(call, email).email)),
      ),
      route("POST", `${accounts}/([^/]+):setIamPolicy`, (call, email) =>
        setPolicyFrom(this.world, call, accountResource(this.account(call, email).email)),
      ),
      route("POST", `${base}/roles`, async (call) => {
        const { roleId, role } = await readJson(call, newRole);
        const name = `${PROJECT_RESOURCE}/roles/${roleId}`;
        return this.add("role", this.world.state.roles, name, { ...role, name });
      }),
      route("GET", `${base}/roles/:`, (call, id) => {
        const role = this.world.state.roles.get(`${PROJECT_RESOURCE}/roles/${id}`);
        if (!role) throw notFound(call.path);
        return role;
      }),
    ];
  }

  private add<T>(kind: string, all: Map<string, T>, name: string, resource: T): T {
    if (all.has(name)) throw new ApiError(409, "alreadyExists", `${name} already exists.`);
    all.set(name, resource);
    this.world.record(kind, null, { name });
    return resource;
  }

  private account({ path }: Call, email: string): AccountResource {
    const account = email === DEFAULT_ACCOUNT ? { email } : this.world.state.accounts.get(email);
    if (!account && path.includes("/projects/-/"))
      throw new ApiError(403, "forbidden", "Permission is denied on the service account, or it does not exist.");
    if (!account) throw new ApiError(404, "notFound", "Unknown service account");
    return account;
  }

  private async test(call: Call): Promise<object> {
    return heldPermissions(this.world, (await readJson(call, permissionsRequest)).permissions);
  }
}
