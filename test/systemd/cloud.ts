import { readFileSync } from "node:fs";
import { join } from "node:path";
import { BUCKET, PROJECT, type Address } from "../../dist/sandbox/address";
import { injectFault, startSandbox, stopSandbox } from "../../dist/sandbox/control";
import { until } from "./until";

const ZONE = `/compute/v1/projects/${PROJECT}/zones/us-central1-a`;
const ENDPOINTS = [
  "GCE_METADATA_HOST",
  "LANES_COMPUTE_ENDPOINT",
  "LANES_STORAGE_ENDPOINT",
  "LANES_SECRETS_ENDPOINT",
  "HF_ENDPOINT",
];

export interface LedgerEvent {
  t: number;
  event: string;
  instance: string | null;
  name?: string;
  key?: string;
  value?: string;
  by?: string;
}

/** A sandbox that serves a guest which runs outside it. */
export class Cloud {
  private constructor(
    private readonly folder: string,
    private readonly address: Address,
  ) {}

  static async start(folder: string): Promise<Cloud> {
    return new Cloud(folder, await startSandbox(folder, process.env));
  }

  get port(): number {
    return Number(new URL(this.address.url).port);
  }

  private async call(path: string, body?: string): Promise<Buffer> {
    const headers = { authorization: `Bearer ${this.address.token}` };
    const response = await fetch(this.address.url + path, { method: body ? "POST" : "GET", headers, body });
    if (!response.ok) throw new Error(`${path} answered ${response.status}: ${await response.text()}`);
    return Buffer.from(await response.arrayBuffer());
  }

  /**
   * Makes the instance whose identity the guest borrows, and returns its endpoints as `NAME=value` lines.
   * The sandbox would run the real scripts itself, so this instance gets one that only prints those lines.
   */
  async insertStandIn(name: string, metadata: Record<string, string>): Promise<string[]> {
    const script = `#!/bin/bash\nenv | grep -E '^(${ENDPOINTS.join("|")})='\n`;
    const inert = { ...metadata, "startup-script": script, "shutdown-script": "#!/bin/bash\n" };
    const sourceImage = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts";
    const instance = {
      name,
      machineType: "zones/us-central1-a/machineTypes/n2-standard-4",
      metadata: { items: Object.entries(inert).map(([key, value]) => ({ key, value })) },
      disks: [{ boot: true, autoDelete: true, initializeParams: { sourceImage } }],
      networkInterfaces: [{}],
      serviceAccounts: [{ email: "default", scopes: ["https://www.googleapis.com/auth/cloud-platform"] }],
    };
    await this.call(`${ZONE}/instances`, JSON.stringify(instance));
    await until("the stand-in's boot", () => this.ledger().some(({ event }) => event === "boot"));
    return until("the stand-in's endpoints", async () => {
      const { contents } = JSON.parse(String(await this.call(`${ZONE}/instances/${name}/serialPort`)));
      const lines = String(contents).match(/\w+=.*/g);
      return lines?.length === ENDPOINTS.length && lines;
    });
  }

  fault(name: string, fields: Record<string, string> = {}): Promise<void> {
    return injectFault(this.address, name, fields);
  }

  read(name: string): Promise<Buffer> {
    return this.call(`/storage/v1/b/${BUCKET}/o/${encodeURIComponent(name)}?alt=media`);
  }

  async write(name: string, content: string): Promise<void> {
    await this.call(`/upload/storage/v1/b/${BUCKET}/o?uploadType=media&name=${encodeURIComponent(name)}`, content);
  }

  ledger(): LedgerEvent[] {
    const lines = readFileSync(join(this.folder, "events.jsonl"), "utf8").split("\n").slice(0, -1);
    return lines.map((line) => JSON.parse(line));
  }

  async stop(): Promise<void> {
    await stopSandbox(this.folder);
  }
}
