import { chmodSync } from "node:fs";
import { expect } from "chai";
import { insertBody } from "../../support/guest";
import { scenario } from "../../support/scenario";

function program(rig, name, script) {
  chmodSync(rig.write(`bin/${name}`, script), 0o755);
  return `${rig.cwd}/bin:${process.env.PATH}`;
}

describe("lanes ssh", () => {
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
