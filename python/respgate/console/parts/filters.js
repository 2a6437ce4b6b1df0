// Filters that are kept in the URL, and apply as soon as a field changes.

import { h } from "../dom.js";
import { groupName } from "../format.js";
import { change, linkWith } from "../url.js";
import { field, select } from "./controls.js";
import { icon } from "./icons.js";

/** What usage can be split by, with each one's title. */
export const GROUPS = { key: "Key", team: "Team", app: "App", model: "Model" };

const setting = (name) => (event) => change({ [name]: event.target.value.trim() || null });

export function textFilter(label, name, query, attributes = {}) {
  const input = { value: query[name] ?? "", onchange: setting(name), autocomplete: "off" };
  return field(label, h("input", { ...input, ...attributes }));
}

/** `labels` is by value. */
export function choiceFilter(label, value, labels, choose) {
  const onchange = (event) => choose(event.target.value);
  return field(label, select({ value, onchange }, Object.entries(labels)));
}

/** Shows a filter that a click has set, and takes it away again. */
export function chip(group, name) {
  const text = name ? `${GROUPS[group]}: ${groupName(group, name)}` : groupName(group, name);
  const link = { href: linkWith({ [group]: null }), "aria-label": `Remove the filter ${text}` };
  return h("a.button.chip", { ...link, "data-id": group }, text, icon("close"));
}
