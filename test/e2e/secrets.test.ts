import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { bootGuest, runGuest, sentinel } from "../support/guest";
import { scenario } from "../support/scenario";
import { gitHost } from "./git-host";

const PLANTED = "planted-9f8e7d6c5b4a";

function filesHolding(value, ...paths) {
  const forms = [value, Buffer.from(value).toString("base64")].flatMap((form) => ["-e", form]);
  return spawnSync("grep", ["-rlF", ...forms, ...paths], { encoding: "utf8" })
    .stdout.split("\n")
    .filter(Boolean);
}

describe("secrets", () => {
  scenario(
    "a planted value is in no metadata, state, config, record or output, and teardown removes it",
    async (rig) => {
      // `ps` also shows the scenarios that run beside this one, and some of those put PLANTED in a command on purpose.
      const ownSecret = "planted-0a1b2c3d4e5f";
      rig.checkout({ "README.md": "code" });
      rig.write(".env", `export API_KEY="${ownSecret}"\r\nHF_TOKEN=hf_${ownSecret}_hub\r\n`);
      const latch = rig.latch();
      const leaks = [
        'echo "key is $API_KEY"; echo "${#API_KEY}" > length',
        'printf %s "${API_KEY:0:9}"; sleep 3; echo "${API_KEY:9}"',
        '(printf %1048570s; echo "$API_KEY") > across-blocks; touch "named-$API_KEY"; env > logs-of-env',
        sentinel("note-1", { note: `'"$API_KEY"'` }),
        `echo leaked; ${latch.wait}; exit 1`,
      ];
      const runs = [
        await rig.launch("--issue 7 --secret API_KEY --hub-repo lab/results --heartbeat 2s --debug", leaks.join("; ")),
      ];
      await rig.logged("leaked");
      expect(await rig.session.cloud.secrets.list()).to.have.length(2);
      expect(execFileSync("ps", ["-eo", "args"], { encoding: "utf8" })).to.not.include(ownSecret);
      runs.push(await rig.lanes("logs --issue 7"));
      expect(runs[1].stdout).to.equal(`key is ${"*".repeat(20)}\n${"*".repeat(20)}\nleaked\n`);
      latch.open();
      await rig.gone();
      for (const words of ["poll --issue 7", "list", `fetch --issue 7 --to ${rig.folder}/fetched`])
        runs.push(await rig.lanes(words));
      expect(readFileSync(join(rig.folder, "fetched/outputs/length"), "utf8")).to.equal("20\n");

      const stores = ["objects", "hub", "pulumi-state", "serial", "events.jsonl"].map((name) =>
        join(rig.sandbox, name),
      );
      const archives = (await rig.bucket.list("code/")).map(async ({ name }) =>
        execFileSync("gzip", ["-d"], { input: (await rig.bucket.read(name)).body }),
      );
      const script = rig.events("insert")[0].body.metadata.items.find(({ key }) => key === "startup-script").value;
      const input = Buffer.from(/LANES_INPUT='(.*)'/.exec(script)[1], "base64");
      expect(
        filesHolding(
          ownSecret,
          ...stores,
          join(rig.folder, "fetched"),
          join(rig.cwd, ".claude"),
          join(rig.home, "handles"),
        ),
      ).to.be.empty;
      expect(
        [input, ...(await Promise.all(archives)), ...runs.map((run) => run.stdout + run.stderr)].join(),
      ).to.not.include(ownSecret);
      await rig.succeeds("finalize --issue 7");
      expect(await rig.session.cloud.secrets.list()).to.be.empty;
    },
  );

  scenario("a missing, short or exposed secret is refused before any create", async (rig) => {
    rig.write("job/config.py", `KEY = "${PLANTED}"`);
    const cases = [
      ["missing_secret", "--issue 7", "true", undefined],
      ["invalid_secret", "--issue 7", "true", "short"],
      ["secret_exposed", "--issue 7", `echo ${PLANTED}`, PLANTED],
      ["secret_exposed", "--issue 7 --workdir job", "true", PLANTED],
      ["invalid_settings", `--issue 7 --secret API_KEY=${PLANTED}`, "true", PLANTED],
    ];
    for (const [reason, flags, command, API_KEY] of cases) {
      const run = await rig.launch(`${flags} --secret API_KEY`, command, { env: { API_KEY } });
      expect([run.code, run.json.reason]).to.deep.equal([2, reason]);
      expect(run.stdout + run.stderr).to.not.include(PLANTED);
    }
    expect(rig.events()).to.be.empty;
  });

  scenario("a private repository's token reaches neither arguments nor .git/config", async (rig) => {
    rig.checkout({ "run.sh": "git ls-remote origin main | wc -l; grep -rc planted .git/config || true" });
    const origin = await gitHost(rig, rig.folder, PLANTED);
    const flags = `--issue 7 --wait --repo ${origin}/remote.git`;
    expect((await rig.launch(flags, "bash run.sh")).json).to.include({ ok: false, reason: "invalid_repo" });
    const traced =
      'bash run.sh; GIT_TRACE=$PWD/trace git ls-remote origin >/dev/null; grep -q password= trace; ! grep -F "$GIT_TOKEN" trace';
    const verdict = await rig.launched(`${flags} --secret GIT_TOKEN`, traced, { env: { GIT_TOKEN: PLANTED } });
    expect(verdict).to.include({ status: "done", log_tail_excerpt: "1\n0" });
  });

  scenario("a secret that the guest cannot read fails the setup with status 78", async (rig) => {
    rig.session.env.API_KEY = PLANTED;
    await rig.fault("secret-error", { path: ":access" });
    expect(await runGuest(rig, "true", { secret: "API_KEY" })).to.include({
      reason: "setup_failed",
      exit_code: 78,
      persist: "ok",
    });
  });

  scenario("a later boot that cannot read the secrets uploads none of the workload's text", async (rig) => {
    rig.session.env.API_KEY = PLANTED;
    const vm = await bootGuest(rig, 'echo "$API_KEY" | tee out; echo ready; sleep 600', { secret: "API_KEY" });
    await rig.logged("ready");
    await rig.fault("secret-error", { path: ":access" });
    await rig.fault("reset", { instance: vm.name });
    expect(await rig.ended()).to.include({
      reason: "rebooted",
      persist: "failed_uploads",
      instance_status: "TERMINATED",
    });
    await rig.fault("clear");
    expect(await rig.succeeds("rescue --issue 7")).to.include({ persist: "ok" });
    expect((await rig.fetch()).read("outputs/out")).to.equal(`${"*".repeat(20)}\n`);
    expect(filesHolding(PLANTED, join(rig.sandbox, "objects"))).to.be.empty;
  });
});
