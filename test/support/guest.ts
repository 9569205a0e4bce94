// Starts a lane without the engine, for tests that are about the guest. The lease, the spec and the script are real.
import { buildLadder } from "../../lanes/capacity/ladder";
import { attemptVm, insertBody as bodyOfVm } from "../../lanes/component/vm";
import { acknowledge, claim } from "../../lanes/lifecycle/claim";
import { parseStackName } from "../../lanes/names";
import { readLease } from "../../lanes/record/lease";
import { nodeCountOf } from "../../lanes/record/schemas";
import { resolveRequest, uploadRequest } from "../../lanes/request/resolve";
import { newSpec } from "../../lanes/request/spec";
import { optionsSchema } from "../../lanes/settings/options";
import { guestMetadata } from "../../startup/script";
import type { Rig } from "./rig";

export function insertBody(name: string, { machineType = "e2-standard-2", ...more } = {}) {
  return {
    name,
    machineType: `zones/us-central1-a/machineTypes/${machineType}`,
    disks: [
      {
        boot: true,
        autoDelete: true,
        initializeParams: { sourceImage: "projects/debian-cloud/global/images/family/debian-12" },
      },
    ],
    networkInterfaces: [{}],
    ...more,
  };
}

export const metadataItems = (values) => ({ items: Object.entries(values).map(([key, value]) => ({ key, value })) });

export async function bootGuest(
  rig: Rig,
  workloadCmd: string,
  { stack = "issue-7", acknowledged = true, alter, ...given } = {},
) {
  const lane = parseStackName(stack);
  const options = optionsSchema.parse({ intent: "cpu-small", heartbeat: "1s", workloadCmd, ...given });
  const request = await resolveRequest(rig.session, lane, options);
  await uploadRequest(rig.session, request);
  const [rung] = buildLadder(request.options);
  const spec = newSpec(rig.session, request, rung);
  alter?.(spec.guest);
  const { attemptId } = spec.guest;
  const { lease, generation } = await readLease(rig.bucket, lane);
  const launcher = { host: "elsewhere", pid: 1 };
  const wanted = {
    spec,
    leaseGeneration: generation,
    previousAttemptId: lease?.attemptId ?? null,
    predecessors: [],
    cancels: [],
    launcher,
    launchSeconds: 0,
  };
  await claim(rig.session, lane, wanted, options);
  const insert = (node) => {
    const vm = attemptVm(lane, spec, rung.machine, options, { node });
    return rig.compute.insertInstance(spec.zone, bodyOfVm(vm, guestMetadata({ ...spec.guest, nodeRank: node })));
  };
  await Promise.all([...Array(nodeCountOf(spec)).keys()].map(insert));
  const place = { zone: spec.zone, name: spec.instanceName };
  const { id } = await rig.compute.findInstance(place);
  if (acknowledged) await acknowledge(rig.session, lane, attemptId, id);
  return { attemptId, id, ...place, record: `${stack}/${attemptId}/` };
}

/** Boots a guest, and returns its verdict once the VM is off. */
export async function runGuest(rig: Rig, workloadCmd: string, options = {}) {
  await bootGuest(rig, workloadCmd, options);
  return rig.ended(options.stack);
}

/** A shell command that appends one line of metrics. */
export const metric = (values) => `echo '${JSON.stringify(values)}' >> "$EPS_METRICS_PATH"`;

/** A shell command that writes a sentinel. */
export function sentinel(name: string, fields = {}) {
  const body = JSON.stringify({ sentinel_schema_version: 1, kind: "epm:results", version: 1, ...fields });
  return `echo '${body}' > "$(dirname "$EPS_LOG_PATH")/issue-$EPS_ISSUE-${name}.json"`;
}

/** A shell command that writes sentinels named step-1, step-2 and so on, each with a note of that length. */
export function manySentinels(count: number, noteLength = 10) {
  const body = JSON.stringify({ sentinel_schema_version: 1, kind: "epm:results", version: 1, note: "%s" });
  const file = '"${EPS_LOG_PATH%/*}/issue-$EPS_ISSUE-step-$i.json"';
  return `for i in {1..${count}}; do printf '${body.replace("%s", `%0${noteLength}d`)}' $i > ${file}; done`;
}
