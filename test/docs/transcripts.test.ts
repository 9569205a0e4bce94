import { expect } from "chai";
import { scenario } from "../support/scenario";
import { PAGES, textOf } from "./pages";
import { copyExamples, differences, followPage, stepsIn } from "./transcript";

/** It needs PyTorch, so `npm run test:training` follows it. */
const TUTORIAL = "docs/tutorial.md";

describe("the manual's transcripts", () => {
  for (const page of PAGES.filter((each) => each !== TUTORIAL && stepsIn(textOf(each)).length > 0)) {
    scenario(`${page} shows what its commands print`, async (rig) => {
      copyExamples(rig);
      await followPage(rig, page);
    });
  }

  it("may leave out fields and items, and show other ids", () => {
    const real = { ok: true, attempt_id: "b", zone: "z", lanes: [{ state: "done" }, { state: "gate", usd: 1 }] };
    expect(differences({ attempt_id: "a", lanes: [{ state: "gate" }] }, real)).to.deep.equal([]);
  });

  it("may not show a field, a type, a verdict or an item that the result lacks", () => {
    const real = { files: 3, status: "dead", lanes: [{ state: "done" }] };
    expect(differences({ gone: null, files: "3", status: "done", lanes: [{ state: "gate" }] }, real)).to.deep.equal([
      ".gone does not exist",
      '.files is 3, not "3"',
      '.status is "dead", not "done"',
      '.lanes has no item like {"state":"gate"}',
    ]);
  });
});
