// A plan's lanes as a graph. Each stands one column after the last of its needs.
import type { PlanResult } from "../../../stacks/plan/report";
import { html, type Html } from "../html";

type Lane = PlanResult["lanes"][number];

/** In pixels. */
const BOX = { height: 40, gapBelow: 8, gapAfter: 56, character: 7.3, padding: 12, leastWidth: 110 };

/** `lanes` each come after their needs. */
export function graphOf(lanes: Lane[], linkOf: (lane: Lane) => string | undefined): Html {
  const width = Math.max(BOX.leastWidth, ...lanes.map(({ name }) => name.length * BOX.character + 2 * BOX.padding));
  const places = new Map<string, { column: number; x: number; y: number }>();
  const heights: number[] = [];
  for (const { name, needs } of lanes) {
    const column = Math.max(-1, ...needs.map((need) => places.get(need)?.column ?? 0)) + 1;
    const y = heights[column] ?? 2;
    heights[column] = y + BOX.height + BOX.gapBelow;
    places.set(name, { column, x: 2 + column * (width + BOX.gapAfter), y });
  }
  const placeOf = (name: string): { x: number; y: number } => places.get(name) ?? { x: 0, y: 0 };
  const edge = (need: string, name: string): string => {
    const [from, to, middle] = [placeOf(need), placeOf(name), BOX.height / 2];
    const bend = to.x - BOX.gapAfter / 2;
    return `M${from.x + width},${from.y + middle}C${bend},${from.y + middle} ${bend},${to.y + middle} ${to.x},${to.y + middle}`;
  };
  const boxes = lanes.map((lane) => {
    const { name, state, needs } = lane;
    const { x, y } = placeOf(name);
    const box = html`<g class="box ${state}" transform="translate(${x},${y})"><title>${name}: ${state}${needs.length > 0 && `, after ${needs.join(", ")}`}</title><rect width="${width}" height="${BOX.height}" rx="6"></rect><text x="${BOX.padding}" y="17">${name}</text><text class="dim" x="${BOX.padding}" y="32">${state}</text></g>`;
    const link = linkOf(lane);
    return link ? html`<a id="box-${name}" href="${link}">${box}</a>` : box;
  });
  const edges = lanes.flatMap(({ name, needs }) => needs.map((need) => edge(need, name))).join("");
  return html`<div class="scroll graph" tabindex="0"><svg width="${heights.length * (width + BOX.gapAfter) - BOX.gapAfter + 4}" height="${Math.max(...heights)}"><path d="${edges}"></path>${boxes}</svg></div>`;
}
