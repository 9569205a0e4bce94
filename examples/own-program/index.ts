// A lane in a Pulumi program of your own. The project and the bucket come from lanes.yaml or LANES_* variables.
import * as pulumi from "@pulumi/pulumi";
import { Lane } from "issue-lanes";

const seed = new pulumi.Config().get("seed") ?? "1";

const lane = new Lane("train", {
  issue: 7,
  suffix: "own",
  intent: "cpu-small",
  maxRunDuration: "1h",
  env: { SEED: seed },
  workloadCmd: 'echo "trained with seed $SEED" | tee model.txt',
  // Without this, every `pulumi up` after the workload has ended would run it again.
  requestId: `seed-${seed}`,
});

export const { attemptId, outcome, recordUrl } = lane;
