import * as pulumi from "@pulumi/pulumi";
import type { GuestInput } from "./contract/input";
import { guestMetadata } from "./script";

/** Generates the metadata that makes a VM run one attempt, save its evidence and end. */
export class StartupScript extends pulumi.ComponentResource {
  /** For `gcp.compute.Instance`: the startup and shutdown scripts, and the keys that they depend on. */
  readonly metadata: pulumi.Output<Record<string, string>>;

  constructor(
    name: string,
    private readonly input: GuestInput,
    opts?: pulumi.ComponentResourceOptions,
  ) {
    super("lanes:index:StartupScript", name, {}, opts);
    this.metadata = pulumi.output(guestMetadata(input));
    this.registerOutputs({});
  }

  /** `metadata` is that of node 0. */
  metadataOf(nodeRank: number): pulumi.Output<Record<string, string>> {
    return nodeRank === 0 ? this.metadata : pulumi.output(guestMetadata({ ...this.input, nodeRank }));
  }
}
