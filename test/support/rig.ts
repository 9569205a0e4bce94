// A sandbox, a home and a working folder for one test.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { createServer, type RequestListener, type Server } from "node:http";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { expect } from "chai";
import { join as commandLine } from "shlex";
import { injectFault, startSandbox, stopSandbox } from "../../dist/sandbox/control";
import { connect } from "../../lanes/context";
import { parseStackName } from "../../lanes/names";
import { optionsSchema } from "../../lanes/settings/options";
import { findSandboxToolchain } from "../../library/sandbox/toolchain";
import { BUCKET, clientEnvironment, PROJECT } from "../../sandbox/address";
import { pathWith } from "../../stacks/engine/toolchain";
import { fetchRecord } from "../../stacks/inspect/fetch";
import { poll } from "../../stacks/inspect/poll";
import { diagnostics, readEvents, readSerial } from "./ledger";
import { BASE_ENV, CLI, start } from "./processes";
import { Pulumi } from "./pulumi";
import { until } from "./until";

const SITE = { project: PROJECT, bucket: BUCKET };
const AUTHOR = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"];

export class Rig {
  readonly folder = mkdtempSync(join(tmpdir(), "lanes-test-"));
  readonly home = join(this.folder, "home");
  readonly cwd = join(this.folder, "cwd");
  readonly sandbox = join(this.home, "sandbox");
  /** What a user's shell has. */
  readonly env = { ...BASE_ENV, LANES_HOME: this.home, LANES_SANDBOX: "1" };
  readonly warnings: string[] = [];
  readonly pulumi = new Pulumi(this);
  address;
  toolchain;
  /** For calling the product in this process, which is much cheaper than starting the CLI. */
  session;
  private readonly servers: Server[] = [];

  constructor() {
    mkdirSync(this.cwd);
  }

  static async create(sandboxEnv = {}) {
    const rig = new Rig();
    await rig.startSandbox(sandboxEnv);
    return rig;
  }

  async startSandbox(sandboxEnv = {}) {
    this.toolchain = await findSandboxToolchain({ env: this.env, say: console.error });
    this.address = await startSandbox(this.sandbox, { ...this.env, ...sandboxEnv });
    const env = { ...this.env, ...clientEnvironment(this.sandbox, this.address) };
    const surroundings = {
      folder: this.cwd,
      env,
      say: () => undefined,
      warn: (message) => this.warnings.push(message),
    };
    this.session = { ...connect(surroundings, SITE, "eps"), options: optionsSchema.parse(SITE) };
  }

  async dispose() {
    for (const server of this.servers) server.close().closeAllConnections();
    await stopSandbox(this.sandbox);
    await rm(this.folder, { recursive: true, force: true, maxRetries: 3 });
  }

  get compute() {
    return this.session.cloud.compute;
  }

  get bucket() {
    return this.session.cloud.bucket;
  }

  /** Words in a string are split at spaces. Those in an array are passed as they are. */
  lanes(words: string, exact: string[] = [], options = {}) {
    const env = { ...this.env, ...options.env };
    return start(process.execPath, [CLI, ...words.split(" "), ...exact], { cwd: this.cwd, ...options, env });
  }

  /** Runs the command as a person does, and gives what that person sees. */
  onTerminal(words: string, exact: string[] = []) {
    const line = commandLine([process.execPath, CLI, ...words.split(" "), ...exact]);
    const script = "import pty, sys; pty.spawn(['sh', '-c', 'stty cols 120 rows 40; ' + sys.argv[1]])";
    return start("python3", ["-c", script, line], { cwd: this.cwd, env: this.env });
  }

  async succeeds(words: string, exact: string[] = [], options = {}) {
    const run = await this.lanes(words, exact, options);
    expect(run.code, `lanes ${words}\n${run.stdout}${run.stderr}`).to.equal(0);
    return run.json;
  }

  launch(flags: string, command: string, options = {}) {
    return this.lanes(
      `launch ${flags}${flags.includes("--intent") ? "" : " --intent cpu-small"}`,
      ["--workload-cmd", command],
      options,
    );
  }

  async launched(flags: string, command: string, options = {}) {
    const run = await this.launch(flags, command, options);
    expect(run.code, run.stdout + run.stderr).to.equal(0);
    expect(run.json).to.include({ ok: true, workload_dispatched: true, reconnected: false });
    return run.json;
  }

  /** The same cloud, from a machine with an empty home and a backend of its own, whose Pulumi is on its PATH. */
  asSeenFromAnotherMachine() {
    const home = mkdtempSync(join(this.folder, "elsewhere-"));
    for (const name of ["bin", "state"]) mkdirSync(join(home, name));
    const [adapters, engine] = this.toolchain.folders;
    const isConda = this.toolchain.kind === "conda-forge";
    if (isConda)
      for (const path of [join(adapters, "pulumi-language-nodejs"), join(engine, "pulumi")])
        symlinkSync(path, join(home, "bin", basename(path)));
    return {
      ...clientEnvironment(this.sandbox, this.address),
      LANES_SANDBOX: "",
      GOOGLE_APPLICATION_CREDENTIALS: undefined,
      HOME: home,
      LANES_HOME: undefined,
      PULUMI_HOME: undefined,
      LANES_STATE_BACKEND: `file://${home}/state`,
      PATH: `${home}/bin:${pathWith(this.toolchain, this.env)}`,
    };
  }

  fault(name: string, fields = {}) {
    return injectFault(
      this.address,
      name,
      Object.fromEntries(Object.entries(fields).map(([key, value]) => [key, String(value)])),
    );
  }

  events(...kinds: string[]) {
    return readEvents(this.sandbox, ...kinds);
  }

  event(kind: string, matches = () => true) {
    return until(`the event ${kind}`, () => this.events(kind).find(matches));
  }

  serial(instance = "") {
    return readSerial(this.sandbox, instance);
  }

  poll(stack = "issue-7", attemptId?: string) {
    return poll(this.session, { lane: parseStackName(stack), attemptId });
  }

  pollUntil(what: string, matches, stack = "issue-7", pauseMs = () => 500) {
    let polledAt = 0;
    return until(what, async () => {
      if (Date.now() - polledAt < pauseMs()) return false;
      const result = await this.poll(stack);
      polledAt = Date.now();
      return matches(result) && result;
    });
  }

  verdict(stack = "issue-7") {
    return this.pollUntil("a final verdict", (result) => result.final, stack);
  }

  /** A poll costs several requests, so this makes few of them while the ledger shows that the VM is still on. */
  private verdictWhenOff(what: string, statuses: (string | null)[], stack: string) {
    const isOn = () =>
      this.events("boot", "poweroff").findLast(({ instance }) => instance === `eps-${stack}`)?.event === "boot";
    const matches = (result) => result.final && statuses.includes(result.instance_status);
    return this.pollUntil(what, matches, stack, () => (isOn() ? 5_000 : 0));
  }

  /** The verdict, once the VM has stopped or gone too. */
  ended(stack = "issue-7") {
    return this.verdictWhenOff("the VM's end", [null, "TERMINATED"], stack);
  }

  gone(stack = "issue-7") {
    return this.verdictWhenOff("the VM's deletion", [null], stack);
  }

  logged(marker: string, stack = "issue-7") {
    return this.pollUntil(`"${marker}" in the log`, (result) => result.log_tail_excerpt.includes(marker), stack);
  }

  async fetch(stack = "issue-7", attemptId?: string, from = "record") {
    const to = mkdtempSync(join(this.folder, "fetched-"));
    const result = await fetchRecord(this.session, { lane: parseStackName(stack), attemptId }, to, { from });
    const read = (path: string) => readFileSync(join(to, path), "utf8");
    return {
      ...result,
      read,
      has: (path: string) => existsSync(join(to, path)),
      json: (path: string) => JSON.parse(read(path)),
    };
  }

  /** Guests see the host's files, so a test can hold a workload at a point and then let it go. */
  latch(name = "go") {
    const path = join(this.folder, name);
    return { wait: `until [ -e ${path} ]; do sleep 0.2; done`, open: () => writeFileSync(path, "") };
  }

  /** Answers HTTP requests on loopback until the test ends. Returns the server's origin. */
  async serve(listener: RequestListener, onConnect?: (request, socket) => void) {
    const server = createServer(listener);
    if (onConnect) server.on("connect", onConnect);
    this.servers.push(server);
    await once(server.listen(0, "127.0.0.1"), "listening");
    return `http://127.0.0.1:${server.address().port}`;
  }

  write(path: string, content: string | Buffer) {
    const target = resolve(this.cwd, path);
    mkdirSync(dirname(target), { recursive: true });
    writeFileSync(target, content);
    return target;
  }

  readIfThere(path: string) {
    return existsSync(path) ? readFileSync(path, "utf8") : undefined;
  }

  git(words: string, folder = this.cwd) {
    return execFileSync("git", [...AUTHOR, ...words.split(" ")], {
      cwd: folder,
      env: this.env,
      encoding: "utf8",
      stdio: "pipe",
    }).trim();
  }

  /** Makes the working folder a checkout of these files, pushed to a bare repository, whose path it returns. */
  checkout(files: Record<string, string>) {
    const remote = join(this.folder, "remote.git");
    for (const [path, content] of Object.entries(files)) this.write(path, content);
    for (const words of [
      `init -q --bare -b main ${remote}`,
      "init -q -b main",
      `remote add origin ${remote}`,
      "add -A",
      "commit -q -m first",
      "push -q origin main",
    ]) {
      this.git(words);
    }
    return remote;
  }

  diagnostics() {
    return diagnostics(this.sandbox);
  }
}
