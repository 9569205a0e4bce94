import { expect } from "chai";
import { answerIn, judgeFile, judgeGpus, judgePython } from "../../../../stacks/project/doctor/probes";

describe("the answers of the smoke test's probes", () => {
  const answer = (text, exitCode = 0) => ({ exitCode, lines: text.split("\n") });
  const python = (gpus) =>
    answer(`${JSON.stringify({ python: "3.10.12", path: "/usr/bin/python3", torch: "2.9.1", gpus })}\nUserWarning`);
  const H100 = "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-1)\n  MIG 3g.40gb Device 0: (UUID: MIG-2)";

  it("wants PyTorch to compute on every GPU", () => {
    expect([0, 7, 8].map((gpus) => judgePython(python(gpus), 8).status)).to.deep.equal(["fail", "fail", "ok"]);
    expect(judgePython(python(0), 0).status).to.equal("ok");
    expect(judgePython(answer("", 124), 0).detail).to.include("did not end");
  });

  it("counts whole GPUs, and not their instances", () => {
    expect(judgeGpus(answer(H100), 1, "mend").detail).to.equal("nvidia-smi lists 1 of 1 GPUs: NVIDIA H100 80GB HBM3.");
    expect(judgeGpus(answer(H100), 2, "mend").status).to.equal("fail");
    expect(judgeGpus(answer("nvidia-smi: not found", 127), 1, "mend").status).to.equal("fail");
  });

  it("wants the file back as it was written", () => {
    const statuses = ["abc", "abd", undefined].map(
      (digest) => judgeFile(answer("abc  random.bin"), digest, "mend").status,
    );
    expect(statuses).to.deep.equal(["ok", "fail", "fail"]);
  });

  it("has no answer from a probe that was cut off", () => {
    const log = "probe gpus began\nnone\nprobe gpus ended with 9\nprobe python began\n";
    expect([answerIn(log, "gpus"), answerIn(log, "python")]).to.deep.equal([answer("none", 9), undefined]);
  });
});
