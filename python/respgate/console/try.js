// Sends one streamed prompt and shows its answer as it arrives.

import { api, byId, element, json } from "./dom.js";

export async function listModels() {
  const { data } = await json("v1/models");
  byId("try").elements.model.replaceChildren(...data.map(({ id }) => element("option", {}, id)));
}

// Returns the trace's id.
export async function tryPrompt(form) {
  const answer = byId("answer");
  const show = (text, className) => answer.append(element("span", { className }, text));
  answer.replaceChildren();
  const body = JSON.stringify({ ...Object.fromEntries(new FormData(form)), stream: true, store: false });
  const response = await api("v1/responses", { method: "POST", body });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (pending + read.value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data: {"))) {
      const event = JSON.parse(line.slice(6));
      if (event.type === "error") show(event.message, "bad");
      else if (event.delta) show(event.delta, event.type.includes("reasoning") ? "quiet" : "");
    }
  }
  return response.headers.get("x-gateway-trace-id");
}
