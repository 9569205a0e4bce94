#!/usr/bin/env node
import { CommanderError } from "commander";
import { laneError } from "../lanes/errors";
import { wantsJson } from "./define";
import { printFailure } from "./output";
import { buildProgram } from "./program";

const program = buildProgram();

// A reader such as `head` may leave before we have finished.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") throw error;
  process.exit();
});

void program.parseAsync().catch(async (error: unknown) => {
  if (error instanceof CommanderError && error.exitCode === 0) return;
  const problem =
    error instanceof CommanderError &&
    (error.code === "commander.help" ? "a command is missing" : error.message.replace(/^error: |\.$/g, ""));
  const failure = problem ? laneError("usage", `${problem}. See --help.`) : error;
  const fields = ["launch", "rerun"].includes(String(process.argv[2])) ? { workload_dispatched: false } : {};
  await printFailure(failure, { issue: null, ...fields }, wantsJson(process.argv.includes("--json")));
});
