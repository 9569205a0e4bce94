// Launches a request, and reads the digests that it was given.
import { execFileSync } from "node:child_process";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import type { Client } from "./client";
import { write } from "./fixture";

/** So that a commit has the same id on every machine and day. */
const FIXED_GIT = {
  GIT_CONFIG_GLOBAL: "/dev/null",
  GIT_CONFIG_NOSYSTEM: "1",
  ...Object.fromEntries(
    ["AUTHOR", "COMMITTER"].flatMap((role) => [
      [`GIT_${role}_NAME`, "Test"],
      [`GIT_${role}_EMAIL`, "test@example.invalid"],
      [`GIT_${role}_DATE`, "2020-01-01T00:00:00Z"],
    ]),
  ),
};

/** `files` and then the shell commands `prepare` make the folder that the launch runs in. */
export async function digestsOf(client: Client, issue: number, { flags, files = {}, prepare = "", runs = false }) {
  const cwd = mkdtempSync(join(client.folder, "request-"));
  for (const [name, content] of Object.entries(files)) write(join(cwd, name), content);
  execFileSync("sh", ["-ec", prepare], { cwd, env: { ...client.env, ...FIXED_GIT } });
  const instance = `eps-issue-${issue}`;
  // A refused insert shows its labels just as well, and boots nothing. Only a result shows the code's digest.
  if (!runs) await client.json(`sandbox fault stockout instance=${instance}`);
  const place = "--intent cpu-small --zone us-central1-a --provisioning-model STANDARD";
  const { code } = await client.json(`launch --issue ${issue} ${place} ${flags}`, runs ? 0 : 2, { cwd });
  const { body } = client.events("insert").find((event) => event.instance === instance);
  return { workload: body.labels["eps-workload"], ...(runs ? { code: code.digest } : {}) };
}
