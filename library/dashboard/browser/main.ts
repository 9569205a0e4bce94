// The dashboard's script. The server makes the pages, and this keeps them current and adds the terminal and the plots.
import "@xterm/xterm/css/xterm.css";
import "uplot/dist/uPlot.min.css";
import "./style.css";
import { showLog } from "./log";
import { showPlots } from "./plots";
import { keepCurrent } from "./refresh";

const started = new WeakSet<Element>();

/** An update may bring a part that the page did not have, such as the first plot. */
function startParts(): void {
  for (const [selector, start] of [
    [".log", showLog],
    ["#plots", showPlots],
  ] as const) {
    const element = document.querySelector<HTMLElement>(selector);
    if (!element || started.has(element)) continue;
    started.add(element);
    start(element);
  }
}

async function copy(button: HTMLElement): Promise<void> {
  const code = button.previousElementSibling as HTMLElement;
  // If the browser refuses, the selected command can still be copied with the keyboard.
  getSelection()?.selectAllChildren(code);
  await navigator.clipboard.writeText(code.textContent);
  getSelection()?.removeAllRanges();
  button.textContent = "Copied";
}

document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.matches("[data-copy]")) void copy(target);
});
startParts();
keepCurrent(startParts);
