// One request, in a drawer over any view: why it ended as it did, who sent it, and its timeline.

import { get } from "../api.js";
import { byId, h, update } from "../dom.js";
import { duration, exact, fullTime, money, plural } from "../format.js";
import { icon } from "../parts/icons.js";
import { badge, loading, notice, toneOf } from "../parts/notices.js";
import { factList } from "../parts/table.js";
import { session } from "../session.js";
import { change, linkTo } from "../url.js";

const drawer = byId("request");
let openId;

const joined = (...parts) => parts.filter(Boolean).join(" · ");
const routeOf = ({ upstream, upstream_model }) => `${upstream} / ${upstream_model}`;

function jsonBlock(title, value) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  return value != null && h("details", h("summary", title), h("pre", text));
}

function timeline(trace) {
  const bar = (start, length, tone) => {
    const share = (ms) => `${(100 * ms) / trace.total_ms}%`;
    return h(
      "span.meter",
      { class: tone },
      h("span", { style: `margin-left: ${share(start)}; width: ${share(length)}` }),
    );
  };
  const step = (title, { outcome, start_ms, duration_ms }, facts, ...rest) => ({
    start_ms,
    node: h(
      "li",
      h("div.step", h("strong", title), outcome && badge(toneOf(outcome), outcome)),
      bar(start_ms, duration_ms, outcome ? toneOf(outcome) : "idle"),
      h("small", joined(duration(duration_ms), ...facts)),
      rest,
    ),
  });
  const hasRounds = trace.tool_calls?.length > 0;
  const attempts = trace.attempts.flatMap((attempt) => {
    const { model, status, request_id, message, round, start_ms, queued_ms } = attempt;
    const facts = [
      `model ${model}`,
      hasRounds && `round ${round}`,
      status ? `HTTP ${status}` : "no reply",
      request_id && `request id ${request_id}`,
    ];
    const wait = { start_ms: start_ms - queued_ms, duration_ms: queued_ms };
    return [
      queued_ms ? step(`Queued for ${attempt.upstream}`, wait, []) : [],
      step(
        routeOf(attempt),
        attempt,
        facts,
        message && h("p", message),
        jsonBlock("What was sent", attempt.request),
      ),
    ].flat();
  });
  const tools = (trace.tool_calls ?? []).map((call) =>
    step(`Tool ${call.name}`, call, [`round ${call.round}`]),
  );
  const skipped = (trace.skipped ?? []).map((route) =>
    h(
      "li",
      h("div.step", h("strong", routeOf(route)), badge("idle", "skipped")),
      h("small", joined(`model ${route.model}`, route.reason, route.param)),
    ),
  );
  const steps = [...attempts, ...tools]
    .sort((a, b) => a.start_ms - b.start_ms)
    .map(({ node }) => node);
  return steps.length + skipped.length
    ? h("ol.timeline", steps, skipped)
    : h("p.muted", "No upstream was asked.");
}

function caller(trace) {
  const others = (name, value) =>
    value && h("a", { href: linkTo("requests", { [name]: value }) }, value);
  return {
    When: fullTime(trace.created_at),
    Key: others("key", trace.key) || "None, or not a valid one",
    Team: others("team", trace.team),
    App: (trace.app_name || trace.app_url) && [others("app", trace.app_name), " ", trace.app_url],
    Model: [...new Set([trace.requested_model, trace.model])].filter(Boolean).join(" → "),
    Endpoint: joined(
      `${trace.method} ${trace.path}`,
      `HTTP ${trace.status}`,
      trace.stream && "streamed",
    ),
  };
}

function details(trace) {
  const { usage, first_token_ms: first, overhead_ms: overhead } = trace;
  return {
    Time: joined(
      `${duration(trace.total_ms)} in all`,
      first && `first token at ${duration(first)}`,
      overhead && `${duration(overhead)} in the gateway`,
    ),
    Input:
      usage &&
      joined(
        plural(usage.input_tokens, "token"),
        `${exact(usage.cached_tokens)} cached`,
        usage.estimated && "estimated",
      ),
    Output:
      usage &&
      joined(plural(usage.output_tokens, "token"), `${exact(usage.reasoning_tokens)} reasoning`),
    Cost: usage && money(trace.cost),
    Dropped: trace.dropped?.join(", "),
    Repaired: trace.repaired?.join(", "),
    Warnings: trace.warnings?.join(", "),
    Metadata: trace.metadata && h("code", JSON.stringify(trace.metadata)),
    "Trace id": h("code", trace.id),
    "Request id": trace.request_id && h("code", trace.request_id),
  };
}

function sections(trace) {
  const { error } = trace;
  return [
    error &&
      notice(
        toneOf(trace.outcome),
        h("p", error.message),
        error.param && h("p", "Field: ", h("code", error.param)),
      ),
    factList(caller(trace)),
    h("section", h("h3", "Timeline"), timeline(trace)),
    h("section", h("h3", "Details"), factList(details(trace))),
    jsonBlock("Prompt", trace.prompt),
    jsonBlock("The whole trace", trace),
  ];
}

function draw(content, outcome) {
  const close = h(
    "button.plain.idle",
    { "aria-label": "Close", onclick: () => drawer.close() },
    icon("close"),
  );
  const title = h("h2", { id: "request-title" }, "Request");
  update(
    drawer,
    h("header", title, outcome && badge(toneOf(outcome), outcome), close),
    h("div.drawer-body", content),
  );
}

async function fill(id) {
  draw(loading());
  try {
    const trace = await get(`v1/traces/${encodeURIComponent(id)}`);
    if (id === openId) draw(sections(trace), trace.outcome);
  } catch (error) {
    const unknown = `No request has the id ${id}. Requests are kept for ${plural(session.trace_days, "day")}.`;
    const retry = h("div.actions", h("button", { onclick: () => fill(id) }, "Try again"));
    if (id === openId) draw([notice("bad", error.status === 404 ? unknown : error.message), retry]);
  }
}

/** Opens the drawer on the request with this id, or closes it if there is no id. */
export function showRequest(id) {
  if (id === openId) return;
  openId = id;
  if (!id) return drawer.close();
  fill(id);
  if (!drawer.open) drawer.showModal();
}

drawer.addEventListener("close", () => openId && !drawer.open && change({ open: null }));
drawer.addEventListener("click", (event) => {
  if (event.target === drawer && event.offsetX < 0) drawer.close(); // on the backdrop
});
