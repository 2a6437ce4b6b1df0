// Charts over time: sums as stacked bars, and ratios as lines.

import { byId, h, update } from "../dom.js";

const COLOURS = 6; // `--series-N` in base.css; one more is for all the others

export const colourOf = (rank) => `series-${Math.min(rank, COLOURS)}`;

export const sum = (rows, field) => rows.reduce((total, row) => total + row[field], 0);

/**
 * Splits usage rows into the groups that spent most, and then the others as one.
 * Each has its `cells`: the rows of each of `steps` positions in time.
 */
export function seriesOf(rows, { nameOf, positionOf, steps }) {
  const ranked = [...Map.groupBy(rows, nameOf)];
  ranked.sort(
    ([, a], [, b]) => sum(b, "cost") - sum(a, "cost") || sum(b, "requests") - sum(a, "requests"),
  );
  const others = ranked.splice(COLOURS);
  if (others.length) ranked.push([`${others.length} more`, others.flatMap(([, some]) => some)]);
  return ranked.map(([name, own], rank) => {
    const byPosition = Map.groupBy(own, positionOf);
    const cells = Array.from({ length: steps }, (_, position) => byPosition.get(position) ?? []);
    return { name, colour: colourOf(rank), cells };
  });
}

const swatch = (colour) => h("span.swatch", { class: colour });

export function legend(series) {
  return h(
    "ul.legend",
    series.map(({ name, colour }) => h("li", swatch(colour), h("span", name))),
  );
}

// A round number for the top of the axis, whose half is round too.
function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(most / 2));
  return unit * [2, 4, 6, 8, 10, 12, 16, 20].find((multiple) => multiple * unit >= most);
}

// Marks are drawn with one unit across for each step, and one unit up for the whole axis.
function bars(series, top) {
  const stacked = series[0]?.values.map(() => 0);
  const width = stacked?.length < 8 ? 0.4 : 0.72;
  return series.map(({ colour, values }) => {
    const boxes = values.map((value, x) => {
      stacked[x] += value / top;
      return value
        ? `M${x + (1 - width) / 2} ${1 - stacked[x]}h${width}v${value / top}h${-width}z`
        : "";
    });
    return h("path.bars", { class: colour, d: boxes.join("") });
  });
}

function lines(series, top) {
  return series.map(({ colour, values }) => {
    const points = values.map((value, x) => {
      const pen = Number.isFinite(values[x - 1]) ? "L" : "M";
      return Number.isFinite(value) ? `${pen}${x + 0.5} ${1 - value / top}h0` : "";
    });
    return h("path.line", { class: colour, d: points.join("") });
  });
}

function showTooltip(event, series, { steps, labelAt, format }) {
  const tooltip = byId("tooltip");
  const { left, width } = event.currentTarget.getBoundingClientRect();
  const position = Math.min(Math.floor(((event.clientX - left) / width) * steps), steps - 1);
  const rows = series
    .filter(({ values }) => values[position])
    .map(({ name, colour, values }) =>
      h("div", swatch(colour), h("span", name), format(values[position])),
    );
  update(tooltip, h("strong", labelAt(position)), rows);
  tooltip.hidden = false;
  const x = event.clientX + (event.clientX > innerWidth / 2 ? -tooltip.offsetWidth - 12 : 12);
  const y = Math.min(event.clientY + 12, innerHeight - tooltip.offsetHeight);
  tooltip.style = `left: ${Math.max(x, 0)}px; top: ${y}px`;
}

const hideTooltip = () => (byId("tooltip").hidden = true);
addEventListener("hashchange", hideTooltip);

/**
 * `measure` has a `title`, `valueOf(rows)` and `format(value)`. It may have `isRatio`, for lines,
 * and the `least` height of its axis.
 */
export function chart(groups, measure, { steps, labelAt }) {
  const { title, valueOf, format, isRatio, least = 0 } = measure;
  const series = groups.map((group) => ({ ...group, values: group.cells.map(valueOf) }));
  const stackAt = (_, x) => series.reduce((total, { values }) => total + values[x], 0);
  const heights = isRatio
    ? series.flatMap(({ values }) => values.filter(Number.isFinite))
    : Array.from({ length: steps }, stackAt);
  const top = ceiling(Math.max(least, ...heights) || 1);
  const plot = {
    viewBox: `0 0 ${steps} 1`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${title} from ${labelAt(0)} to ${labelAt(steps - 1)}`,
    onpointermove: (event) => showTooltip(event, series, { steps, labelAt, format }),
    onpointerleave: hideTooltip,
  };
  const grid = h("path.grid", { d: `M0 0H${steps}M0 .5H${steps}M0 1H${steps}` });
  // A few bars each get a label. Of many, only the ends and the middle do.
  const isFew = steps < 8;
  const marked = isFew ? [...Array(steps).keys()] : [0, Math.floor(steps / 2), steps - 1];
  return h(
    "div.chart",
    h(
      "div.y-axis",
      [top, top / 2, 0].map((level) => h("span", format(level))),
    ),
    h("svg", plot, grid, (isRatio ? lines : bars)(series, top)),
    h(
      "div.x-axis",
      { class: isFew && "few" },
      marked.map((position) => h("span", labelAt(position))),
    ),
  );
}
