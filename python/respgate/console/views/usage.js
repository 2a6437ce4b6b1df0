// Spend and tokens for a period of UTC days, by key, team, app or model.

import { download, get } from "../api.js";
import { h } from "../dom.js";
import { compact, exact, groupName, money, percent, plural, utcDay } from "../format.js";
import { chart, colourOf, legend, seriesOf, sum } from "../parts/chart.js";
import { segments } from "../parts/controls.js";
import { closeDialog, openDialog } from "../parts/dialog.js";
import { GROUPS, chip, choiceFilter, textFilter } from "../parts/filters.js";
import { icon } from "../parts/icons.js";
import { empty, notice } from "../parts/notices.js";
import { card, figure, meter, table } from "../parts/table.js";
import { change, linkTo, linkWith, oneOf, pick } from "../url.js";

const DAY = 86400;
const MOST_ROWS = 200;
const MOST_DAYS = 800; // in the chart; twice what is kept
const PERIODS = {
  month: "This month",
  "last-month": "Last month",
  today: "Today",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
  "90d": "Last 90 days",
  custom: "Custom",
};
const tokens = (rows) => sum(rows, "input_tokens") + sum(rows, "output_tokens");
const MEASURES = {
  spend: { title: "Spend", valueOf: (rows) => sum(rows, "cost"), format: money },
  requests: {
    title: "Requests",
    valueOf: (rows) => sum(rows, "requests"),
    format: compact,
    least: 2,
  },
  tokens: { title: "Tokens", valueOf: tokens, format: compact, least: 2 },
};

const startOf = (day) => Date.parse(day) / 1000;
const periodOf = (query) => (query.from || query.to ? "custom" : oneOf(PERIODS, query.period));

function daysOf(query) {
  const today = new Date();
  const [year, month, date] = [today.getUTCFullYear(), today.getUTCMonth(), today.getUTCDate()];
  const day = (...parts) => new Date(Date.UTC(year, ...parts)).toISOString().slice(0, 10);
  const period = periodOf(query);
  if (period === "last-month") return { from: day(month - 1, 1), to: day(month, 0) };
  const count = period === "today" ? 1 : parseInt(period) || date;
  return { from: query.from ?? day(month, date - count + 1), to: query.to ?? day(month, date) };
}

const scopeOf = (query) => ({ ...daysOf(query), ...pick(query, Object.keys(GROUPS)) });

async function load(query) {
  const [scope, by] = [scopeOf(query), oneOf(GROUPS, query.by)];
  const groups = await get("v1/usage", { ...scope, group_by: by, limit: MOST_ROWS });
  const days = await get("v1/usage", { ...scope, group_by: `day,${by}` });
  return { ...groups, days, by };
}

function exportCsv(query) {
  const [scope, by] = [scopeOf(query), oneOf(GROUPS, query.by)];
  const name = `usage-by-${by}-${scope.from}-${scope.to}.csv`;
  download("v1/usage", { ...scope, group_by: by, format: "csv" }, name).catch((error) => {
    const close = h("footer", h("button", { onclick: closeDialog }, "Close"));
    openDialog("The export failed", notice("bad", error.message), close);
  });
}

function filters(query) {
  const days = daysOf(query);
  const choose = (period) =>
    change(period === "custom" ? { period: null, ...days } : { period, from: null, to: null });
  const dayFilter = (label, name) => {
    const onchange = ({ target }) =>
      target.validity.valid && change({ period: null, ...days, [name]: target.value });
    return textFilter(label, name, days, {
      type: "date",
      min: "2000-01-01",
      required: true,
      onchange,
    });
  };
  return h(
    "div.filters",
    choiceFilter("Period", periodOf(query), PERIODS, choose),
    choiceFilter("Group by", oneOf(GROUPS, query.by), GROUPS, (by) => change({ by })),
    dayFilter("From", "from"),
    dayFilter("To", "to"),
    Object.entries(pick(query, Object.keys(GROUPS))).map((filter) => chip(...filter)),
  );
}

function totals({ total }) {
  const { cost, requests, errors, input_tokens, cached_tokens, output_tokens, reasoning_tokens } =
    total;
  return h(
    "div.figures",
    figure("Spend", money(cost), `${money(cost / requests)} a request`),
    figure("Requests", exact(requests), `${exact(errors)} failed (${percent(errors / requests)})`),
    figure(
      "Input tokens",
      compact(input_tokens),
      `${percent(cached_tokens / input_tokens || 0)} cached`,
    ),
    figure(
      "Output tokens",
      compact(output_tokens),
      `${percent(reasoning_tokens / output_tokens || 0)} reasoning`,
    ),
  );
}

function daily({ days, from, to, by }, query) {
  const name = oneOf(MEASURES, query.chart);
  const first = Math.max(startOf(from), startOf(to) - MOST_DAYS * DAY);
  const axis = {
    steps: (startOf(to) - first) / DAY + 1,
    labelAt: (position) => utcDay(first + position * DAY),
  };
  const series = seriesOf(days.has_more ? days.data.slice(0, -1) : days.data, {
    steps: axis.steps,
    nameOf: (row) => groupName(by, row[by]),
    positionOf: (row) => (startOf(row.day) - first) / DAY,
  });
  const titles = Object.fromEntries(
    Object.entries(MEASURES).map(([key, { title }]) => [key, title]),
  );
  const rest = days.has_more && h("small", "The smallest amounts are not drawn.");
  const content = [chart(series, MEASURES[name], axis), h("footer", legend(series), rest)];
  return card("By day", content, segments("Chart", "chart", titles, name));
}

function breakdown({ data, total, has_more, from, to, by }, query) {
  // The rows "(other)" and "(unknown)" sum many names, so no filter finds their requests.
  const isSummary = (row) => row === total || /^\((other|unknown)\)$/.test(row[by]);
  const narrowed = (row) => ({ ...pick(query, Object.keys(GROUPS)), [by]: row[by] ?? "" });
  const nextGroup =
    Object.keys(GROUPS).findLast((group) => group !== by && !(group in query)) ?? by;
  const name = (row) => {
    const text = row === total ? "Total" : groupName(by, row[by]);
    return isSummary(row)
      ? text
      : h("a", { href: linkWith({ ...narrowed(row), by: nextGroup }) }, text);
  };
  const period = { from: startOf(from), to: startOf(to) + DAY - 1 };
  const count = (field, noun, filter) => (row) => {
    const isPattern = narrowed(row).model?.includes("*"); // its requests are under other names
    if (isSummary(row) || isPattern || !row[field]) return exact(row[field]);
    const href = linkTo("requests", { ...narrowed(row), ...period, ...filter });
    const label = `${plural(row[field], noun)} of ${groupName(by, row[by])}`;
    return h("a", { href, "aria-label": label }, exact(row[field]));
  };
  const share = (row) => {
    const part = row.cost / total.cost;
    return (
      row !== total && h("div", meter(part, colourOf(data.indexOf(row))), h("small", percent(part)))
    );
  };
  const columns = [
    [GROUPS[by], name],
    ["Spend", (row) => money(row.cost), "number"],
    ["Share of spend", share, "share minor"],
    ["Requests", count("requests", "request"), "number"],
    ["Failed", count("errors", "failure", { failed: true }), "number"],
    ["Input tokens", (row) => compact(row.input_tokens), "number minor"],
    ["Cached", (row) => percent(row.cached_tokens / row.input_tokens), "number minor"],
    ["Output tokens", (row) => compact(row.output_tokens), "number minor"],
  ];
  const rest =
    has_more && h("footer", h("small", `These are the ${MOST_ROWS} largest. The CSV has more.`));
  const content = [table("Spend", columns, data, { idOf: (row) => row[by] ?? "", total }), rest];
  return card(`By ${by}`, content, h("small", "Largest spend first"));
}

function body(report, query) {
  if (!report.total.requests) {
    return h("div.card", empty("No usage in this period", "Choose another, or remove a filter."));
  }
  return [totals(report), daily(report, query), breakdown(report, query)];
}

export default {
  title: "Usage",
  about: "Days are in UTC. Amounts are US dollars.",
  refreshSeconds: 30,
  load,
  actions: (query) =>
    h("button", { onclick: () => exportCsv(query) }, icon("download"), "Export CSV"),
  filters,
  body,
};
