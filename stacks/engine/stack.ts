import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parse } from "yaml";
import { z } from "zod";
import { CloudError, parseBody } from "../../cloud/http";
import { HANDOFF_VARIABLE, readReports, reportedError } from "../../lanes/component/handoff";
import { laneError } from "../../lanes/errors";
import { IF_LIVE_VARIABLE } from "../../lanes/lifecycle/hooks";
import { stackName, type LaneId } from "../../lanes/names";
import type { Reason } from "../../lanes/reasons";
import { formatDuration } from "../../util/duration";
import type { LaneError } from "../../util/errors";
import { PACKAGE_ROOT } from "../../util/package";
import type { Environment } from "../../util/surroundings";
import type { Session } from "../session";
import { isDead, locksIn } from "./locks";
import { errorsIn, runEngine, type EngineRun } from "./run";
import { findToolchain, pathWith } from "./toolchain";
import { newWorkspace } from "./workspace";

const SHORT_CALL_MS = 120_000;
const DESTROY_MS = 600_000;
/** How the engine fails when another one removes the stack after it has been selected. It may even crash. */
const REMOVED_MEANWHILE = /failed to load checkpoint|encountered a fatal error/;
const ABANDONED_MS = 86_400_000;
/** The sandbox's engine is too old to take the salt from the state. With one salt throughout it derives one key. */
const EMPTY_PASSPHRASE_SALT = "v1:t3MpyGUPGv0=:v1:s85LWCq29L5ceXHo:b90cjcneqRWCzc9HTJplghP6JVMoXA==";
const yamlMap = z.record(z.string(), z.unknown());
const readYaml = (path: string): Record<string, unknown> =>
  existsSync(path) ? yamlMap.parse(parse(readFileSync(path, "utf8")) ?? {}) : {};

/** A killed command leaves its workspace behind. */
function removeAbandoned(workspaces: string): void {
  for (const path of readdirSync(workspaces).map((name) => join(workspaces, name))) {
    const modified = statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? Infinity;
    if (Date.now() - modified > ABANDONED_MS) rmSync(path, { recursive: true, force: true });
  }
}

/** One lane's Pulumi stack, driven from a workspace that lasts for one command, so that commands share no files. */
export class Stack {
  /** It is new, or its last update is known to have got to its end. Either way no operation is pending. */
  isSettled = false;
  /** Another process has had the stack since the update began. */
  private wasLocked = false;

  private constructor(
    private readonly session: Session,
    private readonly name: string,
    private readonly pulumi: string,
    private readonly env: Environment,
    readonly folder: string,
  ) {}

  static open(session: Session, lane: LaneId): Promise<Stack> {
    return Stack.named(session, stackName(lane));
  }

  /** The names of all lanes' stacks, on any backend. */
  static async listAll(session: Session): Promise<string[]> {
    const workspace = await Stack.named(session, "all");
    const { pulumi, folder, env } = workspace;
    const listed = await runEngine({
      pulumi,
      args: ["stack", "ls", "--json"],
      folder,
      env,
      signal: session.until(DESTROY_MS),
    });
    if (!listed.ok) throw new CloudError(`The stacks could not be listed: ${errorsIn(listed.output)}`);
    const json = Buffer.from(/^\[[^]*\]$/m.exec(listed.output)?.[0] ?? "");
    return parseBody(json, z.array(z.object({ name: z.string() })), "The list of stacks").map(({ name }) =>
      String(name.split("/").at(-1)),
    );
  }

  private static async named(session: Session, name: string): Promise<Stack> {
    const toolchain = await findToolchain(session.toolchain);
    const folder = newWorkspace(session, name);
    removeAbandoned(dirname(folder));
    const project = readYaml(join(PACKAGE_ROOT, "Pulumi.yaml"));
    writeFileSync(
      join(folder, "Pulumi.yaml"),
      JSON.stringify({ ...project, main: join(PACKAGE_ROOT, String(project.main)) }),
    );
    const env = {
      // The state holds no secret.
      ...(session.env.PULUMI_CONFIG_PASSPHRASE_FILE ? {} : { PULUMI_CONFIG_PASSPHRASE: "" }),
      PULUMI_SKIP_UPDATE_CHECK: "true",
      // A new workspace knows no secrets provider. The engine would replace the stack's, and derive a second key.
      PULUMI_FALLBACK_TO_STATE_SECRETS_MANAGER: "true",
      ...session.env,
      ...(session.options.stateBackend ? { PULUMI_BACKEND_URL: session.options.stateBackend } : {}),
      PATH: pathWith(toolchain, session.env),
      [HANDOFF_VARIABLE]: folder,
    };
    if (toolchain.kind === "conda-forge" && env.PULUMI_CONFIG_PASSPHRASE === "")
      writeFileSync(join(folder, `Pulumi.${name}.yaml`), toYaml({ encryptionsalt: EMPTY_PASSPHRASE_SALT }));
    return new Stack(session, name, toolchain.pulumi, env, folder);
  }

  private once(args: string[], signal: AbortSignal, env: Environment = {}): Promise<EngineRun> {
    const { pulumi, folder, session } = this;
    return runEngine({
      pulumi,
      args: [...args, "--stack", this.name],
      folder,
      env: { ...this.env, ...env },
      signal,
      // An export is the whole state, and no message.
      echo: args.includes("export") ? undefined : session.debug,
    });
  }

  /** Clears dead locks, and waits for live ones until `signal` fires or `lockWaitMs` have passed. */
  private async run(args: string[], signal: AbortSignal, lockWaitMs: number, env?: Environment): Promise<EngineRun> {
    const limit = Date.now() + lockWaitMs;
    for (let tries = 0; ; tries++) {
      const result = await this.once(args, signal, env);
      const locks = result.ok ? [] : locksIn(result.output);
      const live = locks.find((each) => !isDead(each));
      if (locks.length === 0) return result;
      this.wasLocked = true;
      const held = `The stack ${this.name} is locked by ${(live ?? locks[0])?.holder}, for ${formatDuration((live ?? locks[0])?.ageSeconds ?? 0)} now.`;
      if (signal.aborted || Date.now() > limit) {
        const advice = "Run the command again. If that process is gone, run `pulumi cancel` on the stack.";
        throw laneError("stack_locked", `${held} ${advice}`, { fields: { rerun: true } });
      }
      if (!live) {
        this.session.warn(`${held} That process is gone, so the lock is cleared.`, "lock_cleared");
        await this.once(["cancel", "--yes"], signal);
      } else {
        if (tries === 0) this.session.say(`${held} Waiting.`);
        // Two engines that lock at once both fail, so they must not retry in step.
        await sleep(1_000 + Math.random() * 2_000);
      }
    }
  }

  /** What the program or a hook reported, or else what the engine said. */
  failure({ output, aborted }: EngineRun, reason: Reason): LaneError {
    const said = aborted ? "It did not finish in time." : errorsIn(output);
    return (
      reportedError(readReports(this.folder)) ?? laneError(reason, `Pulumi failed on the stack ${this.name}: ${said}`)
    );
  }

  async createIfNew(): Promise<void> {
    const created = await this.run(["stack", "init", "--no-select"], this.session.until(SHORT_CALL_MS), SHORT_CALL_MS);
    if (!created.ok && !/already exists/.test(created.output)) throw this.failure(created, "stack_init_failed");
    this.isSettled = created.ok;
  }

  configure(values: Record<string, unknown>): void {
    const path = join(this.folder, `Pulumi.${this.name}.yaml`);
    // As text, so that the engine reads nothing into a user's keys or values.
    const config = Object.entries(values).map(([key, value]) => [
      `lanes:${key}`,
      typeof value === "string" ? value : JSON.stringify(value),
    ]);
    writeFileSync(path, toYaml({ ...readYaml(path), config: Object.fromEntries(config) as unknown }));
  }

  async up(signal: AbortSignal, env: Environment): Promise<EngineRun> {
    const update = (): Promise<EngineRun> =>
      this.run(["up", "--yes", "--skip-preview"], signal, Infinity, { ...env, [IF_LIVE_VARIABLE]: "leave" });
    // Beside the update, to take no time. An operation that is pending before it still is afterwards.
    const [first, hadPending] = await Promise.all([update(), !this.isSettled && this.hasPendingOperations()]);
    let result = first;
    // The backend may never have had the stack, or a teardown or a sweep may have removed it.
    if (!result.ok && (/no stack named/.test(result.output) || REMOVED_MEANWHILE.test(result.output)))
      result = await this.createIfNew().then(update);
    if (result.ok && (hadPending || (this.wasLocked && (await this.hasPendingOperations()))))
      await this.clearPendingOperations();
    this.isSettled = false;
    return result;
  }

  /** If the state cannot be read, the update says why. */
  private async hasPendingOperations(): Promise<boolean> {
    const { output } = await this.once(["stack", "export"], this.session.until(SHORT_CALL_MS));
    return output.includes('"pending_operations":');
  }

  /** A killed update leaves them. The update that has just ended went by the cloud, so they tell us nothing more. */
  private async clearPendingOperations(): Promise<void> {
    const args = ["refresh", "--yes", "--skip-preview", "--clear-pending-creates"];
    const step = await this.once(args, this.session.until(SHORT_CALL_MS));
    if (!step.ok)
      this.session.warn(
        `The stack may still list an interrupted update's operations: ${errorsIn(step.output)}`,
        "pending_operations",
      );
  }

  /** False when there was no such stack, or when it has to stay because it holds a live attempt. */
  async destroy(env: Environment): Promise<boolean> {
    const args = ["destroy", "--yes", "--skip-preview", "--remove"];
    const destroy = (): Promise<EngineRun> =>
      this.run(args, this.session.until(DESTROY_MS), 30_000, { ...env, [IF_LIVE_VARIABLE]: "refuse" });
    let result = await destroy();
    if (!result.ok && REMOVED_MEANWHILE.test(result.output)) result = await destroy();
    if (result.ok || /no stack named/.test(result.output)) return result.ok;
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
