// What a sandbox has written down: its ledger of events, and its VMs' serial consoles.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** The events of these kinds, or all of them, oldest first. */
export function readEvents(sandbox: string, ...kinds: string[]) {
  const path = join(sandbox, "events.jsonl");
  const lines = existsSync(path) ? readFileSync(path, "utf8").split("\n").slice(0, -1) : [];
  const isWanted = (line: string) => kinds.length === 0 || kinds.some((kind) => line.includes(`"event":"${kind}"`));
  return lines.filter(isWanted).map((line) => JSON.parse(line));
}

/** The consoles of the VMs whose names start with `prefix`. */
export function readSerial(sandbox: string, prefix = "") {
  const folder = join(sandbox, "serial");
  const names = existsSync(folder) ? readdirSync(folder).filter((name) => name.startsWith(prefix)) : [];
  return names.map((name) => readFileSync(join(folder, name), "utf8")).join("");
}

/** What the runner's executions have printed, in order. */
export function readExecutions(sandbox: string) {
  const folder = join(sandbox, "executions");
  const linesOf = (name: string) =>
    readFileSync(join(folder, name), "utf8")
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line))
      .map(({ timestamp, textPayload }) => [timestamp, `${name.slice(-11, -6)} ${textPayload}`]);
  const lines = (existsSync(folder) ? readdirSync(folder) : []).flatMap(linesOf);
  return lines
    .sort(([a], [b]) => Date.parse(a) - Date.parse(b))
    .map((line) => line.join(" ").slice(11))
    .join("\n");
}

/** The end of each of the sandbox's logs, to show with a failure. */
export function diagnostics(sandbox: string) {
  const ledger = readEvents(sandbox)
    .slice(-25)
    .map((event) => JSON.stringify({ ...event, body: undefined }).slice(0, 200));
  const log = join(sandbox, "sandbox.log");
  const errors = existsSync(log) ? readFileSync(log, "utf8") : "";
  const runner = readExecutions(sandbox).slice(-5000);
  return ["Console:", readSerial(sandbox).slice(-3000), "Runner:", runner, "Ledger:", ...ledger, errors].join("\n");
}
