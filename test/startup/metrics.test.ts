import { expect } from "chai";
import { parseStackName } from "../../lanes/names";
import { RECORD } from "../../lanes/record/objects";
import { bootGuest, metric, runGuest } from "../support/guest";
import { scenario } from "../support/scenario";
import { until } from "../support/until";

const curvesOf = (rig, attemptId: string) =>
  RECORD.curves.read(rig.bucket, { lane: parseStackName("issue-7"), attemptId });

describe("metrics", () => {
  scenario("reach the record while the workload runs, with the use of the GPUs, and without secrets", async (rig) => {
    const latch = rig.latch();
    rig.session.env.API_KEY = "a-secret-value";
    const leak = `echo "{\\"$API_KEY\\": 1, \\"text\\": \\"$API_KEY\\"}" >> "$EPS_METRICS_PATH"`;
    const command = `echo 90 > "$LANES_SANDBOX_GPU_UTILIZATION"; ${metric({ step: 1, loss: 0.5 })}; ${leak}; ${latch.wait}
      printf 'oops\\n{"step": 2, "loss": NaN}' >> "$EPS_METRICS_PATH"; exit 3`;
    const { attemptId } = await bootGuest(rig, command, { intent: "eval", secret: ["API_KEY"] });
    const live = await rig.pollUntil("the metrics", ({ metrics }) => metrics.text);
    const masked = "*".repeat(14);
    expect(live.metrics).to.deep.equal({ step: 1, loss: 0.5, [masked]: 1, text: masked });
    await until("the use of the GPU", async () => (await curvesOf(rig, attemptId))?.gpuUtil.at(-1)?.[1] === 90);
    latch.open();
    const ended = await rig.gone();
    expect(ended.metrics).to.include({ step: 2, loss: "NaN" });
    expect(ended.warnings.map(({ code }) => code)).to.deep.equal(["metrics_damaged"]);
    const fetched = await rig.fetch();
    expect(fetched.json("curves.json").metrics.loss).to.deep.equal([
      [1, 0.5],
      [2, null],
    ]);
    expect(fetched.read("worker_logs/issue-7-metrics.jsonl")).to.include("oops").and.not.include("a-secret");
  });

  scenario("of a million points end in the right value, and in a small curve with its spike", async (rig) => {
    const program = `BEGIN { for (i = 1; i <= 1000000; i++) printf "{\\"step\\": %d, \\"loss\\": %d}\\n", i, i == 1234 ? 9999 : i % 7 }`;
    const ended = await runGuest(rig, `awk '${program}' >> "$EPS_METRICS_PATH"`);
    expect(ended).to.deep.include({ status: "done", persist: "ok", metrics: { step: 1_000_000, loss: 1 } });
    const { loss } = (await curvesOf(rig, ended.attempt_id)).metrics;
    expect(loss)
      .to.have.length.below(410)
      .and.deep.include.members([
        [1234, 9999],
        [1_000_000, 1],
      ]);
  });

  scenario(
    "come from trainer_state.json, though not from the code's or an input's, and outlast a reset",
    async (rig) => {
      const state = (entry) => JSON.stringify({ log_history: [entry] });
      rig.write("code/trainer_state.json", state({ step: 99, old: 1 }));
      // It stands for an input, and looks newer than what the workload writes.
      const setupCmd =
        "mkdir ../given; cp trainer_state.json ../given; touch -d tomorrow ../given/*; ln -s ../given model";
      const command = `mkdir -p out/checkpoint-5; echo '${state({ step: 5, eval_loss: 0.25, loss: 1 })}' > out/checkpoint-5/trainer_state.json
      ${metric({ loss: 2 })}; sleep 600`;
      const { attemptId, name } = await bootGuest(rig, command, {
        intent: "eval",
        workdir: `${rig.cwd}/code`,
        setupCmd,
      });
      const expected = { step: 5, eval_loss: 0.25, loss: 2 };
      expect((await rig.pollUntil("the metrics", ({ metrics }) => metrics.loss === 2)).metrics).to.deep.equal(expected);
      await until("the use of the GPU", async () => (await curvesOf(rig, attemptId))?.gpuUtil.length);
      await rig.fault("reset", { instance: name });
      expect(await rig.ended()).to.deep.include({ reason: "rebooted", metrics: expected });
      expect((await curvesOf(rig, attemptId)).gpuUtil).to.not.be.empty;
    },
  );

  scenario("of several nodes are merged, and the lowest node's value counts", async (rig) => {
    const line = `echo "{\\"rank\\": $EPS_NODE_RANK, \\"only_$EPS_NODE_RANK\\": 1}" >> "$EPS_METRICS_PATH"`;
    expect((await runGuest(rig, line, { nodes: 2 })).metrics).to.deep.equal({ rank: 0, only_0: 1, only_1: 1 });
  });
});
