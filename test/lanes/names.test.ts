import { expect } from "chai";
import fc from "fast-check";
import * as names from "../../lanes/names";
import { holds, hostileText } from "../support/seeded";

const GCE_NAME = /^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$/;
const LABEL_VALUE = /^[-a-z0-9_]{1,63}$/;
const issue = fc.integer({ min: 1, max: 999_999_999 });
const suffix = fc.stringMatching(/^[a-z0-9]([a-z0-9-]{0,41}[a-z0-9])?$/);
const lane = fc.tuple(issue, fc.option(suffix, { nil: undefined })).map((parts) => names.laneId(...parts));

describe("names", () => {
  it("a stack's name leads back to its lane, so no two lanes share one", () => {
    holds(fc.property(lane, (id) => void expect(names.parseStackName(names.stackName(id))).to.deep.equal(id)));
  });

  it("a later node's name is no lane's own, and only its own lane's pattern finds it", () => {
    const short = fc
      .tuple(fc.constantFrom(7, 71), fc.constantFrom(undefined, "1", "n1", "n1-a", "a", "a-n1"))
      .map((parts) => names.laneId(...parts));
    holds(
      fc.property(short, short, fc.integer({ min: 1, max: 15 }), (one, other, node) => {
        const name = names.nodeNames("eps", one, 16)[node];
        const leader = names.instanceName("eps", other);
        expect(name).to.match(GCE_NAME).and.not.equal(leader);
        const isFound = new RegExp(`^${names.nodeNamePattern(leader, other)}$`).test(name);
        expect(isFound).to.equal(names.stackName(one) === names.stackName(other));
      }),
    );
  });

  it("any suffix is either refused or used whole, in a valid name", () => {
    holds(
      fc.property(issue, fc.oneof(suffix, hostileText, fc.stringMatching(/^[a-zA-Z0-9_-]{0,70}$/)), (number, text) => {
        let name;
        try {
          name = names.instanceName("eps", names.laneId(number, text));
        } catch (error) {
          return void expect(error.reason).to.equal("invalid_lane_suffix");
        }
        expect(name).to.match(GCE_NAME).and.equal(`eps-issue-${number}-${text}`);
      }),
    );
  });

  it("refuses a name over 63 characters, and takes one of 63", () => {
    expect(names.instanceName("a".repeat(11), names.laneId(7, "s".repeat(43)))).to.have.length(63);
    expect(() => names.instanceName("a".repeat(12), names.laneId(7, "s".repeat(43)))).to.throw("over 63");
  });

  for (const name of ["dev", "issue-", "issue-07", "issue-0", "issue-7-", "issue-7-GPU", "issue-7_a", "issue-7-a\n"]) {
    it(`refuses the stack name ${JSON.stringify(name)}`, () =>
      void expect(() => names.parseStackName(name)).to.throw("names no lane"));
  }

  it("attempts of the same second differ, and fit every name made from them", () => {
    const moment = new Date("2026-03-04T05:06:07Z");
    const [one, other] = [names.newAttemptId(moment), names.newAttemptId(moment)];
    expect(one)
      .to.match(/^att-20260304-050607-[a-z0-9]{5}$/)
      .and.not.equal(other);
    for (const name of [names.snapshotName(one), names.rescueName(one)]) expect(name).to.match(GCE_NAME);
  });

  it("any principal has a valid label of its own", () => {
    holds(
      fc.property(hostileText, hostileText, (one, other) => {
        expect(names.ownerLabel(one)).to.match(LABEL_VALUE);
        expect(names.ownerLabel(one) === names.ownerLabel(other)).to.equal(one === other);
      }),
    );
  });

  it("a resource is ours only by its labels, those of the old dispatcher included", () => {
    const labels = { "managed-by": "eps", "eps-issue": "7", "eps-attempt": "att-20260101-000000-gpu" };
    expect(names.attemptOf({ name: "eps-issue-7-gpu", labels }).lane).to.deep.equal({ issue: 7, suffix: "gpu" });
    expect(names.attemptOf({ name: "eps-issue-7-gpu", labels: {} })).to.be.undefined;
  });
});
