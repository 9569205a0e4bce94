import { expect } from "chai";
import { scenario } from "../../support/scenario";

const launch = (rig, flags: string) => rig.lanes(`launch ${flags}`, ["--workload-cmd", "sleep 600"]);
const HELD = { name: "held", zone: "us-east1-b", machine: "a3-highgpu-8g" };

describe("hardware in the user's terms", () => {
  scenario("--gpu goes on to the next choice, and cost uses the price of the model that ran", async (rig) => {
    await rig.fault("stockout", { machine: "a3-highgpu-8g" });
    const { json } = await launch(
      rig,
      "--issue 7 --gpu H100:8,A100-80GB:8 --zone us-central1-a --provisioning-model SPOT",
    );
    expect(json).to.include({ machine_type: "a2-ultragpu-8g", provisioning_model: "SPOT" });
    expect(json.rungs_tried[0]).to.include({ machine_type: "a3-highgpu-8g", outcome: "stockout" });
    expect(json.hourly_usd).to.be.closeTo(8 * 5.07 + 0.07, 0.01);
    expect(json.estimated_hourly_usd).to.be.closeTo(8 * 3.04 + 0.07, 0.01);
    await rig.fault("age", { instance: "eps-issue-7", hours: 1 });
    const cost = await rig.succeeds("cost");
    expect(cost).to.include({ hourly_usd_now: json.hourly_usd, estimated_hourly_usd_now: json.estimated_hourly_usd });
  });

  scenario("every GPU that `gpus` lists is one that Compute Engine takes", async (rig) => {
    const { gpus } = await rig.succeeds("gpus");
    const h100 = gpus.find(({ gpu }) => gpu === "H100");
    expect(h100.machines.map(({ count }) => count)).to.deep.equal([1, 2, 4, 8]);
    expect(h100.machines[3].hourly_usd).to.deep.equal({ on_demand: 88.49, spot: 52.96, flex_start: 38.32 });
    await rig.fault("no-boot");
    for (const [index, { gpu, machines }] of gpus.entries()) {
      const { count, machine_type } = machines.at(-1);
      const { json } = await launch(rig, `--issue ${index + 1} --gpu ${gpu}:${count}`);
      expect(json, gpu).to.include({ ok: true, machine_type });
    }
  });

  scenario("a wrong GPU, count or number of nodes is exit 2 with the choices, and makes nothing", async (rig) => {
    const said = {
      "--gpu H1000": "H100:1|2|4|8",
      "--gpu H100:3": "H100:1|2|4|8",
      "--gpu H100:16": "--nodes",
      "--gpu L4 --nodes 17": "1 to 16",
      "--min-gpu-mem-gb 500": "B200 (180)",
    };
    for (const [flags, choices] of Object.entries(said)) {
      const { code, json } = await launch(rig, `--issue 7 ${flags}`);
      expect(code, flags).to.equal(2);
      expect(json.note, flags).to.include(choices);
    }
    expect(rig.events("insert", "object")).to.be.empty;
  });

  for (const kind of ["specific", "open", "calendar"])
    scenario(`a reservation of the kind ${kind} is used through a stockout, and says when it is full`, async (rig) => {
      await rig.fault("reservation", { ...HELD, kind });
      await rig.fault("stockout");
      const { json } = await launch(rig, "--issue 7 --reservation held");
      expect(json).to.include({ ok: true, reservation: "held", zone: HELD.zone, machine_type: HELD.machine });
      const full = await launch(rig, "--issue 8 --reservation held");
      expect(full.json).to.include({ ok: false, reason: "no_compute_available" });
      expect(full.stderr).to.include("1 of its 1 places are in use");
      expect(rig.events("insert")).to.have.length(1);
      expect((await launch(rig, "--issue 7 --reservation held --replace")).json).to.include({
        ok: true,
        reservation: "held",
      });
    });

  scenario("a reservation that does not match is refused, and a full one gives way to the other rungs", async (rig) => {
    await rig.fault("reservation", HELD);
    const said = {
      "--gpu L4": "it holds a3-highgpu-8g",
      "--zone us-central1-a": "it is in us-east1-b",
      "--nodes 2": "it has 1 places",
    };
    for (const [flags, why] of Object.entries(said)) {
      const { code, json } = await launch(rig, `--issue 7 --reservation held ${flags}`);
      expect([code, json.reason]).to.deep.equal([2, "reservation_mismatch"]);
      expect(json.note).to.include(why);
    }
    expect((await launch(rig, "--issue 7 --reservation other")).json.reason).to.equal("unknown_reservation");
    await launch(rig, "--issue 7 --reservation held --gpu H100:8");
    const { json } = await launch(rig, "--issue 8 --reservation held --gpu H100:8");
    expect(json).to.include({ ok: true, reservation: null, provisioning_model: "FLEX_START" });
    expect(json.warnings.map(({ code }) => code)).to.include("reservation_full");
  });
});
