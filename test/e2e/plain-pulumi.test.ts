import { expect } from "chai";
import { bootGuest, sentinel } from "../support/guest";
import { scenario } from "../support/scenario";

const outputs = (rig, stack) =>
  rig.pulumi.state(stack).resources.find(({ type }) => type === "pulumi:pulumi:Stack").outputs;

async function newStack(rig, stack, command) {
  await rig.pulumi.succeeds(`stack init ${stack}`);
  await rig.pulumi.succeeds("config set-all --plaintext intent=cpu-small --plaintext", [`workloadCmd=${command}`]);
}

describe("plain Pulumi, with no lanes command", () => {
  scenario("up creates a lane, reconnects to it and refuses another workload, and destroy cancels it", async (rig) => {
    await rig.pulumi.succeeds("stack init issue-7-gpu");
    await rig.pulumi.succeeds("config set workloadCmd", ['echo "started $GREETING"; sleep 600']);
    await rig.pulumi.succeeds("config set intent lora-7b");
    await rig.pulumi.succeeds("config set --path env.GREETING 42");
    expect((await rig.pulumi.succeeds("preview")).output).to.include("gcp:compute:Instance");
    expect(rig.events().filter(({ event }) => event !== "refused-connect")).to.be.empty;

    await rig.pulumi.succeeds("up --yes");
    const first = outputs(rig, "issue-7-gpu");
    expect(first).to.include({
      outcome: "created",
      workloadDispatched: true,
      instanceName: "eps-issue-7-gpu",
      zone: "us-central1-a",
    });
    // This way in gets the same deadline as the CLI.
    expect(rig.events("insert")[0].body.scheduling).to.deep.include({
      maxRunDuration: { seconds: "604800" },
      instanceTerminationAction: "STOP",
    });
    expect(first.recordUrl).to.equal(`gs://lanes-sandbox-records/issue-7-gpu/${first.attemptId}/`);
    expect(await rig.logged("started 42", "issue-7-gpu")).to.include({
      status: "running",
      attempt_id: first.attemptId,
    });

    await rig.pulumi.succeeds("config set maxRunDuration 3h");
    expect((await rig.pulumi.succeeds("up --yes --skip-preview")).output).to.include(
      "RECONNECTED, NOTHING NEW WAS STARTED",
    );
    expect(outputs(rig, "issue-7-gpu")).to.include({
      outcome: "reconnected",
      workloadDispatched: false,
      attemptId: first.attemptId,
      instanceId: first.instanceId,
    });
    expect((await rig.pulumi.succeeds("stack output phase")).stdout).to.equal("workload\n");
    expect((await rig.pulumi.succeeds("stack ls")).stdout).to.include("issue-7-gpu");

    await rig.pulumi.succeeds("config set workloadCmd", ["touch other"]);
    const refused = await rig.pulumi.run("up --yes --skip-preview");
    expect(refused.code).to.not.equal(0);
    expect(refused.output).to.match(
      /error: Nothing was started: .* Use a stack with another suffix .* LANES_REPLACE=1/,
    );
    expect(refused.output).to.not.match(/ {4}at |serializing/);
    expect(rig.events().filter(({ event }) => /^(insert|delete|set-metadata|poweroff)$/.test(event))).to.have.length(1);

    await rig.pulumi.succeeds("destroy --yes --skip-preview");
    expect(await rig.compute.listInstances()).to.be.empty;
    expect(await rig.poll("issue-7-gpu")).to.include({ status: "dead", reason: "cancelled", persist: "ok" });
  });

  scenario("up replaces a finished VM that is RUNNING, and the CLI tears the lane down", async (rig) => {
    await rig.fault("deny-self-delete");
    await rig.fault("ignore-poweroff");
    const finished = await bootGuest(rig, "touch new");
    await rig.event("poweroff-ignored");
    await newStack(rig, "issue-7", "touch new");
    await rig.pulumi.succeeds("up --yes --skip-preview");
    expect(outputs(rig, "issue-7")).to.include({ outcome: "replaced", workloadDispatched: true });
    expect(await rig.succeeds("wait --issue 7")).to.include({
      status: "done",
      attempt_id: outputs(rig, "issue-7").attemptId,
    });
    expect(await rig.succeeds("finalize --issue 7")).to.include({ stack_removed: true });
    expect(rig.events("delete")[0].id).to.equal(finished.id);
    expect([...rig.pulumi.stacks(), ...(await rig.compute.listInstances())]).to.be.empty;
  });

  scenario("destroy of a lane that the CLI made waits until the gate's sentinels are safe", async (rig) => {
    const latch = rig.latch();
    const gate = sentinel("epm_gate-1", { gate: "review" });
    await rig.launched("--issue 7", `${latch.wait}; head -c 900000 /dev/urandom > big; ${gate}`);
    await rig.fault("store-slow", { "bytes-per-second": 60_000 });
    latch.open();
    await rig.event("attribute", ({ key }) => key === "eps/persist");
    await rig.pulumi.succeeds("destroy --yes --skip-preview --remove -s issue-7");
    const order = rig.events().map(({ event, name }) => (event === "object" ? name.split("/").at(-1) : event));
    for (const name of ["issue-7-epm_gate-1.json", "big", "result.json"])
      expect(order.indexOf(name), name).to.be.within(0, order.indexOf("poweroff"));
    expect(await rig.poll()).to.include({ status: "gate", gate: "review", persist: "ok", instance_status: null });
    expect(rig.pulumi.stacks()).to.be.empty;
  });

  scenario(
    "a stack adopts a live VM that its state lacks, and an old stack's destroy spares a later attempt",
    async (rig) => {
      const live = await bootGuest(rig, "sleep 600", { heartbeat: "30s" });
      await newStack(rig, "issue-7", "sleep 600");
      await rig.pulumi.succeeds("up --yes --skip-preview");
      expect(outputs(rig, "issue-7")).to.include({
        outcome: "reconnected",
        attemptId: live.attemptId,
        instanceId: live.id,
      });
      expect(rig.pulumi.state("issue-7").resources.map(({ type }) => type)).to.include("gcp:compute/instance:Instance");

      await rig.compute.deleteInstance(live);
      const later = await bootGuest(rig, "sleep 700", { heartbeat: "30s" });
      await rig.pulumi.succeeds("destroy --yes --skip-preview");
      expect((await rig.compute.findInstance(later)).id).to.equal(later.id);
      expect(await rig.poll()).to.include({ status: "running", attempt_id: later.attemptId });
    },
  );

  scenario(
    "LANES_OBSERVE brings the outputs up to date and never launches, and up keeps the daily cap",
    async (rig) => {
      const observe = async () => {
        await rig.pulumi.succeeds("up --yes --skip-preview", [], { LANES_OBSERVE: "1" });
        return outputs(rig, "issue-7");
      };
      const latch = rig.latch();
      await newStack(rig, "issue-7", `${latch.wait}; ${sentinel("epm_gate-1", { gate: "review" })}`);
      expect(await observe()).to.deep.equal({ outcome: "observed", phase: "absent", workloadDispatched: false });
      // The engine skips the creates that are no targets, as newer ones skip all in `refresh --run-program`.
      await rig.pulumi.succeeds("up --yes --skip-preview --target **::lanes-issue-7");
      expect(outputs(rig, "issue-7") ?? {}).to.not.include({ workloadDispatched: true });
      await rig.pulumi.succeeds("up --yes --skip-preview");
      const { attemptId } = outputs(rig, "issue-7");
      await rig.pollUntil("the workload", ({ phase }) => phase === "workload");
      // It neither needs the workload to be the same, nor obeys a leave to replace it.
      await rig.pulumi.succeeds("config set-all --plaintext workloadCmd=other --plaintext replace=true");
      expect(await observe()).to.include({ outcome: "observed", phase: "workload", attemptId });
      latch.open();
      await rig.gone();
      expect(await observe()).to.include({ phase: "gate", workloadDispatched: false, attemptId });
      expect(rig.events("object").filter(({ name }) => name.endsWith("teardown.json"))).to.be.empty;

      const capped = await rig.pulumi.run("up --yes --skip-preview", [], { LANES_MAX_ATTEMPTS_PER_DAY: "1" });
      expect(capped.output).to.match(
        /error: issue-7 has had 1 attempts with VMs in 24 hours.* the config key maxAttemptsPerDay/,
      );
      expect(rig.events("insert")).to.have.length(1);
    },
  );

  scenario("a bad stack name or config is refused by name, with no insert", async (rig) => {
    await newStack(rig, "dev", "true");
    const badName = await rig.pulumi.run("up --yes --skip-preview");
    expect(badName.output).to.include('The stack name "dev" names no lane');
    await newStack(rig, "issue-7", "true");
    await rig.pulumi.succeeds("config set maxRunDuration 30");
    const badConfig = await rig.pulumi.run("up --yes --skip-preview");
    expect(badConfig.output).to.include("The config key maxRunDuration must be a duration with units");
    await rig.pulumi.succeeds("config set-all --plaintext maxRunDuration=1h --plaintext intent=lora7b");
    const badIntent = await rig.pulumi.run("up --yes");
    expect(badIntent.output).to.match(
      /error: There is no intent "lora7b".* or set the config key gpu or the config key machineType\./,
    );
    expect([badName.code, badConfig.code, badIntent.code]).to.not.include(0);
    expect(rig.events("insert")).to.be.empty;
  });
});
