// A lane of eight nodes against a lane of one.
import { bootGuest } from "../test/support/guest";
import { allOff, allRunning } from "../test/support/nodes";
import { untilInserts } from "./launch";
import { inTurn, onSandbox, secondsSince, timed, type Benchmark } from "./measure";

const NODES = 8;
const WORKLOAD = "sleep 3600";

export const nodesInsert: Benchmark = (runs = 7) =>
  onSandbox(
    async (rig) => {
      const launch = (issue: number, nodes: number): Promise<number> =>
        untilInserts(rig, nodes, () =>
          rig.launched(`--issue ${issue} --intent ft-7b --provisioning-model STANDARD --nodes ${nodes}`, WORKLOAD),
        );
      const [lanes, baseline] = await inTurn(runs, [
        (round) => launch(round + 1, NODES),
        (round) => launch(round + 101, 1),
      ]);
      return [{ what: `launch of ${NODES} nodes, until the last insert`, unit: "s", lanes, baseline, target: 1.3 }];
    },
    // Real VMs do not boot on the launcher's processors.
    (rig) => rig.fault("no-boot"),
  );

export const nodesPoll: Benchmark = (runs = 11) =>
  onSandbox(async (rig) => {
    await bootGuest(rig, WORKLOAD, { heartbeat: undefined, nodes: NODES });
    await bootGuest(rig, WORKLOAD, { heartbeat: undefined, stack: "issue-8" });
    await allRunning(rig);
    const polls = [7, 8].map((issue) => (): Promise<number> => timed(() => rig.succeeds(`poll --issue ${issue}`)));
    const [lanes, baseline] = await inTurn(runs, polls);
    return [{ what: `poll of ${NODES} nodes`, unit: "s", lanes, baseline, target: 1.5 }];
  });

export const nodesOff: Benchmark = async (runs = 5) => {
  const once = (): Promise<number> =>
    onSandbox(async (rig) => {
      const failure = rig.latch();
      const command = `head -c 1000000 /dev/urandom >out.bin; [ $EPS_NODE_RANK = 3 ] || ${WORKLOAD}; ${failure.wait}; exit 1`;
      await bootGuest(rig, command, { heartbeat: undefined, nodes: NODES });
      await allRunning(rig);
      const began = Date.now();
      failure.open();
      await allOff(rig, NODES);
      return secondsSince(began, rig.events("poweroff").at(-1).t);
    });
  const [lanes] = await inTurn(runs, [once], { warmUp: false });
  return [{ what: `one of ${NODES} nodes fails, until all are off`, unit: "s", lanes, target: 15 }];
};
