// Labelled fields, choices and buttons.

import { h } from "../dom.js";
import { linkWith } from "../url.js";
import { icon } from "./icons.js";

export const brand = () => h("div.brand", icon("logo"), "respgate");

export function field(label, control, hint) {
  control.setAttribute("aria-label", label); // or a select's options would be part of its name
  if (hint) control.setAttribute("aria-description", hint);
  return h(
    "label.field",
    { "data-id": label },
    h("span", label),
    control,
    hint && h("small", hint),
  );
}

/** `choices` are pairs of a value and its label. */
export function select(attributes, choices) {
  const options = choices.map(([value, label]) => h("option", { "data-id": value, value }, label));
  return h("select", attributes, options);
}

/** A row of links that each give one setting of the URL a value. `labels` is by value. */
export function segments(title, setting, labels, chosen) {
  const links = Object.entries(labels).map(([value, label]) =>
    h(
      "a",
      { href: linkWith({ [setting]: value }), "aria-current": value === chosen && "true" },
      label,
    ),
  );
  return h("div.segments", { role: "group", "aria-label": title }, links);
}

/** Copies the text of a node, which stays selected in case the browser refuses. */
export function copyButton(source) {
  function onclick({ currentTarget: button }) {
    getSelection().selectAllChildren(source);
    // `navigator.clipboard` is missing on plain HTTP, as on an office network.
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  }
  return h("button", { type: "button", onclick, "aria-live": "polite" }, "Copy");
}
