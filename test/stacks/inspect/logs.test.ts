import { spawnSync } from "node:child_process";
import { expect } from "chai";
import { readLogPiece } from "../../../stacks/dashboard/log";
import { LogReader } from "../../../stacks/inspect/log-reader";
import { lastLines } from "../../../stacks/inspect/log-tail";
import { bootGuest } from "../../support/guest";
import { scenario } from "../../support/scenario";
import { until } from "../../support/until";

const RECORD = "issue-7/att/";
const nameAt = (offset: number) => `${RECORD}log/${String(offset).padStart(16, "0")}`;
const tailOf = (input: Buffer, lines: number) =>
  spawnSync("tail", ["-n", `${lines}`], { input, maxBuffer: 1e9 }).stdout;

/** A record in memory, which counts what is asked of it. Its reads end in any order. */
function recordOf(log: Buffer, chunkBytes: number | "whole", { knowsEnd = true } = {}) {
  const objects = new Map<string, Buffer>();
  let lastLogChunk = 0;
  if (chunkBytes === "whole") objects.set(`${RECORD}workload.log`, log);
  else
    for (let offset = 0; offset < log.length; offset += chunkBytes)
      objects.set(nameAt((lastLogChunk = offset)), log.subarray(offset, offset + chunkBytes));
  const asked = { listed: 0, bytes: 0 };
  const bucket = {
    stat: async (name) => (objects.has(name) ? { name, size: objects.get(name).length } : undefined),
    async *listPages(prefix, { startOffset, endOffset = "~" }) {
      const names = [...objects.keys()].filter((name) => name >= startOffset && name < endOffset);
      asked.listed += names.length;
      yield names.filter((name) => name.startsWith(prefix)).map((name) => ({ name, size: objects.get(name).length }));
    },
    async read(name, range) {
      const [first, last] = range.split("-").map(Number);
      for (let turns = name.at(-1).charCodeAt(0) % 3; turns > 0; turns--) await new Promise(setImmediate);
      asked.bytes += last - first + 1;
      return { body: objects.get(name).subarray(first, last + 1) };
    },
  };
  const context = { cloud: { bucket } };
  const seen = { lane: { issue: 7 }, attemptId: "att", status: { lastLogChunk: knowsEnd ? lastLogChunk : 0 } };
  const open = (lines?: number, sample?: string) => {
    const pieces = [];
    const tail = lines === undefined ? undefined : lastLines(lines, sample);
    const reader = new LogReader(context, seen, async (bytes) => void pieces.push(bytes), { tail });
    const printed = () => Buffer.concat(pieces);
    const read = async () => (await reader.read(), printed());
    return { read, printed };
  };
  return {
    objects,
    asked,
    open,
    lastBytes: async (mostBytes) => (await readLogPiece(context, seen, { log: "workload", mostBytes })).bytes,
  };
}

const numbered = (count: number) => Buffer.from(Array.from({ length: count }, (_, n) => `${1e6 + n}\n`).join(""));

describe("reading a log", () => {
  it("gives what tail -n gives, however the log is cut and whatever the guess", async () => {
    const texts = ["", "\n", "\n\n\n", "a", "a\nb", "a\r\nb\rc\n\n", `\xff\0\n${"x".repeat(900)}\ny\n`, numbered(40)];
    for (const log of texts.map((text) => Buffer.from(text, "latin1")))
      for (const lines of [0, 1, 2, 3, 39, 40, 1e14]) {
        const expected = tailOf(log, lines);
        for (const cut of [1, 3, 8, 500, "whole"])
          for (const sample of ["", "x"])
            for (const knowsEnd of [true, false]) {
              const printed = await recordOf(log, cut, { knowsEnd }).open(lines, sample).read();
              expect(printed, JSON.stringify([`${log}`, lines, cut, sample, knowsEnd])).to.deep.equal(expected);
            }
      }
  });

  it("reads and lists only the end, unless the whole is asked for", async () => {
    const log = numbered(20_000);
    for (const cut of [8, "whole"]) {
      const record = recordOf(log, cut);
      expect(await record.open(100, "1000000").read()).to.deep.equal(tailOf(log, 100));
      expect(record.asked.listed).to.be.below(150);
      expect(record.asked.bytes).to.be.below(1200);
      expect(await record.lastBytes(1001)).to.deep.equal(log.subarray(-1001));
      expect((await record.open().read()).equals(log)).to.be.true;
    }
  });

  it("gives a tail that is longer than it keeps in memory", async () => {
    const log = Buffer.concat([numbered(3), Buffer.alloc(40 << 20, "abcdefg"), numbered(3)]);
    const record = recordOf(log, 4 << 20);
    expect((await record.open(4).read()).equals(log.subarray(16))).to.be.true;
  });

  it("goes on after a tail, also when the last chunk is replaced by a longer one", async () => {
    const record = recordOf(Buffer.from("1\n2\n3\n"), 4);
    const [one, none] = [record.open(1), record.open(0)];
    await Promise.all([one.read(), none.read()]);
    record.objects.set(nameAt(4), Buffer.from("3\n4\n")).set(nameAt(8), Buffer.from("5\n"));
    expect([`${await one.read()}`, `${await none.read()}`]).to.deep.equal(["3\n4\n5\n", "4\n5\n"]);
  });

  it("fails at a gap, after all that precedes it, but not for a tail that begins after it", async () => {
    const log = numbered(10);
    const record = recordOf(log, 8);
    record.objects.delete(nameAt(40));
    expect(await record.open(3).read()).to.deep.equal(tailOf(log, 3));
    const whole = record.open();
    for (const reader of [whole, record.open(6)])
      expect(await reader.read().catch(String)).to.include("lacks bytes 40 to 47");
    expect(whole.printed()).to.deep.equal(log.subarray(0, 40));
  });

  scenario("takes --tail on a running lane, with --follow, and with --setup", async (rig) => {
    const [pushed, latch] = [rig.latch("pushed"), rig.latch()];
    const workload = `seq 3; ${pushed.wait}; seq 4 6; ${latch.wait}; seq 7 9; printf end`;
    const { record } = await bootGuest(rig, workload, { setupCmd: "seq 101 105" });
    await rig.event("object", ({ name }) => name.includes("/log/"));
    pushed.open();
    await until("six lines", async () => (await rig.lanes("logs --issue 7 --tail 1")).stdout === "6\n");
    const following = rig.lanes("logs --issue 7 --tail 4 --follow");
    await following.printed(/6\n/);
    latch.open();
    expect((await following).stdout).to.equal("3\n4\n5\n6\n7\n8\n9\nend");
    await rig.ended();
    expect(JSON.parse((await rig.bucket.read(`${record}result.json`)).body).status.lastLogChunk).to.be.above(0);
    expect((await rig.lanes("logs --issue 7 --tail 2")).stdout).to.equal("9\nend");
    expect((await rig.lanes("logs --issue 7 --tail 2 --setup")).stdout).to.equal("104\n105\n");
    const refused = await rig.lanes("logs --issue 7 --tail -1");
    expect(refused).to.include({ code: 2, stdout: "" });
    expect(refused.stderr).to.include("--tail must be a whole number");
  });
});
