// Updates the page in place. Elements stay the same elements, so scrolling, focus and selection are kept.
import morphdom from "morphdom";
import { stopwatch } from "../../../util/clock";
import { repeat, request } from "./polling";

const PAUSE_MS = { whole: 2_000, partial: 200 };

const pageIn = (root: Document): HTMLElement | null => root.getElementById("page");

function update(page: HTMLElement, next: HTMLElement): void {
  const selection = getSelection();
  const range = selection && !selection.isCollapsed && selection.rangeCount > 0 ? selection.getRangeAt(0) : undefined;
  const { anchorNode, anchorOffset = 0, focusNode, focusOffset = 0 } = selection ?? {};
  const focused = document.activeElement;
  const isSelectedText = (node: Node): boolean =>
    node instanceof Text && node.data.trim() !== "" && range?.intersectsNode(node) === true;
  // They are found first, since moving a row takes the selection off it.
  const selected = new Set(
    range ? [...page.querySelectorAll("*")].filter((each) => [...each.childNodes].some(isSelectedText)) : [],
  );
  morphdom(page, next, {
    // Text that is selected waits until the reader has let go of it.
    onBeforeElUpdated: (from, to) => !from.hasAttribute("data-keep") && !selected.has(from) && !from.isEqualNode(to),
  });
  if (focused instanceof HTMLElement && focused.isConnected && focused !== document.activeElement)
    focused.focus({ preventScroll: true });
  const hasMoved = selection?.anchorNode !== anchorNode || selection?.focusNode !== focusNode;
  if (range && hasMoved && anchorNode?.isConnected && focusNode?.isConnected)
    selection?.setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
}

/** The server turns from the setup's log to the workload's, but not while the reader is busy with the first. */
function addressNow(): URL {
  const address = new URL(location.href);
  const { log, node } = document.querySelector<HTMLElement>(".log[data-in-use]")?.dataset ?? {};
  for (const [key, value] of Object.entries({ refresh: "yes", log, node }))
    if (value) address.searchParams.set(key, value);
  return address;
}

export function keepCurrent(afterUpdate: () => void): void {
  const page = pageIn(document) as HTMLElement;
  let sinceAnswer = stopwatch();
  let isFirst = true;
  const pause = (): number => (page.dataset.partial ? PAUSE_MS.partial : PAUSE_MS.whole);
  const step = async (): Promise<number> => {
    if (isFirst) {
      isFirst = false;
      return pause();
    }
    const text = await (await request(addressNow())).text();
    const next = new DOMParser().parseFromString(text, "text/html");
    const nextPage = pageIn(next);
    if (!nextPage) throw new Error(text);
    update(page, nextPage);
    [document.title, sinceAnswer] = [next.title, stopwatch()];
    afterUpdate();
    return pause();
  };
  repeat(page, step, ({ message }) => {
    const age = Math.round(sinceAnswer()) + Number(page.dataset.age);
    const trouble = document.getElementById("trouble") as HTMLElement;
    trouble.textContent = `This page cannot reach \`lanes dashboard\`, and keeps trying. What you see is ${age} s old. ${message}`;
  });
}
