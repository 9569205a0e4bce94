import { spawn, type ChildProcess } from "node:child_process";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { decode, encode } from "@msgpack/msgpack";
import { loadSync } from "protobufjs";
import writeFileAtomic from "write-file-atomic";
import { NO_SIZE_LIMIT } from "./plugin";
import type { Properties } from "./provider";
import type { Block } from "./terraform-values";

export interface Packed {
  msgpack: Uint8Array;
}

/** The fields that the replies in terraform.proto have between them. */
export interface Reply {
  problems: { severity: number; summary: string; detail: string }[];
  state: Packed;
  kept: Uint8Array;
  replace: { steps: { attribute: string }[] }[];
  imported: { state: Packed; kept: Uint8Array }[];
  provider: Uint8Array;
  resources: Record<string, Uint8Array>;
  sources: Record<string, Uint8Array>;
}

interface RawBlock {
  attributes: { name: string; type: Uint8Array; computed: boolean }[];
  children: { name: string; block: RawBlock; nesting: number; maxItems: unknown }[];
}

const MAGIC_COOKIE = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const CONNECT_LIMIT_MS = 60_000;
const SEVERITY_ERROR = 1;
const NESTING_SINGLE = 1;
const protocol = loadSync(join(__dirname, "terraform.proto"));

export const pack = (value: unknown): Packed => ({ msgpack: encode(value) });
export const unpack = (packed: Packed): Properties | null => decode(packed.msgpack) as Properties | null;

function simplify({ attributes, children }: RawBlock): Block {
  return {
    attributes: attributes.map(({ name, type, computed }) => ({
      name,
      computed,
      type: JSON.parse(Buffer.from(type).toString()) as Block["attributes"][number]["type"],
    })),
    children: children.map(({ name, block, nesting, maxItems }) => ({
      name,
      block: simplify(block),
      single: nesting === NESTING_SINGLE,
      maxItems: Number(maxItems),
    })),
  };
}

/** Google's Terraform provider, as a child process. */
export class TerraformProvider {
  private readonly client: Promise<grpc.Client>;
  private child?: ChildProcess;

  constructor(
    private readonly binary: string,
    private readonly cacheFolder = dirname(binary),
  ) {
    this.client = this.start();
  }

  private async start(): Promise<grpc.Client> {
    // Collecting garbage less often halves the provider's start-up time.
    const env = { GOGC: "400", ...process.env, TF_PLUGIN_MAGIC_COOKIE: MAGIC_COOKIE, PLUGIN_PROTOCOL_VERSIONS: "5" };
    const child = (this.child = spawn(this.binary, { env, stdio: ["ignore", "pipe", "pipe"] }));
    let log = "";
    child.stderr.on("data", (bytes: Buffer) => (log = (log + bytes.toString()).slice(-4000)));
    child.on("close", (status) => status && console.error(`Google's provider exited ${status}: ${log}`));
    for await (const handshake of createInterface(child.stdout)) {
      const socket = String(handshake.split("|")[3]);
      const client = new grpc.Client(`unix://${socket}`, grpc.credentials.createInsecure(), NO_SIZE_LIMIT);
      await promisify(client.waitForReady.bind(client))(Date.now() + CONNECT_LIMIT_MS);
      // The provider ends by being killed, and would leave its socket behind in the temporary folder.
      rmSync(socket);
      return client;
    }
    throw new Error(`Google's provider did not start: ${log}`);
  }

  /** An adapter need not call this, since the engine kills its whole group of processes. */
  async stop(): Promise<void> {
    (await this.client).close();
    this.child?.kill("SIGKILL");
  }

  async call(method: string, request: object): Promise<Reply> {
    const client = await this.client;
    const reply = await new Promise<Reply>((resolve, reject) => {
      client.makeUnaryRequest(
        `/tfplugin5.Provider/${method}`,
        (value: object) => Buffer.from(protocol.lookupType(`${method}In`).encode(value).finish()),
        (bytes) => protocol.lookupType(`${method}Out`).decode(bytes) as unknown as Reply,
        request,
        (error, value) => (value ? resolve(value) : reject(error ?? new Error(`${method} gave no reply`))),
      );
    });
    const errors = reply.problems.filter(({ severity }) => severity === SEVERITY_ERROR);
    if (errors.length > 0)
      throw new Error(errors.map(({ summary, detail }) => `${summary} ${detail}`.trim()).join("\n"));
    return reply;
  }

  /** The schema of a resource type, a data source or the `provider` itself. It is kept, since asking takes a while. */
  async schema(type: string): Promise<Block> {
    const file = join(this.cacheFolder, `${type}.schema.json`);
    if (existsSync(file)) return JSON.parse(readFileSync(file, "utf8")) as Block;
    const { provider, resources, sources } = await this.call("GetSchema", {});
    const decoded = protocol.lookupType("Schema").decode(resources[type] ?? sources[type] ?? provider);
    const block = simplify((decoded as unknown as { block: RawBlock }).block);
    await writeFileAtomic(file, JSON.stringify(block));
    return block;
  }
}
