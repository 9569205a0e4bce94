// Launching, reconnecting, polling and plans.
import { join } from "node:path";
import { pathWith } from "../stacks/engine/toolchain";
import { bootGuest } from "../test/support/guest";
import { ROOT } from "../test/support/processes";
import type { Rig } from "../test/support/rig";
import { gcloud, inTurn, onSandbox, secondsSince, succeed, timed, type Benchmark, type Row } from "./measure";

const ZONE = "us-central1-a";
const WORKLOAD = "sleep 3600";
const PLAN_LANES = 20;

const launch = (rig: Rig, issue: number): Promise<{ reconnected: boolean }> =>
  rig.succeeds(`launch --issue ${issue} --intent cpu-small --workload-cmd`, [WORKLOAD]);

/** The old dispatcher's two calls. Its VM has no script, so nothing boots to take the launcher's processors. */
async function listThenCreate(rig: Rig, name: string): Promise<void> {
  await gcloud(rig, `list --filter name=${name} --format json`);
  await gcloud(rig, `create ${name} --zone ${ZONE} --machine-type e2-standard-2 --format json`);
}

/** Seconds until the sandbox has accepted the last of `count` inserts. The VMs are then deleted. */
export async function untilInserts(rig: Rig, count: number, work: () => Promise<unknown>): Promise<number> {
  const began = Date.now();
  await work();
  const inserts = rig.events("insert").filter(({ t }) => t >= began);
  if (inserts.length !== count) throw new Error(`${inserts.length} inserts arrived, not ${count}`);
  await deleteAll(rig);
  return secondsSince(began, inserts.at(-1).t);
}

async function deleteAll({ compute }: Rig): Promise<void> {
  await Promise.all((await compute.listInstances()).map((vm) => compute.deleteInstance(vm)));
}

export const insert: Benchmark = (runs = 7) =>
  onSandbox(async (rig) => {
    const [lanes, baseline] = await inTurn(runs, [
      (round) => untilInserts(rig, 1, () => launch(rig, round + 1)),
      (round) => untilInserts(rig, 1, () => listThenCreate(rig, `plain-${round}`)),
    ]);
    return [{ what: "launch, until the insert", unit: "s", lanes, baseline, target: 1 }];
  });

/** Plain Pulumi in a project folder of its own, with the lane's config already written. */
function plainPulumi(rig: Rig, issue: number): (words: string) => Promise<unknown> {
  const project = { name: "lanes", runtime: { name: "nodejs", options: { typescript: false } } };
  const config = { "lanes:intent": "cpu-small", "lanes:workloadCmd": WORKLOAD, "lanes:workdir": rig.cwd };
  const main = join(ROOT, "dist/index.js");
  rig.write(`../plain/Pulumi.yaml`, JSON.stringify({ ...project, main, options: { refresh: "always" } }));
  rig.write(`../plain/Pulumi.issue-${issue}.yaml`, JSON.stringify({ config }));
  const options = {
    cwd: join(rig.folder, "plain"),
    env: { ...rig.session.env, PATH: pathWith(rig.toolchain, rig.env) },
  };
  return (words) =>
    succeed(rig.toolchain.pulumi, `${words} --stack issue-${issue} --non-interactive`.split(" "), options);
}

export const whole: Benchmark = (runs = 5) =>
  onSandbox(async (rig) => {
    rig.write("train.py", "");
    const withLanes = async (round: number): Promise<number[]> => {
      const run = (): Promise<{ reconnected: boolean }> =>
        rig.succeeds(`launch --issue ${round + 1} --intent cpu-small --workdir . --workload-cmd`, [WORKLOAD]);
      const times = [await timed(run), await timed(run)];
      await deleteAll(rig);
      return times;
    };
    const withPulumi = async (round: number): Promise<number[]> => {
      const pulumi = plainPulumi(rig, 100 + round);
      const up = (): Promise<unknown> => pulumi("up --yes --skip-preview");
      const [init, first, second] = [await timed(() => pulumi("stack init")), await timed(up), await timed(up)];
      await deleteAll(rig);
      return [init + first, init + second, second];
    };
    const [lanes, baseline] = await inTurn(runs, [withLanes, withPulumi]);
    const inserts = rig.events("insert").length;
    if (inserts !== 2 * (runs + 1)) throw new Error(`${inserts} inserts arrived, so a reconnect made a VM`);
    const row = (what: string, own: number, plain: number, target?: number): Row => ({
      what,
      unit: "s",
      lanes: lanes.map((times) => times[own]),
      baseline: baseline.map((times) => times[plain]),
      target,
    });
    return [
      row("launch, new, whole", 0, 0, 1.1),
      row("launch, reconnecting, whole", 1, 1, 1.1),
      row("  against the update alone", 1, 2),
    ];
  });

export const poll: Benchmark = (runs = 11) =>
  onSandbox(async (rig) => {
    const { name, zone } = await bootGuest(rig, WORKLOAD, { heartbeat: undefined });
    await rig.pollUntil("the workload", ({ phase }) => phase === "workload");
    const [lanes, baseline] = await inTurn(runs, [
      () => timed(() => rig.succeeds("poll --issue 7")),
      () =>
        timed(async () => {
          await gcloud(rig, `describe ${name} --zone ${zone} --format json`);
          await gcloud(rig, `get-guest-attributes ${name} --zone ${zone} --query-path eps/ --format json`);
        }),
    ]);
    return [{ what: "poll", unit: "s", lanes, baseline, target: 0.15 }];
  });

export const plan: Benchmark = (runs = 3) =>
  onSandbox(async (rig) => {
    const names = Array.from({ length: PLAN_LANES }, (_, index) => `l${index}`);
    const runPlan = async (issue: number): Promise<void> => {
      const lanes = Object.fromEntries(names.map((name) => [name, { intent: "cpu-small", workloadCmd: WORKLOAD }]));
      rig.write("plan.yaml", JSON.stringify({ issue, maxParallel: PLAN_LANES, lanes }));
      await rig.lanes("plan run plan.yaml --once");
    };
    const pairs = (round: number): Promise<unknown> =>
      Promise.all(names.map((name) => listThenCreate(rig, `plain-${round}-${name}`)));
    await untilInserts(rig, 2, () => Promise.all([launch(rig, 100), listThenCreate(rig, "warm-up")]));
    const [lanes, baseline] = await inTurn(
      runs,
      [
        (round) => untilInserts(rig, PLAN_LANES, () => runPlan(round)),
        (round) => untilInserts(rig, PLAN_LANES, () => pairs(round)),
      ],
      { warmUp: false },
    );
    return [{ what: `${PLAN_LANES} lanes of a plan, until the last insert`, unit: "s", lanes, baseline, target: 1 }];
  });
