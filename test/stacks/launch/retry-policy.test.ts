import { expect } from "chai";
import { laneError } from "../../../lanes/errors";
import { REASONS } from "../../../lanes/reasons";
import { isLastRetry, shouldRerun, shouldRetry } from "../../../stacks/launch/retry-policy";

describe("the retry policy", () => {
  it("retries only what the cloud ended or could not give", () => {
    expect(Object.keys(REASONS).filter((reason) => shouldRetry(reason, 0, 1))).to.have.members([
      "preempted",
      "host_maintenance",
      "host_error",
      "gpu_unavailable",
      "node_not_ready",
      "node_silent",
      "capacity_lost",
      "queue_timeout",
      "no_compute_available",
    ]);
    expect([null, "of_a_later_version", "constructor"].map((reason) => shouldRetry(reason, 0, 1))).to.not.include(true);
  });

  it("stops once the retries are used, also when earlier runs used more", () => {
    expect([0, 1, 2, 5].map((index) => shouldRetry("preempted", index, 2))).to.deep.equal([true, true, false, false]);
  });

  it("puts only the last retry on demand, and never a first try", () => {
    expect([0, 1, 2].map((index) => isLastRetry(index, 2))).to.deep.equal([false, false, true]);
    expect(isLastRetry(0, 0)).to.be.false;
  });

  it("runs a launch again three times if it only asks for that", () => {
    const chances = (reason) => [0, 1, 2, 3].filter((failures) => shouldRerun(laneError(reason, ""), failures)).length;
    expect(["stack_locked", "lookup_failed", "invalid_settings"].map(chances)).to.deep.equal([3, 3, 0]);
  });
});
