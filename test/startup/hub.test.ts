import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { downloadFile, listFiles, uploadFiles } from "@huggingface/hub";
import { expect } from "chai";
import { bootGuest, runGuest, sentinel } from "../support/guest";
import { scenario } from "../support/scenario";

const HF_TOKEN = "hf_for_the_sandbox";
const hubRepo = "lab/results";
const official = (rig) => ({
  repo: { type: "dataset", name: hubRepo },
  hubUrl: rig.session.env.HF_ENDPOINT,
  accessToken: HF_TOKEN,
});
const download = async (rig, path) => Buffer.from(await (await downloadFile({ ...official(rig), path })).arrayBuffer());

async function pathsOnHub(rig, folder) {
  const paths = [];
  for await (const { path } of listFiles({ ...official(rig), path: folder, recursive: true }))
    paths.push(path.slice(folder.length + 1));
  return paths;
}

function hubScenario(title, body) {
  scenario(title, (rig) => {
    rig.env.HF_TOKEN = rig.session.env.HF_TOKEN = HF_TOKEN;
    return body(rig);
  });
}

describe("the Hugging Face Hub", () => {
  hubScenario("the sandbox's Hub serves the official client, up and down", async (rig) => {
    const files = {
      "a/text.txt": Buffer.from("text"),
      "a/binary.bin": Buffer.alloc(1000),
      "a/in-parts.bin": randomBytes(17_000_000),
    };
    await uploadFiles({
      ...official(rig),
      files: Object.entries(files).map(([path, bytes]) => ({ path, content: new Blob([bytes]) })),
    });
    expect(await pathsOnHub(rig, "a")).to.have.members(["text.txt", "binary.bin", "in-parts.bin"]);
    for (const [path, bytes] of Object.entries(files))
      expect((await download(rig, path)).equals(bytes), path).to.be.true;
  });

  hubScenario(
    "a crash goes to issueN_partial: the report and tail first, then batches, past a rate limit and other lanes' commits",
    async (rig) => {
      for (const status of [429, 409, 412]) await rig.fault("hub-error", { status, path: "/commit/", count: 1 });
      const command = [
        "mkdir -p logs data/issue_7/hf_dl data/issue7 analysis_tensors_x; echo w > logs/w0.log; echo w > ../logs/w1.log",
        "for i in {1..150}; do echo $i > eval_results/issue_7/$i.json; done; touch data/issue_7/hf_dl/cache data/issue7/empty private-notes",
        "head -c 17000000 /dev/urandom > data/issue_7/big; head -c 100 /dev/zero > analysis_tensors_x/t.pt; echo m > model; echo boom; exit 1",
      ];
      const { attemptId } = await bootGuest(rig, command.join("; "), { hubRepo, output: "model", heartbeat: "5s" });
      expect(await rig.gone()).to.include({ persist: "ok", hub_persist: "ok" });
      const folder = `issue7_partial/${attemptId}`;
      const commits = rig.events("hub-commit");
      expect(commits[0].paths).to.have.members([`${folder}/crash_report.json`, `${folder}/workload.log`]);
      expect(commits[0].t - rig.events("hub-rate-limit")[0].t).to.be.at.least(2000);
      expect(Math.max(...commits.map(({ paths }) => paths.length))).to.be.below(100);
      const paths = await pathsOnHub(rig, folder);
      const expected = [
        "worker_logs/w0.log",
        "worker_logs/workspace_logs/w1.log",
        "eval_results_issue_7/150.json",
        "data_issue_7/big",
        "data_issue7/empty",
      ];
      expect(paths).to.include.members([
        ...expected,
        "analysis_tensors_x/t.pt",
        "outputs/model",
        "crash_persist_transcript.log",
      ]);
      expect(paths.filter((path) => /hf_dl|private-notes/.test(path))).to.be.empty;
      const big = readFileSync(join((await rig.fetch()).to, "outputs/data/issue_7/big"));
      expect((await download(rig, `${folder}/data_issue_7/big`)).equals(big)).to.be.true;

      await rig.fault("api-error", { status: 401 });
      const fetched = await rig.succeeds(
        `fetch --issue 7 --attempt ${attemptId} --from hub --hub-repo ${hubRepo} --to hub`,
      );
      expect(fetched).to.include({ ok: true, complete: true });
      expect(readFileSync(join(rig.cwd, "hub/outputs/data/issue_7/big")).equals(big)).to.be.true;
    },
  );

  hubScenario("success goes to issueN_done, and fetch fills the record's gaps from there", async (rig) => {
    await rig.fault("store-error", { status: 403, path: "score.json" });
    const verdict = await runGuest(rig, `echo 1 > eval_results/issue_7/score.json; ${sentinel("epm_results-1")}`, {
      hubRepo,
    });
    expect(verdict).to.include({ status: "done", persist: "failed_uploads", hub_persist: "ok" });
    const names = [
      "done_report.json",
      "workload_tail.log",
      "sentinel.json",
      "logs_sentinels/issue-7-epm_results-1.json",
      "persist_transcript.log",
    ];
    expect(await pathsOnHub(rig, `issue7_done/${verdict.attempt_id}`)).to.include.members(names);
    const fetched = await rig.fetch();
    expect([fetched.complete, fetched.read("outputs/eval_results/issue_7/score.json")]).to.deep.equal([true, "1\n"]);
  });

  hubScenario("a hung Hub costs no more than the deadline, and keeps no disk", async (rig) => {
    await rig.fault("hub-hang", { method: "POST" });
    await bootGuest(rig, "touch out", { hubRepo, saveTimeout: "8s" });
    const verdict = await rig.gone();
    expect(verdict).to.include({ status: "done", persist: "ok", hub_persist: "timeout" });
    expect(verdict.note).to.include("Hub is incomplete");
  });

  hubScenario("a public dataset is refused without the setting that allows it", async (rig) => {
    await rig.fault("hub-public");
    const refused = await rig.launch(`--issue 7 --hub-repo ${hubRepo}`, "true");
    expect([refused.code, refused.json.reason]).to.deep.equal([2, "hub_repo_public"]);
    expect(rig.events("insert")).to.be.empty;
    expect(await runGuest(rig, "true", { hubRepo, hubAllowPublic: true })).to.include({ hub_persist: "ok" });
  });
});
