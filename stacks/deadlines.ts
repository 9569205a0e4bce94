import type { Session } from "./session";

/**
 * Signals that fire after their time, or with `signal`. They have timers of their own, since the garbage collector may
 * take an `AbortSignal.timeout` before it has fired.
 */
export function deadlines(
  signal: AbortSignal | undefined,
): Pick<Session, "until" | "interrupted"> & { clear: () => void } {
  const running = new Map<AbortController, NodeJS.Timeout>();
  const abortAll = (): void => running.forEach((_, each) => each.abort());
  signal?.addEventListener("abort", abortAll);
  return {
    until: (ms) => {
      const controller = new AbortController();
      running.set(controller, setTimeout(() => controller.abort(), Math.min(ms, 2 ** 31 - 1)).unref());
      if (signal?.aborted) controller.abort();
      return controller.signal;
    },
    interrupted: () => signal?.aborted ?? false,
    clear: () => {
      signal?.removeEventListener("abort", abortAll);
      running.forEach((timer) => clearTimeout(timer));
    },
  };
}
