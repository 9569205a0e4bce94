import { lstatSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { bootGuest, runGuest } from "../support/guest";
import { scenario } from "../support/scenario";
import { describeTree } from "../support/tree";
import { until } from "../support/until";

const TREE = `
mkdir -p out/{checkpoint-24,empty,private,many}; cd out
echo weights > checkpoint-24/model; ln checkpoint-24/model best; : > nothing
ln -s checkpoint-24 latest; ln -s nowhere dangling; ln -s /etc/passwd absolute; ln -s loop loop; ln -s .. up
echo x > private/key; chmod 600 private/key; chmod 500 private; echo y > tool; chmod 751 tool
for i in {1..200}; do echo $i > many/$i; done; : > many/0
touch -d '2001-02-03 04:05:06.123456' tool empty; touch -h -d 1999-01-01 latest; touch -d 1960-01-01 nothing; cd ..`;
const codes = ({ warnings }) => warnings.map(({ code }) => code);

describe("outputs as trees", () => {
  scenario("a tree comes back as cp -a would copy it, by fetch, by input and by resume", async (rig) => {
    const copy = (from, name) => `mkdir ${rig.folder}/${name}; cp -a ${from} ${rig.folder}/${name}`;
    const first = await runGuest(rig, `${TREE}; ${copy("out", "original")}`);
    expect(first).to.include({ status: "done", persist: "ok" });
    const original = describeTree(join(rig.folder, "original/out"));
    expect(Object.keys(original)).to.have.length.above(210);
    const fetched = await rig.fetch();
    expect(describeTree(join(fetched.to, "outputs/out"))).to.deep.equal(original);

    await rig.gone();
    const input = `a=issue-7/${first.attempt_id}`;
    await bootGuest(rig, copy('"$EPS_INPUTS_DIR"/a/out', "input"), { stack: "issue-8", input });
    await runGuest(rig, copy("out", "resumed"), { resumeFrom: "last" });
    await rig.ended("issue-8");
    for (const name of ["input", "resumed"])
      expect(describeTree(join(rig.folder, name, "out")), name).to.deep.equal(original);
    expect(describeTree(join((await rig.fetch()).to, "outputs/out")), "passed on").to.deep.equal(original);
  });

  scenario("a change that keeps a file's size and time is saved, in the code and in a restored file", async (rig) => {
    rig.write("job/config", "old\n");
    rig.write("job/script", "same\n");
    const quietly = (name, text) => `cp -p ${name} ../was; echo ${text} > ${name}; touch -r ../was ${name}`;
    const workdir = join(rig.cwd, "job");
    await bootGuest(rig, `${quietly("config", "new")}; chmod 700 script; echo one > state`, { workdir });
    await rig.gone();
    const first = await rig.fetch();
    expect([first.read("outputs/config"), first.read("outputs/script")]).to.deep.equal(["new\n", "same\n"]);
    await runGuest(rig, quietly("state", "two"), { workdir, resumeFrom: "last" });
    expect((await rig.fetch()).read("outputs/state")).to.equal("two\n");
  });

  scenario("what is written behind a link that leaves the root is saved, and restored through it", async (rig) => {
    mkdirSync(join(rig.cwd, "job"));
    symlinkSync("../big/runs", join(rig.cwd, "job/runs"));
    const options = {
      workdir: join(rig.cwd, "job"),
      setupCmd:
        'mkdir -p ../big/runs ../data; touch ../big/runs/old ../data/set; ln -s ../data data; ln -s "$EPS_SCRATCH_DIR" fast',
      output: "export",
    };
    const command = `echo w > runs/model.pt; mkdir fast/a export; echo f > fast/a/b; ln -s / everything
      mkdir -p "$HF_HOME"; echo blob > "$HF_HOME/blob"; ln -s "$HF_HOME/blob" export/model.pt; ln -s "$HF_HOME" cache`;
    await bootGuest(rig, command, options);
    expect(await rig.gone()).to.include({ status: "done", persist: "ok" });
    const fetched = await rig.fetch();
    const read = (name) => fetched.read(`outputs/${name}`);
    expect(["runs/model.pt", "fast/a/b", "export/model.pt"].map(read)).to.deep.equal(["w\n", "f\n", "blob\n"]);
    expect(["runs/old", "data"].filter((name) => fetched.has(`outputs/${name}`))).to.be.empty;
    for (const name of ["everything", "cache"])
      expect(lstatSync(join(fetched.to, "outputs", name)).isSymbolicLink()).to.be.true;
    const resumed = await runGuest(rig, "test -L runs; cat ../big/runs/model.pt", { ...options, resumeFrom: "last" });
    expect(resumed).to.include({ status: "done", log_tail_excerpt: "w" });
  });

  scenario("a link in a record leads neither a fetch nor an input outside its folder", async (rig) => {
    const outside = dirname(rig.write("outside/mine", ""));
    const vm = await bootGuest(rig, `ln -s ${outside} out; echo good > a`);
    await rig.gone();
    const manifest = JSON.parse((await rig.bucket.read(`${vm.record}manifest.json`)).body);
    manifest.links.push({ path: "outputs/out/escaped", target: "a" });
    manifest.folders.push({ path: "outputs/out/made", mode: 0o777 });
    await rig.bucket.writeJson(`${vm.record}manifest.json`, manifest);
    expect((await rig.fetch()).failed.map(({ path }) => path)).to.have.members([
      "outputs/out/escaped",
      "outputs/out/made",
    ]);
    const verdict = await runGuest(rig, "true", { stack: "issue-8", input: `a=issue-7/${vm.attemptId}` });
    expect(verdict.note).to.include("lies behind a link");
    expect(readdirSync(outside)).to.deep.equal(["mine"]);
  });

  scenario(
    "a secret is masked in logs and text, and a binary file with one is intact and kept from the Hub",
    async (rig) => {
      const token = "hf_MADEUPMADEUPMADEUPMADEUP01234567";
      const key = { type: "service_account", project_id: "my-research-project", private_key: "made-up-made-up-key" };
      Object.assign(rig.session.env, { HF_TOKEN: token, KEY: JSON.stringify(key, null, 2) });
      const command = `printf 'a\\0%s\\n' "$HF_TOKEN" | tee model.pt; echo "$HF_TOKEN" > args.txt; grep private <<< "$KEY"
      { echo "$HF_TOKEN"; head -c 3000000 /dev/zero | tr '\\0' x; printf '\\0'; } > late-nul.bin
      grep project_id <<< "$KEY" > metrics.json; mkdir many; for i in {1..200}; do echo $i > many/$i; done`;
      const verdict = await runGuest(rig, command, { secret: "KEY", hubRepo: "lab/runs", output: ["*.pt", "*.txt"] });
      expect(verdict).to.include({ persist: "ok", hub_persist: "ok" });
      expect(codes(verdict)).to.have.members(["secret_in_binary", "secret_masked"]);
      expect(verdict.warnings[0].note).to.include("outputs/model.pt").and.include("outputs/late-nul.bin");
      const fetched = await rig.fetch();
      expect(codes(fetched)).to.include("secret_in_binary");
      expect(fetched.read("outputs/model.pt")).to.equal(`a\0${token}\n`);
      expect(fetched.read("outputs/late-nul.bin").slice(0, token.length)).to.equal(token);
      expect(fetched.read("outputs/args.txt")).to.equal(`${"*".repeat(token.length)}\n`);
      expect(fetched.read("outputs/metrics.json")).to.equal('  "project_id": "my-research-project",\n');
      expect(fetched.read("workload.log")).to.not.include(token).and.not.include(key.private_key);
      const hub = await rig.fetch("issue-7", undefined, "hub");
      expect([hub.has("outputs/model.pt"), hub.has("outputs/args.txt")]).to.deep.equal([false, true]);
    },
  );

  scenario("an attempt with unsaved files is an input, or is resumed, only as far as that is safe", async (rig) => {
    await rig.fault("store-error", { status: 403, path: "outputs/lost" });
    const latch = rig.latch();
    const command = `mkdir ckpt; echo 1 > ckpt/model; touch kept lost; ${latch.wait}; exit 1`;
    await bootGuest(rig, command, { stack: "issue-8", checkpoint: "ckpt", checkpointInterval: "1s" });
    await rig.event("object", ({ name }) => name.endsWith("checkpoint.json"));
    latch.open();
    const [bare, checkpointed] = [await runGuest(rig, command), await rig.ended("issue-8")];
    await rig.fault("clear");
    const source = `a=issue-7/${bare.attempt_id}`;
    for (const flags of [
      `--issue 9 --input ${source}`,
      "--issue 7 --resume-from last",
      `--issue 7 --resume-from ${bare.attempt_id}`,
    ]) {
      const { code, json } = await rig.launch(flags, "true");
      expect([code, json.reason], flags).to.deep.equal([2, "partial_attempt"]);
      expect(json.note).to.include("lanes rescue").and.include("--allow-partial");
    }
    expect(rig.events("insert")).to.have.length(2);
    const allowed = await runGuest(rig, 'ls "$EPS_INPUTS_DIR/a"', {
      stack: "issue-9",
      input: source,
      allowPartial: true,
    });
    expect(allowed.log_tail_excerpt).to.equal("ckpt\nkept");
    const resumed = await runGuest(rig, "cat ckpt/model", { stack: "issue-8", resumeFrom: checkpointed.attempt_id });
    expect([resumed.log_tail_excerpt, ...codes(resumed)]).to.deep.equal(["1", "partial_resume"]);
  });

  scenario("a lane that is done by its deliverables gives its final files, and not its snapshot", async (rig) => {
    const latch = rig.latch();
    const command = `mkdir out; echo early > out/model; ${latch.wait}; echo end > out/model; touch "$EPS_DELIVERABLES_OK_PATH"; exit 1`;
    const vm = await bootGuest(rig, command, { checkpoint: "out", checkpointInterval: "1s" });
    await rig.event("object", ({ name }) => name.endsWith("checkpoint.json"));
    latch.open();
    await rig.ended();
    const next = await runGuest(rig, 'cat "$EPS_INPUTS_DIR"/a/out/model', {
      stack: "issue-8",
      input: `a=issue-7/${vm.attemptId}`,
    });
    expect(next.log_tail_excerpt).to.equal("end");
  });

  scenario("a resume passes over a launch that was killed before it had a VM", async (rig) => {
    const first = await runGuest(rig, "echo 1 > state");
    await rig.gone();
    const resumed = await runGuest(rig, "cat state", {
      resumeFrom: `last:att-20991231-000000-aaaaa,${first.attempt_id}`,
    });
    expect(resumed).to.include({ status: "done", resumed_from: first.attempt_id, log_tail_excerpt: "1" });
  });

  scenario("the console names each file as it is stored, before the save has ended", async (rig) => {
    await rig.fault("store-hang", { path: "outputs/stuck" });
    await bootGuest(rig, "echo 1 > small; echo 12345 > stuck");
    await rig.event("object", ({ name }) => name.endsWith("outputs/small"));
    await until("the line", () => rig.serial().includes("stored outputs/small"));
    expect(readFileSync(join(rig.sandbox, "events.jsonl"), "utf8")).to.not.include("manifest.json");
  });
});
