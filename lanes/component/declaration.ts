import { existsSync, realpathSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { Command } from "@pulumi/command/local/command";
import { Instance } from "@pulumi/gcp/compute/instance";
import * as pulumi from "@pulumi/pulumi";
import { quote } from "shlex";
import { StartupScript } from "../../startup/startup-script";
import { isoTime } from "../../util/clock";
import { builtFile } from "../../util/package";
import { buildLadder } from "../capacity/ladder";
import { connect, type Context } from "../context";
import { laneError } from "../errors";
import { claimFor } from "../lifecycle/claim";
import { awaitDecision, reconnectNote } from "../lifecycle/decision";
import type { AckInput, HookName, LeaseInput } from "../lifecycle/hooks";
import { stackName, type LaneId } from "../names";
import type { Spec } from "../record/schemas";
import { uploadCode } from "../request/code";
import type { LaunchRequest } from "../request/request";
import { resolveRequest } from "../request/resolve";
import { newSpec } from "../request/spec";
import type { Options } from "../settings/options";
import { siteOf } from "../settings/sources";
import { observeOne, type LaneView, type Observation } from "../state/observe";
import { phaseName } from "../state/phase-name";
import { deadlineOf } from "../state/summary";
import { classify } from "../state/verdict";
import { report, type Handoff } from "./handoff";
import { attemptVm, instanceArgs } from "./vm";

/** What plain Pulumi, or a program of the user's, says of a lane. */
export interface LaneConfig {
  lane: LaneId;
  options: Options;
  /** Where the default code and `.env` are looked for. */
  folder: string;
}

/** `lanes launch` has already made the request, and walks the ladder itself. */
export type LaneInput = LaneConfig | Handoff;

export interface Outputs {
  outcome: "created" | "replaced" | "reconnected";
  phase: pulumi.Input<string>;
  instanceId: pulumi.Input<string | undefined>;
  deadline: string;
  spec: Spec;
}

/** A path through the program's node_modules is preferred. The real one may hold our version, and break at an upgrade. */
function hookFile(): string {
  for (let folder = process.cwd(); folder !== dirname(folder); folder = dirname(folder)) {
    const linked = join(folder, "node_modules/issue-lanes/dist/hook.js");
    if (existsSync(linked) && realpathSync(linked) === realpathSync(builtFile("hook.js"))) return linked;
  }
  return builtFile("hook.js");
}

/** Relative to the program's folder, because the state keeps it and another machine may run it. */
const hook = (name: HookName): string => `node ${quote(relative(process.cwd(), hookFile()))} ${name}`;

/** A `Command` without an `update` runs its `create` again when its path changes, so it gets one that does nothing. */
const NO_UPDATE = "true";

/**
 * The name has the attempt's id, so that a new attempt is a new resource, and not an update in place that runs nothing.
 * It lacks the component's name, so that renaming the component does not delete the lease of a live attempt.
 */
const childName = (part: string, attemptId: string): string => `lane-${part}-${attemptId}`;

/** Whether this is the lane's latest attempt. A later launch that never got a VM does not count. */
function isLatest({ attemptId }: Observation, { current, lease }: LaneView): boolean {
  const neverHadVm = current !== undefined && classify(current).stage === "absent";
  return attemptId === (neverHadVm ? lease?.previousAttemptId : current?.attemptId);
}

/** One update of one lane: it decides, and declares the resources that follow. */
export class Declaration {
  private readonly context: Context;
  private readonly config: LaneConfig;
  private readonly handoff?: Handoff;

  constructor(
    private readonly parent: pulumi.Resource,
    input: LaneInput,
    /** Carries the resources that the input came from, which have to outlast the lease. */
    private readonly origin: pulumi.Output<unknown>,
  ) {
    const warn = (message: string): void => void pulumi.log.warn(message, parent);
    const say = (message: string): void => void pulumi.log.info(message, parent);
    this.config = "request" in input ? input.request : input;
    this.handoff = "request" in input ? input : undefined;
    const { folder, options } = this.config;
    this.context = connect({ folder, env: process.env, say, warn }, siteOf(options), options.namePrefix);
  }

  async declare(): Promise<Outputs> {
    const { config, handoff } = this;
    const request = handoff?.request ?? (await resolveRequest(this.context, config.lane, config.options));
    const { view, decision } = await awaitDecision(this.context, request, { preview: pulumi.runtime.isDryRun() });
    // A user's program has other resources, so a repeated request id must not fail its update. If that id's attempt is still
    // the lane's latest, the update reconnects to it.
    const reconnectsInstead = decision.action === "replay" && !handoff && isLatest(decision.attempt, view);
    if (decision.action === "replay" && !reconnectsInstead) {
      // The stack may hold a later attempt by now, so the update ends here and changes nothing.
      const { attemptId } = decision.attempt;
      report(process.env, { kind: "decision", outcome: "replayed", attemptId });
      throw laneError("request_replayed", `Nothing was started: this request id has already launched ${attemptId}.`);
    }
    const outputs =
      decision.action === "create"
        ? await this.create(request, view, decision.outcome)
        : this.reconnect(decision.attempt);
    report(process.env, { kind: "decision", outcome: outputs.outcome, attemptId: outputs.spec.guest.attemptId });
    return outputs;
  }

  private async create(request: LaunchRequest, view: LaneView, outcome: "created" | "replaced"): Promise<Outputs> {
    const { lane, options, folder } = request;
    // Plain Pulumi has one update, and so tries only the first rung.
    const rung = this.handoff?.rung ?? buildLadder(options)[0];
    if (!pulumi.runtime.isDryRun()) await uploadCode(this.context, request);
    const spec = newSpec(this.context, request, rung, this.handoff?.earlierBootDeaths);
    const { attemptId } = spec.guest;
    const { force, discardEvidence } = options;
    const lease = this.lease({
      ...this.target(attemptId),
      claim: claimFor(request, view, spec),
      folder,
      force,
      discardEvidence,
    });
    const script = new StartupScript(childName("script", attemptId), spec.guest, { parent: this.parent });
    const instance = new Instance(
      childName("vm", attemptId),
      { ...instanceArgs(attemptVm(lane, spec, rung.machine, options)), metadata: script.metadata },
      // The lease does the deleting: the provider deletes by name, and fails when the guest got there first.
      { parent: this.parent, dependsOn: lease, retainOnDelete: true, customTimeouts: { update: "1m" } },
    );
    const ack = this.acknowledgement(attemptId, instance.instanceId, lease);
    const phase = ack.stdout.apply(() => this.phaseNow(attemptId));
    return {
      outcome,
      phase,
      instanceId: instance.instanceId,
      deadline: isoTime(spec.createdAt + spec.guest.seconds.maxRun),
      spec,
    };
  }

  /** The VM is read, not declared, so no change in the config or in this tool can update or replace it. */
  private reconnect(seen: Observation): Outputs {
    const { attemptId, instance } = seen;
    const spec = seen.spec as Spec;
    const verdict = classify(seen);
    this.context.warn(reconnectNote(seen));
    const lease = this.lease({ ...this.target(attemptId), adopt: spec });
    new StartupScript(childName("script", attemptId), spec.guest, { parent: this.parent });
    // A queued VM has no disk yet, and Pulumi's gcp provider crashes on reading one without.
    if (instance && verdict.stage !== "ended" && verdict.stage !== "pending") {
      const id = `projects/${spec.guest.project}/zones/${instance.zone}/instances/${instance.name}`;
      Instance.get(childName("vm", attemptId), id, undefined, { parent: this.parent, dependsOn: lease });
    }
    const instanceId = instance?.id ?? seen.ack?.instanceId ?? undefined;
    this.acknowledgement(attemptId, pulumi.output(instanceId), lease);
    return {
      outcome: "reconnected",
      phase: verdict.phase ?? phaseName(seen),
      instanceId,
      deadline: String(deadlineOf(seen)),
      spec,
    };
  }

  /** The launch has succeeded by now, so a failed lookup must not fail the update. */
  private async phaseNow(attemptId: string): Promise<string> {
    try {
      const seen = await observeOne(this.context, this.config.lane, attemptId);
      return classify(seen).phase ?? phaseName(seen);
    } catch (error) {
      this.context.warn(`The VM was created, but its phase could not be read: ${(error as Error).message}`);
      return "unknown";
    }
  }

  private target(attemptId: string): Omit<AckInput, "instanceId"> {
    const { site, namePrefix } = this.context;
    return { format: 1, ...site, namePrefix, lane: stackName(this.config.lane), attemptId };
  }

  private lease(input: LeaseInput): Command {
    const args = {
      create: hook("claim"),
      update: NO_UPDATE,
      delete: hook("release"),
      stdin: this.origin.apply(() => JSON.stringify(input)),
    };
    return new Command(childName("lease", input.attemptId), args, { parent: this.parent, ignoreChanges: ["stdin"] });
  }

  private acknowledgement(attemptId: string, instanceId: pulumi.Output<string | undefined>, lease: Command): Command {
    const stdin = instanceId.apply((id) =>
      JSON.stringify({ ...this.target(attemptId), instanceId: id ?? null } satisfies AckInput),
    );
    return new Command(
      childName("ack", attemptId),
      { create: hook("acknowledge"), update: NO_UPDATE, stdin },
      { parent: this.parent, dependsOn: lease, ignoreChanges: ["stdin"] },
    );
  }
}
