// Cards, and the tables and figures in them.

import { h } from "../dom.js";

export function card(title, content, ...controls) {
  const heading = h("div.card-heading", h("h2", title), controls);
  return h("section.card", { "data-id": title, "aria-label": title }, heading, content);
}

/**
 * Each column is `[title, cell(row), class]`. On a phone a row becomes a block: its first cell is
 * the heading, the others show their titles, and those of class "minor" are left out.
 */
export function table(name, columns, rows, { idOf, total }) {
  const cells = (row) =>
    columns.map(([title, cell, kind], position) =>
      h(
        position ? "td" : "th",
        { class: kind, scope: !position && "row", "data-title": title },
        cell(row),
      ),
    );
  const titles = columns.map(([title, , kind]) =>
    h("th", { scope: "col", class: kind }, h("span", title)),
  );
  const body = rows.map((row) => h("tr", { "data-id": idOf(row) }, cells(row)));
  const parts = [
    h("thead", h("tr", titles)),
    h("tbody", body),
    total && h("tfoot", h("tr", cells(total))),
  ];
  return h("div.scroll", h("table", { "aria-label": name }, parts));
}

/** A value with a quieter line under it. */
export const twoLines = (first, second) => [h("div", first), second && h("small", second)];

export function figure(title, value, remark, ...rest) {
  const content = [h("h2", title), h("strong", value), h("small", remark), rest];
  return h("section.card.figure", { "aria-label": title }, content);
}

export function meter(share, tone = "") {
  const width = `${Math.min(share || 0, 1) * 100}%`;
  return h("span.meter", { class: tone }, h("span", { style: `width: ${width}` }));
}

/** The entries of `facts` that have a value, as a list. */
export function factList(facts) {
  const known = Object.entries(facts).filter(([, value]) => value);
  return h(
    "dl",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}
