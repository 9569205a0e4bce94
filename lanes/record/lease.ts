// A lane's lease, with the generation that a conditional write of it needs.
import { NO_GENERATION, type Bucket } from "../../cloud/storage";
import type { LaneId } from "../names";
import { RECORD } from "./objects";
import type { Lease } from "./schemas";

export interface Leased {
  lease?: Lease;
  generation: string;
}

/**
 * Whether the lease shows that its attempt was torn down, which is when a lease is freed. After a launch that got no
 * VM, the lease is freed too and names the attempt before again, which may not have been torn down.
 */
export const provesTeardown = (lease?: Lease): boolean =>
  lease !== undefined && !lease.held && lease.attemptId !== lease.previousAttemptId;

export async function readLease(bucket: Bucket, lane: LaneId): Promise<Leased> {
  const found = await RECORD.lease.readWithGeneration(bucket, lane);
  return { lease: found?.value, generation: found?.generation ?? NO_GENERATION };
}
