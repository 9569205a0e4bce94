// What the texts for a terminal are made of.
import { showMetrics, type Metrics } from "../../lanes/state/metrics";

export const cell = (value: unknown): string =>
  value === null || value === undefined ? "" : typeof value === "string" ? value : JSON.stringify(value);

export async function table(head: string[], rows: unknown[][]): Promise<string> {
  const { default: Table } = await import("cli-table3");
  const drawn = new Table({ head, style: { head: [], border: [], compact: true } });
  drawn.push(...rows.map((row) => row.map(cell)));
  return drawn.toString();
}

/** Less than a cent is not shown as nothing. */
export const amount = (usd: number): string => usd.toFixed(usd > 0 && usd < 0.01 ? 4 : 2);
export const dollars = (usd: number): string => `$${amount(usd)}`;

const NAME_WIDTH = 20;

/** Further lines of the text stand below its first. */
export const line = (name: string, text: string): string =>
  `${name.replaceAll("_", " ").padEnd(NAME_WIDTH)}${text.replaceAll("\n", "\n".padEnd(NAME_WIDTH + 1))}`;

/** One line for each of these fields that has a value. */
export const fields = <Result>(result: Result, keys: (keyof Result & string)[]): string =>
  keys
    .filter((key) => cell(result[key]) !== "")
    .map((key) => line(key, cell(result[key])))
    .join("\n");

export const metricLines = (metrics: Metrics): string[] => showMetrics(metrics).map((pair) => pair.join(" = "));

export const shortened = (text: string, most: number): string => {
  const oneLine = text.trim().replace(/\s+/g, " ");
  return oneLine.length > most ? `${oneLine.slice(0, most - 1)}…` : oneLine;
};
