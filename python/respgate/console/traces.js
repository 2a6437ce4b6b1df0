// The list of requests, and one request's waterfall.

import { byId, count, duration, element, json, money } from "./dom.js";

let chosen = "";
let filters = new URLSearchParams();
let shown = "";

const tone = (outcome) => (["completed", "incomplete"].includes(outcome) ? "good" : "bad");
const cell = (text, className = "") => element("td", { className, title: text ?? "" }, text ?? "");

function row(trace) {
  const { usage } = trace;
  return element(
    "tr",
    {
      id: `row-${trace.id}`,
      tabIndex: 0,
      className: trace.id === chosen ? "chosen" : "",
      onclick: () => showTrace(trace),
      onkeydown: (event) => event.key === "Enter" && showTrace(trace),
    },
    cell(new Date(trace.created_at * 1000).toLocaleTimeString()),
    cell(trace.key),
    cell(trace.app_name),
    cell(trace.model ?? trace.requested_model ?? trace.path),
    cell(trace.outcome, tone(trace.outcome)),
    cell(duration(trace.first_token_ms), "number"),
    cell(duration(trace.total_ms), "number"),
    cell(usage && `${count(usage.input_tokens)} / ${count(usage.output_tokens)}`, "number"),
    cell(trace.cost ? money(trace.cost) : "", "number"),
  );
}

export async function showTraces() {
  const { data } = await json(`v1/traces?${filters}`);
  const ids = `[${data.map((trace) => trace.id)}]`;
  if (ids === shown) return; // rebuilding would take the keyboard's focus away
  shown = ids;
  const empty = element("tr", {}, element("td", { colSpan: 9, className: "quiet" }, "No requests."));
  byId("traces").replaceChildren(...(data.length ? data.map(row) : [empty]));
}

export function applyFilters(form) {
  filters = new URLSearchParams();
  for (const [name, value] of new FormData(form)) {
    const [label, ...rest] = value.trim().split("=");
    if (value.trim() && name === "metadata") filters.set(`metadata[${label}]`, rest.join("="));
    else if (value.trim()) filters.set(name, value.trim());
  }
}

function span(label, start, length, total, className = "") {
  const bar = element("div", { className });
  Object.assign(bar.style, { marginLeft: `${(start / total) * 100}%`, width: `${(length / total) * 100}%` });
  return element(
    "div",
    { className: "span" },
    element("span", { title: label }, label),
    element("div", { className: "track" }, bar),
    element("span", { className: "number" }, duration(length)),
  );
}

export function showTrace(trace) {
  byId(`row-${chosen}`)?.classList.remove("chosen");
  chosen = trace.id;
  byId(`row-${chosen}`)?.classList.add("chosen");
  const { usage, total_ms: total, first_token_ms: first } = trace;
  const spans = [span(`${trace.method} ${trace.path}: ${trace.status}`, 0, total, total, tone(trace.outcome))];
  for (const { upstream, outcome, start_ms, duration_ms, queued_ms } of trace.attempts) {
    if (queued_ms) spans.push(span(`${upstream}: queued`, start_ms - queued_ms, queued_ms, total));
    spans.push(span(`${upstream}: ${outcome}`, start_ms, duration_ms, total, tone(outcome)));
  }
  for (const { name, outcome, start_ms, duration_ms } of trace.tool_calls ?? []) {
    spans.push(span(`${name}: ${outcome}`, start_ms, duration_ms, total, tone(outcome)));
  }
  if (first != null) spans.push(span("until the first token", 0, first, total));
  const facts = {
    Id: trace.id,
    "Request id": trace.request_id,
    App: [trace.app_name, trace.app_url].filter(Boolean).join(" "),
    Model: [...new Set([trace.requested_model, trace.model])].filter(Boolean).join(" → "),
    Overhead: duration(trace.overhead_ms),
    Tokens:
      usage &&
      `${usage.input_tokens} in (${usage.cached_tokens} cached), ${usage.output_tokens} out ` +
        `(${usage.reasoning_tokens} reasoning)${usage.estimated ? ", estimated" : ""}`,
    Cost: trace.cost && money(trace.cost),
    Dropped: trace.dropped.join(", "),
    Repaired: trace.repaired.join(", "),
    Warnings: trace.warnings.join(", "),
    Metadata: trace.metadata && JSON.stringify(trace.metadata),
    Prompt: trace.prompt,
  };
  const entries = Object.entries(facts).filter(([, value]) => value);
  const list = entries.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  byId("trace").replaceChildren(...spans, element("dl", {}, ...list));
}
