import { createReadStream, existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Command } from "commander";
import { quote } from "shlex";
import { laneError } from "../../lanes/errors";
import {
  asSandboxError,
  ensureSandbox,
  REAL_CREDENTIALS,
  sandboxFolder,
  sandboxToolchain,
  sandboxVariables,
} from "../../library/open";
import { BUCKET, PROJECT } from "../../sandbox/address";
import { injectFault, stopSandbox } from "../../sandbox/control";
import { define, withExamples } from "../define";
import { say, writeOut } from "../output";
import { fields } from "../render";

async function printFile(path: string): Promise<undefined> {
  if (existsSync(path)) for await (const bytes of createReadStream(path)) await writeOut(bytes as Buffer);
  return undefined;
}

async function printEnvironment(): Promise<undefined> {
  const { findToolchain, pathWith } = await import("../../stacks/engine/toolchain.js");
  const PATH = pathWith(await findToolchain(sandboxToolchain({ env: process.env, say })), process.env);
  const cleared = REAL_CREDENTIALS.filter((name) => process.env[name]).map((name) => `unset ${name}\n`);
  const variables = Object.entries({ ...sandboxVariables(process.env, await ensureSandbox(process.env, true)), PATH });
  await writeOut([...cleared, ...variables.map(([name, value]) => `export ${name}=${quote(value)}\n`)].join(""));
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

function latestSerialLog(instance: string | undefined): string {
  const folder = join(sandboxFolder(process.env), "serial");
  const paths = (existsSync(folder) ? readdirSync(folder) : [])
    .filter((name) => name.startsWith(`${instance}.`))
    .map((name) => join(folder, name));
  const [latest] = paths.sort((a, b) => statSync(b).mtimeMs - statSync(a).mtimeMs);
  if (!latest) throw laneError("sandbox_error", `No instance named ${instance} has written to its console.`);
  return latest;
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
  define(
    command("start", "run the sandbox in the background"),
    "lanes sandbox start",
    async () => {
      const { url, pid, isolated } = await ensureSandbox(process.env);
      return {
        result: { ok: true, url, pid, isolated, project: PROJECT, bucket: BUCKET, folder: sandboxFolder(process.env) },
      };
    },
    { render: fields("url", "pid", "folder") },
  );
  define(
    command("stop", "stop it, and cut the power of its VMs").option(
      "--wipe",
      "also delete its records, disks and stacks",
    ),
    "lanes sandbox stop",
    async ({ wipe }) => ({
      result: { ok: true, stopped: await stopSandbox(sandboxFolder(process.env), wipe === true).catch(asSandboxError) },
    }),
    { render: fields("stopped") },
  );
  define(
    command("fault", "make it misbehave")
      .argument("<fault>", "such as stockout, preempt, store-hang or clear")
      .argument("[key=value...]"),
    [
      "lanes sandbox fault store-slow bytes-per-second=100000",
      "lanes sandbox fault preempt instance=eps-issue-7",
      "lanes sandbox fault clear",
    ],
    async (_, [name = "", ...pairs]) => {
      await injectFault(await ensureSandbox(process.env), name, faultFields(pairs)).catch(asSandboxError);
      return { result: { ok: true, fault: name, fields: faultFields(pairs) } };
    },
    { render: fields("fault", "fields") },
  );
  const ownStream = { ownStream: true };
  define(
    command("env", "print export lines that aim pulumi and gcloud at it"),
    'eval "$(lanes sandbox env)"',
    printEnvironment,
    ownStream,
  );
  define(
    command("events", "print its ledger, as JSON lines"),
    "lanes sandbox events",
    () => printFile(join(sandboxFolder(process.env), "events.jsonl")),
    ownStream,
  );
  define(
    command("serial", "print a VM's console, even after the VM has gone").argument("<instance>"),
    "lanes sandbox serial eps-issue-7",
    async (_, [instance]) => printFile(latestSerialLog(instance)),
    ownStream,
  );
}
