import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { send } from "../../cloud/http";
import { bootGuest, insertBody, metadataItems } from "../support/guest";
import { scenario } from "../support/scenario";

const ZONE = "us-central1-a";
const running = (script, more = {}) =>
  insertBody("probe", { metadata: metadataItems({ "startup-script": `#!/bin/bash\n${script}` }), ...more });
const scheduled = (machineType, scheduling) => insertBody("probe", { machineType, scheduling });
const refusal = (promise) => promise.then(() => "accepted", String);

describe("the sandbox is as strict as the real services", () => {
  scenario("it demands its token", async (rig) => {
    for (const path of [
      "/compute/v1/projects/lanes-sandbox/aggregated/instances",
      "/_sandbox/status",
      "/_vm/guess/power/off",
      "/hub/guess/api/datasets/a/b",
    ]) {
      expect(
        await refusal(send({ url: rig.address.url + path, headers: { authorization: "Bearer guess" } })),
      ).to.include("401");
    }
    expect(rig.address.url).to.match(/^http:\/\/127\.0\.0\.1:/);
  });

  scenario("it enforces Compute Engine's rules on an insert", async (rig) => {
    const limit = { maxRunDuration: { seconds: 3600 }, instanceTerminationAction: "STOP" };
    const cases = [
      [insertBody("Bad_Name"), "name"],
      [insertBody("probe", { labels: { a: "Upper" } }), "labels"],
      [running("x".repeat(262_144)), "over 262144 bytes"],
      [scheduled("e2-standard-2", { onHostMaintenance: "TERMINATE" }), "e2 instances do not support"],
      [scheduled("g2-standard-4", { onHostMaintenance: "MIGRATE" }), "must be TERMINATE"],
      [scheduled("a3-highgpu-1g", {}), "SPOT or FLEX_START"],
      [scheduled("a2-ultragpu-1g", limit), "discardLocalSsd"],
      [scheduled("g2-standard-4", { provisioningModel: "FLEX_START" }), "between 600 and 604800"],
      [scheduled("e2-standard-2", { maxRunDuration: { seconds: 3600 } }), "needs an instanceTerminationAction"],
      [{ ...insertBody("probe"), machineType: "e2-standard-2" }, "The URL is malformed"],
      [scheduled("no-such-type", {}), "does not exist in zone"],
    ];
    for (const [body, message] of cases)
      expect(await refusal(rig.compute.insertInstance(ZONE, body)))
        .to.include("400")
        .and.include(message);
    expect(rig.events("insert")).to.be.empty;
  });

  scenario("a guest's poweroff kills all at once, and only ever stops the VM", async (rig) => {
    // The lock is held for as long as any of the script's processes lives.
    const lock = join(rig.folder, "lock");
    const script = `exec 7>${lock}; flock 7; setsid sleep 600 & systemctl poweroff`;
    const scheduling = { maxRunDuration: { seconds: 60 }, instanceTerminationAction: "DELETE" };
    await rig.compute.insertInstance(ZONE, running(script, { scheduling }));
    await rig.event("poweroff");
    expect([existsSync(lock), spawnSync("flock", ["--nonblock", lock, "true"]).status]).to.deep.equal([true, 0]);
    expect((await rig.compute.listInstances())[0]).to.deep.include({ status: "TERMINATED", resourceStatus: {} });
    expect(await rig.compute.listDisks()).to.have.length(1);
  });

  scenario("a long line closes the script's pipe, and a failed script leaves the VM up", async (rig) => {
    await rig.compute.insertInstance(
      ZONE,
      running(`trap 'touch ${rig.folder}/broken; exit 1' PIPE; while :; do printf '%9999s\\r'; done`),
    );
    await rig.event("pipe-closed", () => existsSync(join(rig.folder, "broken")));
    expect((await rig.compute.listInstances())[0].status).to.equal("RUNNING");
  });

  scenario(
    "without namespaces it refuses to fake a small disk",
    { sandbox: () => ({ LANES_SANDBOX_NAMESPACES: "0" }) },
    async (rig) => {
      expect(await refusal(rig.fault("small-disk", { bytes: 8 << 20 }))).to.include("needs namespaces");
    },
  );

  scenario("an object takes one write a second, and a conditional write only once", async (rig) => {
    expect([await rig.bucket.writeJson("a", 1, "0"), await rig.bucket.writeJson("a", 2, "0")]).to.deep.equal([
      true,
      false,
    ]);
    await rig.bucket.writeJson("a", 3);
    const [first, second] = rig.events("object");
    expect(second.t - first.t).to.be.at.least(990);
  });

  scenario("stop ends its VMs, and start brings back what it stored", async (rig) => {
    await bootGuest(rig, "echo begun; sleep 600");
    await rig.logged("begun");
    expect(await rig.succeeds("sandbox stop")).to.include({ stopped: true });
    expect(await rig.succeeds("poll --issue 7")).to.include({
      status: "dead",
      instance_status: "TERMINATED",
      log_tail_excerpt: "begun",
    });
    expect(await rig.succeeds("rescue --issue 7")).to.include({ reason: "rebooted", persist: "ok" });
  });
});
