// Run by make.sh, which has put the release at /srv/lanes. Usage: make.ts NEW_FOLDER
import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { Client } from "./client";
import { freeze, thaw, writeJson } from "./fixture";
import { MAKERS } from "./make-lanes";
import { requestsFor } from "./make-requests";
import { surfaceOf } from "./make-surface";
import { digestsOf } from "./requests";

const RELEASE = "/srv/lanes";

async function withClient(name: string, work: (client: Client) => Promise<void>) {
  const client = new Client(RELEASE, join("/srv", name));
  try {
    await work(client);
  } finally {
    await client.json("sandbox stop");
  }
}

async function main(target: string) {
  // It fails on a folder that exists, so a release's fixtures are never made anew by accident.
  mkdirSync(target);
  await Promise.all(
    Object.entries(MAKERS).map(([name, make]) =>
      withClient(name, (client) => make(client).then(() => freeze(client, join(target, name)))),
    ),
  );
  await withClient("requests", async (client) => {
    const { attempts } = await thaw(client, join(target, "finished"));
    const requests = requestsFor(`issue-2/${attempts["issue-2"]}`);
    for (const [index, request] of Object.values(requests).entries())
      request.digests = await digestsOf(client, 100 + index, request);
    writeJson(join(target, "requests.json"), requests);
    writeJson(join(target, "surface.json"), await surfaceOf(client));
  });
  const env = { ...process.env, LANES_COMPAT_RECORD: target, LANES_COMPAT_BUILD: RELEASE };
  execFileSync("node_modules/.bin/mocha", ["test/compat/lanes.test.ts"], { env, stdio: "inherit" });
}

main(process.argv[2]).catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
