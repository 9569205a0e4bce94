// examples/two-nodes, with real torchrun and gloo on two VMs. It saves every 20 steps, and has 100 to do.
import { cpSync, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { nodeName } from "../support/nodes";
import { ROOT } from "../support/processes";
import { scenario } from "../support/scenario";
import { until } from "../support/until";
import { run, TORCHRUN, TRAINER_ENV } from "./trainer";

const EXAMPLE = join(ROOT, "examples/two-nodes");
const HELD = join(__dirname, "held.py");
const ARE_EQUAL = `import sys, torch
a, b = map(torch.load, sys.argv[1:])
print(len(a) > 0 and a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a))`;

function launch(rig, command: string, more = {}) {
  const variables = Object.entries({ ...TRAINER_ENV, HOLD: `${rig.folder}/hold`, ...more });
  const flags = "--issue 7 --nodes 2 --provisioning-model SPOT --checkpoint checkpoints --retries 1 --wait";
  return rig.launch(
    `${flags} --workdir ${EXAMPLE} ${variables.map(([name, value]) => `--env ${name}=${value}`).join(" ")}`,
    command,
  );
}

async function expectWeightsOfTwoLocalProcesses(rig, args: string[]) {
  const here = join(rig.folder, "here");
  cpSync(EXAMPLE, here, { recursive: true });
  const [torchrun, ...flags] = TORCHRUN.split(" ");
  await run(torchrun, [...flags, "train.py", ...args], here);
  const fetched = await rig.fetch();
  expect(await run("python", ["-c", ARE_EQUAL, join(here, "model.pt"), join(fetched.to, "outputs/model.pt")])).to.equal(
    "True\n",
  );
  return fetched;
}

describe("torchrun on two nodes", () => {
  for (const [name, args] of [
    ["DistributedDataParallel", []],
    ["a sharded checkpoint", ["--sharded"]],
  ]) {
    scenario(`${name} ends with the weights of two local processes`, async (rig) => {
      const { code, stdout, stderr } = await launch(rig, `torchrun train.py ${args}`);
      expect(code, stdout + stderr).to.equal(0);
      const fetched = await expectWeightsOfTwoLocalProcesses(rig, args);
      expect(fetched.read("nodes/1/workload.log")).to.include("rank 1 of 2 starts after step 0");
    });

    scenario(`${name} does so too after node 1 is preempted`, async (rig) => {
      rig.write("../hold", "");
      const running = launch(rig, `torchrun ${HELD} ${args}`);
      await until("step 50", () => existsSync(`${rig.folder}/hold.reached`) || running.child.exitCode !== null);
      await rig.fault("preempt", { instance: nodeName(1) });
      const { code, json, stderr } = await running;
      expect(code, JSON.stringify(json) + stderr).to.equal(0);
      expect(await rig.poll("issue-7", json.attempts[0])).to.include({
        reason: "preempted",
        failed_node: 1,
        persist: "ok",
      });
      const fetched = await expectWeightsOfTwoLocalProcesses(rig, args);
      for (const [rank, folder] of ["", "nodes/1/"].entries()) {
        expect(fetched.read(`${folder}workload.log`)).to.include(`rank ${rank} of 2 starts after step 40`);
        expect(readdirSync(join(fetched.to, folder, "outputs/checkpoints/step-40")).sort()).to.deep.equal(
          args.length > 0 ? [".metadata", "__0_0.distcp", "__1_0.distcp"] : ["state.pt"],
        );
      }
    });
  }

  scenario("an exception on node 1 is the verdict, and not gloo's errors on node 0", async (rig) => {
    rig.write("../hold", "");
    const { json } = await launch(rig, `torchrun ${HELD}`, { CRASH: 1 });
    expect(json).to.include({ status: "dead", reason: "workload_failed", failed_node: 1 });
    expect((await rig.lanes("logs --issue 7 --node 1")).stdout).to.include("a bad batch");
  });
});
