import { expect } from "chai";
import { buildLadder, diskGb } from "../../../lanes/capacity/ladder";
import { diskHourlyUsd } from "../../../lanes/capacity/prices";
import { optionsSchema } from "../../../lanes/settings/options";
import { instanceHourlyUsd, ratesOf } from "../../../lanes/state/rates";

const T4 = { machineType: "n1-standard-4", accelerator: "nvidia-tesla-t4" };
const intents = {
  hyperdisk: { machineType: "c4-standard-2", hourlyUsd: 1 },
  own: { machineType: "e2-standard-2", hourlyUsd: 2 },
  exotic: { machineType: "m1-ultramem-40" },
  t4: { ...T4, hourlyUsd: 0.54 },
  "t4-unpriced": T4,
};
const PRICES = [
  {},
  { "pd-ssd": 0.34 },
  { "hyperdisk-balanced": 0.08 },
  { "e2-standard-2": 1, "n1-standard-4": 0.2, "m1-ultramem-40": 6 },
  { "e2-standard-2": 1, "e2-standard-2/SPOT": 0.3, "pd-ssd": 0.5 },
];

function launched(intent, prices = {}) {
  const options = optionsSchema.parse({ intent, intents, prices, provisioningModel: "SPOT", bootDiskGb: 730 });
  const [{ machine, model, hourlyUsd }] = buildLadder(options);
  const { machineType, gpus: gpuCount } = machine;
  const guest = { nodeNames: [] };
  return { intent, machineType, gpuCount, provisioningModel: model, bootDiskGb: diskGb(options), hourlyUsd, guest };
}

describe("a VM's rate", () => {
  const cases = ["cpu-small", "lora-7b", ...Object.keys(intents)].flatMap((intent) =>
    PRICES.map((prices) => ({
      intent,
      prices,
      spec: launched(intent, prices),
      title: JSON.stringify([intent, prices]),
    })),
  );

  it("is what launch printed, with the launcher's settings, with its prices alone, or with none", () => {
    for (const { prices, spec, title } of cases)
      for (const pricing of [{ prices, intents }, { prices }, {}])
        expect(ratesOf(spec, pricing).whole, title).to.equal(spec.hourlyUsd);
  });

  it("is estimated for a spec of format 1 from its model's list price, unless it had a price of its own", () => {
    expect(ratesOf(launched("lora-7b"), {}, "estimated").whole).to.equal(3.21);
    expect(ratesOf(launched("lora-7b", { "a2-ultragpu-1g": 4 }), {}, "estimated").whole).to.equal(4.17);
  });

  it("follows prices that were set after the launch, as a new launch would", () => {
    for (const { intent, prices, spec, title } of cases)
      expect(ratesOf(launched(intent), { prices, intents }).whole, title).to.equal(spec.hourlyUsd);
  });

  it("never passes off the price of the bare machine as that of one with attached GPUs", () => {
    expect(launched("t4", { "n1-standard-4": 0.2 }).hourlyUsd).to.equal(0.71);
    expect(ratesOf(launched("t4-unpriced"), {}).whole).to.be.null;
  });

  it("comes from the VM itself when there is no record", () => {
    const vm = { status: "RUNNING", machineType: "n1-standard-4", labels: {}, scheduling: {}, disks: [] };
    const disks = [{ type: "pd-balanced", sizeGb: 730 }];
    const rate = (more, pricing = {}) => instanceHourlyUsd({ ...vm, ...more }, disks, undefined, pricing);
    expect([
      rate({}),
      rate({ status: "TERMINATED" }, { prices: { "pd-balanced": 0.3 } }),
      rate({ status: "PENDING" }),
      rate({ scheduling: { provisioningModel: "SPOT" } }, { prices: { "n1-standard-4/SPOT": 0.05 } }),
      rate({ labels: { "eps-intent": "t4" } }, { intents }),
      rate({ guestAccelerators: [{ acceleratorCount: 1 }] }),
    ]).to.deep.equal([0.29, 0.3, 0, 0.15, 0.64, null]);
  });

  it("is unknown for a type of disk that has no price", () => {
    expect(diskHourlyUsd("pd-extreme", 730)).to.be.null;
    expect(diskHourlyUsd("pd-extreme", 730, { "pd-extreme": 2 })).to.equal(2);
  });
});
