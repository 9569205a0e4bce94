import { expect } from "chai";
import { attemptLabels } from "../../../lanes/names";
import { judgeOrphanDisk } from "../../../stacks/janitor/findings";

describe("the janitor's findings", () => {
  it("keeps an orphan disk from the time that it lost its VM", () => {
    const hoursAgo = (hours) => new Date(Date.now() - hours * 3_600_000).toISOString();
    const disk = {
      name: "eps-issue-7",
      labels: attemptLabels({ issue: 7 }, "att-1"),
      type: "pd-ssd",
      sizeGb: 1,
      creationTimestamp: hoursAgo(200),
    };
    const action = (hours) =>
      judgeOrphanDisk({ ...disk, lastDetachTimestamp: hoursAgo(hours) }, 72 * 3600, Date.now() / 1000).action;
    expect([action(1), action(73)]).to.deep.equal(["skipped", "would-delete"]);
  });
});
