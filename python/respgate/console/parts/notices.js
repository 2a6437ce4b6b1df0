// States: a message, a status, an empty list and a wait. A tone is "good", "warn", "bad" or "idle".

import { h } from "../dom.js";

export function notice(tone, ...content) {
  return h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, content);
}

export const badge = (tone, text) => h(`span.badge.${tone}`, text);

export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));

export const loading = () => h("div.loading", { role: "status" }, "Loading…");

const TONES = {
  completed: "good",
  incomplete: "warn",
  cancelled: "idle",
  client_disconnected: "idle",
};

/** Of a request, an attempt or a tool call. */
export const toneOf = (outcome) => TONES[outcome] ?? "bad";
