// Like the lane commands, these load their code only when they run.
import type { Command } from "commander";
import { laneError } from "../../lanes/errors";
import type { Check } from "../../stacks/project/doctor/check";
import { addOptions, define, withSite } from "../define";
import type { Render } from "../output";
import { fields } from "../render";
import { openSession, openSessionWith } from "../session";

const DETAIL_WIDTH = 80;

/** The table would cut a long path short, so lines are broken here, and only at spaces. */
const wrap = (text: string): string =>
  text.replace(new RegExp(`(.{1,${DETAIL_WIDTH}}|\\S+)(?: +|$)`, "g"), "$1\n").trimEnd();

/** Mends stand below the table, where their commands can be copied. */
const renderChecks: Render = async (result) => {
  const { default: Table } = await import("cli-table3");
  const checks = result.checks as Check[];
  const table = new Table({ head: ["check", "status", "detail"], style: { head: [], border: [], compact: true } });
  table.push(...checks.map(({ name, status, detail }) => [name, status, wrap(detail)]));
  return [table.toString(), ...checks.flatMap(({ name, mend }) => (mend ? `${name}: ${mend}` : []))].join("\n\n");
};

function defineInit(program: Command): void {
  const command = program
    .command("init")
    .description("prepare a project: its APIs, two buckets and the VMs' service account; and write lanes.yaml")
    .option("--region <region>", "for new buckets and the zones (default: the subnet's, the first zone's, us-central1)")
    .option("--preview", "validate and show what is missing, and change nothing")
    .option("--overwrite", "change values that lanes.yaml already has")
    .option("--no-grants", "give the service account no roles; an administrator does that");
  addOptions(command, [
    "serviceAccount",
    "zone",
    "network",
    "subnet",
    "externalIp",
    "tags",
    "proxy",
    "labels",
    "image",
  ]);
  define(
    withSite(command),
    [
      "lanes init --project my-project --preview",
      "lanes init --project my-project",
      "lanes init --project my-project --subnet projects/host/regions/us-east4/subnetworks/ml --external-ip false",
    ],
    async (flags) => {
      const [{ init }, { defaultNames }] = await Promise.all([
        import("../../stacks/project/init/init.js"),
        import("../../stacks/project/needs.js"),
      ]);
      const choices = {
        region: flags.region as string | undefined,
        preview: flags.preview === true,
        overwrite: flags.overwrite === true,
        grants: flags.grants === true,
      };
      return { result: await init(await openSessionWith(flags, defaultNames), choices) };
    },
    {
      render: fields(
        "project",
        "bucket",
        "state_backend",
        "service_account",
        "settings_file",
        "settings_action",
        "note",
      ),
    },
  );
}

function defineDoctor(program: Command): void {
  const command = program
    .command("doctor")
    .description("check the project and this machine; exit 1 if a check fails, 3 if one could not be made")
    .option(
      "--smoke",
      "also run two small CPU lanes, one to success and one to a crash, for a few cents; with --intent, also try Python, the GPUs, a save, the poweroff and a container on that machine",
    )
    .option("--container <image>", "the image for --smoke --intent to try (default: ubuntu:24.04)");
  define(
    withSite(addOptions(command, ["intent", "gpus", "machineType", "provisioningModel", "zone"])),
    ["lanes doctor --intent lora-7b", "lanes doctor --smoke", "lanes doctor --smoke --intent eval"],
    async (flags) => {
      const choices = {
        smoke: flags.smoke === true,
        onIntent: flags.intent !== undefined,
        container: flags.container as string | undefined,
      };
      if (choices.container !== undefined && !(choices.smoke && choices.onIntent))
        throw laneError("usage", "--container is only for --smoke with --intent.");
      return (await import("../../stacks/project/doctor/doctor.js")).doctor(await openSession(flags), choices);
    },
    { render: renderChecks },
  );
}

export function defineProjectCommands(program: Command): void {
  defineInit(program);
  defineDoctor(program);
}
