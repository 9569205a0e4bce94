// The one clock. Heartbeats and operations carry Google's time, and a laptop's clock that is hours off must not make a
// live guest look dead. So the time of day is corrected by the Date header of the last response.

/** A Date header has whole seconds, and is a little old when it arrives. */
const TOLERANCE_MS = 5_000;
let offsetMs = 0;

export function noteServerDate(header: string | undefined): void {
  const difference = Date.parse(header ?? "") - Date.now();
  if (!Number.isNaN(difference)) offsetMs = Math.abs(difference) > TOLERANCE_MS ? difference : 0;
}

export const epochSeconds = (): number => (Date.now() + offsetMs) / 1000;

/** Gives the seconds since `startMs`, by this machine's clock, so that a correction does not shorten or lengthen a wait. */
export const stopwatch =
  (startMs = Date.now()): (() => number) =>
  () =>
    (Date.now() - startMs) / 1000;

export const isoTime = (seconds: number): string => new Date(seconds * 1000).toISOString();
export const parseTime = (iso: string): number => Date.parse(iso) / 1000;
