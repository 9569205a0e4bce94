// The right to act, for one process at a time. Its holder renews it, so that of a dead one runs out.
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { z } from "zod";
import { CloudError } from "../cloud/http";
import { DamagedError, NO_GENERATION, type Bucket } from "../cloud/storage";
import { JsonObject } from "../lanes/record/objects";
import { formatVersion } from "../startup/contract/reports";
import { hostId, isEarlierTry, isProcessAlive, isRunner } from "../util/process";
import { Deadline, ignoreAbort, pause } from "../util/waiting";

const RENEWAL_SECONDS = 10;
const EXPIRY_SECONDS = 60;
/** A holder that cannot renew stops acting well before anyone else may begin. */
const TRUSTED_SECONDS = 45;

const holderSchema = z.object({
  format: formatVersion,
  id: z.string(),
  host: z.string(),
  pid: z.number(),
  /** As Pulumi writes it into its locks. */
  hostname: z.string(),
  isRunner: z.boolean(),
  /** How often it has looked at its work. */
  looks: z.number(),
});
export type Holder = z.infer<typeof holderSchema>;
const LEASE = new JsonObject((path: string) => path, holderSchema, 1);

const hasDied = ({ host, pid }: Holder): boolean => isEarlierTry(host) || (host === hostId() && !isProcessAlive(pid));

export class ExpiringLease {
  /** The holder that `take` or `peek` last found, whether or not it was alive. */
  other?: Holder;
  looks = 0;
  private readonly id = randomUUID();
  private trusted = new Deadline(0);
  private renewal?: { stop: AbortController; ended: Promise<unknown> };

  /** Requests to `bucket` must go on after an interruption, so that the lease can still be given up. */
  constructor(
    private readonly bucket: Bucket,
    private readonly path: string,
    private readonly say: (message: string) => void,
  ) {}

  get isHeld(): boolean {
    return !this.trusted.passed();
  }

  /** The generation to write over, or nothing while a live process holds it. Its age goes by Google's clock alone. */
  async peek(): Promise<string | undefined> {
    const [version, holder] = await Promise.all([
      this.bucket.version(this.path),
      LEASE.read(this.bucket, this.path).catch((error: unknown) => {
        // A damaged lease runs out like any other.
        if (!(error instanceof DamagedError)) throw error;
      }),
    ]);
    const isOwn = holder?.id === this.id;
    if (!isOwn) this.other = holder ?? undefined;
    if (!version) return NO_GENERATION;
    return isOwn || version.ageSeconds > EXPIRY_SECONDS || (holder && hasDied(holder)) ? version.generation : undefined;
  }

  private async write(): Promise<boolean> {
    const trusted = new Deadline(TRUSTED_SECONDS);
    const generation = await this.peek();
    const { id, looks } = this;
    const holder = { id, host: hostId(), pid: process.pid, hostname: hostname(), isRunner: isRunner(), looks };
    const isWritten = generation !== undefined && (await LEASE.write(this.bucket, this.path, holder, generation));
    this.trusted = isWritten ? trusted : new Deadline(0);
    return isWritten;
  }

  private async keepRenewing(signal: AbortSignal): Promise<void> {
    for (;;) {
      await pause(RENEWAL_SECONDS, signal);
      // Once it has run out, another holder may have come and gone, so it has to be taken anew.
      if (!this.isHeld) continue;
      await this.write().catch((error: unknown) => {
        if (!(error instanceof CloudError)) throw error;
        this.say(`The lease ${this.path} was not renewed: ${error.message}`);
      });
    }
  }

  /** False while another process holds it. What was read before it was taken may be out of date. */
  async take(): Promise<boolean> {
    if (!(await this.write())) return false;
    const stop = new AbortController();
    this.renewal ??= { stop, ended: this.keepRenewing(stop.signal).catch(ignoreAbort(stop.signal)) };
    return true;
  }

  /** If this fails, the lease only takes a minute to run out. */
  async release(): Promise<void> {
    if (!this.renewal) return;
    this.renewal.stop.abort();
    await this.renewal.ended;
    [this.renewal, this.trusted] = [undefined, new Deadline(0)];
    try {
      const found = await LEASE.readWithGeneration(this.bucket, this.path);
      if (found?.value.id === this.id) await LEASE.delete(this.bucket, this.path, found.generation);
    } catch (error) {
      if (!(error instanceof CloudError)) throw error;
      this.say(`The lease ${this.path} was not given up, so it runs out instead: ${error.message}`);
    }
  }
}
