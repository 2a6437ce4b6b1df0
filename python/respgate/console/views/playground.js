// Sends one streamed prompt, and shows its answer as it arrives.

import { ApiError, get, request } from "../api.js";
import { h, submitting } from "../dom.js";
import { duration, exact } from "../format.js";
import { render } from "../page.js";
import { field, select } from "../parts/controls.js";
import { badge, empty, notice } from "../parts/notices.js";
import { card } from "../parts/table.js";
import { change, current, linkWith } from "../url.js";

const STATES = {
  running: ["idle", "Answering"],
  completed: ["good", "Completed"],
  incomplete: ["warn", "Incomplete"],
  stopped: ["idle", "Stopped"],
  failed: ["bad", "Failed"],
};

const CUT = "The connection ended before the answer did.";

const draft = { instructions: "", input: "" }; // outlives a visit to another view
let run = null; // the latest prompt's answer

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (pending + read.value).split("\n");
    pending = lines.pop();
    yield lines
      .filter((line) => line.startsWith("data: {"))
      .map((line) => JSON.parse(line.slice(6)));
  }
}

function take(event) {
  const { type, delta, response } = event;
  if (type === "error") throw new ApiError(event.message ?? event.error.message);
  if (type === "response.failed") throw new ApiError(response.error.message);
  if (type === "response.completed" || type === "response.incomplete") {
    Object.assign(run, { ending: response.status, usage: response.usage });
    run.problem =
      response.incomplete_details &&
      `The answer ended early: ${response.incomplete_details.reason}.`;
  } else if (delta) {
    run[type.includes("reasoning") ? "reasoning" : "text"] += delta;
  }
}

async function send({ model, instructions, input }) {
  if (run?.state === "running") return;
  run = { state: "running", text: "", reasoning: "", controller: new AbortController() };
  render();
  const [started, { signal }] = [performance.now(), run.controller];
  const body = {
    model,
    input,
    instructions: instructions || undefined,
    stream: true,
    store: false,
  };
  try {
    const response = await request("v1/responses", { method: "POST", body, signal });
    run.traceId = response.headers.get("x-gateway-trace-id");
    for await (const events of eventsOf(response)) {
      events.forEach(take);
      render();
    }
    if (!run.ending) throw new ApiError(CUT);
    run.state = run.ending;
  } catch (error) {
    const problem = error instanceof ApiError ? error.message : CUT;
    Object.assign(run, signal.aborted ? { state: "stopped" } : { state: "failed", problem });
    run.traceId ??= error.traceId;
  }
  run.ms = performance.now() - started;
  render();
}

function textBox(name, attributes) {
  const oninput = (event) => (draft[name] = event.target.value);
  return h("textarea", { name, value: draft[name], oninput, ...attributes });
}

function sendOnCtrlEnter(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey))
    event.currentTarget.requestSubmit();
}

// Any name may be typed, since a pattern such as `or/*` serves models that are not listed.
function modelFields(models, { model = models[0] ?? "" }) {
  const onchange = (event) => change({ model: event.target.value });
  const isListed = models.includes(model);
  const choices = [...models.map((name) => [name, name]), ["", "Another name…"]];
  return [
    field("Model", select({ name: "model", value: isListed ? model : "", onchange }, choices)),
    !isListed &&
      field("Model's name", h("input", { name: "model", required: true, value: model, onchange })),
  ];
}

function form(models, query) {
  const isRunning = run?.state === "running";
  return h(
    "form.card.padded",
    { onsubmit: submitting(send), onkeydown: sendOnCtrlEnter },
    modelFields(models, query),
    field("Instructions", textBox("instructions", { rows: 2, placeholder: "Optional" })),
    field("Prompt", textBox("input", { rows: 5, required: true })),
    run?.problem && notice(STATES[run.state][0], run.problem),
    h(
      "div.actions",
      h("button.primary", { "aria-disabled": String(isRunning) }, "Send"),
      h(
        "button",
        {
          type: "button",
          "aria-disabled": String(!isRunning),
          onclick: () => run?.controller.abort(),
        },
        "Stop",
      ),
      h("small.minor", "Ctrl+Enter sends"),
    ),
  );
}

function answer() {
  if (!run)
    return card("Answer", empty("Nothing sent yet", "The answer appears here as it arrives."));
  const { usage, ms, traceId } = run;
  const tokens =
    usage && ` · ${exact(usage.input_tokens)} tokens in, ${exact(usage.output_tokens)} out`;
  const link = traceId && h("a", { href: linkWith({ open: traceId }) }, "Open the request");
  const content = [
    h("div.answer", run.reasoning && h("p.reasoning", run.reasoning), h("p.text", run.text)),
    ms != null && h("footer", h("small", duration(ms), tokens), link),
  ];
  return card("Answer", content, h("span", { role: "status" }, badge(...STATES[run.state])));
}

export default {
  title: "Playground",
  about: "Try a model. It is billed to your key.",
  load: async () => (await get("v1/models")).data.map(({ id }) => id),
  body: (models) => h("div.columns", form(models, current().query), answer()),
};
