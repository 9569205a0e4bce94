// An engine needs seconds of processor time to start, and with its plugins it then holds hundreds of megabytes. So the
// lanes of a plan take turns. The first VMs come sooner that way, and few engines are in memory at once.
import { availableParallelism } from "node:os";
import pLimit from "p-limit";
import { waitForAny } from "../../util/waiting";

export class StartLimit {
  private readonly limit: pLimit.Limit;

  /**
   * A turn ends after `turnSeconds` at the latest, since an engine that takes longer is most likely waiting for something.
   * With `lastsToEnd`, a turn lasts until its engine exits, which limits how many engines are in memory.
   */
  constructor(
    count: number,
    private readonly turnSeconds: number,
    private readonly lastsToEnd = false,
  ) {
    this.limit = pLimit(count);
  }

  /** Runs `work` in its turn, or at once if the signal fires. The turn ends with the work, or when that calls `endTurn`. */
  async run<T>(signal: AbortSignal | undefined, work: (endTurn: () => void) => Promise<T>): Promise<T> {
    let endTurn = (): void => {};
    const ended = new Promise<void>((resolve) => (endTurn = resolve));
    const turn = new Promise<void>((begin) => {
      void this.limit(() => {
        begin();
        return waitForAny([ended], this.turnSeconds, undefined);
      });
    });
    try {
      await waitForAny([turn], Infinity, signal);
      return await work(this.lastsToEnd ? () => {} : endTurn);
    } finally {
      endTurn();
    }
  }
}

/**
 * For all launches of the process together. It allows one engine more than there are processors, so that none is idle
 * while an engine waits for the network.
 */
export const engineStarts = new StartLimit(availableParallelism() + 1, 10);

export const enginesOf = ({ runner }: { runner?: { engines: StartLimit } }): StartLimit =>
  runner?.engines ?? engineStarts;
