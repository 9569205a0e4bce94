// The Cloud Run job's command, which it gives to `node -e`. So this file may import nothing but Node's own modules.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdtempSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";

const LIMIT_MS = 60_000;

async function get(url: string, headers: Record<string, string>): Promise<Response> {
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(LIMIT_MS) });
  if (!response.ok) throw new Error(`${url} answered ${response.status}: ${await response.text()}`);
  return response;
}

async function boot({ env }: NodeJS.Process): Promise<void> {
  const metadata = `http://${env.GCE_METADATA_HOST ?? "metadata.google.internal"}/computeMetadata/v1`;
  const login = await get(`${metadata}/instance/service-accounts/default/token`, { "Metadata-Flavor": "Google" });
  const { access_token: token } = (await login.json()) as { access_token: string };
  const [bucket, ...path] = String(env.LANES_BUNDLE_URL).slice("gs://".length).split("/");
  const storage = `${env.LANES_STORAGE_ENDPOINT ?? "https://storage.googleapis.com"}/storage/v1`;
  const url = `${storage}/b/${bucket}/o/${encodeURIComponent(path.join("/"))}?alt=media`;
  const archive = Buffer.from(await (await get(url, { authorization: `Bearer ${token}` })).arrayBuffer());
  if (createHash("sha256").update(archive).digest("hex") !== env.LANES_BUNDLE_SHA256)
    throw new Error(`${env.LANES_BUNDLE_URL} does not have the SHA-256 that the job names, so it was not run.`);
  const folder = mkdtempSync(join(tmpdir(), "lanes-"));
  execFileSync("tar", ["--no-same-owner", "-xzmf", "-", "-C", folder], { input: archive });
  const main = join(folder, "dist/runner.js");
  createRequire(main)(main);
}

boot(process).catch((error: Error) => {
  console.error(`The runner did not start: ${error.message}`);
  process.exitCode = 1;
});
