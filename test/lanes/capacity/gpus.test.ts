import { expect } from "chai";
import { buildLadder } from "../../../lanes/capacity/ladder";
import { optionsSchema } from "../../../lanes/settings/options";

const ladder = (given) => buildLadder(optionsSchema.parse(given));
const machines = (given) => [...new Set(ladder(given).map(({ machine }) => machine.machineType))];

describe("--gpu", () => {
  const SPELLINGS = {
    "a3-highgpu-8g": [
      "H100:8",
      "h100:8",
      "8xH100",
      "H100x8",
      "8 x H100",
      "nvidia-h100-80gb:8",
      "NVIDIA H100 80GB HBM3:8",
    ],
    "a2-ultragpu-1g": ["A100-80GB", "a100_80g", "A100-80", "A100 80GB:1", "nvidia-a100-80gb", "NVIDIA A100-SXM4-80GB"],
    "a2-highgpu-2g": ["A100:2", "A100-40GB:2", "nvidia-tesla-a100:2"],
    "g2-standard-4": ["L4", "l4:1", "nvidia-l4"],
    "g4-standard-96": ["RTX-PRO-6000:2", "2xRTXPRO6000"],
    "n1-standard-4": ["T4", "Tesla T4"],
  };
  for (const [machine, spellings] of Object.entries(SPELLINGS))
    it(`takes the usual spellings for ${machine}`, () => {
      for (const gpu of spellings) expect(machines({ gpu }), gpu).to.deep.equal([machine]);
    });

  it("keeps the order that was asked for, whatever the price", () => {
    expect(machines({ gpu: "H100:8, A100-80GB:8,H100:8" })).to.deep.equal(["a3-highgpu-8g", "a2-ultragpu-8g"]);
    expect(machines({ gpu: ["L4", "H100"], gpus: 2 })).to.deep.equal(["g2-standard-24", "a3-highgpu-2g"]);
  });

  it("refuses a count that --gpus contradicts", () => {
    expect(() => ladder({ gpu: "H100:8", gpus: 4 })).to.throw("disagree");
  });

  it("with --min-gpu-mem-gb alone, begins with the cheapest GPU that fits", () => {
    expect(machines({ minGpuMemGb: 20 })).to.deep.equal([
      "g2-standard-4",
      "a2-highgpu-1g",
      "a2-ultragpu-1g",
      "a3-highgpu-1g",
    ]);
    expect(machines({ minGpuMemGb: 60, gpus: 8 })).to.deep.equal(["a2-ultragpu-8g", "a3-highgpu-8g"]);
    expect(machines({ minGpuMemGb: 60, prices: { "a3-highgpu-1g": 1 } })[0]).to.equal("a3-highgpu-1g");
  });

  it("rests --max-cost on the on-demand price of all nodes", () => {
    const [rung] = ladder({ gpu: "H100:8", nodes: 2, provisioningModel: "SPOT", maxCost: 177.12 });
    expect(rung.maxRunSeconds).to.be.closeTo(3_600, 1);
    expect(rung.estimatedHourlyUsd).to.be.closeTo(2 * (52.96 + 0.07), 0.01);
  });
});
