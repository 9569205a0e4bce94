import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "chai";
import { logs } from "../../stacks/inspect/logs";
import { bootGuest, runGuest } from "../support/guest";
import { scenario } from "../support/scenario";
import { until } from "../support/until";

const target = { lane: { issue: 7 } };
const lines = (count) => Array.from({ length: count }, (_, index) => `${index + 1}\n`).join("");

async function read(rig, { follow = false, each = async () => {} } = {}) {
  const chunks = [];
  await logs(rig.session, target, { follow, setup: false }, (bytes) => (chunks.push(bytes), each()));
  return Buffer.concat(chunks).toString();
}

describe("the log", () => {
  scenario("has every byte in order, however the output is opened, in setup too", async (rig) => {
    const ways = [
      "",
      ">/dev/stderr",
      "> /dev/stdout",
      ">> /dev/stderr",
      "> /proc/self/fd/1",
      "| tee /dev/stderr >/dev/null",
    ];
    const loop = `for i in {0..49}; do ${ways.map((way, n) => `echo $((6 * i + ${n + 1})) ${way}`).join("; ")}; done`;
    expect(await runGuest(rig, loop, { setupCmd: loop })).to.include({ status: "done", persist: "ok" });
    const fetched = await rig.fetch();
    expect([fetched.read("workload.log"), fetched.read("setup.log")]).to.deep.equal([lines(300), lines(300)]);
  });

  scenario("stays whole when the workload reads, adds to, truncates or deletes $EPS_LOG_PATH", async (rig) => {
    const log = '"$EPS_LOG_PATH"';
    // A write to the file may overtake earlier output, so each step waits until the supervisor has logged the one before.
    const logged = (line) => `until grep -qx ${line} ../.lanes/*/workload.log; do sleep 0.1; done; sleep 0.5`;
    const steps = [
      `echo 1; until grep -q 1 ${log}; do sleep 0.1; done; ${logged(1)}`,
      `echo 2; echo 3 >> ${log}; echo 4; ${logged(4)}`,
      `: > ${log}; echo 5; ${logged(5)}`,
      `echo 6 > ${log}; ${logged(6)}`,
      `rm ${log}; echo 7; ${logged(7)}`,
      `echo 8 >> ${log}; ${logged(8)}`,
      `exec > ${log}; echo 9; ${logged(9)}; echo 10 >&2; ${logged(10)}; echo 11; ${logged(11)}`,
      `rm -r "$(dirname ${log})"; echo 12`,
    ];
    expect(await runGuest(rig, steps.join("; "))).to.include({ status: "done", persist: "ok" });
    expect(await read(rig)).to.equal(lines(12));
  });

  scenario("keeps what was written just as the supervisor died", async (rig) => {
    expect(await runGuest(rig, "echo 1; kill -KILL $PPID; echo 2")).to.include({ reason: "supervisor_killed" });
    expect(await read(rig)).to.equal(lines(2));
  });

  scenario("is followed without a gap after a chunk lands and its reply is lost", async (rig) => {
    const latch = rig.latch();
    await bootGuest(rig, `for i in {1..80}; do echo $i; sleep 0.1; done; ${latch.wait}`);
    await rig.event("object", ({ name }) => name.includes("/log/"));
    await rig.fault("store-error", { who: "guest", op: "read", path: "/log/", status: 503 });
    await rig.fault("store-lose-reply", { path: "/log/" });
    const following = read(rig, { follow: true });
    await rig.logged("80");
    await rig.fault("clear");
    await until("all chunks", async () => (await read(rig)) === lines(80));
    latch.open();
    expect(await following).to.equal(lines(80));
  });

  scenario("gives an error where a chunk is missing, and passes a callback's own error on", async (rig) => {
    const vm = await bootGuest(rig, "for i in {1..600}; do echo $i; sleep 0.5; done");
    await until("three chunks", () => rig.events("object").filter(({ name }) => name.includes("/log/")).length > 2);
    const mine = new Error("the callback's own");
    let calls = 0;
    const each = () => (calls++, Promise.reject(mine));
    expect([await read(rig, { follow: true, each }).catch((error) => error), calls]).to.deep.equal([mine, 1]);
    await rig.bucket.delete((await rig.bucket.list(`${vm.record}log/`))[1].name);
    expect((await read(rig).catch((error) => error)).message).to.include("lacks bytes");
  });

  scenario("waits for a reader that pauses for longer than a request may be silent", async (rig) => {
    await runGuest(rig, "seq 3000000");
    let pauseMs = 11_000;
    expect((await read(rig, { each: () => sleep(pauseMs).then(() => void (pauseMs = 0)) })) === lines(3_000_000)).to.be
      .true;
  });

  scenario("shows the last phase on a line, and explains a failure that the strict shell caused", async (rig) => {
    await bootGuest(rig, "echo [phase=done] skipped, [phase=load] [phase=done]; yes | head -1", { stack: "issue-8" });
    const [unset, pipe] = [await runGuest(rig, "echo [phase=a] [phase=b]; echo $DATA_DIR"), await rig.ended("issue-8")];
    expect([unset.progress, pipe.progress, pipe.exit_code]).to.deep.equal(["b", "done", 141]);
    expect(unset.note).to.include("set -u").and.include("DATA_DIR is not set");
    expect(pipe.note).to.include("set -o pipefail");
  });
});

describe("the setup's output", () => {
  scenario("does not hold up the workload's, though a service that setup started never stops writing", async (rig) => {
    await bootGuest(rig, "echo training; sleep 600", { setupCmd: "(while :; do echo request; sleep 0.002; done) &" });
    await until("the workload's log", async () => (await rig.lanes("logs 7")).stdout === "training\n");
    expect((await rig.lanes("logs 7 --setup --tail 1")).stdout).to.equal("request\n");
  });
});
