// A lane of several nodes, of which one has a random ending and a random fault, and the checks that must hold for each.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import fc from "fast-check";
import { bootGuest } from "../support/guest";
import { nodeName } from "../support/nodes";
import { until } from "../support/until";
import { ENDINGS, FAULTS, SAVE_SECONDS, SLACK_SECONDS } from "./life";

/** Those that end one node while the others would go on. */
const OF_ONE_NODE = [
  ...["workload_failed", "killed_by_signal", "blocking_gate", "oom_killed", "supervisor_killed", "supervisor_frozen"],
  ...["shut_down", "rebooted", "preempted", "host_maintenance", "deleted_outside", "network_lost", "setup_failed"],
];
/** Under the others a node cannot tell that it is ready, so no workload begins. */
const BEARABLE = Object.keys(FAULTS).filter(
  (name) => !["hung store", "refusing store", "no credentials"].includes(name),
);
/** Ten heartbeats of silence, and a node that only follows waits for the cause. */
const NOTICE_SECONDS = 15;

export function plansOfNodes(seed: number, count: number) {
  const plan = fc.record({
    nodes: fc.integer({ min: 2, max: 3 }),
    victim: fc.nat(5),
    ending: fc.constantFrom(...OF_ONE_NODE),
    fault: fc.constantFrom(...BEARABLE),
    faulty: fc.nat(5),
  });
  return fc
    .sample(fc.noBias(plan), { seed, numRuns: count })
    .map((each) => ({ ...each, victim: each.victim % each.nodes, faulty: each.faulty % each.nodes }));
}

/** Throws if a promise is broken. Returns what became of the evidence. */
export async function liveAsNodes(rig, number: number, plan) {
  const [ending, trouble] = [ENDINGS[plan.ending], FAULTS[plan.fault]];
  const stack = `issue-${number}`;
  const names = Array.from({ length: plan.nodes }, (_, node) => nodeName(node, number));
  const marks = rig.write(`../${stack}/folder`, "").replace(/folder$/, "");
  if (trouble.fault) await rig.fault(trouble.fault[0], { ...trouble.fault[1], instance: names[plan.faulty] });

  const ifVictim = (command) => `if [ $EPS_NODE_RANK = ${plan.victim} ]; then ${command}; fi`;
  const command = `echo begun; printf "$EPS_NODE_RANK\\n%.0s" {1..75000} > out.bin
    echo >> ${marks}began-$EPS_NODE_RANK; until [ -e ${marks}go ]; do sleep 0.1; done
    ${ifVictim(`${ending.run}; exit`)}; sleep 600`;
  const { zone } = await bootGuest(rig, command, {
    stack,
    nodes: plan.nodes,
    intent: ending.gpu ? "eval" : "cpu-small",
    saveTimeout: `${SAVE_SECONDS}s`,
    provisioningModel: ending.spot ? "SPOT" : undefined,
    setupCmd: ending.inSetup && ifVictim(`touch ${marks}in-setup; ${ending.inSetup}`),
  });
  const marked = (start) => readdirSync(marks).filter((name) => name.startsWith(start));
  await until("every workload", () => marked("in-setup").length > 0 || marked("began").length === plan.nodes);
  const endedAt = Date.now();
  rig.write(join(marks, "go"), "");
  await ending.act?.(rig, { zone, name: names[plan.victim] });

  const offs = () => rig.events("poweroff").filter(({ instance }) => names.includes(instance));
  await until("every VM to be off", () => offs().length === plan.nodes);
  const seconds = (offs().at(-1).t - endedAt) / 1000;
  expect(seconds, "seconds until all are off").to.be.below(
    (ending.after ?? 0) + NOTICE_SECONDS + SAVE_SECONDS + SLACK_SECONDS,
  );
  const runs = marked("began").map((name) => rig.readIfThere(join(marks, name)));
  expect(runs, "runs of the workload").to.deep.equal(ending.inSetup ? [] : names.map(() => "\n"));

  const verdict = await rig.verdict(stack);
  const isGate = ending.status === "gate";
  expect(verdict).to.include({ status: ending.status ?? "dead", failed_node: isGate ? null : plan.victim });
  expect(verdict.reason).to.equal(ending.mute ? "node_silent" : plan.ending);

  const fetched = await rig.fetch(stack);
  expect(fetched.failed, "damaged files").to.be.empty;
  const named = [...verdict.missing, ...fetched.missing].map(({ path }) => path);
  for (const { node, persist, phase, reason } of verdict.nodes) {
    // It had not booted when the setup of another failed, so it was deleted with nothing to save.
    if (ending.inSetup && phase === null && reason === "peer_failed") continue;
    const folder = node > 0 ? `nodes/${node}/` : "";
    const [path, isVictim] = [`${folder}outputs/out.bin`, node === plan.victim];
    const mayLose = (node === plan.faulty && trouble.loses) || (isVictim && ending.mute);
    if (!mayLose) expect(persist, `persist of node ${node}`).to.equal("ok");
    if (ending.inSetup) continue;
    if (fetched.has(path)) expect(fetched.read(path) === `${node}\n`.repeat(75_000), `${path} is intact`).to.be.true;
    else {
      expect([persist, verdict.persist], `${path} is absent`).to.not.include("ok");
      expect(named.includes(path) || named.includes(`${folder}*`), `${path} is named as missing`).to.be.true;
      if (!(isVictim && ending.takesTheDisk))
        expect(await rig.compute.findDisk({ zone, name: names[node] }), `the disk of node ${node}`).to.exist;
    }
  }
  return { seconds, evidence: verdict.persist === "ok" ? "saved on every node" : "named" };
}
