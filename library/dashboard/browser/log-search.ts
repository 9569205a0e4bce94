// Searches the terminal, and asks the server for the rest when the terminal holds only the end of the log.
import { SearchAddon } from "@xterm/addon-search";
import type { Terminal } from "@xterm/xterm";
import type { LogMatches } from "../../../stacks/dashboard/log";
import { element } from "./element";
import { successful } from "./polling";

interface WholeLog {
  source: string;
  /** Where its matches are listed. */
  matches: HTMLElement;
  isCut: () => boolean;
}

async function listMatches({ source, matches }: WholeLog, text: string, signal: AbortSignal): Promise<void> {
  matches.replaceChildren(element("p", { className: "dim" }, "Searching the whole log."));
  const response = await successful(await fetch(`${source}&${String(new URLSearchParams({ text }))}`, { signal }));
  const { count, lines } = (await response.json()) as LogMatches;
  const first = count > lines.length ? ` These are the first ${lines.length}.` : "";
  const listed = lines.map((line) => `${line.number}: ${line.text}`).join("\n");
  matches.replaceChildren(
    element("p", { className: "dim" }, `Matching lines in the whole log: ${count}.${first}`),
    ...(count > 0 ? [element("pre", { className: "note", tabIndex: 0 }, listed)] : []),
  );
}

export function searchForm(terminal: Terminal, whole: WholeLog): HTMLFormElement {
  const addon = new SearchAddon();
  terminal.loadAddon(addon);
  const input = element("input", { type: "search", placeholder: "Search the log", ariaLabel: "Search the log" });
  const previous = element("button", { type: "button" }, "Previous");
  const outcome = element("span", { className: "dim", role: "status" });
  const form = element("form", { className: "bar" }, input, element("button", {}, "Next"), previous, outcome);
  let listing: { text: string; abort: AbortController } | undefined;
  const find = (direction: "findNext" | "findPrevious"): void => {
    const text = input.value;
    const isFound = addon[direction](text);
    outcome.textContent = isFound || !text ? "" : whole.isCut() ? "Not in this part." : "Not found.";
    if (text === listing?.text) return;
    listing?.abort.abort();
    whole.matches.replaceChildren();
    listing = text && whole.isCut() ? { text, abort: new AbortController() } : undefined;
    const { signal } = listing?.abort ?? {};
    if (!signal) return;
    listMatches(whole, text, signal).catch(({ message }: Error) => {
      if (signal.aborted) return;
      listing = undefined;
      whole.matches.replaceChildren(
        element("p", { className: "problem" }, `The whole log could not be searched. ${message}`),
      );
    });
  };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    find("findNext");
  });
  previous.addEventListener("click", () => find("findPrevious"));
  return form;
}
