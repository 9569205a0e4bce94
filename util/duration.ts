// Durations are parsed here because the usual packages guess: parse-duration and timestring read `1,5h` as 15 hours
// and accept `30` without a unit, and ms cannot read `1d12h`. A wrong guess would keep a paid VM running.
import { LaneError } from "./errors";

const UNITS: [RegExp, number][] = [
  [/^(d|days?)$/, 86_400],
  [/^(h|hrs?|hours?)$/, 3_600],
  [/^(m|mins?|minutes?)$/, 60],
  [/^(s|secs?|seconds?)$/, 1],
];
const PART = /(\d+(?:\.\d+)?|^\.\d+)\s*([a-z]+)\s*/gy;

/** Seconds, from such text as `30h`, `1d12h`, `90 min` or `1.5h`. Nothing when a unit is missing or unknown. */
export function parseDuration(text: string): number | undefined {
  const cleaned = text.trim().toLowerCase();
  const parts = [...cleaned.matchAll(PART)];
  if (parts.length === 0 || parts.map(([part]) => part).join("") !== cleaned) return undefined;
  const seconds = parts.reduce(
    (sum, [, count, unit = ""]) => sum + Number(count) * (UNITS.find(([name]) => name.test(unit))?.[1] ?? NaN),
    0,
  );
  return Number.isFinite(seconds) ? Math.round(seconds * 1000) / 1000 : undefined;
}

export function formatDuration(seconds: number): string {
  const whole = Math.round(seconds);
  const counts = { d: whole / 86_400, h: (whole / 3_600) % 24, m: (whole / 60) % 60, s: whole % 60 };
  const parts = Object.entries(counts).flatMap(([unit, count]) => (count >= 1 ? [`${Math.floor(count)}${unit}`] : []));
  return parts.join("") || "0s";
}

/** Parses a duration that is not a launch option, such as a time-out. `name` is what the error message calls it. */
export function secondsIn(name: string, given: string | undefined): number | undefined {
  if (given === undefined) return undefined;
  const seconds = parseDuration(String(given));
  if (seconds !== undefined) return seconds;
  const problem = `must be a duration with units, such as 90s or 2h, but is ${JSON.stringify(given)}`;
  throw new LaneError("invalid_settings", `${name} ${problem}.`);
}
