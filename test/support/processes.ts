// Starts the built tool and other programs, apart from the settings and credentials of whoever runs the tests.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { expect } from "chai";

export const ROOT = resolve(__dirname, "../..");
export const CLI = join(ROOT, "dist/cli/main.js");
const OUTSIDE = /^(LANES_|PULUMI_|GOOGLE_|CLOUDSDK_|GIT_|HF_|NODE_OPTIONS$|NODE_EXTRA_CA_CERTS$)/;
export const BASE_ENV = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !OUTSIDE.test(name))),
  // Even a command that wrongly skipped the sandbox would find no credentials and no metadata server.
  METADATA_SERVER_DETECTION: "none",
  GOOGLE_APPLICATION_CREDENTIALS: "/nonexistent",
};

export function start(command: string, args: string[], options) {
  const child = spawn(command, args, { stdio: ["ignore", "pipe", "pipe"], ...options });
  const chunks: Buffer[] = [];
  child.stdout.on("data", (chunk) => chunks.push(chunk));
  const finished = Promise.all([text(child.stderr), once(child, "close")]).then(([stderr]) => {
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
  return Object.assign(finished, { child });
}
