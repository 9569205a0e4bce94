// Heartbeats and operations carry Google's time. A laptop's clock can be hours off, and must not make a live guest look dead.

/** A Date header has whole seconds, and is a little old when it arrives. */
const TOLERANCE_MS = 5_000;
let offsetMs = 0;

export function noteServerDate(header: string | undefined): void {
  const difference = Date.parse(header ?? "") - Date.now();
  if (!Number.isNaN(difference)) offsetMs = Math.abs(difference) > TOLERANCE_MS ? difference : 0;
}

/** The time by the clock of the service that answered last. */
export const serverNow = (): number => Date.now() + offsetMs;

export const epochSeconds = (): number => serverNow() / 1000;

export const isoTime = (seconds: number): string => new Date(seconds * 1000).toISOString();
