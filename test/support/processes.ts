// Starts the built tool and other programs, apart from the settings and credentials of whoever runs the tests.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { expect } from "chai";
import { quote } from "shlex";
import { until } from "./until";

export const ROOT = resolve(__dirname, "../..");
export const CLI = join(ROOT, "dist/cli/main.js");
/** The programs that tests run on a VM. */
export const PROGRAMS = join(__dirname, "programs");
const OUTSIDE = /^(LANES_|PULUMI_|GOOGLE_|CLOUDSDK_|GIT_|HF_|NODE_OPTIONS$|NODE_EXTRA_CA_CERTS$)/;
export const BASE_ENV = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !OUTSIDE.test(name))),
  // Even a command that wrongly skipped the sandbox would find no credentials and no metadata server.
  METADATA_SERVER_DETECTION: "none",
  GOOGLE_APPLICATION_CREDENTIALS: "/nonexistent",
};

/**
 * Makes the many short processes of the tests cheaper to start. From version 22 on, Node's share their compiled code.
 * `python3` skips a version manager's shim, which takes longer than Python itself. The benchmarks do without both.
 */
export function speedUpStarts() {
  const folder = mkdtempSync(join(tmpdir(), "lanes-test-"));
  process.on("exit", () => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  const [cache, bin] = ["cache", "bin"].map((name) => mkdtempSync(join(folder, name)));
  BASE_ENV.NODE_COMPILE_CACHE = cache;
  const python = execFileSync("python3", ["-c", "import sys; print(sys.executable)"], { encoding: "utf8" }).trim();
  writeFileSync(join(bin, "python3"), `#!/bin/sh\nexec ${quote(python)} "$@"\n`, { mode: 0o755 });
  BASE_ENV.PATH = `${bin}:${BASE_ENV.PATH}`;
}

export function start(command: string, args: string[], options) {
  const child = spawn(command, args, { stdio: ["ignore", "pipe", "pipe"], ...options });
  const chunks: Buffer[] = [];
  child.stdout.on("data", (chunk) => chunks.push(chunk));
  let stderr = "";
  child.stderr.setEncoding("utf8").on("data", (text) => (stderr += text));
  const finished = once(child, "close").then(() => {
    const bytes = Buffer.concat(chunks);
    return {
      code: child.exitCode,
      bytes,
      stdout: bytes.toString(),
      stderr,
      /** Also checks that the output is exactly one JSON object. */
      get json() {
        expect(this.stdout, stderr).to.match(/^\{.*\}\n$/s);
        return JSON.parse(this.stdout);
      },
    };
  });
  /** Waits until the program has written this to either of its outputs. */
  const printed = (pattern: RegExp) =>
    until(`${pattern} in the output`, () => pattern.test(Buffer.concat(chunks) + stderr));
  return Object.assign(finished, { child, printed });
}
