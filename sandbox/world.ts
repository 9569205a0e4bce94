import { appendFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { Faults } from "./faults";
import { State } from "./state";

/** What the sandbox's services share. */
export class World {
  readonly state: State;
  readonly faults = new Faults();
  /** Set once the server is listening. */
  authority = "";

  constructor(
    readonly folder: string,
    readonly token: string,
    /** The Hub takes any user's token, so its address carries the secret instead. */
    readonly hubKey: string,
  ) {
    for (const name of ["objects", "disks", "snapshots", "boots", "serial", "hub", "executions", "pulumi-state"]) {
      mkdirSync(this.path(name), { recursive: true });
    }
    this.state = new State(this.path("cloud.json"));
  }

  path(...parts: string[]): string {
    return join(this.folder, ...parts);
  }

  /** Adds a line to the ledger. */
  record(event: string, instance: string | null, details: object = {}): void {
    appendFileSync(this.path("events.jsonl"), `${JSON.stringify({ t: Date.now(), event, instance, ...details })}\n`);
  }
}
