// The log, as a terminal shows it.
import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import type { LogPiece } from "../../../stacks/dashboard/log";
import { element } from "./element";
import { searchForm } from "./log-search";
import { repeat, request, successful } from "./polling";

const SCROLLBACK_LINES = 20_000;
const PAUSE_MS = 700;
const NEWLINE = 0x0a;

const isAtEnd = ({ buffer: { active } }: Terminal): boolean => active.viewportY >= active.baseY;

function openTerminal(screen: HTMLElement): Terminal {
  const terminal = new Terminal({
    convertEol: true,
    disableStdin: true,
    cursorInactiveStyle: "none",
    scrollback: SCROLLBACK_LINES,
    fontSize: 12,
    fontFamily: getComputedStyle(screen).fontFamily,
    minimumContrastRatio: 4.5,
    theme: { background: "#11151c", selectionBackground: "#3b6ea5", selectionInactiveBackground: "#3b6ea5" },
    // A workload can print a link, and it stays text.
    linkHandler: { activate: () => undefined },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(screen);
  terminal.textarea?.setAttribute("aria-label", "The log. The arrow keys, Page Up, Page Down, Home and End scroll it.");
  const resize = (): void => {
    const wasAtEnd = isAtEnd(terminal);
    fit.fit();
    if (wasAtEnd) terminal.scrollToBottom();
  };
  resize();
  new ResizeObserver(resize).observe(screen);
  const keys: Record<string, () => void> = {
    ArrowUp: () => terminal.scrollLines(-1),
    ArrowDown: () => terminal.scrollLines(1),
    ArrowLeft: () => screen.parentElement?.scrollBy(-80, 0),
    ArrowRight: () => screen.parentElement?.scrollBy(80, 0),
    PageUp: () => terminal.scrollPages(-1),
    PageDown: () => terminal.scrollPages(1),
    Home: () => terminal.scrollToTop(),
    End: () => terminal.scrollToBottom(),
  };
  // The terminal gets no key, so Tab leaves it and the browser's own keys work.
  terminal.attachCustomKeyEventHandler((event) => {
    const action = event.type === "keydown" && !event.altKey && keys[event.key];
    if (action) {
      action();
      event.preventDefault();
    }
    return false;
  });
  return terminal;
}

export function showLog(root: HTMLElement): void {
  const screen = element("div", { className: "screen" });
  const note = element("p", { className: "dim", role: "status" });
  const follow = element("button", { type: "button" }, "Follow the end");
  const bar = element("div", { className: "bar" });
  const matches = element("div");
  root.replaceChildren(bar, element("div", { className: "terminal-box" }, screen), note, matches);
  const terminal = openTerminal(screen);
  let cursor: LogPiece["cursor"] | undefined;
  let lacksStart = false;
  const isCut = (): boolean => lacksStart || terminal.buffer.normal.baseY >= SCROLLBACK_LINES;
  bar.append(searchForm(terminal, { source: String(root.dataset.search), matches, isCut }), follow);
  follow.addEventListener("click", () => terminal.scrollToBottom());
  const showFollow = (): void => {
    follow.disabled = isAtEnd(terminal);
    follow.textContent = follow.disabled ? "At the end" : "Follow the end";
    root.toggleAttribute("data-in-use", !follow.disabled || terminal.hasSelection());
  };
  terminal.onRender(showFollow);
  showFollow();

  const step = async (): Promise<number | undefined> => {
    const place = cursor ? `&position=${cursor.position}&lastChunk=${cursor.lastChunk}` : "";
    const response = await successful(await request(`${root.dataset.source}${place}`));
    const piece = JSON.parse(String(response.headers.get("lanes-log"))) as Omit<LogPiece, "bytes">;
    let bytes = new Uint8Array(await response.arrayBuffer());
    if (!cursor && piece.cursor.position > bytes.length) {
      lacksStart = true;
      bytes = bytes.subarray(bytes.indexOf(NEWLINE) + 1);
    }
    cursor = piece.cursor;
    await new Promise<void>((resolve) => terminal.write(bytes, resolve));
    const cut = "This is the end of a longer log. The search and the download cover all of it.";
    note.textContent = cursor.position === 0 ? "The record has no output here." : isCut() ? cut : "";
    root.classList.toggle("empty", piece.isWhole && cursor.position === 0);
    return piece.isWhole ? undefined : PAUSE_MS;
  };
  repeat(
    root,
    step,
    ({ message }) => (note.textContent = `The log cannot be read now, so it may be behind. ${message}`),
  );
}
