import { hostname } from "node:os";
import { relative } from "node:path";
import { Command } from "@pulumi/command/local/command";
import { Instance } from "@pulumi/gcp/compute/instance";
import * as pulumi from "@pulumi/pulumi";
import { quote } from "shlex";
import { StartupScript } from "../startup/startup-script";
import { builtFile } from "../startup/version";
import type { Claim } from "./claim";
import { reconnectNote, savingSeconds, settle, type Settled } from "./decision";
import { asLaneError, LaneError } from "./errors";
import { report, reportError, type Handoff } from "./handoff";
import type { AckInput, HookName, LeaseInput } from "./hooks";
import { instanceArgs } from "./instance";
import { buildLadder } from "./ladder";
import { stackName, type LaneId } from "./names";
import { observeOne, type LaneView, type Observation } from "./observe";
import type { Options } from "./options";
import { isoTime, recordUrl, type Spec } from "./record";
import { checkOptions, newSpec, resolveRequest, uploadCode, type Request } from "./request";
import { siteOf } from "./settings";
import { deadlineOf } from "./summary";
import { connect, type Context } from "./surroundings";
import { classify } from "./verdict";

export interface LaneArgs {
  /** The issue, and the suffix that tells its lanes apart. @example { issue: 7, suffix: "gpu" } */
  lane: LaneId;
  /** The launch options, as `resolveSettings` returns them. Durations are in seconds. */
  options: Options;
  /** Where the default code and `.env` are looked for. */
  folder: string;
  /** Set by the CLI, which has already packed the code and walks the capacity ladder. */
  handoff?: Handoff;
}

interface Outputs {
  outcome: "created" | "replaced" | "reconnected";
  phase: pulumi.Input<string>;
  instanceId: pulumi.Input<string | undefined>;
  deadline: string;
  spec: Spec;
}

/** Long enough for an insert to show up as an operation, which other launchers then go by. */
const LAUNCH_SECONDS = 120;
const SNAPSHOT_SECONDS = 600;

/** Relative to the program's folder, because the state keeps it and another machine may run it. */
const hook = (name: HookName): string => `node ${quote(relative(process.cwd(), builtFile("hook.js")))} ${name}`;

/** Shows a user's mistake without a stack trace, and tells the CLI, if there is one. */
export function failProgram(error: unknown): never {
  const known = asLaneError(error);
  if (known) reportError(process.env, known);
  throw known ? new pulumi.RunError(known.message) : error;
}

function planClaim(view: LaneView, spec: Spec, { replace, requestId }: Options): Claim {
  const ending = view.attempts.filter((seen) => seen.instance ?? !seen.teardown);
  const draining = ending.filter(({ instance }) => instance).map((seen) => savingSeconds(seen) + SNAPSHOT_SECONDS);
  const wasBorn = view.current && classify(view.current).stage !== "unborn";
  return {
    spec,
    leaseGeneration: view.leaseGeneration,
    previousAttemptId: (wasBorn ? view.current?.attemptId : view.lease?.previousAttemptId) ?? null,
    predecessors: ending.map(({ attemptId }) => attemptId),
    cancels: replace ? ending.filter(({ instance }) => instance).map(({ attemptId }) => attemptId) : [],
    launcher: { host: hostname(), pid: process.pid },
    requestId,
    launchSeconds: LAUNCH_SECONDS + Math.max(0, ...draining),
  };
}

/**
 * One disposable VM that runs one workload. Each update reads the lane's live state first, and then creates a new
 * attempt, replaces a finished one, or reconnects to a live one without touching it.
 */
export class Lane extends pulumi.ComponentResource {
  readonly outcome: pulumi.Output<Outputs["outcome"]>;
  /** False after a reconnect: this update started nothing. */
  readonly workloadDispatched: pulumi.Output<boolean>;
  /** The guest's phase during this update. */
  readonly phase: pulumi.Output<string>;
  readonly instanceName: pulumi.Output<string>;
  readonly instanceId: pulumi.Output<string | undefined>;
  readonly zone: pulumi.Output<string>;
  readonly attemptId: pulumi.Output<string>;
  /** When Compute Engine stops the VM at the latest, in RFC 3339. */
  readonly deadline: pulumi.Output<string>;
  readonly recordUrl: pulumi.Output<string>;

  // Not properties, which Pulumi would take for the component's outputs.
  readonly #name: string;
  readonly #args: LaneArgs;
  readonly #context: Context;

  constructor(name: string, args: LaneArgs, opts?: pulumi.ComponentResourceOptions) {
    super("lanes:index:Lane", name, {}, opts);
    const warn = (message: string): void => void pulumi.log.warn(message, this);
    const say = (message: string): void => void pulumi.log.info(message, this);
    this.#name = name;
    this.#args = args;
    this.#context = connect(
      { folder: args.folder, env: process.env, say, warn },
      siteOf(args.options),
      args.options.namePrefix,
    );
    checkOptions(this.#context, args.lane, args.options);

    const declared = this.#declare().catch(failProgram);
    const field = <T>(pick: (outputs: Outputs) => pulumi.Input<T>): pulumi.Output<T> =>
      pulumi.output(declared.then(pick)) as pulumi.Output<T>;
    this.outcome = field(({ outcome }) => outcome);
    this.workloadDispatched = field(({ outcome }) => outcome !== "reconnected");
    this.phase = field(({ phase }) => phase);
    this.instanceName = field(({ spec }) => spec.instanceName);
    this.instanceId = field(({ instanceId }) => instanceId);
    this.zone = field(({ spec }) => spec.zone);
    this.attemptId = field(({ spec }) => spec.guest.attemptId);
    this.deadline = field(({ deadline }) => deadline);
    this.recordUrl = field(({ spec }) => recordUrl(spec.guest.bucket, args.lane, spec.guest.attemptId));
    this.registerOutputs({ attemptId: this.attemptId });
  }

  async #declare(): Promise<Outputs> {
    const { lane, options, handoff } = this.#args;
    const request = handoff ? { lane, options, ...handoff } : await resolveRequest(this.#context, lane, options);
    const { view, decision }: Settled = await settle(this.#context, request, { preview: pulumi.runtime.isDryRun() });
    if (decision.action === "replay") {
      // The stack may hold a later attempt by now, so the update ends here and changes nothing.
      const { attemptId } = decision.attempt;
      report(process.env, { kind: "decision", outcome: "replayed", attemptId });
      throw new LaneError(
        "request_replayed",
        `Nothing was started: this request id has already launched ${attemptId}.`,
      );
    }
    const outputs =
      decision.action === "reconnect"
        ? this.#reconnect(decision.attempt)
        : await this.#create(request, view, decision.outcome);
    report(process.env, { kind: "decision", outcome: outputs.outcome, attemptId: outputs.spec.guest.attemptId });
    return outputs;
  }

  async #create(request: Request, view: LaneView, outcome: "created" | "replaced"): Promise<Outputs> {
    const { lane, options, folder, handoff } = this.#args;
    const chosen = handoff?.rung;
    const ladder = buildLadder(chosen ? { ...options, zone: [chosen.zone] } : request.options);
    const rung =
      ladder.find(({ machine, model }) => machine.machineType === chosen?.machineType && model === chosen.model) ??
      ladder[0];
    if (!pulumi.runtime.isDryRun()) await uploadCode(this.#context, request);
    const spec = newSpec(this.#context, request, rung, chosen?.bootDeaths);
    const { attemptId } = spec.guest;
    const { force, discardEvidence } = options;
    const lease = this.#lease({
      ...this.#target(attemptId),
      claim: planClaim(view, spec, options),
      folder,
      force,
      discardEvidence,
    });
    const script = new StartupScript(this.#child("script", attemptId), spec.guest, { parent: this });
    const instance = new Instance(
      this.#child("vm", attemptId),
      { ...instanceArgs(lane, spec, rung.machine, options), metadata: script.metadata },
      // The lease does the deleting: the provider deletes by name, and fails when the guest got there first.
      { parent: this, dependsOn: lease, retainOnDelete: true, customTimeouts: { update: "1m" } },
    );
    const ack = this.#acknowledgement(attemptId, instance.instanceId, lease);
    const phase = ack.stdout.apply(() => this.#phaseNow(attemptId));
    return {
      outcome,
      phase,
      instanceId: instance.instanceId,
      deadline: isoTime(spec.createdAt + spec.guest.seconds.maxRun),
      spec,
    };
  }

  /** The VM is read, not declared, so no change in the config or in this tool can update or replace it. */
  #reconnect(seen: Observation): Outputs {
    const { attemptId, instance } = seen;
    const spec = seen.spec as Spec;
    const verdict = classify(seen);
    this.#context.warn(reconnectNote(seen));
    const lease = this.#lease({ ...this.#target(attemptId), adopt: spec });
    new StartupScript(this.#child("script", attemptId), spec.guest, { parent: this });
    if (instance && verdict.stage !== "ended") {
      const id = `projects/${spec.guest.project}/zones/${instance.zone}/instances/${instance.name}`;
      Instance.get(this.#child("vm", attemptId), id, undefined, { parent: this, dependsOn: lease });
    }
    const instanceId = instance?.id ?? seen.ack?.instanceId ?? undefined;
    this.#acknowledgement(attemptId, pulumi.output(instanceId), lease);
    return {
      outcome: "reconnected",
      phase: verdict.phase ?? verdict.currentPhase,
      instanceId,
      deadline: String(deadlineOf(seen)),
      spec,
    };
  }

  /** The launch has succeeded by now, so a failed lookup must not fail the update. */
  async #phaseNow(attemptId: string): Promise<string> {
    try {
      const verdict = classify(await observeOne(this.#context, this.#args.lane, attemptId));
      return verdict.phase ?? verdict.currentPhase;
    } catch (error) {
      this.#context.warn(`The VM was created, but its phase could not be read: ${(error as Error).message}`);
      return "unknown";
    }
  }

  /** With the attempt in its name, a new attempt is a new resource, and not an update in place that runs nothing. */
  #child(part: string, attemptId: string): string {
    return `${this.#name}-${part}-${attemptId}`;
  }

  #target(attemptId: string): Omit<AckInput, "instanceId"> {
    const { site, namePrefix } = this.#context;
    return { format: 1, ...site, namePrefix, lane: stackName(this.#args.lane), attemptId };
  }

  #lease(input: LeaseInput): Command {
    const args = { create: hook("claim"), delete: hook("release"), stdin: JSON.stringify(input) };
    return new Command(this.#child("lease", input.attemptId), args, { parent: this, ignoreChanges: ["stdin"] });
  }

  #acknowledgement(attemptId: string, instanceId: pulumi.Output<string | undefined>, lease: Command): Command {
    const stdin = instanceId.apply((id) =>
      JSON.stringify({ ...this.#target(attemptId), instanceId: id ?? null } satisfies AckInput),
    );
    return new Command(
      this.#child("ack", attemptId),
      { create: hook("acknowledge"), stdin },
      { parent: this, dependsOn: lease, ignoreChanges: ["stdin"] },
    );
  }
}
