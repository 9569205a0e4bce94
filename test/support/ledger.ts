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

/** The end of each of the sandbox's logs, to show with a failure. */
export function diagnostics(sandbox: string) {
  const ledger = readEvents(sandbox)
    .slice(-25)
    .map((event) => JSON.stringify({ ...event, body: undefined }).slice(0, 200));
  const log = join(sandbox, "sandbox.log");
  const errors = existsSync(log) ? readFileSync(log, "utf8") : "";
  return ["Console:", readSerial(sandbox).slice(-3000), "Ledger:", ...ledger, errors].join("\n");
}
