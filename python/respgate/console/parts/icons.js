// Line icons, on a grid of 20.

import { h } from "../dom.js";

const PATHS = {
  logo: "M4 10h12M8 10c3 0 3-4.5 8-4.5M8 10c3 0 3 4.5 8 4.5",
  overview: "M2 10h4l2.5-6 3 12 2.5-6h4",
  usage: "M4 17v-6m6 6V3m6 14V8",
  requests: "M7 5h10M7 10h10M7 15h10M3 5h.1M3 10h.1M3 15h.1",
  routes: "M2 10h5c4 0 3-5.5 10-5.5M7 10c4 0 3 5.5 10 5.5M15 2l2.5 2.5L15 7m0 6 2.5 2.5L15 18",
  playground: "M3 4h14v10H9l-4 3v-3H3z",
  keys: "M9.5 10.5 17 3m-3 3 2.5 2.5M10.5 13a4 4 0 1 1-8 0 4 4 0 0 1 8 0",
  teams:
    "M2 17c0-6 11-6 11 0M10.5 6a3 3 0 1 1-6 0 3 3 0 0 1 6 0M13.5 3.2a3 3 0 0 1 0 5.6m2 3.7c1.5.8 2.5 2.3 2.5 4.5",
  audit: "M10 5.5V10l3 2m4.5-2a7.5 7.5 0 1 1-15 0 7.5 7.5 0 0 1 15 0",
  add: "M10 4v12m-6-6h12",
  close: "m5 5 10 10m0-10L5 15",
  download: "M10 3v10M6 9l4 4 4-4M4 17h12",
};

export function icon(name) {
  return h(
    "svg.icon",
    { viewBox: "0 0 20 20", "aria-hidden": "true" },
    h("path", { d: PATHS[name] }),
  );
}
