// The plots of metrics and of the use of GPUs.
import uPlot from "uplot";
import type { Chart, Charts } from "../../../stacks/dashboard/charts";
import { element } from "./element";
import { repeat, request, successful } from "./polling";

const PAUSE_MS = 2_000;
const HEIGHT = 200;
const SHOWN_AT_FIRST = 12;
/** A line with fewer has each point marked. */
const FEW_POINTS = 20;
/** They stand out from both a light and a dark page. Further lines repeat them with dashes. */
const COLORS = ["#2f7ed8", "#e0701a", "#2a9d5c", "#d6455d", "#9467d6", "#17a2b2", "#b8960c", "#d16bb5"];
const DASHES = [[], [7, 4], [2, 3], [10, 3, 2, 3]];
const GRID = { stroke: "#8883", width: 1 };

const short = (value: number | null): string =>
  value === null
    ? ""
    : value !== 0 && Math.abs(value) < 1e-3
      ? Number(value.toPrecision(4)).toExponential()
      : String(Number(value.toPrecision(6)));

const dataOf = ({ lines }: Chart): uPlot.AlignedData =>
  uPlot.join(lines.map(({ points }) => [points.map(([x]) => Number(x)), points.map(([, y]) => y)]));

function optionsOf({ x, lines }: Chart, width: number): uPlot.Options {
  const axis = { stroke: () => getComputedStyle(document.body).color, grid: GRID, ticks: GRID };
  const series = lines.map(({ label, color, points }): uPlot.Series => {
    const stroke = COLORS[color % COLORS.length];
    return {
      label,
      stroke,
      width: 1.5,
      dash: DASHES[Math.floor(color / COLORS.length) % DASHES.length],
      points: { show: points.length < FEW_POINTS, size: 5, fill: stroke },
      value: (_plot, value) => short(value ?? null),
    };
  });
  return {
    width,
    height: HEIGHT,
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
    scales: { x: { time: x === "time" }, ...(x !== "step" && { y: { range: [0, 100] } }) },
    axes: [axis, { ...axis, size: 62, values: (_plot, ticks) => ticks.map(short) }],
    series: [{ label: x === "time" ? "UTC" : x }, ...series],
  };
}

class Plot {
  readonly figure: HTMLElement;
  private plot?: uPlot;
  /** The lines that `plot` was made for. */
  private shape = "";

  constructor(title: string) {
    this.figure = element("figure", {}, element("figcaption", {}, title));
    new ResizeObserver(() => this.plot?.setSize({ width: this.figure.clientWidth, height: HEIGHT })).observe(
      this.figure,
    );
  }

  show(chart: Chart): void {
    const shape = JSON.stringify(
      chart.lines.map(({ label, color, points }) => [label, color, points.length < FEW_POINTS]),
    );
    const { plot } = this;
    const [xs = [], { min = 0, max = 0 } = {}] = [plot?.data[0], plot?.scales.x];
    const isZoomed = xs.length > 1 && (min > Number(xs[0]) || max < Number(xs[xs.length - 1]));
    if (plot && shape === this.shape) plot.setData(dataOf(chart), !isZoomed);
    else {
      plot?.destroy();
      this.plot = new uPlot(optionsOf(chart, this.figure.clientWidth), dataOf(chart), this.figure);
      this.shape = shape;
    }
    if (isZoomed) this.plot?.setScale("x", { min, max });
  }

  redraw(): void {
    this.plot?.redraw(false, true);
  }
}

export function showPlots(root: HTMLElement): void {
  const grid = element("div", { className: "plots" });
  const more = element("button", { type: "button", hidden: true });
  const note = element("p", { className: "problem" });
  root.replaceChildren(grid, more, note);
  const plots = new Map<string, Plot>();
  let [last, most] = ["", SHOWN_AT_FIRST];

  const draw = (): void => {
    const { charts } = JSON.parse(last) as Charts;
    const shown = new Map(charts.slice(0, most).map((chart) => [`${chart.x} ${chart.title}`, chart]));
    for (const [key, plot] of plots) plot.figure.hidden = !shown.has(key);
    for (const [key, chart] of shown) {
      const plot = plots.get(key) ?? new Plot(chart.title);
      if (!plots.has(key)) grid.append(plot.figure);
      plots.set(key, plot);
      plot.show(chart);
    }
    more.hidden = charts.length <= most;
    more.textContent = `Show all ${charts.length} plots`;
  };
  more.addEventListener("click", () => {
    most = Infinity;
    draw();
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plots.forEach((plot) => plot.redraw()));
  const step = async (): Promise<number> => {
    const text = await (await successful(await request(String(root.dataset.source)))).text();
    note.textContent = "";
    if (text !== last) {
      last = text;
      draw();
    }
    return PAUSE_MS;
  };
  repeat(
    root,
    step,
    ({ message }) => (note.textContent = `The plots cannot be read now, so they may be behind. ${message}`),
  );
}
