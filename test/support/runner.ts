// For tests of detached work.
import { expect } from "chai";
import { RECORD } from "../../lanes/record/objects";
import type { Rig } from "./rig";
import { until } from "./until";

export const SECRET = { API_KEY: "first-value-0123" };

/** Waits until no execution runs. */
export const atRest = (rig: Rig) =>
  until("the runner's exit", () => rig.events("execution").length === rig.events("execution-end").length);

export async function submit(rig: Rig, flags: string, command: string, options = {}) {
  const run = await rig.launch(`${flags} --detach`, command, options);
  expect(run.code, run.stdout + run.stderr).to.equal(0);
  expect(run.json).to.include({ ok: true, detached: true, workload_dispatched: false });
  return run.json;
}

export const writePlan = (rig: Rig, lanes, more = {}) =>
  rig.write("plan.yaml", JSON.stringify({ issue: 7, defaults: { intent: "cpu-small" }, lanes, ...more }));

export const states = ({ lanes }) => Object.fromEntries(lanes.map(({ name, state }) => [name, state]));

/** The VMs that booted, by their lanes' names in the plan. */
export const booted = (rig: Rig) => rig.events("boot").map(({ instance }) => instance.replace("eps-issue-7-", ""));

export const submittedSecrets = async (rig: Rig) =>
  (await rig.session.cloud.secrets.list()).map(({ name }) => name).filter((name) => name.startsWith("lanes-work-"));

/** Waits until the runner has ended all its work and has exited, and checks that it left nothing and was denied nothing. */
export async function finished(rig: Rig) {
  await until("the end of the work", () => {
    const isOpen = ({ name }) => name.includes("/open/");
    const last = new Map(
      rig
        .events("object", "object-delete")
        .filter(isOpen)
        .map(({ name, event }) => [name, event]),
    );
    return ![...last.values()].includes("object");
  });
  await atRest(rig);
  expect(await submittedSecrets(rig)).to.be.empty;
  expect(rig.events("denied")).to.be.empty;
}

/** Changes the Cloud Run job behind Lanes' back. `change` gets its one container. */
export async function alterJob(rig: Rig, change) {
  const { job } = await RECORD.runner.read(rig.bucket);
  const { credentials } = rig.session.cloud;
  const url = `${rig.address.url}/run/v2/${job}`;
  const json = JSON.parse((await credentials.send({ url })).body.toString());
  change(json.template.template.containers[0]);
  await credentials.send({ method: "PATCH", url, json });
}

/** Collects what is posted to it. */
export async function webhook(rig: Rig) {
  const posts = [];
  const origin = await rig.serve(async (request, response) => {
    posts.push(JSON.parse(Buffer.concat(await request.toArray()).toString()));
    response.end();
  });
  return { url: `${origin}/hook/t0ken`, posts };
}
