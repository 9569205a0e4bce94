// What the release is made to do for each fixture. The files of each project end up in the fixture too.
import { join } from "node:path";
import { expect } from "chai";
import { until } from "../support/until";
import type { Client } from "./client";
import { write } from "./fixture";

function project(client: Client, settings: string, job: string) {
  write(join(client.project, "lanes.yaml"), `intent: cpu-small\nworkdir: .\nworkloadCmd: ./job\n${settings}`);
  write(join(client.project, "job"), `#!/bin/bash\nset -eu${job}`, 0o755);
}

const sentinel = (fields) =>
  `echo '${JSON.stringify({ sentinel_schema_version: 1, kind: "epm:results", version: 1, ...fields })}' \\
  >"$(dirname "$EPS_LOG_PATH")/issue-$EPS_ISSUE-results.json"`;

const happened = (client: Client, kind: string, times = 1) =>
  until(`the event ${kind}`, () => client.events(kind).length >= times);

async function live(client: Client) {
  const job = `
trap 'echo stopping; echo "saved on SIGTERM" >last.txt; exit 0' TERM
echo "seed $SEED" >partial.txt
echo "[phase=train] the key is $API_KEY"
sleep infinity &
wait
`;
  project(client, "heartbeat: 5s\nenv: { SEED: '1' }\nsecret: [API_KEY]\n", job);
  await client.json("launch --issue 1 --lane-suffix train");
  await until("the workload", async () => (await client.json("poll --issue 1 --lane-suffix train")).progress);
}

async function finished(client: Client) {
  const job = String.raw`
mkdir rows
for n in $(seq 200); do echo "row $n" >"rows/$n.txt"; done
printf '\0\1\377' >model.bin
printf '#!/bin/sh\necho served\n' >serve
chmod +x serve
echo spaced >'naïve name.txt'
echo broken >$'two\nlines'
ln -s model.bin latest
echo outside >../report.txt
${sentinel({ note: "loss is 0.3" })}
echo trained
`;
  project(client, "setupCmd: echo prepared\noutput: [model.bin, two*, /workspace/report.txt]\n", job);
  expect(await client.json("launch --issue 2 --request-id first --wait")).to.include({ persist: "ok" });
  await happened(client, "delete");
}

/** The second attempt's manifest points to the first one's record for the file that it did not change. */
async function checkpoint(client: Client) {
  const job = `
if [[ -z $EPS_RESUMED_FROM ]]; then
  step=1
  mkdir ckpt
  echo "from the first attempt" | tee vocabulary.txt >ckpt/config
else
  step=2
fi
echo "weights $step" >ckpt/weights
echo "optimizer $step" >ckpt/optimizer
echo "saved step $step"
sleep 10
echo torn >ckpt/weights
exit 1
`;
  project(client, "checkpoint: ckpt\ncheckpointInterval: 2s\n", job);
  await client.json("launch --issue 3 --wait", 1);
  await happened(client, "delete");
  await client.json("launch --issue 3 --resume-from last --wait", 1);
  await happened(client, "delete", 2);
}

async function keptDisk(client: Client) {
  project(client, "saveTimeout: 20s\n", "\necho precious >model.bin\necho stored >metrics.txt\necho trained\n");
  await client.json("sandbox fault store-error status=403 path=model.bin");
  const { kept_disk } = (await client.lanes("launch --issue 4 --wait")).json;
  expect(kept_disk).to.include({ kind: "disk" });
  await happened(client, "poweroff");
}

async function gate(client: Client) {
  const plan = `issue: 5
defaults: { maxRunDuration: 1h }
lanes:
  data:
    matrix: { PART: [a, b] }
    workloadCmd: ./job data
  pilot:
    needs: data
    workloadCmd: ./job pilot
  full:
    needs: [data, pilot]
    workloadCmd: ./job full
`;
  const job = `
case $1 in
data) echo "part $PART" >part.txt ;;
pilot)
  echo "pilot in $UNIT" >pilot.txt
  ${sentinel({ gate: "review", note: "loss is 0.3" })}
  ;;
full) cat "$EPS_INPUTS_DIR"/{data-a/part.txt,data-b/part.txt,pilot/pilot.txt} - <<<"$EPS_GATE_NOTE" ;;
esac
`;
  project(client, "env: { UNIT: tokens }\n", job);
  write(join(client.project, "plan.yaml"), plan);
  await client.json("plan run plan.yaml", 10);
}

export const MAKERS = { live, finished, checkpoint, "kept-disk": keptDisk, gate };
