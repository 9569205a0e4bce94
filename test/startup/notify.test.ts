import { json } from "node:stream/consumers";
import { expect } from "chai";
import { runGuest, sentinel } from "../support/guest";
import { scenario } from "../support/scenario";

describe("webhooks", () => {
  scenario(
    "--notify posts the verdict or the gate once, even past a hung store, and a hung webhook holds nothing",
    async (rig) => {
      const posts = {};
      let failures = 1;
      const base = await rig.serve(async (request, response) => {
        const body = await json(request);
        if (request.url === "/gate" && failures-- > 0) return void response.writeHead(503).end();
        (posts[request.url] ??= []).push(body);
        if (request.url !== "/hung") response.end();
      });
      rig.session.env.HOOK = `${base}/private-path`;
      await rig.fault("store-hang", { instance: "eps-issue-2" });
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
    },
  );
});
