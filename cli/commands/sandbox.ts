import { createReadStream, existsSync } from "node:fs";
import type { Command } from "commander";
import { quote } from "shlex";
import { laneError } from "../../lanes/errors";
import type { SandboxControls } from "../../library/sandbox/controls";
import { define, withExamples } from "../define";
import { libraryFor } from "../library";
import { say, writeOut } from "../output";
import * as render from "../render";

async function printFile(path: string): Promise<undefined> {
  if (existsSync(path)) for await (const bytes of createReadStream(path)) await writeOut(bytes as Buffer);
  return undefined;
}

async function controls(): Promise<SandboxControls> {
  const loaded = await import("../../library/sandbox/controls.js");
  return new loaded.SandboxControls({ env: process.env, say });
}

async function printEnvironment(): Promise<undefined> {
  const { unset, set } = await (await controls()).variables();
  const exports = Object.entries(set).map(([name, value]) => `export ${name}=${quote(value)}\n`);
  await writeOut([...unset.map((name) => `unset ${name}\n`), ...exports].join(""));
  return undefined;
}

function faultFields(pairs: string[]): Record<string, string> {
  const parsed = pairs.map((pair): [string, string] => {
    const [, key, value] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
    if (key === undefined || value === undefined)
      throw laneError("usage", `${JSON.stringify(pair)} must have the form key=value.`);
    return [key, value];
  });
  return Object.fromEntries(parsed);
}

export function defineSandboxCommands(program: Command): void {
  const sandbox = program.command("sandbox").description("a local cloud, for rehearsal and tests");
  withExamples(sandbox, [
    "lanes sandbox start",
    "lanes sandbox fault stockout zone=us-central1-a",
    "lanes sandbox stop --wipe",
  ]);
  const command = (name: string, description: string): Command =>
    sandbox.command(name).description(description).option("--json", "print JSON even on a terminal");
  define(command("start", "run the sandbox in the background"), {
    examples: ["lanes sandbox start"],
    run: async () => (await controls()).start(),
    render: (result) => render.fields(result, ["url", "pid", "folder"]),
  });
  define(
    command("stop", "stop it, and cut the power of its VMs").option(
      "--wipe",
      "also delete its records, disks and stacks",
    ),
    {
      examples: ["lanes sandbox stop"],
      run: async (_, { wipe }: { wipe?: boolean }) => ({ ok: true, stopped: await (await controls()).stop(wipe) }),
      render: (result) => render.fields(result, ["stopped"]),
    },
  );
  const fault = command("fault", "make it misbehave").argument(
    "<fault>",
    "such as stockout, preempt, store-hang or clear",
  );
  define(fault.argument("[key=value...]"), {
    examples: [
      "lanes sandbox fault store-slow bytes-per-second=100000",
      "lanes sandbox fault preempt instance=eps-issue-7",
      "lanes sandbox fault clear",
    ],
    run: async (_lanes, _args, [name = "", ...pairs]) => {
      const fields = faultFields(pairs);
      // The ready-made runner exists only once something has asked for it.
      if (name === "tick") await libraryFor({ sandbox: true }).lanes.runnerStatus();
      await (await controls()).fault(name, fields);
      return { ok: true, fault: name, fields };
    },
    render: (result) => render.fields(result, ["fault", "fields"]),
  });
  define(command("env", "print export lines that aim pulumi and gcloud at it"), {
    examples: ['eval "$(lanes sandbox env)"'],
    run: printEnvironment,
    ownStream: true,
  });
  define(command("events", "print its ledger, as JSON lines"), {
    examples: ["lanes sandbox events"],
    run: async () => printFile((await controls()).eventsFile()),
    ownStream: true,
  });
  define(command("serial", "print a VM's console, even after the VM has gone").argument("<instance>"), {
    examples: ["lanes sandbox serial eps-issue-7"],
    run: async (_lanes, _args, [instance = ""]) => printFile((await controls()).serialFile(instance)),
    ownStream: true,
  });
}
