import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { expect } from "chai";
import { backoff, Deadline, ignoreAbort, pollUntil, waitForAny, withTimeLimit } from "../../util/waiting";
import { ROOT } from "../support/processes";

const HOUR = 3_600;
const never = new Promise(() => undefined);

function counting(more) {
  let reads = 0;
  const usual = { isDone: () => false, deadline: new Deadline(HOUR), interval: () => 0, signal: undefined };
  return pollUntil({ read: async () => ++reads, ...usual, ...more });
}

describe("polling", () => {
  it("gives the first value that is done", async () => {
    expect(await counting({ isDone: (reads) => reads === 3 })).to.equal(3);
  });

  it("reads once even with no time, and gives the last value at the deadline", async () => {
    expect(await counting({ deadline: new Deadline(0) })).to.equal(1);
  });

  it("never pauses past its deadline", async () => {
    expect(await counting({ deadline: new Deadline(0.05), interval: () => HOUR })).to.be.at.most(3);
  });

  it("rejects with the signal's reason in the middle of a pause", async () => {
    const controller = new AbortController();
    const polling = counting({ interval: () => HOUR, signal: controller.signal });
    setImmediate(() => controller.abort("enough"));
    expect(await polling.catch((reason) => reason)).to.equal("enough");
  });

  it("reads again as soon as it is woken", async () => {
    const woken = { interval: () => HOUR, wake: () => [Promise.resolve()], isDone: (reads) => reads === 2 };
    expect(await counting(woken)).to.equal(2);
  });

  it("pauses for a share of the time waited, within bounds", () => {
    expect([0, 10, 100].map(backoff(1, 15))).to.deep.equal([1, 2, 15]);
  });
});

describe("a time limit", () => {
  it("gives nothing when the time is up, and the value when it is not", async () => {
    expect(await waitForAny([never], 0, undefined)).to.equal(undefined);
    expect(await waitForAny([never, Promise.resolve(7)], HOUR, undefined)).to.equal(7);
  });

  it("aborts what its work leaves behind", async () => {
    const signal = await withTimeLimit(Infinity, undefined, async (limit) => limit.signal);
    expect(signal.aborted).to.be.true;
  });

  it("outlasts a garbage collection", () => {
    const script = `
      require(process.argv[1]).waitForAny([], 0.1, new AbortController().signal).then(() => process.exit(7));
      setTimeout(gc, 10);
      setTimeout(() => undefined, 10_000);`;
    const args = ["--expose-gc", "-e", script, join(ROOT, "dist/util/waiting.js")];
    expect(spawnSync(process.execPath, args).status).to.equal(7);
  });

  it("hides no other error behind an interruption", () => {
    const signal = AbortSignal.abort("enough");
    expect(ignoreAbort(signal)("enough")).to.equal(undefined);
    expect(() => ignoreAbort(signal)(new Error("a fault"))).to.throw("a fault");
  });
});
