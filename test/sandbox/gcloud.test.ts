import { join } from "node:path";
import { expect } from "chai";
import { quote } from "shlex";
import { cacheFolder } from "../../util/surroundings";
import { CLI, start } from "../support/processes";
import { scenario } from "../support/scenario";

const SCRIPT = `#!/bin/bash
python3 - <<'END'
import os, urllib.request as r
url = f"http://{os.environ['GCE_METADATA_HOST']}/computeMetadata/v1/instance/guest-attributes/eps/phase"
r.urlopen(r.Request(url, b"home is " + os.environ.get("HOME", "unset").encode(), {"Metadata-Flavor": "Google"}, method="PUT"))
END`;

describe("unmodified gcloud", () => {
  scenario("creates, lists, describes, reads guest attributes and deletes", async (rig) => {
    const exports = await start(process.execPath, [CLI, "sandbox", "env"], { env: rig.env });
    expect(exports.stdout).to.include("export CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE=http://127.0.0.1:");
    const installed = quote(join(cacheFolder(process.env), "gcloud/bin"));
    const gcloud = async (words) => {
      const script = `${exports.stdout}PATH=$PATH:${installed} gcloud compute instances ${words} --format json --quiet`;
      const run = await start("bash", ["-ec", script], { env: rig.env });
      expect(run.code, run.stderr).to.equal(0);
      return JSON.parse(run.stdout);
    };
    const vm = "probe --zone us-central1-a";
    const flags = `--metadata enable-guest-attributes=TRUE --metadata-from-file startup-script=${rig.write("script", SCRIPT)}`;
    const [created] = await gcloud(`create ${vm} --machine-type e2-standard-2 --labels a=b ${flags}`);
    expect(created).to.deep.include({ name: "probe", status: "RUNNING", labels: { a: "b" } });
    expect((await gcloud("list")).map(({ id }) => id)).to.deep.equal([created.id]);
    expect((await gcloud(`describe ${vm}`)).id).to.equal(created.id);
    await rig.event("attribute");
    expect(await gcloud(`get-guest-attributes ${vm} --query-path eps/`)).to.deep.equal([
      { namespace: "eps", key: "phase", value: "home is unset" },
    ]);
    await gcloud(`delete ${vm}`);
    expect(await rig.compute.listInstances()).to.be.empty;
    expect(rig.events("refused-connect")).to.be.empty;
  });
});
