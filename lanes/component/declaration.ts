import { existsSync, realpathSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { Command } from "@pulumi/command/local/command";
import { Instance } from "@pulumi/gcp/compute/instance";
import { getIAMPolicy } from "@pulumi/gcp/organizations/getIAMPolicy";
import * as pulumi from "@pulumi/pulumi";
import { quote } from "shlex";
import { TERMINAL_PHASES } from "../../startup/contract/constants";
import { StartupScript } from "../../startup/startup-script";
import { isoTime, stopwatch } from "../../util/clock";
import { builtFile } from "../../util/package";
import { ageOfAncestor } from "../../util/process";
import { buildLadder } from "../capacity/ladder";
import { connect, type Context } from "../context";
import { laneError } from "../errors";
import { readMarks, type Marks } from "../lifecycle/cancellation";
import { claimFor } from "../lifecycle/claim";
import { awaitDecision, reconnectNote } from "../lifecycle/decision";
import { onlyObserves, type AckInput, type EnqueueInput, type HookName, type LeaseInput } from "../lifecycle/hooks";
import { stackName, type LaneId } from "../names";
import { nodeCountOf, type Spec } from "../record/schemas";
import type { LaunchRequest } from "../request/request";
import { warnOfIgnored, warnOfUnapplied } from "../request/ignored";
import { checkOptions, resolveRequest, uploadRequest } from "../request/resolve";
import { newSpec } from "../request/spec";
import type { Options } from "../settings/options";
import { siteOf, type Settings } from "../settings/sources";
import { checkDailyCap, recentAttempts } from "../state/history";
import { nodesOf } from "../state/nodes";
import { observeLane, observeOne, type LaneView, type Observation } from "../state/observe";
import { phaseName } from "../state/phase-name";
import { queuedLaunchOf } from "../state/queue";
import { deadlineOf } from "../state/summary";
import { classify, classifyNodes, wasNeverLaunched } from "../state/verdict";
import { report, type Handoff } from "./handoff";
import { attemptVm, insertBody, instanceArgs, type Vm } from "./vm";
import { forPulumi } from "./wording";

/** What plain Pulumi, or a program of the user's, says of a lane. */
export interface LaneConfig extends Settings {
  lane: LaneId;
  /** Where the default code and `.env` are looked for. */
  folder: string;
}

/** `lanes launch` has already made the request, and walks the ladder itself. */
export type LaneInput = LaneConfig | Handoff;

export interface Outputs {
  outcome: "created" | "replaced" | "reconnected" | "observed";
  phase: pulumi.Input<string>;
  instanceId?: pulumi.Input<string | undefined>;
  /** Absent while there is no attempt, or its request waits in Compute Engine's queue. */
  deadline?: string;
  /** Absent only when an update observes a lane that has no attempt. */
  spec?: Spec;
  /** Whether the engine has made the attempt. A refresh that runs the program skips every create. */
  isMade?: pulumi.Output<boolean>;
}

type Launched = Outputs & { outcome: "created" | "replaced" | "reconnected"; spec: Spec };

/** A plain update has its backend already, and nothing stays alive after it. */
const ONLY_FOR_THE_CLI = {
  retries: ({ retries }: Options) =>
    retries > 0 && "has no effect here, since only `lanes launch --wait` stays to relaunch",
  queueTimeout: () => "does not make an update try again: only `lanes launch` waits for capacity",
  stateBackend: ({ stateBackend }: Options) =>
    (process.env.PULUMI_BACKEND_URL ?? stateBackend) !== stateBackend &&
    "has no effect here, since PULUMI_BACKEND_URL names another backend",
};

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

const vmName = (attemptId: string, node = 0): string => childName(node > 0 ? `vm-n${node}` : "vm", attemptId);

/** Whether this is the lane's latest attempt. A later launch that never got a VM does not count. */
function isLatest({ attemptId }: Observation, { current, lease }: LaneView): boolean {
  const neverHadVm = current !== undefined && wasNeverLaunched(classify(current));
  return attemptId === (neverHadVm ? lease?.previousAttemptId : current?.attemptId);
}

const outputsOf = (seen: Observation): Omit<Outputs, "outcome"> => ({
  phase: phaseOf(seen),
  instanceId: nodesOf(seen)[0].instance?.id ?? seen.ack?.instanceId ?? undefined,
  deadline: deadlineOf(seen) ?? undefined,
  spec: seen.spec,
});

/** The guest's last word may be `workload`, though its VM has long gone. */
function phaseOf(seen: Observation): string {
  const { phase, stage } = classify(seen);
  const isOutdated = stage === "ended" && !TERMINAL_PHASES.some((each) => each === phase);
  return phase && !isOutdated ? phase : phaseName(seen);
}

/** One update of one lane: it decides, and declares the resources that follow. */
export class Declaration {
  private readonly context: Context;
  private readonly lane: LaneId;
  private readonly handoff?: Handoff;

  constructor(
    private readonly parent: pulumi.Resource,
    private readonly input: LaneInput,
    /** Carries the resources that the input came from, which have to outlast the lease. */
    private readonly origin: pulumi.Output<unknown>,
  ) {
    const warn = (message: string): void => void pulumi.log.warn(forPulumi(message, process.env), parent);
    const say = (message: string): void => void pulumi.log.info(forPulumi(message, process.env), parent);
    this.handoff = "request" in input ? input : undefined;
    const { lane, folder, options } = "request" in input ? input.request : input;
    this.lane = lane;
    this.context = connect({ folder, env: process.env, say, warn }, siteOf(options), options.namePrefix);
  }

  async declare(): Promise<Outputs> {
    const { input, handoff } = this;
    if (!handoff && onlyObserves(process.env)) return this.observe();
    const request = "request" in input ? input.request : await this.requestFrom(input);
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
    // `lanes launch` has done both already.
    if (!handoff && decision.action === "create")
      checkDailyCap(this.lane, await recentAttempts(this.context, this.lane, view), request.options.maxAttemptsPerDay);
    if (!handoff && decision.action !== "create") warnOfUnapplied(this.context, request, decision.attempt.spec as Spec);
    const outputs =
      decision.action === "create"
        ? await this.create(request, view, decision.outcome)
        : this.reconnect(decision.attempt, view);
    report(process.env, { kind: "decision", outcome: outputs.outcome, attemptId: outputs.spec.guest.attemptId });
    return outputs;
  }

  /**
   * The engine starts a provider at its first use, and it creates the VM only after the claim. This call, which makes
   * no request and no resource, has it start meanwhile. If the provider cannot start, the VM's own step reports that.
   */
  private startProvider(): void {
    getIAMPolicy({}, { parent: this.parent }).catch((error: Error) =>
      pulumi.log.debug(`Google's provider did not start early: ${error.message}`, this.parent),
    );
  }

  private async requestFrom(config: LaneConfig): Promise<LaunchRequest> {
    const { context } = this;
    const { lane, options } = config;
    checkOptions(context, lane, options);
    warnOfIgnored(context, config, ONLY_FOR_THE_CLI);
    // The engine starts this program anew after its preview, and the launch was asked for before that.
    const [age, sinceLook] = [ageOfAncestor("pulumi") ?? 0, stopwatch()];
    const marks = await readMarks({ ...context, sinceAsked: () => age + sinceLook() }, lane);
    return { ...(await resolveRequest(context, lane, options, config)), marks };
  }

  private async create(request: LaunchRequest, view: LaneView, outcome: "created" | "replaced"): Promise<Launched> {
    const { lane, options, folder } = request;
    // Plain Pulumi has one update, and so tries only the first rung.
    const rung = this.handoff?.rung ?? buildLadder(options)[0];
    if (!pulumi.runtime.isDryRun()) await uploadRequest(this.context, request);
    const spec = newSpec(this.context, request, rung, this.handoff);
    const { attemptId } = spec.guest;
    const { force, discardEvidence } = options;
    const lease = this.lease({
      ...this.target(attemptId),
      claim: claimFor(request, view, spec, this.handoff?.queued),
      folder,
      force,
      discardEvidence,
    });
    const script = this.script(spec);
    const vmOf = (node: number): Vm => attemptVm(lane, spec, rung.machine, options, { node, reserved: rung.reserved });
    if (spec.holdSeconds > 0) {
      this.queuedInsert(spec, vmOf(0), script, lease);
      return { outcome, phase: "queued", spec };
    }
    const declareVm = (node: number): Instance =>
      new Instance(
        vmName(attemptId, node),
        { ...instanceArgs(vmOf(node)), metadata: script.metadataOf(node) },
        // The lease does the deleting: the provider deletes by name, and fails when the guest got there first.
        { parent: this.parent, dependsOn: lease, retainOnDelete: true, customTimeouts: { update: "1m" } },
      );
    const ids = Array.from({ length: nodeCountOf(spec) }, (_, node) => declareVm(node).instanceId);
    // It is that of node 0, and is known only once every node has been made.
    const instanceId = pulumi.all(ids).apply(([first]) => first);
    const ack = this.acknowledgement(attemptId, instanceId, lease, request.marks);
    const phase = ack.stdout.apply(() => this.phaseNow(attemptId));
    return {
      outcome,
      phase,
      instanceId,
      deadline: isoTime(spec.createdAt + spec.guest.seconds.maxRun),
      spec,
      isMade: pulumi.runtime.isDryRun() ? undefined : ack.stdout.apply((printed) => printed !== undefined),
    };
  }

  /**
   * Google's provider cannot ask Compute Engine to hold a request, so a hook makes the insert. The lease deletes this VM
   * as it does any other. There is no acknowledgement yet, so a request that never becomes a VM leaves no attempt.
   */
  private queuedInsert({ guest, holdSeconds }: Spec, vm: Vm, script: StartupScript, lease: Command): void {
    const params = { requestValidForDuration: { seconds: holdSeconds } };
    const stdin = script.metadata.apply((metadata) => {
      const body = { ...insertBody(vm, metadata), params };
      return JSON.stringify({ ...this.target(guest.attemptId), zone: vm.zone, body } satisfies EnqueueInput);
    });
    new Command(
      childName("insert", guest.attemptId),
      { create: hook("enqueue"), update: NO_UPDATE, stdin },
      { parent: this.parent, dependsOn: lease, ignoreChanges: ["stdin"] },
    );
  }

  /** The VMs are read, not declared, so no change in the config or in this tool can update or replace them. */
  private track(seen: Observation, spec: Spec, { leaseGeneration }: LaneView): Command {
    const { attemptId } = seen;
    const lease = this.lease({ ...this.target(attemptId), adopt: spec, leaseGeneration });
    this.script(spec);
    for (const {
      seen: { instance, node },
      verdict,
    } of classifyNodes(seen)) {
      // A queued VM has no disk yet, and Pulumi's gcp provider crashes on reading one without.
      if (!instance || ["ended", "pending"].includes(verdict.stage)) continue;
      const id = `projects/${spec.guest.project}/zones/${instance.zone}/instances/${instance.name}`;
      Instance.get(vmName(attemptId, node), id, undefined, { parent: this.parent, dependsOn: lease });
    }
    return lease;
  }

  private reconnect(seen: Observation, view: LaneView): Launched {
    const spec = seen.spec as Spec;
    const outputs = outputsOf(seen);
    this.context.warn(reconnectNote(seen));
    this.acknowledgement(seen.attemptId, pulumi.output(outputs.instanceId), this.track(seen, spec, view));
    return { ...outputs, outcome: "reconnected", spec };
  }

  /** It needs neither the code nor the secrets. It acknowledges nothing, since no caller is told of a launch. */
  private async observe(): Promise<Outputs> {
    const view = await observeLane(this.context, this.lane);
    const { current } = view;
    // An attempt that is still declared is not ended, and one that was torn down has nothing left to declare.
    if (current?.spec && !current.teardown) this.track(current, current.spec, view);
    if (queuedLaunchOf(view)) return { outcome: "observed", phase: "queued" };
    return { outcome: "observed", ...(current?.spec ? outputsOf(current) : { phase: "absent" }) };
  }

  /** The launch has succeeded by now, so a failed lookup must not fail the update. */
  private async phaseNow(attemptId: string): Promise<string> {
    try {
      return phaseOf(await observeOne(this.context, this.lane, attemptId));
    } catch (error) {
      this.context.warn(`The VM was created, but its phase could not be read: ${(error as Error).message}`);
      return "unknown";
    }
  }

  /** Declared after the lease. The engine starts providers one at a time, and the lease's must not wait for Google's. */
  private script({ guest, holdSeconds }: Spec): StartupScript {
    const script = new StartupScript(childName("script", guest.attemptId), guest, { parent: this.parent });
    if (this.handoff && holdSeconds === 0) script.urn.apply(() => this.startProvider());
    return script;
  }

  private target(attemptId: string): Omit<AckInput, "instanceId"> {
    const { site, namePrefix } = this.context;
    return { format: 1, ...site, namePrefix, lane: stackName(this.lane), attemptId };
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

  private acknowledgement(
    attemptId: string,
    instanceId: pulumi.Output<string | undefined>,
    lease: Command,
    marks?: Marks,
  ): Command {
    const stdin = instanceId.apply((id) =>
      JSON.stringify({ ...this.target(attemptId), instanceId: id ?? null, marks } satisfies AckInput),
    );
    return new Command(
      childName("ack", attemptId),
      { create: hook("acknowledge"), update: NO_UPDATE, stdin },
      { parent: this.parent, dependsOn: lease, ignoreChanges: ["stdin"] },
    );
  }
}
