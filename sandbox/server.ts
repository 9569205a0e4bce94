import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { Logins } from "./accounts/logins";
import { PulumiCloud } from "./accounts/pulumi-cloud";
import { spendQuota } from "./accounts/rate-quota";
import { STORAGE_HOST } from "./address";
import { ComputeApi } from "./compute/api";
import { Disks } from "./compute/disks";
import { reserve } from "./compute/reservations";
import { parseFault, reservationFields } from "./faults";
import {
  ApiError,
  bearerToken,
  dispatch,
  forbidden,
  hang,
  invalid,
  onlyAskedFields,
  proxyPassword,
  readJson,
  reply,
  route,
  type Call,
} from "./http";
import { HubApi } from "./hub/api";
import type { Host } from "./machine/host";
import { Power } from "./machine/power";
import { guestToken, serveMetadata } from "./metadata-server";
import { demandEnabled, ProjectApi, SERVICES } from "./project";
import { Executions } from "./run/executions";
import { CloudRunApi } from "./run/jobs";
import { serveLogging } from "./run/logging";
import { SchedulerApi } from "./run/scheduler";
import { SecretManagerApi } from "./secret-manager";
import { StorageApi } from "./storage/api";
import type { World } from "./world";

const faultRequest = z.object({ name: z.string(), fields: z.record(z.string(), z.string()) });
const unauthorized = (): ApiError => new ApiError(401, "authError", "Request had invalid authentication credentials.");

/** One loopback server for every service. It authenticates each call, applies faults, and passes it on. */
export class Sandbox {
  readonly server: Server = createServer(
    { requestTimeout: 0 },
    (request, response) => void this.serve(request, response),
  );
  readonly power: Power;
  readonly executions: Executions;
  private readonly cloudRun: CloudRunApi;
  private readonly scheduler: SchedulerApi;
  private readonly compute: ComputeApi;
  private readonly storage: StorageApi;
  private readonly secrets: SecretManagerApi;
  private readonly project: ProjectApi;
  private readonly hub: HubApi;
  private readonly logins: Logins;
  private readonly pulumiCloud: PulumiCloud;
  private readonly control = [
    route("GET", "/_sandbox/status", () => ({ pid: process.pid })),
    route("POST", "/_sandbox/faults", async (call) => this.inject(await readJson(call, faultRequest))),
  ];

  constructor(
    private readonly world: World,
    private readonly host: Host,
  ) {
    const disks = new Disks(world);
    this.power = new Power(world, disks, host);
    this.compute = new ComputeApi(world, disks, this.power);
    this.storage = new StorageApi(world);
    this.secrets = new SecretManagerApi(world);
    this.project = new ProjectApi(world);
    this.executions = new Executions(world, host);
    this.cloudRun = new CloudRunApi(world, this.executions);
    this.scheduler = new SchedulerApi(world, this.cloudRun);
    this.hub = new HubApi(world);
    this.logins = new Logins(world);
    this.pulumiCloud = new PulumiCloud(world);
    // Clients use this server as their HTTPS proxy, so that a call to a real host fails here, and at once.
    this.server.on("connect", (request, socket) => {
      world.record("refused-connect", null, { host: request.url });
      socket.on("error", () => socket.destroy()).end("HTTP/1.1 403 Forbidden\r\n\r\n");
    });
  }

  private async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    // Cloud Storage takes uploads at both addresses, and gcloud uses the longer one.
    const url = (request.url ?? "").replace(/^(\/_vm\/\w+)?\/resumable\/upload\//, "$1/upload/");
    const [, prefix = "", secret, path = "", search] = /^(\/_vm\/(\w+))?([^?]*)\??(.*)$/s.exec(url) ?? [];
    const vm = secret ? [...this.world.state.vms.values()].find((each) => each.secret === secret) : undefined;
    const origin = `http://${this.world.authority}${prefix}`;
    const task = this.executions.taskOf(bearerToken({ request }) || proxyPassword({ request }));
    const call = {
      request,
      response,
      method: request.method ?? "GET",
      path,
      query: new URLSearchParams(search),
      origin,
      vm,
      account: task?.template.serviceAccount,
    };
    const facts = { method: call.method, path: call.query.get("name") ?? path.replaceAll("%2F", "/") };
    // The request takes effect, and its sender is gone before it can act on the answer.
    const killed = task && this.world.faults.take("kill-execution", facts) ? task : undefined;
    try {
      if (secret && !vm) throw unauthorized();
      const answer = await this.answer(call).finally(() => killed?.kill());
      if (!response.headersSent) reply(call, 200, onlyAskedFields(call, answer ?? {}));
    } catch (cause) {
      // A caller that has hung up is routine here, where machines lose their power.
      if (!(cause instanceof ApiError) && !request.socket.destroyed) console.error(cause);
      const error = cause instanceof ApiError ? cause : new ApiError(500, "internalError", String(cause));
      if (response.headersSent) response.destroy();
      else reply(call, error.status, error.body);
    }
  }

  private async answer(call: Call): Promise<unknown> {
    const { vm, path } = call;
    if (path.startsWith("http://")) return this.answerAsProxy(call);
    if (vm && path.startsWith("/power/")) return this.power.requestFromGuest(vm, path.slice("/power/".length));
    if (vm && this.world.faults.take("network-loss", { instance: vm.resource.name, path }))
      return void call.request.destroy();
    if (vm && path.startsWith("/computeMetadata/v1/")) return serveMetadata(this.world, call, vm);
    const hub = `/hub/${this.world.hubKey}`;
    if (path.startsWith(`${hub}/`)) return this.hub.handle(call, path.slice(hub.length));
    if (path.startsWith("/_sandbox/")) {
      if (vm) throw forbidden("Guests cannot control the sandbox.");
      if (bearerToken(call) !== this.world.token) throw unauthorized();
      return dispatch(this.control, call);
    }
    if (path === "/token") return this.logins.grant(call);
    if (path.startsWith("/api/")) return this.pulumiCloud.handle(call);
    const isResumedUpload = call.method === "PUT" && path.startsWith("/upload/storage/") && call.query.has("upload_id");
    const principal = isResumedUpload ? "" : this.authenticate(call);
    const facts = { instance: /\/instances\/([^/]+)/.exec(path)?.[1], method: call.method, path };
    const latency = this.world.faults.take("api-latency", facts);
    if (latency) await sleep(latency.ms);
    if (path === "/tokeninfo") return { email: principal };
    const service = /^(?:\/upload|\/download)?\/(\w+)/.exec(path)?.[1] ?? "";
    demandEnabled(this.world, `${service}.googleapis.com`);
    await this.disturb(call, service);
    if (service === "secretmanager") return this.secrets.handle(call);
    if (service === "storage") return this.storage.handle(call);
    if (this.world.faults.take("api-drop", facts)) return void call.request.destroy();
    if (this.world.faults.take("api-hang", facts)) return hang(call);
    const fault = this.world.faults.take("api-error", facts);
    const answer = fault?.after === false ? undefined : await this.handle(call, service);
    if (fault) throw new ApiError(fault.status, "injected", "The sandbox was told to fail this request.");
    return answer;
  }

  private handle(call: Call, service: string): unknown {
    if (service === "compute") return this.compute.handle(call);
    if (service === "run") return this.cloudRun.handle(call);
    if (service === "cloudscheduler") return this.scheduler.handle(call);
    return service === "logging" ? serveLogging(this.world, call) : this.project.handle(call);
  }

  /** The faults that any of Google's services can have. */
  private async disturb(call: Call, service: string): Promise<void> {
    const { vm, method, path, query, request, response } = call;
    const facts = {
      service,
      method,
      who: vm ? "guest" : "client",
      instance: /\/instances\/([^/]+)/.exec(path)?.[1] ?? vm?.resource.name,
      path: query.get("name") ?? decodeURIComponent(path),
    };
    spendQuota(this.world, call, facts);
    const cut = this.world.faults.take("cut-connection", facts);
    if (cut) {
      const timer = setTimeout(() => request.socket.destroy(), cut.ms);
      response.on("close", () => clearTimeout(timer));
    }
    const slow = this.world.faults.take("slow-error", facts);
    if (!slow) return;
    request.resume();
    await sleep(slow.ms);
    throw new ApiError(slow.status, "injected", "The sandbox was told to fail this request.");
  }

  /** Plain HTTP for another host: the engine's gs:// backend is served, and nothing is passed on. */
  private async answerAsProxy(call: Call): Promise<unknown> {
    const [, host, path = ""] = /^http:\/\/([^/]*)(.*)$/s.exec(call.path) ?? [];
    if (host !== STORAGE_HOST) {
      this.world.record("refused-connect", null, { host });
      throw forbidden("The sandbox reaches no other host.");
    }
    this.authenticate(call, proxyPassword(call));
    await this.disturb(call, "storage");
    return this.storage.handle({ ...call, path, origin: `http://${host}` });
  }

  private authenticate(call: Call, token = bearerToken(call)): string {
    if (call.vm) {
      if (token !== guestToken(call.vm)) throw unauthorized();
      return call.vm.resource.serviceAccounts[0]?.email ?? "";
    }
    if (call.account) return call.account;
    const user = this.logins.userOf(token);
    if (!user) throw unauthorized();
    return user;
  }

  /** Moves a VM's past back in time. Its run limit stays, as if Compute Engine had failed to enforce it. */
  private age(instance: string, hours: number): void {
    const { resource } = [...this.world.state.vms.values()].find((vm) => vm.resource.name === instance) ?? {};
    if (!resource) throw invalid(`There is no instance named ${instance}`);
    for (const key of ["creationTimestamp", "lastStartTimestamp", "lastStopTimestamp"]) {
      const time = resource[key];
      if (typeof time === "string") resource[key] = new Date(Date.parse(time) - hours * 3_600_000).toISOString();
    }
  }

  private disable(service: string): void {
    if (!SERVICES.includes(service))
      throw invalid(`There is no service ${service}. Choose from: ${SERVICES.join(", ")}`);
    this.world.state.services.set(service, "DISABLED");
  }

  private inject({ name, fields: given }: z.infer<typeof faultRequest>): object {
    const parsed = parseFault(name, given);
    if ("problem" in parsed) throw invalid(parsed.problem);
    const { fields } = parsed;
    if (name === "small-disk" && this.host.unshare.length === 0)
      throw invalid("small-disk needs namespaces, which this system lacks");
    this.world.record("fault", given.instance ?? null, { name, fields });
    if (name === "clear") {
      this.world.faults.clear();
      this.logins.clear();
    } else if (name === "expire-login") this.logins.expire();
    else if (name === "new-login") this.logins.logIn();
    else if (name === "reservation") reserve(this.world, reservationFields.parse(given));
    else if (name === "tick") this.scheduler.tick();
    else if (name === "disable-api") this.disable(String(fields.service));
    else if (name === "age") this.age(String(fields.instance), Number(fields.hours));
    else if (!["preempt", "maintenance", "reset", "oom"].includes(name)) this.world.faults.add(name, fields);
    else {
      const vm = [...this.world.state.vms.values()].find(({ resource }) => resource.name === given.instance);
      if (vm?.resource.status !== "RUNNING") throw invalid(`No instance named ${given.instance} is running`);
      if (name === "preempt") this.power.preempt(vm);
      else if (name === "maintenance") this.power.announceMaintenance(vm, Number(fields.seconds));
      else if (name === "oom") this.power.countOomKill(vm);
      else this.power.reset(vm).catch(console.error);
    }
    return fields;
  }
}
