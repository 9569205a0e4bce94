import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect } from "chai";
import { RECORD } from "../../../lanes/record/objects";
import { filesIn } from "../../compat/fixture";
import { ROOT } from "../../support/processes";

const lane = { issue: 7, suffix: "gpu" };
const attempt = { lane, attemptId: "att-1" };
const KEYS = {
  lease: lane,
  cancellation: lane,
  detached: lane,
  request: { lane, requestId: "first" },
  planCancellation: { issue: 7, name: "sweep" },
};
const pathOf = (name) => RECORD[name].path(KEYS[name] ?? attempt);

describe("the record's objects", () => {
  it("have the paths at which released versions wrote them", () => {
    expect([...new Set(Object.keys(RECORD).map(pathOf))]).to.have.members([
      "issue-7-gpu/lease.json",
      "issue-7-gpu/requests/a7937b64b8caa58f03721bb6bacf5c78.json",
      "issue-7-gpu/cancelled.json",
      "plans/issue-7/sweep/cancelled.json",
      "sweep.json",
      "runner.json",
      "detached/issue-7-gpu.json",
      ...[
        "spec",
        "ack",
        "teardown",
        "decision",
        "status",
        "checkpoint",
        "manifest",
        "result",
        "sentinels",
        "curves",
      ].map((name) => `issue-7-gpu/att-1/${name}.json`),
    ]);
  });

  const releases = join(ROOT, "test/compat");
  const released = filesIn(releases).filter((path) =>
    /^format-\d+\/[^/]+\/bucket\/issue-[^/]+\/([^/]+\/)?[^/]+$/.test(path),
  );

  for (const name of ["lease", "spec", "ack", "teardown", "status", "checkpoint", "manifest", "result"]) {
    it(`read every released ${name}, so a new field needs a default, and pass over a later version's fields`, () => {
      const paths = released.filter((path) => basename(path) === basename(pathOf(name)));
      expect(paths).to.not.be.empty;
      for (const path of paths) {
        const stored = { ...JSON.parse(readFileSync(join(releases, path), "utf8")), addedLater: true };
        expect(RECORD[name].schema.safeParse(stored).error, path).to.equal(undefined);
      }
    });
  }

  it("are written in today's format, and refuse a later one with the advice to upgrade", async () => {
    let body;
    const bucket = {
      writeJson: async (_, value) => (body = value),
      read: async () => ({ body: Buffer.from(JSON.stringify(body)) }),
    };
    await RECORD.ack.write(bucket, attempt, { at: 1, instanceId: null });
    expect(await RECORD.ack.read(bucket, attempt)).to.deep.equal({ format: 1, at: 1, instanceId: null });
    body.format = 99;
    expect(await RECORD.ack.read(bucket, attempt).catch(({ message }) => message)).to.include("upgrade this one");
  });
});
