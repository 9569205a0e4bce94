import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { expect } from "chai";
import { ROOT } from "../../support/processes";
import { shell, withProject } from "../../support/project";

const MAKE = `
import sys
from pathlib import Path
from guest.prepare import sent_git
from guest.util import timing, warnings
sent_git.make_repositories(Path(sys.argv[1]), Path(sys.argv[2]), timing.Deadline(60))
assert not warnings.listed(), warnings.listed()
`;
const QUESTIONS = `
git rev-parse HEAD; git rev-parse --abbrev-ref HEAD; git rev-list --count HEAD; git log --format='%H %s'
git describe --always --dirty; git describe --tags --long --always; git show -s --format=%ci
git status --short .; git diff --relative .; git diff --relative --cached .
`;
const FILES = { "train.py": "one\n", "sub/b é.txt": "b\n", "gone.txt": "gone\n" };
const TAGGED =
  "git tag -a v1.0 -m release; echo two >> train.py; commit; git tag light; git mv gone.txt moved.txt; echo edit >> moved.txt; commit";

/** Does with a request's uploads what the guest does. */
function arrive(project, { code, uploads }) {
  const root = mkdtempSync(join(project.top, "vm-"));
  execFileSync("tar", ["-xzmf", uploads[code.object], "-C", root]);
  execFileSync("python3", ["-B", "-c", MAKE, root, uploads[code.gitObject]], { cwd: join(ROOT, "startup") });
  return root;
}

/** On the VM, git has no settings of the machine's, such as the LFS filter. */
const onVm = (root, script) => shell(root, `export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null\n${script}`);

describe("git on the VM answers of sent code as it does in the checkout", () => {
  const checkouts = {
    "a clean checkout with tags": [TAGGED],
    "local changes of every kind": [
      `${TAGGED}; commit; echo staged >> train.py; git add train.py; echo more >> train.py; chmod +x sub/*
      git mv moved.txt again.txt; echo new > new.py; echo later > later.py; git add -N later.py; ln -s train.py link`,
    ],
    "a merge, on a detached HEAD": [
      `git checkout -q -b side; echo s > side; commit; git checkout -q main; ${TAGGED}
      git merge -q --no-edit side; git checkout -q --detach`,
    ],
    "a worktree": [`${TAGGED}; git worktree add -q -b other ../other; cd ../other; echo 3 > three; commit`, "../other"],
    "a shallow clone": [`${TAGGED}; git clone -q --depth 2 "file://$PWD" ../shallow`, "../shallow"],
    "a sparse checkout": [`${TAGGED}; git sparse-checkout set nothing`],
    "a folder of a checkout": [`${TAGGED}; echo changed >> sub/b*`, "sub"],
    "tracked files that are never sent": [`echo 'intent: eval' > lanes.yaml; echo A=1 > .env; commit; ${TAGGED}`],
    "Windows line ends": [`${TAGGED}; git config core.autocrlf true; rm train.py; git checkout -q train.py`],
    "LFS files": [
      `git lfs install --local; git lfs track '*.bin'; echo weights > w.bin; commit; ${TAGGED}; touch -d yesterday w.bin`,
    ],
    "SHA-256": [`rm -rf .git; git init -q --object-format=sha256; commit; ${TAGGED}`],
  };
  for (const [title, [script, within = "."]] of Object.entries(checkouts)) {
    withProject(title, FILES, script, async (project) => {
      const workdir = join(project.folder, within);
      const request = await project.resolve({ workdir });
      expect(request.warnings).to.be.empty;
      expect(onVm(arrive(project, request), QUESTIONS)).to.equal(shell(workdir, QUESTIONS));
    });
  }

  const SUBMODULES = `
    for name in inner lib absent; do git init -q ../$name; (cd ../$name; echo $name > $name.py; commit; git tag -a v-$name -m v); done
    (cd ../lib; submodule add ../inner; commit)
    submodule add ../lib third/lib; submodule add ../absent; commit
    submodule update --init --recursive; submodule deinit -f absent`;
  withProject("nested submodules, of which one is not checked out", FILES, SUBMODULES, async (project) => {
    const request = await project.resolve();
    expect(request.warnings.map(({ code }) => code)).to.deep.equal(["submodule_not_initialised"]);
    const questions = `${QUESTIONS} git submodule update --init third/lib 2>/dev/null; cd third/lib; ${QUESTIONS} cd inner; ${QUESTIONS}`;
    expect(onVm(arrive(project, request), questions)).to.equal(shell(project.folder, questions));
  });

  withProject(
    "a workload can change, stash and commit files",
    { ...FILES, "lanes.yaml": "" },
    TAGGED,
    async (project) => {
      const script = "echo x >> train.py; git stash -q; git stash pop -q; git diff --numstat; commit; git describe";
      expect(onVm(arrive(project, await project.resolve()), script)).to.match(/^1\t0\ttrain.py\nv1.0-3-g\w+\n$/);
    },
  );
});

describe("the git data of sent code", () => {
  const SECRETS = `
    git remote add origin 'https://me:planted-1@example.invalid/lab/p.git?token=planted-2'
    git config http.extraHeader 'Authorization: planted-3'
    echo planted-4 > old.key; head -c 3000000 /dev/urandom > old.bin; commit 'uses planted-declared'
    git rm -q old.key old.bin; echo planted-5 > .env; echo planted-6 > keys.json; echo planted-declared >> train.py; commit
    git tag -a v1 -m planted-declared; git checkout -q -b side; commit planted-7; git checkout -q main
    echo planted-8 >> gone.txt; git stash -q
    git rm -q --cached keys.json; echo keys.json > .gitignore; echo clean > train.py`;
  withProject("holds no credential, no old file and no secret that was removed", FILES, SECRETS, async (project) => {
    const request = await project.resolve({ secret: "KEY" }, { env: { KEY: "planted-declared" } });
    const file = request.uploads[request.code.gitObject];
    expect(statSync(file).size).to.be.below(10_000);
    const root = arrive(project, request);
    const everything = onVm(root, "git cat-file --batch-all-objects --batch; cat .git/config; git diff HEAD");
    expect(everything + gunzipSync(readFileSync(file))).to.not.include("planted");
    expect(everything).to.include("url = https://example.invalid/lab/p.git\n").and.include("+clean");
    expect(onVm(root, "git status --short")).to.equal(shell(project.folder, "git status --short"));
    expect(request.warnings.map(({ code }) => code)).to.deep.equal(["git_history_cut"]);
  });

  withProject("differs with the commit or the tags, while the files keep their digest", FILES, "", async (project) => {
    const codes = [];
    for (const script of ["true", "git gc -q; touch train.py", "git tag v1", "commit"]) {
      shell(project.folder, script);
      codes.push((await project.resolve()).code);
    }
    expect(new Set(codes.map(({ digest }) => digest)).size).to.equal(1);
    expect(codes.map(({ gitObject }) => codes.findIndex((code) => code.gitObject === gitObject))).to.deep.equal([
      0, 0, 2, 3,
    ]);
  });

  const LONG = `for n in $(seq 10100); do
      printf 'commit refs/heads/main\\ncommitter T <t@example.invalid> %s +0000\\ndata 0\\n' $((2000000000 + n))
      [ $n != 1 ] || echo 'from refs/heads/main^0'
    done | git fast-import --quiet; git tag -a v2 -m v HEAD~9000`;
  withProject("is cut at 10,000 commits", FILES, LONG, async (project) => {
    const root = arrive(project, await project.resolve());
    expect(onVm(root, "git rev-list --count HEAD; git describe")).to.equal(
      `10000\n${shell(project.folder, "git describe")}`,
    );
  });
});
