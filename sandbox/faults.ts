import { z } from "zod";

const text = z.string().optional();
const whole = z.coerce.number().int().nonnegative();
const rate = whole.min(1).optional();
const status = z.coerce.number().int().min(400).max(599);
/** `instance` confines a fault to one VM's name, and `count` ends it after that many uses. */
const scope = { instance: text, count: whole.optional() };
const rung = { ...scope, zone: text, machine: text, model: z.string().toUpperCase().optional() };
const api = { ...scope, method: z.string().toUpperCase().optional(), path: text };
/** By default only guests' writes are hit, so that a lane can still be launched and polled. */
const store = {
  ...scope,
  who: z.enum(["guest", "client", "all"]).default("guest"),
  op: z.enum(["write", "read", "all"]).default("write"),
  path: text,
};
const service = z.enum([
  ...(["compute", "storage", "secretmanager", "cloudresourcemanager", "serviceusage", "iam"] as const),
  ...(["run", "cloudscheduler", "logging"] as const),
]);
const anyApi = { ...api, service: service.optional(), who: z.enum(["guest", "client", "all"]).default("all") };

const STANDING = {
  stockout: z.strictObject(rung),
  quota: z.strictObject(rung),
  "slow-insert": z.strictObject({ ...scope, ms: whole }),
  "slow-delete": z.strictObject({ ...scope, ms: whole }),
  "hide-instance": z.strictObject(scope),
  "page-size": z.strictObject({ items: whole.min(1) }),
  "ignore-delete": z.strictObject(scope),
  "unreachable-zone": z.strictObject({ ...scope, zone: z.string() }),
  "api-error": z.strictObject({ ...api, status: status.default(500), after: z.stringbool().default(false) }),
  "api-drop": z.strictObject(api),
  "api-hang": z.strictObject(api),
  "api-latency": z.strictObject({ ...api, ms: whole }),
  "rate-limit": z.strictObject({
    ...anyApi,
    service: service.default("compute"),
    requests: whole,
    seconds: whole.min(1).default(60),
  }),
  "slow-error": z.strictObject({ ...anyApi, ms: whole, status: status.default(503) }),
  "cut-connection": z.strictObject({ ...anyApi, ms: whole }),
  "pulumi-busy": z.strictObject({ count: scope.count, stack: z.string().default("website/production") }),
  "store-slow": z
    .strictObject({ ...store, "bytes-per-second": rate, "stream-bytes-per-second": rate })
    .refine(
      (fault) => fault["bytes-per-second"] ?? fault["stream-bytes-per-second"],
      "needs bytes-per-second=VALUE or stream-bytes-per-second=VALUE",
    ),
  "store-hang": z.strictObject(store),
  "store-error": z.strictObject({ ...store, status: status.default(500), "over-bytes": whole.optional() }),
  "store-lose-reply": z.strictObject(store),
  "store-cut": z.strictObject({ ...store, "after-bytes": whole }),
  "hub-error": z.strictObject({ ...api, status: status.default(500) }),
  "hub-hang": z.strictObject(api),
  "hub-public": z.strictObject(scope),
  "secret-error": z.strictObject({ ...api, status: status.default(403) }),
  "metadata-error": z.strictObject({ ...api, status: status.default(503) }),
  "network-loss": z.strictObject({ ...scope, path: text }),
  "closed-network": z.strictObject(scope),
  "no-boot": z.strictObject(scope),
  "no-credentials": z.strictObject(scope),
  "deny-self-delete": z.strictObject(scope),
  "ignore-poweroff": z.strictObject(scope),
  "hide-stopped-attributes": z.strictObject(scope),
  "small-disk": z.strictObject({ ...scope, bytes: whole.min(1 << 20) }),
  "close-console": z.strictObject(scope),
  "broken-python": z.strictObject(scope),
  "broken-gpus": z.strictObject({ ...scope, working: whole.default(0) }),
  "kill-execution": z.strictObject({ count: whole.default(1), method: api.method, path: text }),
  "customer-key": z.strictObject({}),
  "foreign-bucket": z.strictObject({ bucket: z.string() }),
  // These two change what the project says of itself, and refuse nothing.
  "report-no-permission": z.strictObject({ permission: z.string() }),
  "report-quota": z.strictObject({ metric: z.string(), limit: whole }),
};

/** These happen once, at once. */
const EVENTS = {
  clear: z.strictObject({}),
  preempt: z.strictObject({ instance: z.string() }),
  maintenance: z.strictObject({ instance: z.string(), seconds: whole.max(86_400).default(3_600) }),
  reset: z.strictObject({ instance: z.string() }),
  age: z.strictObject({ instance: z.string(), hours: z.coerce.number().positive() }),
  "disable-api": z.strictObject({ service: z.string() }),
  "expire-login": z.strictObject({}),
  "new-login": z.strictObject({}),
  reservation: z.strictObject({
    name: z.string(),
    zone: z.string(),
    machine: z.string(),
    places: whole.min(1).default(1),
    kind: z.enum(["specific", "open", "calendar"]).default("specific"),
  }),
  tick: z.strictObject({}),
  oom: z.strictObject({ instance: z.string() }),
};

export const reservationFields = EVENTS.reservation;

export const FAULT_SCHEMAS: Record<string, z.ZodObject> = { ...STANDING, ...EVENTS };

type Name = keyof typeof STANDING;
export type Fault<N extends Name> = z.infer<(typeof STANDING)[N]>;
type Fields = Record<string, unknown>;

function describeProblem(issue: z.core.$ZodIssue, given: Record<string, string>): string {
  if (issue.code === "unrecognized_keys") return `has no key ${issue.keys.join(" or ")}`;
  if (issue.code === "custom") return issue.message;
  const key = String(issue.path[0]);
  if (given[key] === undefined) return `needs ${key}=VALUE`;
  const wanted = (what: string): string => `needs ${key} to be ${what}, not ${JSON.stringify(given[key])}`;
  if (issue.code === "invalid_value") return wanted(`one of ${issue.values.join(", ")}`);
  if (issue.code === "too_small") return wanted(`${issue.inclusive ? "at least" : "more than"} ${issue.minimum}`);
  if (issue.code === "too_big") return wanted(`at most ${issue.maximum}`);
  return wanted(issue.code === "invalid_type" && issue.expected === "int" ? "a whole number" : "a number");
}

/** Checks what a user has typed. */
export function parseFault(name: string, given: Record<string, string>): { fields: Fields } | { problem: string } {
  const schema = Object.hasOwn(FAULT_SCHEMAS, name) ? FAULT_SCHEMAS[name] : undefined;
  if (!schema) return { problem: `There is no fault ${name}. Choose from: ${Object.keys(FAULT_SCHEMAS).join(", ")}` };
  const parsed = schema.safeParse(given);
  if (parsed.success) return { fields: parsed.data };
  const problems = parsed.error.issues.map((issue) => describeProblem(issue, given)).join(", and ");
  return { problem: `The fault ${name} ${problems}. It takes ${Object.keys(schema.shape).join(", ") || "no keys"}` };
}

export class Faults {
  private standing: { name: string; fields: Fields }[] = [];

  add(name: string, fields: Fields): void {
    this.standing.push({ name, fields });
  }

  clear(): void {
    this.standing = [];
  }

  /** The first fault of that name that fits the facts. Finding it uses it once. */
  take<N extends Name>(name: N, facts: Record<string, string | number | undefined> = {}): Fault<N> | undefined {
    const fits = ([key, wanted]: [string, unknown]): boolean => {
      if (key === "count") return wanted !== 0;
      if (key === "path") return String(facts.path).includes(String(wanted));
      if (key === "over-bytes") return Number(facts.bytes) > Number(wanted);
      if (key === "after-bytes" && "length" in facts) return Number(facts.length) > Number(wanted);
      return wanted === "all" || (!(key in facts) && key !== "instance") || facts[key] === wanted;
    };
    const found = this.standing.find((fault) => fault.name === name && Object.entries(fault.fields).every(fits));
    if (typeof found?.fields.count === "number") found.fields.count--;
    return found?.fields as Fault<N> | undefined;
  }
}
