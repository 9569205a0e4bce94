import { stripVTControlCharacters } from "node:util";

/** A program's output without its colours, and with only the last frame of each progress bar. */
export const plainText = (output: string): string =>
  stripVTControlCharacters(output)
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n");
