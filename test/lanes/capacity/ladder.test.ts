import { expect } from "chai";
import { buildLadder } from "../../../lanes/capacity/ladder";
import { optionsSchema } from "../../../lanes/settings/options";

const ladder = (given) => buildLadder(optionsSchema.parse(given));
const steps = (given) => [...new Set(ladder(given).map(({ machine, model }) => `${machine.machineType} ${model}`))];

describe("the capacity ladder", () => {
  const cases = [
    [{ intent: "lora-7b" }, ["a2-ultragpu-1g FLEX_START", "a2-ultragpu-1g STANDARD", "a2-highgpu-1g STANDARD"]],
    [
      { intent: "eval", timeBudgetHours: 2 },
      [
        "g2-standard-4 SPOT",
        "a2-highgpu-1g SPOT",
        "g2-standard-4 FLEX_START",
        "g2-standard-4 STANDARD",
        "a2-highgpu-1g STANDARD",
      ],
    ],
    [{ intent: "ft-7b", timeBudgetHours: 1 }, ["a2-ultragpu-4g FLEX_START", "a2-ultragpu-4g STANDARD"]],
    [{ intent: "lora", minGpuMemGb: 60 }, ["a2-ultragpu-1g FLEX_START", "a2-ultragpu-1g STANDARD"]],
    [
      { intent: "lora", gpus: 2, provisioningModel: "spot" },
      ["a2-ultragpu-2g SPOT", "a2-ultragpu-1g SPOT", "a2-highgpu-1g SPOT"],
    ],
    [{ intent: "lora", gpus: 2, widthRequired: true, maxRunDuration: "8d" }, ["a2-ultragpu-2g STANDARD"]],
    [
      { intent: "sweep-8g-a100", provisioningModel: "STANDARD" },
      ["a2-ultragpu-8g STANDARD", "a2-ultragpu-4g STANDARD", "a2-ultragpu-2g STANDARD"],
    ],
    [{ intent: "sweep-8g-h100", spotTolerant: true }, ["a3-highgpu-8g SPOT", "a3-highgpu-8g FLEX_START"]],
    [{ intent: "cpu-mid", timeBudgetHours: 1 }, ["e2-standard-8 SPOT", "e2-standard-8 STANDARD"]],
    [{ intent: "cpu-bigmem", timeBudgetHours: 1 }, ["n2-highmem-16 STANDARD"]],
    [{ machineType: "n2-standard-4" }, ["n2-standard-4 STANDARD"]],
    [{ machineType: "a3-ultragpu-8g" }, ["a3-ultragpu-8g FLEX_START"]],
    [{ machineType: "g2-custom-8-40960" }, ["g2-custom-8-40960 FLEX_START", "g2-custom-8-40960 STANDARD"]],
    [
      { intent: "t4", intents: { t4: { machineType: "n1-standard-4", accelerator: "nvidia-tesla-t4" } } },
      ["n1-standard-4 FLEX_START", "n1-standard-4 STANDARD"],
    ],
  ];
  for (const [given, expected] of cases)
    it(`for ${JSON.stringify(given)}`, () => void expect(steps(given)).to.deep.equal(expected));

  it("keeps to the zones that sell the machine, and to the subnet's region", () => {
    const zones = (given) => ladder({ intent: "ft-7b", provisioningModel: "SPOT", ...given }).map(({ zone }) => zone);
    expect(zones({})).to.deep.equal(["us-central1-a", "us-central1-c"]);
    expect(zones({ zone: "us-central1-b,us-east1-b,us-central1-c" })).to.deep.equal(["us-east1-b", "us-central1-c"]);
    expect(zones({ intent: "cpu-small", zone: "us-central1-f" })).to.deep.equal(["us-central1-f"]);
    expect(
      zones({ zone: "us-central1-a,us-east1-b", subnet: "projects/host/regions/us-east1/subnetworks/ml" }),
    ).to.deep.equal(["us-east1-b"]);
  });

  const refusals = [
    [{ intent: "lora-7b", gpus: 3 }, "offers 1, 2, 4, 8"],
    [{ intent: "ft-7b", gpus: 2 }, "offers 4, 8"],
    [{ intent: "cpu-small", gpus: 1 }, "offers 0"],
    [{ intent: "lora-7b", minRamGb: 300 }, "170 GB of memory"],
    [{ intent: "eval-h100", provisioningModel: "STANDARD" }, "only for --provisioning-model SPOT or FLEX_START"],
    [{ intent: "cpu-small", provisioningModel: "flex-start" }, "only for machines with GPUs"],
    [{ intent: "constructor" }, "There is no intent"],
  ];
  for (const [given, message] of refusals)
    it(`refuses ${JSON.stringify(given)}`, () => void expect(() => ladder(given)).to.throw(message));
});
