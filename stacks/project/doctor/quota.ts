import type { Quota } from "../../../cloud/compute-catalog";
import { buildLadder, diskGb, namesMachine, type Rung } from "../../../lanes/capacity/ladder";
import { bootDiskType, type Machine } from "../../../lanes/capacity/machines";
import { withZones } from "../../../lanes/capacity/zones";
import { regionOf } from "../../../lanes/names";
import type { Options } from "../../../lanes/settings/options";
import type { Session } from "../../session";
import { catalogOf } from "../lookups";
import { combine, fail, ok, unknown, warn, type Finding } from "./check";

const GPU_MODELS: Record<string, string> = {
  "a2-highgpu": "A100",
  "a2-megagpu": "A100",
  "a2-ultragpu": "A100_80GB",
  "a3-edgegpu": "H100",
  "a3-highgpu": "H100",
  "a3-megagpu": "H100_MEGA",
  "a3-ultragpu": "H200",
  "a4-highgpu": "B200",
  "g2-custom": "L4",
  "g2-standard": "L4",
  "g4-standard": "RTX_PRO_6000",
};

function gpuMetric({ machineType, accelerator }: Machine): string {
  const attached = accelerator?.replace(/^nvidia-(tesla-)?/, "").replaceAll("-", "_");
  return `NVIDIA_${(attached ?? GPU_MODELS[machineType.replace(/-\d.*/, "")] ?? machineType).toUpperCase()}_GPUS`;
}

/** What a lane takes, by metric. Machines that come with GPUs take no CPU quota. */
function demandOf({ machine, model }: Rung, options: Options, quotas: Quota[]): [metric: string, amount: number][] {
  // Spot and flex-start fall back on the standard quota in a region that has no preemptible one.
  const metered = (standard: string, preemptible: string): string => {
    const isGranted = quotas.some(({ metric, limit }) => metric === preemptible && limit > 0);
    return model !== "STANDARD" && isGranted ? preemptible : standard;
  };
  const [, family = "", cpus = "1"] = /^(\w+)-\D*(\d+)?/.exec(machine.machineType) ?? [];
  const cpuCount = machine.gpus === 0 || family === "n1" ? Number(cpus) : 0;
  const cpuMetric = ["e2", "n1"].includes(family) ? "CPUS" : `${family.toUpperCase()}_CPUS`;
  const demand: [string, number][] = [
    [metered(gpuMetric(machine), `PREEMPTIBLE_${gpuMetric(machine)}`), machine.gpus],
    [metered(cpuMetric, "PREEMPTIBLE_CPUS"), cpuCount],
    ["GPUS_ALL_REGIONS", machine.gpus],
    ["CPUS_ALL_REGIONS", cpuCount],
    [bootDiskType(machine.machineType).startsWith("pd-") ? "SSD_TOTAL_GB" : "HDB_TOTAL_GB", diskGb(options)],
    ["IN_USE_ADDRESSES", options.externalIp ? 1 : 0],
  ];
  return demand.filter(([, amount]) => amount > 0).map(([metric, amount]) => [metric, amount * options.nodes]);
}

function judge(rung: Rung, options: Options, quotas: Quota[]): Finding {
  const region = regionOf(rung.zone);
  const what = `${rung.machine.machineType} (${rung.model}) in ${region}`;
  const page = `https://console.cloud.google.com/iam-admin/quotas?project=${options.project}`;
  const findings = demandOf(rung, options, quotas).map(([metric, amount]) => {
    const quota = quotas.find((each) => each.metric === metric);
    // Only some projects have a limit across regions.
    if (!quota && !metric.endsWith("_ALL_REGIONS"))
      return unknown(`Compute Engine gives no figure for ${metric} in ${region}.`, `Look it up at ${page}.`);
    const free = quota ? quota.limit - quota.usage : Infinity;
    return free >= amount
      ? ok(`There is quota for ${what}.`)
      : fail(`${what} needs ${amount} of ${metric}, and ${free} is free.`, `Ask for more at ${page}.`);
  });
  return combine(findings);
}

/** One rung with quota is enough, since a launch walks the ladder. With no intent, it is a CPU lane and any GPU. */
export async function checkQuota(session: Session): Promise<Finding> {
  const isChosen = namesMachine(session.options);
  const options = isChosen ? session.options : { ...session.options, intent: "cpu-small" };
  const ladder = buildLadder(await withZones(session, options));
  const catalog = catalogOf(session);
  const { quotas: overall } = await catalog.project();
  const byRegion = new Map<string, Quota[]>();
  for (const region of new Set(ladder.map(({ zone }) => regionOf(zone)))) {
    const found = await catalog.findRegion(region);
    if (!found) return fail(`There is no region ${region}.`, "Mend the setting zone.");
    byRegion.set(region, [...found.quotas, ...overall]);
  }
  const findings = ladder.map((rung) => judge(rung, options, byRegion.get(regionOf(rung.zone)) ?? []));
  const best = findings.find(({ status }) => status === "ok") ?? findings.find(({ status }) => status === "unknown");
  if (!best || isChosen) return best ?? combine(findings);
  const hasGpus =
    [...byRegion.values()].flat().some(({ metric, limit }) => /^(PREEMPTIBLE_)?NVIDIA_/.test(metric) && limit > 0) &&
    !overall.some(({ metric, limit }) => metric === "GPUS_ALL_REGIONS" && limit === 0);
  const mend = "Run `lanes doctor --intent NAME` to see which quota to ask for.";
  return combine([best, hasGpus ? ok("Pass --intent to check a GPU machine.") : warn("There is no GPU quota.", mend)]);
}
