import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { quote } from "shlex";
import { parse } from "yaml";
import { z } from "zod";
import { CloudError } from "../../cloud/http";
import { loginError } from "../../cloud/login";
import { HANDOFF_VARIABLE, readReports, reportedError } from "../../lanes/component/handoff";
import { laneError } from "../../lanes/errors";
import { IF_LIVE_VARIABLE } from "../../lanes/lifecycle/hooks";
import { stackName, type LaneId } from "../../lanes/names";
import type { Reason } from "../../lanes/reasons";
import { formatDuration } from "../../util/duration";
import type { LaneError } from "../../util/errors";
import { builtFile, PACKAGE_ROOT } from "../../util/package";
import { withScratch } from "../../util/scratch";
import type { Environment } from "../../util/surroundings";
import { Deadline, ignoreAbort, pollUntil } from "../../util/waiting";
import type { Session } from "../session";
import { isDead } from "./locks";
import {
  accountBusyWith,
  errorsIn,
  hasPendingOperations,
  locksIn,
  loginHasFailed,
  resourceExists,
  stackExists,
  stackIsMissing,
  stackNamesIn,
  stackWasRemoved,
} from "./output";
import { Engine, type EngineLimits, type EngineRun } from "./run";

const SHORT_CALL_SECONDS = 120;
const DESTROY_SECONDS = 600;
const LOCK_SECONDS_FOR_DESTROY = 30;
/** Every lane of a plan may be waiting for the one update that an account allows. */
const ACCOUNT_SECONDS = 600;
const yamlMap = z.record(z.string(), z.unknown());
const readYaml = (path: string): Record<string, unknown> =>
  existsSync(path) ? yamlMap.parse(parse(readFileSync(path, "utf8")) ?? {}) : {};

/** A Pulumi project other than that of the lanes. */
export interface Program {
  name: string;
  /** Its built entry point. */
  main: string;
}

interface UpdateOptions {
  /** Read each resource from the cloud first, for a stack whose resources may have been changed by hand. */
  refreshes?: boolean;
}

const updateFlags = ({ refreshes }: UpdateOptions): string[] => [
  "--yes",
  "--skip-preview",
  ...(refreshes ? ["--refresh"] : []),
];

/** An engine in a copy of Lanes' own Pulumi project, which `program` may change. */
async function openProject(session: Session, name: string, program?: Program): Promise<Engine> {
  const engine = await Engine.open(session, name, {
    // The state holds no secret.
    ...(session.env.PULUMI_CONFIG_PASSPHRASE_FILE
      ? {}
      : { PULUMI_CONFIG_PASSPHRASE: session.env.PULUMI_CONFIG_PASSPHRASE ?? "" }),
    // A new workspace knows no secrets provider. The engine would replace the stack's, and derive a second key.
    PULUMI_FALLBACK_TO_STATE_SECRETS_MANAGER: session.env.PULUMI_FALLBACK_TO_STATE_SECRETS_MANAGER ?? "true",
  });
  const project = readYaml(join(PACKAGE_ROOT, "Pulumi.yaml"));
  const main = join(PACKAGE_ROOT, String(project.main));
  const nodeargs = `--require ${quote(builtFile("lanes/component/lean-runner.js"))}`;
  const runtime = { name: "nodejs", options: { typescript: false, nodeargs } };
  writeFileSync(join(engine.folder, "Pulumi.yaml"), JSON.stringify({ ...project, main, runtime, ...program }));
  return engine;
}

/** The names of all lanes' stacks, on any backend. */
export function listStacks(session: Session): Promise<string[]> {
  return withScratch(async () => {
    const engine = await openProject(session, "all");
    const { ok, output } = await engine.run(["stack", "ls", "--json"], { seconds: DESTROY_SECONDS, quiet: true });
    if (!ok && loginHasFailed(output)) throw loginError(session.env, errorsIn(output));
    if (!ok) throw new CloudError(`The stacks could not be listed: ${errorsIn(output)}`);
    return stackNamesIn(output);
  });
}

/** False when there was no such stack, or when it has to stay because it holds a live attempt. */
export function destroyStack(session: Session, lane: LaneId, env: Environment = {}): Promise<boolean> {
  const destroy = (): Promise<boolean> => withScratch(async () => (await Stack.open(session, lane)).destroy(env));
  return session.runner ? session.runner.engines.run(session.signal, destroy) : destroy();
}

/** One Pulumi stack, driven from a workspace that lasts for one command, so that commands share no files. */
export class Stack {
  /** False if it is new, or if its last update is known to have got to its end. */
  mayHavePendingOperations = true;
  /** Another process has had the stack since the update began. */
  private wasLocked = false;

  private constructor(
    private readonly session: Session,
    private readonly name: string,
    private readonly engine: Engine,
  ) {}

  static open(session: Session, lane: LaneId): Promise<Stack> {
    return Stack.named(session, stackName(lane));
  }

  static async named(session: Session, name: string, program?: Program): Promise<Stack> {
    const engine = await openProject(session, name, program);
    const stack = new Stack(session, name, engine);
    const encryptionsalt = engine.toolchain.emptyPassphraseSalt;
    if (encryptionsalt && engine.env.PULUMI_CONFIG_PASSPHRASE === "")
      writeFileSync(stack.configFile, toYaml({ encryptionsalt }));
    return stack;
  }

  get folder(): string {
    return this.engine.folder;
  }

  private get configFile(): string {
    return join(this.folder, `Pulumi.${this.name}.yaml`);
  }

  private runOnce(args: string[], limits: EngineLimits): Promise<EngineRun> {
    const env = { ...limits.env, [HANDOFF_VARIABLE]: this.folder };
    return this.engine.run([...args, "--stack", this.name], { ...limits, env });
  }

  /** Clears dead locks, and waits up to `lockSeconds` for live ones. It also waits for its turn on Pulumi Cloud. */
  private async run(args: string[], limits: EngineLimits, lockSeconds: number): Promise<EngineRun> {
    const { signal = this.session.signal } = limits;
    const deadline = new Deadline(lockSeconds);
    let held = "";
    let busyWith: string | undefined;
    /** How often the engine has met the lock of each holder that is gone. */
    const deadSightings = new Map<string, number>();
    const read = async (): Promise<EngineRun | undefined> => {
      const result = await this.runOnce(args, limits);
      if (result.ok) return result;
      // Once the program has reported anything, a VM may exist, and the caller has to find that out.
      if (loginHasFailed(result.output) && readReports(this.folder).length === 0)
        throw loginError(this.session.env, errorsIn(result.output));
      busyWith = accountBusyWith(result.output);
      if (busyWith !== undefined) {
        const busy = `Your Pulumi Cloud account runs one update at a time, and is busy with the stack ${busyWith}.`;
        if (busy !== held) this.session.say(`${busy} Waiting.`);
        held = busy;
        this.wasLocked = true;
        deadline.reset(Math.max(lockSeconds, ACCOUNT_SECONDS) - deadline.elapsed());
        return undefined;
      }
      const locks = locksIn(result.output);
      const lock = locks.find((each) => !isDead(each)) ?? locks[0];
      if (!lock) return result;
      const isFirst = held === "";
      this.wasLocked = true;
      held = `The stack ${this.name} is locked by ${lock.holder}, for ${formatDuration(lock.ageSeconds)} now.`;
      if (!isDead(lock)) {
        if (isFirst) this.session.say(`${held} Waiting.`);
        return undefined;
      }
      const sightings = (deadSightings.get(lock.holder) ?? 0) + 1;
      deadSightings.set(lock.holder, sightings);
      // Its holder may have finished since the engine looked, and clearing would then remove the next holder's lock.
      if (sightings === 1) return read();
      this.session.warn(`${held} That process is gone, so the lock is cleared.`, "lock_cleared");
      await this.runOnce(["cancel", "--yes"], limits);
      // A dead lock needs no pause, unless clearing it has failed before.
      return sightings === 2 ? read() : undefined;
    };
    // Two engines that lock at once both fail, so they must not retry in step.
    const interval = (): number => 1 + 2 * Math.random();
    const polling = pollUntil({ read, isDone: Boolean, deadline, interval, signal });
    const result = await polling.catch(ignoreAbort(signal));
    if (result) return result;
    const advice =
      busyWith === undefined
        ? "If that process is gone, run `pulumi cancel` on the stack."
        : "A bucket as the state backend has no such limit.";
    throw laneError("stack_locked", `${held} Run the command again. ${advice}`, { fields: { rerun: true } });
  }

  /** What the program or a hook reported, or else what the engine said. */
  failure({ output, aborted }: EngineRun, reason: Reason): LaneError {
    const stopped = this.session.signal?.aborted ? "It was interrupted." : "It did not finish in time.";
    const said = aborted ? stopped : errorsIn(output);
    return (
      reportedError(readReports(this.folder)) ?? laneError(reason, `Pulumi failed on the stack ${this.name}: ${said}`)
    );
  }

  /** Whether an update failed because the cloud already has something that the stack does not know. */
  metExistingResource({ ok, output }: EngineRun): boolean {
    return !ok && resourceExists(output);
  }

  async createIfNew(): Promise<void> {
    // Collecting garbage less often shortens the engine's start. An update's plugins would inherit that, and grow.
    const limits = { seconds: SHORT_CALL_SECONDS, env: { GOGC: "400" } };
    const created = await this.run(["stack", "init", "--no-select"], limits, SHORT_CALL_SECONDS);
    if (!created.ok && !stackExists(created.output)) throw this.failure(created, "stack_init_failed");
    this.mayHavePendingOperations = !created.ok;
  }

  /** For a later plain `pulumi up`. Lanes' own updates take their options from the handoff. */
  configure(values: Record<string, unknown>): void {
    // As text, so that the engine reads nothing into a user's keys or values.
    const config = Object.entries(values).map(([key, value]) => [
      `lanes:${key}`,
      typeof value === "string" ? value : JSON.stringify(value),
    ]);
    writeFileSync(
      this.configFile,
      toYaml({ ...readYaml(this.configFile), config: Object.fromEntries(config) as unknown }),
    );
  }

  /** `signal` carries its time limit. */
  async up(signal: AbortSignal, env: Environment, options: UpdateOptions = {}): Promise<EngineRun> {
    const limits = { seconds: Infinity, signal, env: { ...env, [IF_LIVE_VARIABLE]: "leave" } };
    const update = (): Promise<EngineRun> => this.run(["up", ...updateFlags(options)], limits, Infinity);
    // The state is read beside the update, to take no time. An operation that was pending before an update stays so.
    const [first, hadPending] = await Promise.all([update(), this.mayHavePendingOperations && this.isPending()]);
    let result = first;
    // The backend may never have had the stack, or a teardown or a sweep may have removed it.
    if (!result.ok && (stackIsMissing(result.output) || stackWasRemoved(result.output)))
      result = await this.createIfNew().then(update);
    if (result.ok && (hadPending || (this.wasLocked && (await this.isPending())))) await this.clearPendingOperations();
    this.mayHavePendingOperations = true;
    return result;
  }

  /** If the state cannot be read, the update says why. */
  private async isPending(): Promise<boolean> {
    const { output } = await this.runOnce(["stack", "export"], { seconds: SHORT_CALL_SECONDS, quiet: true });
    return hasPendingOperations(output);
  }

  /** A killed update leaves pending operations. The update that has just succeeded read the cloud itself, so they can go. */
  private async clearPendingOperations(): Promise<void> {
    const args = ["refresh", "--yes", "--skip-preview", "--clear-pending-creates"];
    const { ok, output } = await this.runOnce(args, { seconds: SHORT_CALL_SECONDS });
    if (!ok)
      this.session.warn(
        `The stack may still list an interrupted update's operations: ${errorsIn(output)}`,
        "pending_operations",
      );
  }

  async destroy(env: Environment, options: UpdateOptions = {}): Promise<boolean> {
    const limits = { seconds: DESTROY_SECONDS, env: { ...env, [IF_LIVE_VARIABLE]: "refuse" } };
    const destroy = (): Promise<EngineRun> =>
      this.run(["destroy", ...updateFlags(options), "--remove"], limits, LOCK_SECONDS_FOR_DESTROY);
    let result = await destroy();
    if (!result.ok && stackWasRemoved(result.output)) result = await destroy();
    if (result.ok || stackIsMissing(result.output)) return result.ok;
    const failure = this.failure(result, "destroy_failed");
    if (failure.reason !== "lane_relaunched") throw failure;
    this.session.say(failure.message);
    return false;
  }
}

/** JSON is YAML, once the characters that YAML forbids or takes for line ends are escaped too. */
function toYaml(value: object): string {
  const escape = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value).replace(/[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g, escape);
}
