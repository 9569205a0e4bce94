// Asking the dashboard's server again and again.

/** A server that has hung, or a laptop that slept, must not end the updates. */
const ANSWER_MS = 30_000;
const RETRY_MS = 2_000;

export const request = (address: string | URL): Promise<Response> =>
  fetch(address, { signal: AbortSignal.timeout(ANSWER_MS) });

/** Rejects with the server's own words. */
export async function successful(response: Response): Promise<Response> {
  if (!response.ok) throw new Error(await response.text());
  return response;
}

async function visible(): Promise<void> {
  while (document.hidden)
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/**
 * Runs `step` for as long as `owner` is in the page, and only while the tab can be seen. It gives the milliseconds until
 * its next run, or nothing to end.
 */
export function repeat(owner: Element, step: () => Promise<number | undefined>, onError: (error: Error) => void): void {
  const run = async (): Promise<void> => {
    await visible();
    if (!owner.isConnected) return;
    const pause = await step().catch((error: Error) => {
      onError(error);
      return RETRY_MS;
    });
    if (pause !== undefined) setTimeout(() => void run(), pause);
  };
  void run();
}
