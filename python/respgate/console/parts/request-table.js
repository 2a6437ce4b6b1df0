// Lists of requests, whose rows open them.

import { byId, h, isInUse } from "../dom.js";
import { NOTHING, compact, dayAndTime, duration, money } from "../format.js";
import { linkWith } from "../url.js";
import { badge, toneOf } from "./notices.js";
import { table, twoLines } from "./table.js";

/** A refresh must not move the rows that someone is reading, so it only notes that there are newer. */
export function heldWhileInUse(page, previous) {
  const rows = document.querySelector("tbody:has(.row-link)");
  if (!previous || !rows || !(isInUse(rows) || byId("request").open)) return page;
  return { ...previous, hasNewer: page.first_id !== previous.first_id };
}

const when = (trace) =>
  h("a.row-link", { href: linkWith({ open: trace.id }) }, dayAndTime(trace.created_at));
const caller = (trace) => twoLines(trace.key || NOTHING, trace.app_name);
const outcome = (trace) => badge(toneOf(trace.outcome), trace.outcome);
const tokens = ({ usage }) =>
  usage ? `${compact(usage.input_tokens)} / ${compact(usage.output_tokens)}` : NOTHING;

function model({ requested_model: asked, model: served, method, path, attempts }) {
  if (!asked) return h("span.muted", `${method} ${path}`);
  const upstreams = [...new Set(attempts.map(({ upstream }) => upstream))];
  return twoLines(
    served && served !== asked ? `${asked} → ${served}` : asked,
    upstreams.join(", "),
  );
}

function openRow({ target }) {
  const link = target.closest("tbody tr")?.querySelector(".row-link");
  if (!link || target === link || !getSelection().isCollapsed) return;
  link.focus(); // so that it has the focus again when the request is closed
  link.click();
}

function list(name, columns, traces) {
  return h("div", { onclick: openRow }, table(name, columns, traces, { idOf: ({ id }) => id }));
}

const COLUMNS = [
  ["Time", when, "short half"],
  ["Outcome", outcome, "short untitled"],
  ["Key", caller],
  ["Model", model],
];

export function requestTable(traces) {
  const columns = [
    ...COLUMNS,
    ["First token", (trace) => duration(trace.first_token_ms), "number minor"],
    ["Total", (trace) => duration(trace.total_ms), "number minor"],
    ["Tokens in / out", tokens, "number minor"],
    ["Cost", (trace) => (trace.cost ? money(trace.cost) : NOTHING), "number"],
  ];
  return list("Requests", columns, traces);
}

export function failureTable(traces) {
  return list(
    "Failures",
    [...COLUMNS, ["Reason", (trace) => trace.error?.message, "wide"]],
    traces,
  );
}
