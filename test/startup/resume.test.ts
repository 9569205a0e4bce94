import { expect } from "chai";
import { bootGuest, runGuest } from "../support/guest";
import { scenario } from "../support/scenario";

describe("resuming from an earlier attempt", () => {
  scenario(
    "`last` is the newest attempt that saved outputs, and what it restored is passed on without another upload",
    async (rig) => {
      const run = async (command, options) => (await bootGuest(rig, command, options)) && rig.gone();
      const first = await run(
        "mkdir many; for i in {1..250}; do echo $i > many/$i; done; printf '#!/bin/sh' > $'bad\\377tool'; chmod +x bad*; echo 1 > count; exit 1",
      );
      await rig.bucket.writeJson("tick", 1).then(() => rig.bucket.writeJson("tick", 2));
      await run("true");
      const resuming = "test -x bad*; echo $(($(cat count) + 1)) > count; cat many/250";
      expect(await run(resuming, { resumeFrom: "last" })).to.include({
        status: "done",
        resumed_from: first.attempt_id,
        log_tail_excerpt: "250",
      });
      const third = await run(resuming, { resumeFrom: "last" });
      const fetched = await rig.fetch();
      expect([fetched.complete, fetched.read("outputs/count"), fetched.read("outputs/many/7")]).to.deep.equal([
        true,
        "3\n",
        "7\n",
      ]);
      expect(rig.events("object").filter(({ name }) => name.includes(third.attempt_id) && /packs|many/.test(name))).to
        .be.empty;
      expect(await rig.succeeds("finalize --issue 7")).to.include({ status: "done" });
      expect((await rig.launch("--issue 7 --resume-from att-20200101-000000-aaaaa", "true")).json).to.include({
        ok: false,
        reason: "nothing_to_resume",
      });
    },
  );

  scenario("a resume takes the last complete checkpoint, and refuses a damaged file", async (rig) => {
    const latch = rig.latch();
    const options = { checkpoint: "ckpt", checkpointInterval: "1s" };
    const vm = await bootGuest(
      rig,
      `mkdir ckpt; echo good > ckpt/model; echo other > other; ${latch.wait}; exec 3> ckpt/model 4> ckpt/extra; exit 1`,
      options,
    );
    await rig.event("object", ({ name }) => name.endsWith("checkpoint.json"));
    latch.open();
    await rig.gone();
    await bootGuest(rig, "cat ckpt/* other; ls ckpt", { resumeFrom: vm.attemptId });
    expect((await rig.gone()).log_tail_excerpt).to.equal("good\nother\nmodel");

    // This one tears the folder before it has a snapshot of its own, and the next never gets as far as its workload.
    const torn = await bootGuest(rig, "exec 3> ckpt/model; exit 1", { checkpoint: "ckpt", resumeFrom: vm.attemptId });
    await rig.gone();
    const unstarted = await bootGuest(rig, "true", { setupCmd: "touch other; false", output: "other" });
    await rig.gone();
    await bootGuest(rig, "cat ckpt/* other", { resumeFrom: `last:${unstarted.attemptId},${torn.attemptId}` });
    expect(await rig.gone()).to.include({ log_tail_excerpt: "good\nother", resumed_from: torn.attemptId });

    await rig.bucket.writeJson(`${vm.record}outputs/other`, "damaged");
    const verdict = await runGuest(rig, "true", { resumeFrom: vm.attemptId });
    expect(verdict.reason).to.equal("setup_failed");
    expect(verdict.note).to.include("outputs/other").and.include("wrong checksum");
  });
});
