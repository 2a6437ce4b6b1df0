// Pages of a list that is newest first. The URL's `pages` holds the last id of each newer page, so
// that "Newer" works from a shared link too.

import { h } from "../dom.js";
import { linkWith } from "../url.js";

const idsOf = (query) => query.pages?.split(".") ?? [];

/** The API's `after` for the page that the query names. */
export const after = (query) => idsOf(query).at(-1);

export function pager(page, query) {
  const ids = idsOf(query);
  const link = (text, target) => {
    const href = target && linkWith({ pages: target.join(".") || null });
    return h(
      "a.button",
      target
        ? { href, onclick: () => scrollTo(0, 0) }
        : { role: "link", "aria-disabled": "true", tabindex: -1 },
      text,
    );
  };
  const links = [
    link("Newer", ids.length > 0 && ids.slice(0, -1)),
    link("Older", page.has_more && [...ids, page.last_id]),
  ];
  return (
    (ids.length > 0 || page.has_more) &&
    h("footer", h("small", `Page ${ids.length + 1}`), h("div.actions", links))
  );
}
