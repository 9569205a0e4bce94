// The files of an attempt's record that a verdict rests on, and what a damaged one means.
import { DamagedError, type Bucket } from "../../cloud/storage";
import { OBJECT_NAMES } from "../../startup/contract/constants";
import { RECORD, recordPath, type AttemptKey } from "../record/objects";
import type { Observation } from "./observe";

export type Files = Pick<Observation, "spec" | "ack" | "status" | "teardown" | "result">;

export const withCancelAdvice = ({ message, object }: DamagedError): DamagedError =>
  new DamagedError(`${message}. If a newer Lanes wrote it, upgrade. Otherwise \`lanes cancel\` frees the lane`, object);

/** Reads a damaged file as absent, and remembers it. */
export class RecordFiles {
  /** By name within the record. */
  readonly damaged = new Map<string, DamagedError>();

  constructor(
    private readonly bucket: Bucket,
    private readonly attempt: AttemptKey,
  ) {}

  async read<Key extends keyof Files>(key: Key): Promise<Files[Key]> {
    try {
      return (await RECORD[key].read(this.bucket, this.attempt)) as Files[Key];
    } catch (error) {
      if (!(error instanceof DamagedError)) throw error;
      this.damaged.set(error.object.name.slice(recordPath(this.attempt).length), error);
      return undefined;
    }
  }

  async readAll(): Promise<Files> {
    const [spec, ack, status, teardown, result] = await Promise.all([
      this.read("spec"),
      this.read("ack"),
      this.read("status"),
      this.read("teardown"),
      this.read("result"),
    ]);
    // An acknowledgement says what it has to by being there.
    const bareAck = this.damaged.has(OBJECT_NAMES.ack) ? { format: 1 as const, at: 0, instanceId: null } : undefined;
    return { spec, ack: ack ?? bareAck, status, teardown, result };
  }

  /** Reads fewer, for an attempt that was not torn down. While it has a VM or a result, its verdict needs no others. */
  async readForVerdict(hasVm: boolean): Promise<Files> {
    const [spec, result, status] = await Promise.all([
      this.read("spec"),
      this.read("result"),
      hasVm ? this.read("status") : undefined,
    ]);
    return hasVm || result ? { spec, result, status } : this.readAll();
  }

  /** Throws if the verdict depends on a damaged file. A result repeats the last status, and a teardown the verdict. */
  checkEnough({ instance, result, teardown }: Pick<Observation, "instance" | "result" | "teardown">): void {
    if (teardown && !instance) return;
    const [lasting] = [...this.damaged].filter(([name]) => name !== OBJECT_NAMES.ack && name !== OBJECT_NAMES.status);
    // The status is named last, since the next heartbeat may mend it.
    const needed = lasting?.[1] ?? (result ? undefined : this.damaged.get(OBJECT_NAMES.status));
    if (needed) throw withCancelAdvice(needed);
  }
}
