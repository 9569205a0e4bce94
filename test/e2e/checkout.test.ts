import { chmodSync, mkdtempSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { runGuest } from "../support/guest";
import { GIT_ENV, shell } from "../support/project";
import { offline, onImage, pathWithLfs } from "../support/python";
import { scenario } from "../support/scenario";
import { gitHost } from "./git-host";

const TOKEN = "token-of-the-lab";

/** `app` has `lib` by a relative URL, and that has `inner` by an SSH URL. Its branch `gaps` has things that are lost. */
const REPOSITORIES = `
  begin() { git init -q --bare -b main "$top/$1.git"; git init -q -b main "$top/$1"; cd "$top/$1"; git remote add origin "file://$top/$1.git"
    git lfs install --local; git lfs track '*.bin'; echo "weights of $1" > w.bin; }
  top=$PWD
  begin inner; commit; git push -q origin main
  begin lib; submodule add ../inner.git inner; git config -f .gitmodules submodule.inner.url git@127.0.0.1:inner.git
  commit; git tag -a v0.3 -m v; git push -q --tags origin main
  begin app; submodule add ../lib.git 'third party/lib'; echo 'raise SystemExit(9)' > json.py
  commit; git tag -a v1.2.0 -m v; commit; commit; git push -q --tags origin main
  git checkout -q -b gaps; echo lost > lost.bin; submodule add ../inner.git private
  git config -f .gitmodules submodule.private.url ../private.git; commit; git push -q --no-verify origin gaps; git checkout -q main`;

describe("the VM has what the checkout has", () => {
  for (const hasLfs of [true, false]) {
    const sandbox = (rig) => {
      chmodSync(rig.write("../bin/git-lfs", "#!/bin/sh\nexit 127\n"), 0o755);
      return { PATH: hasLfs ? pathWithLfs() : `${rig.folder}/bin:${process.env.PATH}` };
    };
    scenario(
      `--repo brings submodules, LFS files and tags, ${hasLfs ? "with" : "without"} git-lfs`,
      { sandbox },
      async (rig) => {
        const repositories = mkdtempSync(join(rig.folder, "repositories-"));
        shell(repositories, REPOSITORIES);
        const origin = await gitHost(rig, repositories, TOKEN);
        // The launcher asks the server with a blocking call, which a server in this process could not answer.
        const launch = (issue, flags, command) =>
          rig.launch(
            `--issue ${issue} --heartbeat 1s --repo ${origin}/app.git --secret GIT_TOKEN --env GIT_CONFIG_NOSYSTEM=1 --wait ${flags}`,
            command,
            { env: { GIT_TOKEN: TOKEN } },
          );
        const command =
          "git describe --dirty; git status --short; cat w.bin; cd third*/lib; git describe; cat w.bin inner/w.bin";
        const whole = (await launch(7, "--repo-branch main", command)).json;
        const version = shell(join(repositories, "app"), "git describe");
        expect(whole).to.deep.include({
          status: "done",
          warnings: [],
          log_tail_excerpt: `${version}weights of app\nv0.3\nweights of lib\nweights of inner`,
        });
        const gaps = (await launch(8, "--repo-branch gaps", "cat third*/lib/w.bin")).json;
        expect(gaps).to.include({ status: "done", log_tail_excerpt: "weights of lib" });
        expect(gaps.warnings.find(({ code }) => code === "clone_incomplete").note).to.include(
          "LFS files, the submodule private",
        );
      },
    );
  }

  scenario(
    "setuptools_scm gives the checkout's version, to sent code, a branch and a tag",
    onImage(() => offline()),
    async (rig) => {
      const build =
        '[build-system]\nrequires = ["setuptools", "setuptools-scm"]\nbuild-backend = "setuptools.build_meta"';
      const repo = rig.checkout({
        "pyproject.toml": `${build}\n[project]\nname = "own"\ndynamic = ["version"]\n[tool.setuptools_scm]\n`,
        "requirements.txt": "-e .\n",
        "own.py": "from importlib.metadata import version; print(version('own'))",
        "lanes.yaml": "requirements: requirements.txt\n",
      });
      shell(rig.cwd, "git tag -a v1.2.0 -m v; commit; commit; git push -q --tags origin main");
      const versions = await Promise.all(
        [{}, { repo }, { repo, repoBranch: "v1.2.0" }].map(async (source, index) => {
          const options = { stack: `issue-${index + 1}`, requirements: "requirements.txt", ...source };
          return (await runGuest(rig, "python own.py", options)).log_tail_excerpt;
        }),
      );
      const later = `1.2.1.dev2+g${rig.git("rev-parse HEAD").slice(0, 9)}`;
      expect(versions).to.deep.equal([later, later, "1.2.0"]);
    },
  );

  scenario("a commit that a workload makes in a partial clone is still bundled", async (rig) => {
    const repo = rig.checkout({ "notes.txt": "one\n" });
    shell(
      rig.cwd,
      `git -C ${repo} config uploadpack.allowFilter true; echo two >> notes.txt; commit; git push -q origin main`,
    );
    const verdict = await runGuest(rig, "echo three >> notes.txt; git commit -qam results", { repo, env: GIT_ENV });
    expect(verdict.reason).to.equal("unpushed_commits");
    rig.git(`fetch -q ${(await rig.fetch()).to}/unpushed.bundle main:rescued`);
    expect(rig.git("show rescued:notes.txt")).to.equal("one\ntwo\nthree");
  });

  scenario(
    "a missing requirements file stops a launch, a dry run and a whole plan, and a launch shows its warnings",
    async (rig) => {
      const lanes =
        "  first: { workloadCmd: 'true' }\n  second: { workloadCmd: 'true', needs: first, requirements: absent.txt }";
      rig.checkout({
        "requirements.txt": "numpy",
        "plan.yaml": `issue: 7\ndefaults: { intent: cpu-small }\nlanes:\n${lanes}\n`,
      });
      for (const run of [
        await rig.launch("--issue 7 --requirements absent.txt", "true"),
        await rig.launch("--issue 7 --requirements absent.txt --dry-run", "true"),
        await rig.lanes("plan run plan.yaml"),
      ]) {
        expect([run.code, run.json.reason], run.stderr).to.deep.equal([2, "invalid_requirements"]);
      }
      expect(rig.events("insert")).to.be.empty;
      const { warnings } = await rig.launched("--issue 7", "true");
      expect(warnings.map(({ code }) => code)).to.deep.equal(["requirements_not_installed"]);
    },
  );
});
