import { expect } from "chai";
import { describeMachine } from "../../../lanes/capacity/machines";
import { attemptVm, insertBody, instanceArgs } from "../../../lanes/component/vm";
import { optionsSchema } from "../../../lanes/settings/options";

function vmFor(machineType, provisioningModel, settings = {}) {
  const guest = { attemptId: "att-1", project: "p", nodeNames: [], seconds: { maxRun: 600 } };
  const spec = {
    instanceName: "eps-issue-7",
    zone: "us-east4-a",
    machineType,
    provisioningModel,
    bootDiskGb: 200,
    owner: "you",
    guest,
  };
  return attemptVm({ issue: 7 }, spec, describeMachine(machineType), optionsSchema.parse(settings));
}

describe("the description of a VM", () => {
  it("gives the provider and the API the same labels, scheduling and disks", () => {
    const vm = vmFor("a2-ultragpu-2g", "SPOT", { labels: { team: "vision" } });
    const [args, body] = [instanceArgs(vm), insertBody(vm, {})];
    expect(args.labels).to.include({ team: "vision", "eps-attempt": "att-1" }).and.deep.equal(body.labels);
    expect(args.scheduling)
      .to.deep.include({ instanceTerminationAction: "STOP", maxRunDuration: { seconds: 600 } })
      .and.deep.equal(body.scheduling);
    expect([args.bootDisk.initializeParams.size, body.disks[0].initializeParams.diskSizeGb]).to.deep.equal([200, 200]);
    expect([args.scratchDisks.length, body.disks.filter(({ type }) => type === "SCRATCH").length]).to.deep.equal([
      2, 2,
    ]);
  });

  it("uses the default network only when no subnet is set, and spells bare names as paths for the API", () => {
    const interfaceOf = (settings) => insertBody(vmFor("e2-standard-2", "STANDARD", settings), {}).networkInterfaces[0];
    expect(interfaceOf({})).to.include({ network: "global/networks/default", subnetwork: undefined });
    expect(interfaceOf({ subnet: "ml", externalIp: "false" })).to.deep.equal({
      network: undefined,
      subnetwork: "regions/us-east4/subnetworks/ml",
      nicType: undefined,
      accessConfigs: [],
    });
  });
});
