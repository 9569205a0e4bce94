import * as pulumi from "@pulumi/pulumi";
import { asLaneError } from "../errors";
import { parseStackName } from "../names";
import { recordUrl } from "../record/objects";
import { Declaration, type LaneInput, type Outputs } from "./declaration";
import { reportError } from "./handoff";

/** Shows a user's mistake without a stack trace, and tells the CLI, if there is one. */
export function failProgram(error: unknown): never {
  const known = asLaneError(error);
  if (known) reportError(process.env, known);
  // Pulumi never shows a RunError's stack, yet formats it. On some of the SDK's own frames, Node 20 then loops for
  // half a minute, until the string is too long.
  throw known ? Object.assign(new pulumi.RunError(known.message), { stack: undefined }) : error;
}

/**
 * One disposable VM that runs one workload. Each update reads the lane's live state first, and then creates a new
 * attempt, replaces a finished one, or reconnects to a live one without touching it.
 */
export class LaneResource extends pulumi.ComponentResource {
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

  constructor(name: string, input: pulumi.Input<LaneInput>, opts?: pulumi.ComponentResourceOptions) {
    super("lanes:index:Lane", name, {}, opts);
    const origin = pulumi.output<unknown>(input);
    // Waiting for the URN means waiting for `dependsOn`, whose resources may include the bucket that we are about to read.
    const declared = pulumi.all([origin, this.urn]).apply(async ([known]) => {
      try {
        // Pulumi waits for every output within an object. Hiding them in a function lets each field resolve by itself.
        const outputs = await new Declaration(this, known, origin).declare();
        return () => outputs;
      } catch (error) {
        return failProgram(error);
      }
    });
    const field = <T>(pick: (outputs: Outputs) => pulumi.Input<T>): pulumi.Output<T> =>
      declared.apply((outputs) => pick(outputs())) as pulumi.Output<T>;
    this.outcome = field(({ outcome }) => outcome);
    this.workloadDispatched = field(({ outcome }) => outcome !== "reconnected");
    this.phase = field(({ phase }) => phase);
    this.instanceName = field(({ spec }) => spec.instanceName);
    this.instanceId = field(({ instanceId }) => instanceId);
    this.zone = field(({ spec }) => spec.zone);
    this.attemptId = field(({ spec }) => spec.guest.attemptId);
    this.deadline = field(({ deadline }) => deadline);
    this.recordUrl = field(({ spec }) =>
      recordUrl(spec.guest.bucket, { lane: parseStackName(spec.guest.lane), attemptId: spec.guest.attemptId }),
    );
    this.registerOutputs({ attemptId: this.attemptId });
  }
}
