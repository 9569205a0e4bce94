// Plain Pulumi on a rig's sandbox, and the stacks and locks in that sandbox's backend.
import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { pathWith } from "../../stacks/engine/toolchain";
import { ROOT, start } from "./processes";
import type { Rig } from "./rig";

export class Pulumi {
  constructor(private readonly rig: Rig) {}

  /** Runs in a copy of the built tool, with the environment that `lanes sandbox env` prints. */
  async run(words: string, exact: string[] = [], more = {}) {
    const checkout = join(this.rig.folder, "tool");
    if (!existsSync(checkout)) {
      for (const name of ["dist", "package.json", "Pulumi.yaml"])
        cpSync(join(ROOT, name), join(checkout, name), { recursive: true });
      symlinkSync(join(ROOT, "node_modules"), join(checkout, "node_modules"));
    }
    const { toolchain } = this.rig;
    const env = {
      ...this.rig.session.env,
      PATH: pathWith(toolchain, this.rig.env),
      GOOGLE_APPLICATION_CREDENTIALS: undefined,
      ...more,
    };
    const run = await start(toolchain.pulumi, [...words.split(" "), ...exact, "--non-interactive"], {
      cwd: checkout,
      env,
    });
    return { code: run.code, stdout: run.stdout, output: run.stdout + run.stderr };
  }

  async succeeds(words: string, exact: string[] = [], more = {}) {
    const run = await this.run(words, exact, more);
    expect(run.code, `pulumi ${words}\n${run.output}`).to.equal(0);
    return run;
  }

  private get stackFolder() {
    return join(this.rig.sandbox, "pulumi-state/.pulumi/stacks/lanes");
  }

  stacks() {
    const names = existsSync(this.stackFolder) ? readdirSync(this.stackFolder) : [];
    return names.filter((name) => name.endsWith(".json")).map((name) => name.slice(0, -5));
  }

  private lockFolder(stack: string) {
    return join(this.rig.sandbox, "pulumi-state/.pulumi/locks/organization/lanes", stack);
  }

  locks(stack: string) {
    const folder = this.lockFolder(stack);
    return existsSync(folder) ? readdirSync(folder).filter((name) => name.endsWith(".json")) : [];
  }

  plantLock(stack: string, { minutesOld, ...holder }) {
    const timestamp = new Date(Date.now() - minutesOld * 60_000).toISOString();
    this.rig.write(
      join(this.lockFolder(stack), "planted.json"),
      JSON.stringify({ pid: 1, username: "ci", timestamp, ...holder }),
    );
  }

  state(stack: string) {
    return JSON.parse(readFileSync(join(this.stackFolder, `${stack}.json`), "utf8")).checkpoint.latest;
  }
}
