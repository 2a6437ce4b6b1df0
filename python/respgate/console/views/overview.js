// Recent traffic at a glance, with what needs attention.

import { get } from "../api.js";
import { h } from "../dom.js";
import {
  compact,
  dayAndMinute,
  duration,
  exact,
  groupName,
  minute,
  money,
  percent,
  plural,
} from "../format.js";
import { chart, legend, seriesOf, sum } from "../parts/chart.js";
import { segments } from "../parts/controls.js";
import { GROUPS } from "../parts/filters.js";
import { empty, notice } from "../parts/notices.js";
import { failureTable, heldWhileInUse } from "../parts/request-table.js";
import { card, figure } from "../parts/table.js";
import { linkTo, oneOf } from "../url.js";
import { isTroubled } from "./routes.js";

const RANGES = { "1h": "1 hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days" };
const ratio = (top, bottom) => (rows) => sum(rows, top) / sum(rows, bottom);
const MEASURES = [
  {
    title: "Requests",
    valueOf: (rows) => sum(rows, "requests"),
    format: compact,
    least: 2,
    remark: (rows) =>
      `${exact(sum(rows, "errors"))} failed (${percent(ratio("errors", "requests")(rows))})`,
  },
  {
    title: "Spend",
    valueOf: (rows) => sum(rows, "cost"),
    format: money,
    remark: (rows) => `${money(ratio("cost", "requests")(rows))} a request`,
  },
  {
    title: "Mean latency",
    valueOf: ratio("total_ms", "requests"),
    format: duration,
    remark: () => "until the last token",
    isRatio: true,
  },
  {
    title: "Cache hits",
    valueOf: ratio("cached_tokens", "input_tokens"),
    format: percent,
    remark: (rows) => `of ${compact(sum(rows, "input_tokens"))} input tokens`,
    isRatio: true,
  },
];

const settingsOf = ({ range = "24h", by = "model" }) => ({
  range: oneOf(RANGES, range),
  by: oneOf(GROUPS, by),
});

async function load(query, previous) {
  const traffic = await get("console/overview", settingsOf(query));
  const [{ data: routes }, failures] = await Promise.all([
    get("console/routes"),
    get("v1/traces", { failed: true, from: traffic.since, limit: 5 }),
  ]);
  return { ...traffic, routes, failures: heldWhileInUse(failures, previous?.failures) };
}

function charts({ usage, since, step, steps }, { by }) {
  if (!usage.length) {
    const link = h("a", { href: linkTo("playground") }, "playground");
    return h(
      "div.card",
      empty("No requests in this time", "Send one from a client, or from the ", link, "."),
    );
  }
  const first = since - (since % step);
  const label = step > 60 ? dayAndMinute : minute;
  const axis = { steps, labelAt: (position) => label(Math.max(since, first + position * step)) };
  const series = seriesOf(usage, {
    steps,
    nameOf: (row) => groupName(by, row.group),
    positionOf: (row) => (row.time - first) / step,
  });
  const figures = MEASURES.map((measure) => {
    const { title, format, valueOf, remark } = measure;
    return figure(title, format(valueOf(usage)), remark(usage), chart(series, measure, axis));
  });
  return [legend(series), h("div.columns", figures)];
}

function body(data, query) {
  const settings = settingsOf(query);
  const troubled = data.routes.filter(isTroubled);
  const routesLink = h("a", { href: linkTo("routes") }, "See the routes");
  const allLink = h(
    "a",
    { href: linkTo("requests", { failed: true, range: settings.range }) },
    "All failures",
  );
  const failures = data.failures.data;
  return [
    troubled.length > 0 &&
      notice(
        "warn",
        h("p", `${plural(troubled.length, "route")} failing or degraded. `, routesLink),
      ),
    charts(data, settings),
    card(
      "Latest failures",
      failures.length ? failureTable(failures) : empty("None in this time"),
      allLink,
    ),
  ];
}

export default {
  title: "Overview",
  about: "Recent traffic on every node.",
  refreshSeconds: 10,
  load,
  actions(query) {
    const { range, by } = settingsOf(query);
    return [segments("Group by", "by", GROUPS, by), segments("Last", "range", RANGES, range)];
  },
  body,
};
