import { unparse } from "papaparse";
import { describeCode } from "../../lanes/state/summary";
import { columnsOf, NUMBER, type PlanResults } from "./results";

/** What a spreadsheet would take for a formula gets an apostrophe in front. A negative number stays a number. */
const FORMULA = new RegExp(`^(?!${NUMBER.source})(\\s*[=+\\-@＝＋－＠]|[\\t\\r\\n])`, "i");

/** The table of `plan results` as CSV. */
export function resultsCsv({ lanes }: Pick<PlanResults, "lanes">): string {
  const columns = columnsOf(lanes);
  const fields = [...columns.map(({ title }) => title), "code"];
  const data = lanes.map((lane) => [
    ...columns.map(({ valueOf }) => valueOf(lane)),
    lane.code && describeCode(lane.code),
  ]);
  // Where the list separator is a semicolon, a spreadsheet would otherwise begin a new cell in the middle of a text.
  const quotes = (value: unknown): boolean => /[;\t]/.test(String(value));
  return `${unparse({ fields, data }, { escapeFormulae: FORMULA, quotes })}\r\n`;
}
