// Each route's health, from the recent attempts of every worker and a probe of its upstream.

import { get } from "../api.js";
import { h } from "../dom.js";
import { NOTHING, dayAndTime, exact } from "../format.js";
import { badge, empty } from "../parts/notices.js";
import { table, twoLines } from "../parts/table.js";
import { linkTo, linkWith } from "../url.js";

const STATES = {
  healthy: ["good", "Healthy"],
  degraded: ["warn", "Degraded"],
  failing: ["bad", "Failing"],
  unknown: ["idle", "Idle"],
};

export const isTroubled = ({ state }) => state === "degraded" || state === "failing";

function upstream({ upstream, upstream_model, protocol, weight }) {
  const link = h("a", { href: linkTo("requests", { upstream }) }, upstream);
  return twoLines(
    [link, ` / ${upstream_model}`],
    weight === 1 ? protocol : `${protocol} · weight ${weight}`,
  );
}

function notes({ state, cooling_seconds: cooling, last_failure: failure, probe, learned }) {
  const link =
    failure && h("a", { href: linkWith({ open: failure.trace_id }) }, dayAndTime(failure.at));
  return [
    cooling > 0 && h("div", `Cooling down for ${Math.ceil(cooling)} s.`),
    probe && !probe.ok && h("div", `The probe failed: ${probe.message}`),
    probe?.ok && state === "unknown" && h("div.muted", "The upstream answers a probe."),
    failure &&
      twoLines(failure.message, [
        "Last failure ",
        link,
        ` · ${failure.code}`,
        failure.status > 0 && ` · HTTP ${failure.status}`,
      ]),
    learned.map((text) => h("div", h("small", `Learned: ${text}`))),
  ];
}

function body({ data, recent_seconds }) {
  if (!data.length) return h("div.card", empty("No routes", "Add a model to the configuration."));
  const columns = [
    ["Model", ({ model }) => h("strong", model), "half"],
    ["State", ({ state }) => badge(...STATES[state]), "short untitled"],
    ["Upstream", upstream, "wide"],
    [`Attempts, ${recent_seconds / 60} min`, ({ attempts }) => exact(attempts), "number"],
    ["Failed", ({ attempts, failures }) => (attempts ? exact(failures) : NOTHING), "number"],
    ["Notes", notes, "wide notes"],
  ];
  const idOf = (route) => [route.model, route.upstream, route.upstream_model].join(" ");
  return h("div.card", table("Routes", columns, data, { idOf }));
}

export default {
  title: "Routes",
  about: "Health from the recent attempts of every worker, and from probes.",
  load: () => get("console/routes"),
  body,
};
