import type { Command } from "commander";
import { addOptions, collect, define, withSite } from "../define";
import { exitCodeOfReason } from "../exit-codes";
import * as render from "../render";

function defineInit(program: Command): void {
  const command = program
    .command("init")
    .description("prepare a project: its APIs, two buckets and the VMs' service account; and write lanes.yaml")
    .option(
      "--region <region>",
      "for new buckets and the zones (default: the subnet's, that of the settings, us-central1)",
    )
    .option("--preview", "validate and show what is missing, and change nothing")
    .option("--overwrite", "change values that lanes.yaml already has")
    .option(
      "--upgrade",
      "also revoke the VMs' wide grant from version 0.1.0, and turn off the record bucket's soft delete",
    )
    .option("--read-bucket <name>", "let the VMs read this bucket, for --input; repeatable", collect)
    .option("--runner", "also make the Cloud Run job that --detach hands work to, with its schedule and its account")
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
  define(withSite(command), {
    examples: [
      "lanes init --project my-project --preview",
      "lanes init --project my-project",
      "lanes init --runner",
      "lanes init --upgrade",
      "lanes init --read-bucket my-data",
      "lanes init --project my-project --subnet projects/host/regions/us-east4/subnetworks/ml --external-ip false",
    ],
    run: (lanes, args) => lanes.init(args),
    render: (result) =>
      render.fields(result, [
        "project",
        "bucket",
        "state_backend",
        "service_account",
        "settings_file",
        "settings_action",
        "note",
      ]),
  });
}

function defineDoctor(program: Command): void {
  const command = program
    .command("doctor")
    .description("check the project and this machine; exit 1 if a check fails, 3 if one could not be made")
    .option(
      "--smoke",
      "also run two small CPU lanes, one to success and one to a crash, for a few cents; with --intent, also try Python, the GPUs, a save, the poweroff and a container on that machine",
    )
    .option("--detach", "have the runner launch the two small lanes of --smoke")
    .option("--container <image>", "the image for --smoke --intent to try (default: ubuntu:24.04)");
  define(
    withSite(
      addOptions(command, ["intent", "gpu", "gpus", "nodes", "machineType", "provisioningModel", "zone", "region"]),
    ),
    {
      examples: ["lanes doctor --intent lora-7b", "lanes doctor --smoke", "lanes doctor --smoke --intent eval"],
      run: (lanes, args) => lanes.doctor(args),
      render: render.checks,
      exitCode: exitCodeOfReason,
    },
  );
}

function defineGpus(program: Command): void {
  const command = program.command("gpus").description("list the GPUs that --gpu can ask for, with their prices");
  define(withSite(command), { examples: ["lanes gpus"], run: (lanes) => lanes.gpus(), render: render.gpus });
}

export function defineProjectCommands(program: Command): void {
  defineGpus(program);
  defineInit(program);
  defineDoctor(program);
}
