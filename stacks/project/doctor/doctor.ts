import { randomBytes } from "node:crypto";
import { CloudError } from "../../../cloud/http";
import { LaneError } from "../../../util/errors";
import { backendOf } from "../../engine/backend";
import type { Session } from "../../session";
import { stateBucketOf } from "../needs";
import { checkApis, checkCredentials, checkPermissions, checkRecordBucket, checkStateBucket, memberOf } from "./access";
import { blockedBy, ok, orUnknown, unknown, type Check, type Finding } from "./check";
import { checkImage } from "./image";
import { checkRoute, checkSubnet } from "./network";
import { checkQuota } from "./quota";
import { checkRunner } from "./runner";
import { smoke, SMOKE_CHECKS } from "./smoke";
import { INTENT_CHECKS, smokeIntent } from "./smoke-intent";
import { priceSmoke, type SmokePrice } from "./smoke-price";
import { checkBackend, checkToolchain } from "./tools";
import { checkVmAccount } from "./vm-account";

const named = async (name: string, look: () => Promise<Finding>): Promise<Check> => ({
  name,
  ...(await orUnknown(look)),
});
const namesWith = (checks: Check[], status: Check["status"]): string =>
  checks.flatMap((check) => (check.status === status ? check.name : [])).join(", ");

function stateBucketIfKnown(session: Session): string | undefined {
  try {
    return stateBucketOf(backendOf(session));
  } catch (error) {
    // Pulumi's login is unreadable, which the check `state_backend` reports.
    if (error instanceof CloudError) return undefined;
    throw error;
  }
}

async function checkProject(session: Session, { detach }: DoctorChoices): Promise<Check[]> {
  const credentials = await named("credentials", () => checkCredentials(session));
  const member = async (): Promise<string> => memberOf(await session.cloud.credentials.principal());
  const state = stateBucketIfKnown(session);
  const looks: Record<string, () => Promise<Finding>> = {
    apis: () => checkApis(session),
    permissions: async () => checkPermissions(session, await member()),
    service_account: () => checkVmAccount(session, state),
    record_bucket: async () => checkRecordBucket(session, await member()),
    ...(state ? { state_bucket: async () => checkStateBucket(session, state, await member()) } : {}),
    quota: () => checkQuota(session),
    image: () => checkImage(session),
    subnet: async () => checkSubnet(session, await member()),
    route: () => checkRoute(session),
    runner: () => checkRunner(session, detach),
  };
  const rest = Object.entries(looks).map(async ([name, look]) =>
    credentials.status === "ok" ? named(name, look) : { name, ...blockedBy("credentials") },
  );
  return [credentials, ...(await Promise.all(rest))];
}

async function checkMachine(session: Session): Promise<Check[]> {
  const toolchain = await named("toolchain", () => checkToolchain(session));
  const name = "state_backend";
  return [
    toolchain,
    toolchain.status === "fail" ? { name, ...blockedBy("toolchain") } : await named(name, () => checkBackend(session)),
  ];
}

/** Money is spent only when no check has failed. Quota for a GPU intent does not matter to a CPU lane. */
async function withSmoke(session: Session, checks: Check[], run: string, detach: boolean): Promise<Check[]> {
  const failed = namesWith(
    checks.filter(({ name }) => name !== "quota" && (name !== "runner" || detach)),
    "fail",
  );
  if (failed) return [...checks, ...SMOKE_CHECKS.map((name) => ({ name, ...blockedBy(failed) }))];
  const trials = await smoke(session, run, detach);
  const isShown = ({ name, status }: Check): boolean =>
    name === "route" && status === "unknown" && trials.every((trial) => trial.status === "ok");
  const shown = ok("The smoke lanes reached Google's APIs.");
  return [...checks.map((check) => (isShown(check) ? { ...check, ...shown } : check)), ...trials];
}

/** An intent's machine may cost a hundred times as much, so it waits for the small lanes to pass. */
async function checkIntent(
  session: Session,
  earlier: Check[],
  price: SmokePrice,
  run: string,
  container?: string,
): Promise<Check[]> {
  const all = (finding: Finding): Check[] => INTENT_CHECKS.map((name) => ({ name, ...finding }));
  const failing =
    namesWith(earlier, "fail") ||
    namesWith(
      earlier.filter(({ name }) => SMOKE_CHECKS.includes(name)),
      "unknown",
    );
  if (failing) return all(blockedBy(failing));
  if (session.signal?.aborted) return all(unknown("The command was interrupted.", "Run this command again."));
  if (price.worst_case_cost_usd === null)
    return all(
      unknown(`Not checked, because the price of ${price.machine_type} is not known.`, "Add it to the setting prices."),
    );
  return smokeIntent(session, run, container);
}

export interface DoctorChoices {
  smoke: boolean;
  /** Whether the smoke test covers the intent's machine. An intent that only stands in lanes.yaml does not ask for that. */
  onIntent: boolean;
  /** Whether the runner launches the small lanes. */
  detach: boolean;
  container?: string;
}

/** Without a smoke test to refuse, a machine that cannot be had is for the check `quota` to report. */
function priceOf(session: Session, { smoke }: DoctorChoices): SmokePrice | undefined {
  try {
    return priceSmoke(session);
  } catch (error) {
    if (smoke || !(error instanceof LaneError)) throw error;
    return undefined;
  }
}

export interface DoctorResult {
  ok: boolean;
  project: string;
  checks: Check[];
  smoke_price?: SmokePrice;
  reason?: "checks_failed" | "checks_unknown";
  note?: string;
}

export async function doctor(session: Session, choices: DoctorChoices): Promise<DoctorResult> {
  const price = choices.onIntent ? priceOf(session, choices) : undefined;
  if (price) session.say(price.note);
  const run = randomBytes(4).toString("hex");
  const found = (await Promise.all([checkProject(session, choices), checkMachine(session)])).flat();
  const checks = choices.smoke ? await withSmoke(session, found, run, choices.detach) : found;
  if (choices.smoke && price) checks.push(...(await checkIntent(session, checks, price, run, choices.container)));
  const [failed, unsure] = [namesWith(checks, "fail"), namesWith(checks, "unknown")];
  const result = {
    ok: !failed && !unsure,
    project: session.site.project,
    checks,
    ...(price ? { smoke_price: price } : {}),
  };
  if (result.ok) return result;
  const note = [failed && `Failed: ${failed}.`, unsure && `Could not be checked: ${unsure}.`, "Each has its mend."];
  const reason = failed ? "checks_failed" : "checks_unknown";
  return { ...result, reason, note: note.filter(Boolean).join(" ") };
}
