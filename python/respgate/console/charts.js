// Four charts of usage: sums as stacked bars, and ratios as lines.

import { byId, count, duration, element, money, shape } from "./dom.js";

const COLOURS = ["#2f74e0", "#e08a2f", "#2fa876", "#a565d8", "#d8566f", "#8a94a3"];
const [WIDTH, HEIGHT] = [300, 80];
const CHARTS = [
  { title: "Requests", top: "requests", format: count },
  { title: "Mean latency", top: "total_ms", bottom: "requests", format: duration },
  {
    title: "Cache hits",
    top: "cached_tokens",
    bottom: "input_tokens",
    format: (share) => `${Math.round(share * 100)}%`,
  },
  { title: "Spend", top: "cost", format: money },
];

const sum = (rows, field) => rows.reduce((total, row) => total + row[field], 0);

function valueOf(chart, rows) {
  return chart.bottom ? sum(rows, chart.top) / sum(rows, chart.bottom) : sum(rows, chart.top);
}

// The busiest groups, then all the others as one. Each has its rows by time step.
function seriesOf({ usage, since, step, steps }) {
  const ranked = [...Map.groupBy(usage, (row) => row.group || "(none)")];
  ranked.sort((a, b) => sum(b[1], "requests") - sum(a[1], "requests"));
  const others = ranked.splice(COLOURS.length - 1).flatMap(([, rows]) => rows);
  if (others.length) ranked.push(["others", others]);
  return ranked.map(([name, rows], rank) => {
    const byStep = Map.groupBy(rows, (row) => (row.time - since) / step);
    const cells = Array.from({ length: steps }, (_, position) => byStep.get(position) ?? []);
    return { name, colour: COLOURS[rank], cells };
  });
}

function plot(chart, series, { since, step, steps }) {
  const width = WIDTH / steps;
  const stacked = Array(steps).fill(0);
  const marks = series.map(({ name, colour, cells }) =>
    cells.flatMap((rows, position) => {
      const value = valueOf(chart, rows);
      if (!rows.length || !Number.isFinite(value)) return [];
      const top = chart.bottom ? value : (stacked[position] += value);
      return [{ name, colour, value, top, position }];
    }),
  );
  const most = Math.max(0, ...marks.flat().map((mark) => mark.top));
  const y = (value) => HEIGHT - (value / (most || 1)) * HEIGHT;
  const x = (mark) => (mark.position + 0.5) * width;
  const time = (position) =>
    new Date((since + position * step) * 1000).toLocaleString([], {
      timeStyle: "short",
      dateStyle: step * steps > 3600 ? "short" : undefined,
    });
  const lines = (chart.bottom ? marks : []).map((line) =>
    shape("polyline", {
      points: line.map((mark) => `${x(mark)},${y(mark.top)}`).join(" "),
      fill: "none",
      stroke: line[0]?.colour,
    }),
  );
  const shapes = marks.flat().map((mark) => {
    const hint = shape("title", {}, `${mark.name}, ${time(mark.position)}: ${chart.format(mark.value)}`);
    const fill = mark.colour;
    if (chart.bottom) return shape("circle", { cx: x(mark), cy: y(mark.top), r: 1.6, fill }, hint);
    const size = { width: width * 0.8, height: HEIGHT - y(mark.value) };
    return shape("rect", { x: mark.position * width, y: y(mark.top), ...size, fill }, hint);
  });
  return shape(
    "svg",
    { viewBox: `0 -12 ${WIDTH} ${HEIGHT + 24}`, role: "img", "aria-label": chart.title },
    ...[0, HEIGHT].map((level) => shape("line", { x2: WIDTH, y1: level, y2: level })),
    ...lines,
    ...shapes,
    shape("text", { y: -3 }, chart.format(most)),
    shape("text", { y: HEIGHT + 11 }, time(0)),
    shape("text", { x: WIDTH, y: HEIGHT + 11, "text-anchor": "end" }, "now"),
  );
}

export function showCharts(overview) {
  const series = seriesOf(overview);
  byId("legend").replaceChildren(
    ...series.map(({ name, colour }) => {
      const swatch = element("i", {});
      swatch.style.background = colour;
      return element("span", {}, swatch, name);
    }),
  );
  byId("charts").replaceChildren(
    ...CHARTS.map((chart) =>
      element(
        "div",
        { className: "card" },
        element("h3", {}, chart.title),
        element("strong", {}, chart.format(valueOf(chart, overview.usage) || 0)),
        plot(chart, series, overview),
      ),
    ),
  );
}
