// A user's project in a temporary folder, for the tests of what a launch makes of it before there is any cloud.
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { resolveRequest } from "../../lanes/request/resolve";
import { optionsSchema } from "../../lanes/settings/options";
import { BASE_ENV } from "./processes";
import { pathWithLfs } from "./python";

export const GIT_ENV = {
  GIT_AUTHOR_NAME: "Test",
  GIT_AUTHOR_EMAIL: "test@example.invalid",
  GIT_COMMITTER_NAME: "Test",
  GIT_COMMITTER_EMAIL: "test@example.invalid",
};
const PRELUDE = `commit() { git add -A; git commit -q --allow-empty -m "\${1:-work}"; }
submodule() { git -c protocol.file.allow=always submodule -q "$@"; }
`;

/** Runs a script that may use `commit` and `submodule`, and returns what it printed. */
export function shell(folder, script) {
  const env = { ...BASE_ENV, ...GIT_ENV, PATH: pathWithLfs() };
  return execFileSync("bash", ["-euc", PRELUDE + script], { cwd: folder, env, encoding: "utf8", stdio: "pipe" });
}

export class Project {
  readonly top = mkdtempSync(join(tmpdir(), "lanes-test-"));
  readonly folder = join(this.top, "project");

  constructor(files = {}, script = "") {
    mkdirSync(this.folder);
    for (const [path, content] of Object.entries(files)) {
      mkdirSync(dirname(join(this.folder, path)), { recursive: true });
      writeFileSync(join(this.folder, path), content);
    }
    shell(this.folder, `git init -q -b main; commit first\n${script}`);
  }

  /** The request of a launch from `folder`, and its warnings. */
  async resolve(options = {}, { folder = this.folder, env = {} } = {}) {
    const warnings = [];
    const context = {
      folder,
      env: { ...BASE_ENV, LANES_HOME: join(this.top, "home"), ...env },
      say: () => undefined,
      warn: (note, code) => warnings.push({ code, note }),
      site: { project: "some-project", bucket: "some-bucket" },
      namePrefix: "eps",
      cloud: { credentials: { principal: async () => "someone" } },
    };
    const given = optionsSchema.parse({ intent: "cpu-small", workloadCmd: "python train.py", ...options });
    return { ...(await resolveRequest(context, { issue: 7 }, given)), warnings };
  }
}

/** A test with a project, which is removed afterwards. */
export function withProject(title, files, script, body) {
  it(title, async () => {
    const project = new Project(files, script);
    // A user with LFS files has git-lfs, and Lanes' own `git status` runs it for a file whose time has changed.
    const { PATH } = process.env;
    process.env.PATH = pathWithLfs();
    try {
      await body(project);
    } finally {
      process.env.PATH = PATH;
      rmSync(project.top, { recursive: true, force: true });
    }
  }).timeout(120_000);
}
