import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import fc from "fast-check";
import { buildLadder } from "../../../lanes/capacity/ladder";
import { HANDOFF_VARIABLE, readHandoff, writeHandoff } from "../../../lanes/component/handoff";
import { flagLayer, resolveSettings } from "../../../lanes/settings/sources";
import { holds, hostileText } from "../../support/seeded";

describe("a launch request", () => {
  const folder = mkdtempSync(join(tmpdir(), "lanes-test-"));
  after(() => rmSync(folder, { recursive: true }));

  it("reaches the Pulumi program as it was made, with its rung", () => {
    holds(
      fc.property(hostileText, (text) => {
        const given = { intent: "lora-7b", workloadCmd: `echo ${text}`, env: { TEXT: text }, maxRunDuration: "1.5h" };
        const { options } = resolveSettings([flagLayer(given, folder)]);
        const request = { lane: { issue: 7 }, options, code: { kind: "empty" }, owner: "you", folder };
        const handoff = { request, rung: buildLadder(options).at(-1), earlierBootDeaths: 1 };
        writeHandoff(folder, handoff);
        expect(readHandoff({ [HANDOFF_VARIABLE]: folder })).to.deep.equal(handoff);
      }),
    );
  });
});
