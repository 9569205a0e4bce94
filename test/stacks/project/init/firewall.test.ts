import { expect } from "chai";
import { scenario } from "../../../support/scenario";

const ACCOUNT = "lanes-vm@lanes-sandbox.iam.gserviceaccount.com";

describe("the firewall rule of lanes init", () => {
  scenario("lets the nodes of a closed network reach each other, within the VMs' own grants", async (rig) => {
    await rig.fault("closed-network");
    await rig.succeeds("init");
    const [{ body }] = rig.events("firewall");
    expect(body).to.deep.include({ sourceServiceAccounts: [ACCOUNT], targetServiceAccounts: [ACCOUNT] });
    expect(body).to.not.have.property("sourceRanges");
    expect((await rig.succeeds("init")).changes).to.be.empty;
    const { json } = await rig.launch("--issue 7 --nodes 2 --wait", "true");
    expect(json).to.include({ status: "done", persist: "ok" });
    await rig.event("delete", ({ instance, by }) => instance === "eps-issue-7n1" && by === "guest");
    expect(rig.events("denied")).to.be.empty;
  });

  scenario("is left to an administrator when it is refused, or the network is another project's", async (rig) => {
    await rig.fault("api-error", { method: "POST", path: "firewalls", status: 403 });
    const refused = await rig.succeeds("init");
    expect(refused.note).to.match(/firewall-rules create lanes-nodes-\w+ --project lanes-sandbox --network default /);
    expect(refused.changes.map(({ kind }) => kind))
      .to.include("bucket")
      .and.not.include("firewall_rule");
    await rig.fault("clear");
    const shared = await rig.succeeds(
      "init --overwrite --subnet projects/lanes-sandbox-host/regions/us-east1/subnetworks/nat",
    );
    expect(shared.note).to.include("--project lanes-sandbox-host --network shared");
    expect(rig.events("firewall")).to.be.empty;
  });
});
