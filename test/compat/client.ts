// A user's shell, with one build of Lanes and one sandbox. It knows only the command line and Google's APIs.
import { cpSync, existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { split } from "shlex";
import { readEvents } from "../support/ledger";
import { BASE_ENV, start } from "../support/processes";

export const BUCKET = "lanes-sandbox-records";
export const COMPUTE = "/compute/v1/projects/lanes-sandbox";
/** The value of the secret API_KEY. */
export const SECRET = "not-a-real-secret";

export class Client {
  readonly home: string;
  readonly sandbox: string;
  /** The working folder. */
  readonly project: string;
  readonly env;
  /** What `lanes sandbox env` prints. */
  exported: Record<string, string>;

  /** `build` is the root of a built checkout. */
  constructor(
    readonly build: string,
    readonly folder: string,
  ) {
    this.home = join(folder, "home");
    this.sandbox = join(this.home, "sandbox");
    this.project = join(folder, "project");
    this.env = { ...BASE_ENV, LANES_HOME: this.home, LANES_SANDBOX: "1", API_KEY: SECRET };
    mkdirSync(this.project, { recursive: true });
  }

  /** Starts the sandbox if need be. */
  async connect() {
    const words = split((await this.exits(0, "sandbox env")).stdout);
    const assignments = words.filter((word) => word.includes("=")).map((word) => word.split(/=(.*)/s));
    this.exported = Object.fromEntries(assignments);
  }

  lanes(line: string, { env = {}, cwd = this.project } = {}) {
    const cli = join(this.build, "dist/cli/main.js");
    return start(process.execPath, [cli, ...split(line)], { cwd, env: { ...this.env, ...env } });
  }

  async exits(code: number, line: string, options = {}) {
    const run = await this.lanes(line, options);
    expect(run.code, `lanes ${line}\n${run.stdout}${run.stderr}`).to.equal(code);
    return run;
  }

  async json(line: string, code = 0, options = {}) {
    return (await this.exits(code, line, options)).json;
  }

  /** Plain Pulumi, in a copy of the build, since it writes the stack's config beside the program. */
  async pulumi(words: string, exact: string[] = []) {
    const cwd = join(this.folder, "tool");
    if (!existsSync(cwd)) {
      for (const name of ["dist", "package.json", "Pulumi.yaml"])
        cpSync(join(this.build, name), join(cwd, name), { recursive: true });
      symlinkSync(join(this.build, "node_modules"), join(cwd, "node_modules"));
    }
    const env = { ...this.env, ...this.exported, GOOGLE_APPLICATION_CREDENTIALS: undefined };
    const run = await start("pulumi", [...split(words), ...exact, "--non-interactive"], { cwd, env });
    expect(run.code, `pulumi ${words}\n${run.stdout}${run.stderr}`).to.equal(0);
    return run.stdout;
  }

  async api(path: string, request = {}) {
    const { LANES_STORAGE_ENDPOINT: origin, GOOGLE_OAUTH_ACCESS_TOKEN: token } = this.exported;
    const response = await fetch(origin + path, { ...request, headers: { authorization: `Bearer ${token}` } });
    const body = Buffer.from(await response.arrayBuffer());
    expect(response.ok, `${path}: ${body}`).to.be.true;
    return body;
  }

  /** The ledger's entries of these kinds. */
  events(...kinds: string[]) {
    return readEvents(this.sandbox, ...kinds);
  }
}
