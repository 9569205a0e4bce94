import { once } from "node:events";
import { chmodSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { expect } from "chai";
import { insertBody, runGuest } from "../support/guest";
import { sentinel } from "../support/rig";
import { scenario } from "../support/scenario";

function program(rig, name, script) {
  chmodSync(rig.write(`bin/${name}`, script), 0o755);
  return `${rig.cwd}/bin:${process.env.PATH}`;
}

describe("webhooks and ssh", () => {
  scenario(
    "--notify posts the verdict or the gate once, even past a hung store, and a hung webhook holds nothing",
    async (rig) => {
      const posts = {};
      let failures = 1;
      const server = createServer(async (request, response) => {
        const body = await json(request);
        if (request.url === "/gate" && failures-- > 0) return void response.writeHead(503).end();
        (posts[request.url] ??= []).push(body);
        if (request.url !== "/hung") response.end();
      });
      await once(server.listen(0, "127.0.0.1"), "listening");
      const base = `http://127.0.0.1:${server.address().port}`;
      rig.session.env.HOOK = `${base}/private-path`;
      await rig.fault("store-hang", { instance: "eps-issue-2" });
      try {
        const [, , hung] = await Promise.all([
          runGuest(rig, sentinel("g-1", { gate: "review", note: "look" }), {
            stack: "issue-1",
            notify: `${base}/gate`,
          }),
          runGuest(rig, "exit 4", { stack: "issue-2", notify: "HOOK", saveTimeout: "15s" }),
          runGuest(rig, "true", { stack: "issue-3", notify: `${base}/hung`, saveTimeout: "8s" }),
        ]);
        expect(Object.values(posts).map((each) => each.length)).to.deep.equal([1, 1, 1]);
        expect(posts["/gate"][0]).to.include({ lane: "issue-1", status: "gate", gate: "review", persist: "ok" });
        expect(posts["/gate"][0].sentinels[0].note).to.equal("look");
        expect(posts["/private-path"][0]).to.include({ status: "dead", exit_code: 4, persist: "timeout" });
        expect(hung).to.include({ status: "done", persist: "ok" });
        expect((await rig.fetch("issue-2")).read("spec.json")).to.not.include("private-path");
      } finally {
        server.closeAllConnections();
        server.close();
      }
    },
  );

  scenario("ssh goes through gcloud, over IAP when the VM has no external address", async (rig) => {
    const env = {
      ...rig.asSeenFromAnotherMachine(),
      PATH: program(rig, "gcloud", '#!/bin/sh\nprintf "%s\\n" "$@"; exit 7'),
    };
    const labels = (issue) => ({ "managed-by": "eps", "eps-lane": `issue-${issue}`, "eps-attempt": `att-${issue}` });
    await rig.compute.insertInstance("us-east1-b", insertBody("eps-issue-1", { labels: labels(1) }));
    await rig.compute.insertInstance(
      "us-east1-b",
      insertBody("eps-issue-2", { labels: labels(2), networkInterfaces: [{ accessConfigs: [{}] }] }),
    );
    const inner = await rig.lanes("ssh --issue 1 -- echo", ["a b"], { env });
    const expected = [
      "compute",
      "ssh",
      "eps-issue-1",
      "--project=lanes-sandbox",
      "--zone=us-east1-b",
      "--tunnel-through-iap",
      "--command=echo 'a b'",
      "",
    ];
    expect([inner.code, inner.stdout.split("\n")]).to.deep.equal([7, expected]);
    expect((await rig.lanes("ssh --issue 2", [], { env })).stdout)
      .to.include("eps-issue-2")
      .and.not.include("iap");
    expect((await rig.lanes("ssh --issue 2")).stderr).to.include("have no SSH");
  });
});
