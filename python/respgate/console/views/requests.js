// The list of requests, with its filters and pages.

import { get } from "../api.js";
import { h, submitting } from "../dom.js";
import { fromLocalInput, now, plural, toLocalInput } from "../format.js";
import { refresh, render } from "../page.js";
import { field } from "../parts/controls.js";
import { choiceFilter, textFilter } from "../parts/filters.js";
import { empty } from "../parts/notices.js";
import { after, pager } from "../parts/pager.js";
import { heldWhileInUse, requestTable } from "../parts/request-table.js";
import { session } from "../session.js";
import { change, linkTo, oneOf, pick } from "../url.js";

const RANGES = {
  all: "Any time",
  "1h": "Last hour",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
  custom: "Custom",
};
const SECONDS = { "1h": 3600, "24h": 86400, "7d": 7 * 86400, "30d": 30 * 86400 };
const USUAL = { key: "Key", model: "Model", app: "App" };
const FURTHER = {
  team: "Team",
  upstream: "Upstream",
  outcome: "Outcome",
  request_id: "Request id",
  metadata: "Metadata",
};

let showsFurther = false;

const rangeOf = (query) => (query.from || query.to ? "custom" : oneOf(RANGES, query.range));

async function load(query, previous) {
  const { app, model, metadata, range } = query;
  const [name, ...value] = metadata?.split("=") ?? [];
  const page = await get("v1/traces", {
    ...(range in SECONDS && { from: Math.floor(now() - SECONDS[range]) }),
    ...pick(query, ["key", "team", "upstream", "outcome", "request_id", "failed", "from", "to"]),
    ...(name && { [`metadata[${name}]`]: value.join("=") }),
    app_name: app,
    model,
    after: after(query),
  });
  return heldWhileInUse(page, previous);
}

const filterBy = (changes) => change({ ...changes, pages: null });

function timeFilters(query) {
  const range = rangeOf(query);
  const choose = (chosen) => filterBy({ range: chosen, from: null, to: null });
  const bound = (label, name) => {
    const onchange = ({ target }) =>
      target.validity.valid && filterBy({ range: "custom", [name]: fromLocalInput(target.value) });
    const input = {
      type: "datetime-local",
      min: "2000-01-01T00:00",
      value: toLocalInput(query[name]),
      onchange,
    };
    return textFilter(label, name, query, input);
  };
  return [
    choiceFilter("Time", range, RANGES, choose),
    range === "custom" && [bound("From", "from"), bound("To", "to")],
  ];
}

function filters(query) {
  const text = ([name, label]) => {
    const placeholder = query[name] === "" ? "None" : name === "metadata" && "name=value";
    const onchange = (event) => filterBy({ [name]: event.target.value.trim() || null });
    return textFilter(label, name, query, { placeholder, onchange });
  };
  const results = { "": "Any", true: "Failed" };
  const toggle = () => {
    showsFurther = !showsFurther;
    render();
  };
  const isShown = ([name]) => showsFurther || name in query;
  return h(
    "div.filters",
    { role: "search" },
    timeFilters(query),
    choiceFilter("Result", query.failed ?? "", results, (failed) =>
      filterBy({ failed: failed || null }),
    ),
    // A phone has room for these only once they are asked for.
    Object.entries(USUAL).map((filter) =>
      h("div.contents", { class: !isShown(filter) && "minor" }, text(filter)),
    ),
    Object.entries(FURTHER).filter(isShown).map(text),
    h(
      "button",
      { onclick: toggle, "aria-expanded": String(showsFurther) },
      showsFurther ? "Fewer filters" : "More filters",
    ),
    Object.keys(query).length > 0 && h("a.button.plain", { href: linkTo("requests") }, "Clear"),
  );
}

function lookUp() {
  const input = h("input", { name: "id", required: true, autocomplete: "off" });
  const onsubmit = submitting(({ id }) => change({ open: id.trim() }));
  return h("form.filters", { onsubmit }, field("Trace or response id", input), h("button", "Open"));
}

function showNewer() {
  document.querySelector("h1").focus({ preventScroll: true });
  getSelection().empty();
  refresh();
}

function body(page, query) {
  if (page.data.length) return h("div.card", requestTable(page.data), pager(page, query));
  const title = Object.keys(query).length ? "No requests match" : "No requests yet";
  return h(
    "div.card",
    empty(
      title,
      `Requests are kept for ${plural(session.trace_days, "day")}; their usage is kept longer.`,
    ),
  );
}

export default {
  title: "Requests",
  about: "Newest first, in your time zone.",
  load,
  actions: (query, page) => [
    page?.hasNewer && h("button.plain", { onclick: showNewer }, "Show new requests"),
    lookUp(),
  ],
  filters,
  body,
};
