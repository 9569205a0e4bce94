import { cpSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { bootGuest, insertBody, metadataItems, runGuest } from "../support/guest";
import { ROOT } from "../support/processes";
import { scenario } from "../support/scenario";

const scriptOf = ({ body }) => body.metadata.items.find(({ key }) => key === "startup-script").value;
const staticPart = (script) => script.replace(/^readonly LANES_(ATTEMPT|INPUT)=.*\n/gm, "");

describe("the workload's code and command", () => {
  scenario("commands and values arrive byte for byte", async (rig) => {
    const words = [
      "a,b",
      `it's "quoted"`,
      "$HOME `id` $(id) \\",
      "",
      " two\nlines\r ",
      "é😀\u2028\u0085",
      "LANES_EOF",
      "--flag",
      "${x}",
    ];
    const value = "x=1,y='2' \"$3\"\n\t\\é\u0085 ";
    const script = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['VALUE'], os.environ['secure']]))";
    const run = await rig.lanes("launch --issue 7 --intent cpu-small --wait --env secure=007 --env", [
      `VALUE=${value}`,
      "--",
      "python3",
      "-c",
      script,
      ...words,
    ]);
    expect(run.code, run.stderr).to.equal(0);
    expect(JSON.parse((await rig.lanes("logs --issue 7")).stdout)).to.deep.equal([words, value, "007"]);
  });

  scenario("a branch is resolved on the remote first, and never supplies the script", async (rig) => {
    const remote = rig.checkout({ "README.md": "main has no run.sh" });
    rig.git("checkout -q -b feature");
    cpSync(join(ROOT, "startup"), join(rig.cwd, "startup"), { recursive: true });
    rig.write("startup/entry.sh", "echo OUTDATED RUNNER");
    rig.write("run.sh", "git rev-parse HEAD; git branch --show-current");
    for (const words of [
      "add -A",
      "commit -q -m second",
      "push -q origin feature",
      "branch unpushed",
      "checkout -q main",
    ])
      rig.git(words);

    const refused = await rig.launch("--issue 7 --repo-branch unpushed", "bash run.sh");
    expect([refused.code, refused.json.reason]).to.deep.equal([2, "branch_not_on_remote"]);
    expect(rig.events("insert")).to.be.empty;

    const commit = rig.git("rev-parse feature");
    const run = await rig.launch(`--issue 7 --wait --repo ${remote} --repo-branch feature`, "bash run.sh");
    expect(run.json).to.deep.include({
      status: "done",
      log_tail_excerpt: `${commit}\nfeature`,
      code: { kind: "git", repo: remote, branch: "feature", commit },
    });
    expect(run.stderr).to.include(`feature at ${commit.slice(0, 12)}`);
    await bootGuest(rig, "true", { stack: "issue-8" });
    const [fromBranch, fromMain] = rig.events("insert").map(scriptOf);
    expect(staticPart(fromBranch)).to.equal(staticPart(fromMain)).and.not.include("OUTDATED RUNNER");
    expect(fromBranch).to.match(/^#!\/bin\/bash\n# Lanes \d+\.\d+\.\d+\n/);
  });

  scenario("a disk left under the VM's name is never booted", async (rig) => {
    const [disk] = insertBody("eps-issue-7").disks;
    const metadata = metadataItems({
      "startup-script": '#!/bin/bash\nmkdir "$LANES_GUEST_ROOT/workspace/stale"; "$LANES_GUEST_POWEROFF"',
    });
    await rig.compute.insertInstance(
      "us-central1-a",
      insertBody("eps-issue-7", { disks: [{ ...disk, autoDelete: false }], metadata }),
    );
    await rig.event("poweroff");
    expect((await rig.launch("--issue 7", "true")).json).to.include({ ok: false, reason: "name_taken" });
    await rig.compute.deleteInstance({ zone: "us-central1-a", name: "eps-issue-7" });
    expect((await rig.succeeds("audit")).records[0]).to.include({
      kind: "disk",
      name: "eps-issue-7",
      reason: "orphan-disk",
    });

    await rig.launched("--issue 7 --boot-disk-gb 200", "ls ..; echo listed; sleep 600");
    expect((await rig.logged("listed")).log_tail_excerpt).to.not.include("stale");
    expect((await rig.compute.listDisks()).map(({ sizeGb }) => sizeGb)).to.deep.equal([200]);
    expect(await rig.compute.listSnapshots()).to.have.length(1);
  });

  scenario("by default the checkout goes with its local changes, less what git ignores and .env", async (rig) => {
    rig.checkout({ "kept.txt": "old", "deleted.txt": "", ".gitignore": "ignored/\n", "sub/@odd name": "x" });
    rig.git("rm -q --cached deleted.txt");
    rig.git("clean -q -f deleted.txt");
    for (const path of ["kept.txt", "untracked.txt", "ignored/data", ".env", "lanes.yaml"]) rig.write(path, "new");
    symlinkSync("kept.txt", join(rig.cwd, "link"));
    rig.session.folder = join(rig.cwd, "sub");
    const verdict = await runGuest(rig, "find . -name .git -prune -o ! -type d -print | LC_ALL=C sort; cat link");
    expect(verdict.log_tail_excerpt.split("\n")).to.deep.equal([
      "./.gitignore",
      "./kept.txt",
      "./link",
      "./sub/@odd name",
      "./untracked.txt",
      "new",
    ]);
    expect((await rig.fetch()).json("spec.json").guest.code).to.include({
      commit: rig.git("rev-parse HEAD"),
      localChanges: true,
    });
  });

  scenario("--workdir sends a folder that is no checkout, and honours its .gitignore", async (rig) => {
    for (const [path, content] of Object.entries({ "job/run.sh": "ls", "job/.gitignore": "*.bin", "job/big.bin": "" }))
      rig.write(path, content);
    const verdict = await runGuest(rig, "bash run.sh", { workdir: join(rig.cwd, "job") });
    expect(verdict.log_tail_excerpt.split("\n")).to.deep.equal(["eval_results", "run.sh"]);
  });
});
