// The view and its settings live in the URL's fragment, as in `#/requests?key=ci&open=ID`.

import { search } from "./api.js";

export function current() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/);
  return { view, query: Object.fromEntries(new URLSearchParams(query)) };
}

export const linkTo = (view, query = {}) => `#/${view}${search(query)}`;

/** A link to this view with some settings changed. `null` removes one. */
export function linkWith(changes) {
  const { view, query } = current();
  return linkTo(view, { ...query, ...changes });
}

export function change(changes) {
  location.hash = linkWith(changes);
}

/** The setting if it is one of the names in `choices`, and otherwise the first of those. */
export function oneOf(choices, setting) {
  return Object.hasOwn(choices, setting) ? setting : Object.keys(choices)[0];
}

/** The named settings of a query. */
export function pick(query, names) {
  return Object.fromEntries(Object.entries(query).filter(([name]) => names.includes(name)));
}
